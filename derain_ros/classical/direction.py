"""Detection of streaks, and estimation of their direction."""

from collections.abc import Callable
from typing import NamedTuple

import cv2
import numpy as np

from derain_ros.classical.tiling import process_tiles, sample_mosaic
from derain_ros.inference.session import check_frame
from derain_ros.utils.arrays import Floats, Pixels

ANGLES = np.arange(-46, 47, 2)
_LINE_RADIUS = 8  # rows above and below a pixel that vote for a line
_MAX_GAP_COUNT = 2  # of those rows, the number that may have no ridge
_RIDGE_RADIUS = 3  # the horizontal distance to the two pixels that a ridge is compared with
_MIN_RIDGE_CONTRAST = 3  # 8-bit values
_BLOCK_GRID = (4, 4)
# The confidence ramps from 0 to 1 between these fractions of a block on bright lines.
_DRY_DENSITY, _WET_DENSITY = 0.001, 0.003
# Within 8° of vertical, most lines are poles and buildings, so their density is divided by 4.
_VERTICAL_TOLERANCE, _VERTICAL_PENALTY = 8, 4


class Streaks(NamedTuple):
    angle: float  # degrees from vertical; positive falls to the right
    confidence: float  # 0 for an image with no streaks, 1 for one with distinct streaks

    def blend_tiles(self, rgb: Pixels, derain_tile: Callable[[Floats], Floats]) -> Pixels:
        """Apply `derain_tile` to each tile of `rgb`, and blend its output with the input by `confidence`."""
        return process_tiles(
            rgb,
            lambda tile: tile + self.confidence * (derain_tile(tile) - tile),
            np.empty_like(rgb, order="C"),
        )


def find_streaks(rgb: Pixels) -> Streaks:
    """Find the direction in which thin bright lines, where the gradient changes sign, are most common.

    A scene has such lines too, but it has as many dark ones and they are localized. So each block
    scores its bright lines minus its dark ones, and the median over the blocks is used.
    """
    check_frame(rgb)
    ridges = _detect_ridges(extract_darkest_channel(sample_mosaic(rgb)))
    if min(ridges.shape) <= 2 * _LINE_RADIUS:
        return Streaks(0.0, 0.0)
    height, width = ridges.shape
    ridges = np.pad(ridges, _LINE_RADIUS)
    steps = np.arange(-_LINE_RADIUS, _LINE_RADIUS + 1)
    min_vote_count = len(steps) - _MAX_GAP_COUNT
    excess = []  # for each angle, in each block
    for slope in np.tan(np.radians(ANGLES)):
        votes = np.zeros((height, width), np.int8)
        for y, x in enumerate(_LINE_RADIUS + np.rint(slope * steps).astype(int)):
            votes += ridges[y : y + height, x : x + width]
        lines = (votes >= min_vote_count).astype(np.float32) - (votes <= -min_vote_count)
        excess.append(cv2.resize(lines, _BLOCK_GRID, interpolation=cv2.INTER_AREA))
    densities = np.median(excess, (1, 2))
    peak = ANGLES[densities.argmax()]
    strength = densities.max() / (_VERTICAL_PENALTY if abs(peak) <= _VERTICAL_TOLERANCE else 1)
    confidence = np.clip((strength - _DRY_DENSITY) / (_WET_DENSITY - _DRY_DENSITY), 0, 1)
    if not confidence:
        return Streaks(0.0, 0.0)
    near_peak = np.abs(ANGLES - peak) <= 6
    angle = np.average(ANGLES[near_peak], weights=densities[near_peak].clip(0) ** 2)
    return Streaks(float(angle), float(confidence))


def extract_darkest_channel(rgb: Pixels) -> Pixels:
    """Gray rain has most contrast here. The screen blend is monotonic, so it also holds for this minimum."""
    return np.minimum(np.minimum(rgb[..., 0], rgb[..., 1]), rgb[..., 2])


def _detect_ridges(gray: Pixels) -> Pixels:
    """1 where a pixel is brighter than those to its left and right, -1 where it is darker, else 0."""
    center = gray[:, _RIDGE_RADIUS:-_RIDGE_RADIUS].astype(np.int16)
    left, right = center - gray[:, : -2 * _RIDGE_RADIUS], center - gray[:, 2 * _RIDGE_RADIUS :]
    return (np.minimum(left, right) > _MIN_RIDGE_CONTRAST).astype(np.int8) - (
        np.maximum(left, right) < -_MIN_RIDGE_CONTRAST
    )
