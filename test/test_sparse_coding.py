"""The components of the sparse-coding methods."""

import numpy as np
import pytest
from sklearn.linear_model import orthogonal_mp_gram

from derain_ros.classical import tiling
from derain_ros.classical.atoms import (
    IMAGE_ATOM_COUNT,
    RAIN_ATOM_COUNT,
    create_initial_dictionary,
    normalize_atoms,
)
from derain_ros.classical.kang import classify_rain_atoms
from derain_ros.classical.ksvd import run_ksvd_sweep
from derain_ros.classical.omp import BATCH_SIZE, Codes, encode_omp
from derain_ros.classical.patches import PATCH_SIZE, assemble_patches, extract_patches


def make_random_atoms(rng, count, length):
    atoms = rng.normal(size=(count, length))
    return atoms / np.linalg.norm(atoms, axis=1, keepdims=True)


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-9), (np.float32, 1e-4)])
def test_omp_matches_scikit_learn(seed, dtype, tolerance):
    rng = np.random.default_rng(seed)
    length, count, sparsity = rng.integers((16, 12, 1), (257, 641, 11))
    dictionary, signals = make_random_atoms(rng, count, length), rng.normal(size=(BATCH_SIZE + 9, length))
    expected = orthogonal_mp_gram(
        dictionary @ dictionary.T, dictionary @ signals.T, n_nonzero_coefs=sparsity
    ).T
    codes = encode_omp(dictionary.astype(dtype), signals.astype(dtype), sparsity).to_matrix(count).toarray()
    mismatches = np.abs(codes - expected).max(1) > tolerance
    assert mismatches.sum() <= (dtype == np.float32)  # single precision may break a near tie the other way


def test_omp_stops_at_zero_residual_or_duplicate_atoms():
    dictionary = np.repeat(make_random_atoms(np.random.default_rng(0), 3, 20), 2, 0).astype(np.float32)
    signals = np.stack([np.zeros(20, np.float32), 3 * dictionary[2], dictionary[0] - 2 * dictionary[4]])
    codes = encode_omp(dictionary, signals, 8)
    assert np.count_nonzero(codes.weights, axis=1).tolist() == [0, 1, 2]
    assert np.allclose(codes.reconstruct(dictionary), signals, atol=1e-5)


def test_ksvd_recovers_generating_atoms():
    rng = np.random.default_rng(0)
    true_atoms = make_random_atoms(rng, 20, 32)
    signals = Codes(rng.integers(19, size=(800, 2)), rng.normal(size=(800, 2))).reconstruct(true_atoms)
    dictionary = start = normalize_atoms(true_atoms + 0.7 * make_random_atoms(rng, 20, 32)).astype(float)
    for _ in range(6):
        dictionary = run_ksvd_sweep(dictionary, signals, encode_omp(dictionary, signals, 2))
    assert (start * true_atoms).sum(1).max() < 0.92
    assert (dictionary * true_atoms).sum(1)[:19].min() > 0.995
    assert np.allclose(np.linalg.norm(dictionary, axis=1), 1)


@pytest.mark.parametrize("shape", [(1, 1), (3, 50), (16, 16), (37, 22)])
def test_assemble_patches_inverts_extract_patches(shape):
    image = np.random.default_rng(0).random(shape)
    patches = extract_patches(image)
    assert np.allclose(patches.mean(1), 0)
    lost_means = image - assemble_patches(patches, shape)  # smooth, unless a pixel has moved
    assert max(np.abs(np.diff(lost_means, axis=axis)).max(initial=0) for axis in (0, 1)) < 0.1
    assert np.allclose(assemble_patches(np.ones_like(patches), shape), 1)


def test_initial_dictionary_has_paper_size_and_rain_angle():
    dictionary = create_initial_dictionary(45)
    assert dictionary.shape == (IMAGE_ATOM_COUNT + RAIN_ATOM_COUNT, PATCH_SIZE * PATCH_SIZE) == (640, 256)
    assert np.allclose(np.linalg.norm(dictionary, axis=1), 1)
    falling_right, falling_left = np.eye(PATCH_SIZE), np.fliplr(np.eye(PATCH_SIZE))
    first_choice = encode_omp(dictionary, normalize_atoms(np.stack([falling_right, falling_left])), 1).atoms[
        :, 0
    ]
    assert (first_choice >= IMAGE_ATOM_COUNT).tolist() == [True, False]


def test_kang_separates_streak_atoms_from_texture():
    streaks = normalize_atoms(
        np.sin(np.arange(PATCH_SIZE) + np.arange(24)[:, None, None] - np.arange(PATCH_SIZE)[:, None] / 5)
    )
    texture = normalize_atoms(np.random.default_rng(0).normal(size=(24, PATCH_SIZE * PATCH_SIZE)))
    assert classify_rain_atoms(np.concatenate([texture, streaks])).tolist() == [False] * 24 + [True] * 24


def test_process_tiles_covers_image_with_bounded_tiles():
    rgb = np.random.default_rng(0).integers(
        0, 256, (2 * tiling.TILE_SIZE + 1, tiling.TILE_SIZE + 3, 3), np.uint8
    )
    sides = []

    def shift_tile(tile):
        sides.extend(tile.shape[:2])
        return np.roll(tile, (tiling.MARGIN, -tiling.MARGIN), (0, 1))

    shifted = tiling.process_tiles(rgb, shift_tile, np.zeros_like(rgb))
    assert np.array_equal(shifted[tiling.MARGIN :, : -tiling.MARGIN], rgb[: -tiling.MARGIN, tiling.MARGIN :])
    assert max(sides) <= tiling.TILE_SIZE + 2 * tiling.MARGIN
