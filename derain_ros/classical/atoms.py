"""The dictionary that discriminative sparse coding starts from: 512 image atoms, then 128 rain atoms."""

import numpy as np
from scipy.special import erf

from derain_ros.classical.patches import PATCH_SIZE
from derain_ros.utils.arrays import Floats

IMAGE_ATOM_COUNT, RAIN_ATOM_COUNT = 512, 128
_STREAK_SHAPES = ((40, 0), (12, -6), (12, 0), (12, 6))  # (length, shift along the rain), in pixels
_STREAK_SIGMA = 0.7
_EDGE_ANGLES = (-40, -24, -10, 10, 24, 40)  # degrees from the rain
_FREQUENCY_COUNT = 23


def create_initial_dictionary(angle: float) -> Floats:
    """Unit-norm, zero-mean rows, for rain that falls `angle` degrees from vertical."""
    edges = _make_edge_atoms(angle)
    return normalize_atoms(
        np.concatenate([_make_cosine_atoms(IMAGE_ATOM_COUNT - len(edges)), edges, _make_streak_atoms(angle)])
    )


def normalize_atoms(atoms: Floats) -> Floats:
    rows = atoms.reshape(len(atoms), -1)
    rows = rows - rows.mean(1, keepdims=True)
    return (rows / np.linalg.norm(rows, axis=1, keepdims=True)).astype(np.float32)


def _make_cosine_atoms(atom_count: int) -> Floats:
    """The lowest frequencies of an overcomplete DCT, without the constant: patches have zero mean."""
    waves = np.cos(
        np.outer(np.arange(_FREQUENCY_COUNT), np.arange(PATCH_SIZE) + 0.5) * np.pi / _FREQUENCY_COUNT
    )
    waves[1:] -= waves[1:].mean(1, keepdims=True)
    y_indices, x_indices = np.transpose(
        sorted(np.ndindex(_FREQUENCY_COUNT, _FREQUENCY_COUNT), key=sum)[1 : atom_count + 1]
    )
    return waves[y_indices, :, None] * waves[x_indices, None, :]


def _make_edge_atoms(angle: float) -> Floats:
    """Step edges nearly parallel to the rain, which would otherwise be coded with rain atoms."""
    offsets = np.linspace(-7, 7, 21)[:, None, None]
    return np.concatenate(
        [erf(_make_rotated_coordinates(angle + edge_angle)[1] - offsets) for edge_angle in _EDGE_ANGLES]
    )


def _make_streak_atoms(angle: float) -> Floats:
    """Motion-blur lines, smoothed by a Gaussian, at each offset across the patch."""
    along, across = _make_rotated_coordinates(angle)
    lateral = (
        across
        - np.linspace(-PATCH_SIZE / 2, PATCH_SIZE / 2, RAIN_ATOM_COUNT // len(_STREAK_SHAPES))[:, None, None]
    )
    end_distances = (np.maximum(np.abs(along - shift) - length / 2, 0) for length, shift in _STREAK_SHAPES)
    return np.concatenate(
        [np.exp(-(lateral**2 + axial**2) / (2 * _STREAK_SIGMA**2)) for axial in end_distances]
    )


def _make_rotated_coordinates(angle: float) -> tuple[Floats, Floats]:
    y, x = np.indices((PATCH_SIZE, PATCH_SIZE)) - (PATCH_SIZE - 1) / 2
    sine, cosine = np.sin(np.radians(angle)), np.cos(np.radians(angle))
    return x * sine + y * cosine, x * cosine - y * sine
