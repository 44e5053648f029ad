"""Orthogonal matching pursuit for many signals at once. Signals and atoms are rows."""

from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_matrix

from derain_ros.classical.parallel import map_parallel
from derain_ros.utils.arrays import Floats

BATCH_SIZE = 512  # signals whose correlations with every atom stay in the processor's cache


class Codes(NamedTuple):
    """A row for each signal: its atom indices and their weights. An unused entry has weight 0."""

    atoms: NDArray[Any]
    weights: Floats

    def to_matrix(self, atom_count: int) -> csr_matrix:
        signal_count, sparsity = self.atoms.shape
        starts = np.arange(signal_count + 1, dtype=np.int32) * sparsity
        return csr_matrix((self.weights.ravel(), self.atoms.ravel(), starts), (signal_count, atom_count))

    def reconstruct(self, dictionary: Floats) -> Floats:
        return self.to_matrix(len(dictionary)) @ dictionary

    def select_entries(self, selection: NDArray[np.bool_]) -> "Codes":
        return Codes(self.atoms, self.weights * selection)


def encode_omp(dictionary: Floats, signals: Floats, sparsity: int) -> Codes:
    """Code each signal with at most `sparsity` of the dictionary's unit-norm atoms."""
    gram = dictionary @ dictionary.T
    starts = range(0, len(signals), BATCH_SIZE)
    batches = map_parallel(
        lambda start: _encode_batch(gram, signals[start : start + BATCH_SIZE] @ dictionary.T, sparsity),
        starts,
    )
    return Codes(*(np.ascontiguousarray(np.concatenate(part)) for part in zip(*batches, strict=True)))


def _encode_batch(gram: Floats, correlations: Floats, sparsity: int) -> Codes:
    """The codes of signals with these initial `correlations`, computed without forming a residual."""
    signal_count = len(correlations)
    tolerance = 100 * np.finfo(gram.dtype).eps
    # Signals are on the last axis here, so that NumPy's inner loops run over them.
    atoms, weights = (
        np.zeros((sparsity, signal_count), np.int32),
        np.zeros((sparsity, signal_count), gram.dtype),
    )
    # The inverse Cholesky factor of the chosen atoms' Gram matrix: its rows orthonormalize them.
    inverse = np.zeros((sparsity, sparsity, signal_count), gram.dtype)
    magnitude = np.abs(correlations)
    for step in range(sparsity):
        chosen, inverse_factor = atoms[:step], inverse[:step, :step]
        if step:
            cv2.absdiff(correlations, Codes(chosen.T, weights[:step].T).reconstruct(gram), magnitude)
        atoms[step] = best = magnitude.argmax(1)
        similarity = gram[chosen, best]
        peak = correlations[np.arange(signal_count), best] - np.einsum("in,in->n", weights[:step], similarity)
        overlap = np.einsum("ijn,jn->in", inverse_factor, similarity)
        orthogonal_energy = 1 - np.einsum("in,in->n", overlap, overlap)
        is_significant = (orthogonal_energy > tolerance) & (np.abs(peak) > tolerance * np.abs(weights[0]))
        scale = is_significant / np.sqrt(np.maximum(orthogonal_energy, tolerance))
        inverse[step, :step] = -scale * np.einsum("in,ijn->jn", overlap, inverse_factor)
        inverse[step, step] = scale
        weights += peak * scale * inverse[step]
    return Codes(atoms.T, weights.T)
