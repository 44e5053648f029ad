"""Kang, Lin and Fu's method (2012): learn atoms for the fine detail, and discard those that resemble rain."""

import cv2
import numpy as np
from scipy.cluster.vq import kmeans2

from derain_ros.classical.atoms import normalize_atoms
from derain_ros.classical.direction import find_streaks
from derain_ros.classical.ksvd import run_ksvd_sweep
from derain_ros.classical.omp import encode_omp
from derain_ros.classical.parallel import limit_blas_threads
from derain_ros.classical.patches import PATCH_SIZE, assemble_patches, extract_patches
from derain_ros.classical.tiling import convert_to_floats, convert_to_luma, sample_mosaic
from derain_ros.utils.arrays import Floats, Pixels

ATOM_COUNT, SPARSITY = 1024, 10
_SAMPLE_COUNT, _SWEEP_COUNT, _TRAINING_SPARSITY = 6000, 5, 3
_WINDOW_SIZE, _RANGE_SIGMA, _SPACE_SIGMA = 11, 0.2, 6
_CELL_COUNT, _BIN_COUNT = 3, 9  # a histogram of oriented gradients has 3×3 cells of 9 directions


@limit_blas_threads()
def derain_image(rgb: Pixels) -> Pixels:
    streaks = find_streaks(rgb)
    if not streaks.confidence:
        return rgb.copy()
    dictionary = _learn_dictionary(_extract_detail_patches(convert_to_floats(sample_mosaic(rgb))))
    is_rain = classify_rain_atoms(dictionary)

    def derain_tile(tile: Floats) -> Floats:
        detail = _extract_detail_patches(tile)
        codes = encode_omp(dictionary, detail, SPARSITY)
        rain = detail - codes.select_entries(~is_rain[codes.atoms]).reconstruct(dictionary)
        return tile - assemble_patches(rain, tile.shape[:2])[..., None]

    return streaks.blend_tiles(rgb, derain_tile)


def _extract_detail_patches(rgb: Floats) -> Floats:
    """Patches of a bilateral filter's residual, which holds the rain and the scene's texture."""
    gray = convert_to_luma(rgb)
    return extract_patches(gray - cv2.bilateralFilter(gray, _WINDOW_SIZE, _RANGE_SIGMA, _SPACE_SIGMA))


def _learn_dictionary(patches: Floats) -> Floats:
    rng = np.random.default_rng(0)
    samples = patches[rng.permutation(len(patches))[:_SAMPLE_COUNT]]
    # The noise separates atoms that start from one patch, or from a flat one.
    dictionary = normalize_atoms(
        rng.choice(samples, ATOM_COUNT) + rng.normal(0, 1e-3, (ATOM_COUNT, PATCH_SIZE * PATCH_SIZE))
    )
    for _ in range(_SWEEP_COUNT):
        dictionary = run_ksvd_sweep(dictionary, samples, encode_omp(dictionary, samples, _TRAINING_SPARSITY))
    return dictionary


def classify_rain_atoms(dictionary: Floats) -> Pixels:
    """Cluster the atoms in two by their gradients; the cluster whose directions vary less is the rain."""
    gradient_y, gradient_x = (
        np.gradient(dictionary.reshape(-1, PATCH_SIZE, PATCH_SIZE), axis=axis) for axis in (1, 2)
    )
    magnitude, direction = np.hypot(gradient_y, gradient_x), np.arctan2(gradient_y, gradient_x)
    variance = 1 - np.abs((magnitude * np.exp(2j * direction)).sum((1, 2))) / magnitude.sum((1, 2))

    cell_row, cell_column = np.indices((PATCH_SIZE, PATCH_SIZE)) * _CELL_COUNT // PATCH_SIZE
    bins = np.rint(direction / np.pi * _BIN_COUNT).astype(int) % _BIN_COUNT + _BIN_COUNT * (
        cell_row * _CELL_COUNT + cell_column
    )
    histograms = np.zeros((len(dictionary), _BIN_COUNT * _CELL_COUNT**2))
    np.add.at(histograms, (np.arange(len(dictionary))[:, None, None], bins), magnitude)
    histograms /= np.linalg.norm(histograms, axis=1, keepdims=True)

    _, cluster = kmeans2(histograms, histograms[[variance.argmin(), variance.argmax()]], minit="matrix")
    return cluster == np.argmin([variance[cluster == label].mean() for label in (0, 1)])
