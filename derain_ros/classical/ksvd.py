"""The dictionary update of K-SVD."""

import math

import numpy as np

from derain_ros.classical.omp import Codes
from derain_ros.utils.arrays import Floats

MIN_SIGNAL_COUNT = 8  # an atom used by fewer signals would overfit them


def run_ksvd_sweep(dictionary: Floats, signals: Floats, codes: Codes, inertia: float = 0.0) -> Floats:
    """Refit each atom sequentially, with its weights, to the residual of the signals that use it.

    One power iteration replaces each rank-one SVD (approximate K-SVD). `inertia` is the energy of a
    virtual signal that equals the old atom: it regularizes atoms with little energy.
    """
    dictionary = dictionary.copy()
    residual = signals - codes.reconstruct(dictionary)
    usage = codes.to_matrix(len(dictionary)).tocsc()
    usage.sum_duplicates()
    usage.eliminate_zeros()
    starts, signal_indices = usage.indptr.tolist(), usage.indices.astype(np.intp)
    for atom, start, end in zip(dictionary, starts, starts[1:], strict=False):
        if end - start < MIN_SIGNAL_COUNT:
            continue
        support, weights = signal_indices[start:end], usage.data[start:end]
        error = residual.take(support, 0)
        error += weights[:, None] * atom
        fitted = weights @ error + inertia * atom
        if norm := math.sqrt(fitted @ fitted):
            atom[:] = fitted / norm
            error -= (error @ atom)[:, None] * atom
            residual[support] = error
    return dictionary
