"""Kim, Lee, Sim and Kim's method (2013): find steep, thin shapes and fill them by non-local means."""

from collections.abc import Iterator

import cv2
import numpy as np

from derain_ros.classical.direction import find_streaks
from derain_ros.classical.tiling import convert_to_luma
from derain_ros.utils.arrays import Floats, Pixels

# Brightness ranges from 0 to 255 in this module.
_SHAPE_RADIUS, _DISTANCE_SIGMA, _COLOR_SIGMA, _BRIGHTNESS_SLOPE = 4, 3, 9, 0.1
_MAX_ANGLE, _MIN_ELONGATION, _MIN_SIZE = 30, 2, 10
_SEARCH_RADIUS, _BLOCK_SIZE, _SIMILARITY_SIGMA = 10, (7, 7), 15
_EPSILON = np.float32(1e-20)


def derain_image(rgb: Pixels) -> Pixels:
    streaks = find_streaks(rgb)
    return streaks.blend_tiles(rgb, _derain_tile) if streaks.confidence else rgb.copy()


def _derain_tile(tile: Floats) -> Floats:
    rgb = tile * 255
    return inpaint_rain(rgb, detect_rain(rgb)) / 255


def detect_rain(rgb: Floats) -> Pixels:
    """The bright pixels whose ellipse of weighted gradients is large, long and nearly vertical."""
    gray = convert_to_luma(rgb)
    dx, dy = (cv2.Sobel(gray, -1, *order, ksize=1, scale=0.5) for order in ((1, 0), (0, 1)))
    planes = np.stack([*cv2.split(rgb), gray, dx * dx, dy * dy, dx * dy, np.ones_like(gray)])
    local_mean = cv2.blur(gray, (2 * _SHAPE_RADIUS + 1,) * 2)
    sums = np.zeros_like(planes[4:])
    for squared_distance, neighbor in _iterate_neighbors(planes, _SHAPE_RADIUS):
        dissimilarity = (
            squared_distance / _DISTANCE_SIGMA**2
            + _compute_color_distance(neighbor, planes) / _COLOR_SIGMA**2
        )
        sums += neighbor[4:] * (
            _compute_weights(dissimilarity) / (1 + np.exp(_BRIGHTNESS_SLOPE * (local_mean - neighbor[3])))
        )
    xx, yy, xy = sums[:3] / sums[3]
    mean, radius = (xx + yy) / 2, np.hypot((xx - yy) / 2, xy)
    larger, smaller = mean + radius, mean - radius
    steep = np.abs(np.arctan2(2 * xy, xx - yy) / 2) < np.radians(_MAX_ANGLE)
    return (gray > local_mean) & steep & (larger > _MIN_ELONGATION * smaller) & (larger > _MIN_SIZE)


def inpaint_rain(rgb: Floats, rain: Pixels) -> Floats:
    """Replace each rain pixel by dry pixels whose surroundings match its own where both are dry."""
    planes = np.stack([*cv2.split(rgb), (~rain).astype(np.float32)])
    sums = np.zeros_like(planes)
    for _, neighbor in _iterate_neighbors(planes, _SEARCH_RADIUS):
        both_dry = neighbor[3] * planes[3]
        overlap_count = cv2.boxFilter(both_dry, -1, _BLOCK_SIZE, normalize=False)
        squared_error = cv2.boxFilter(
            both_dry * _compute_color_distance(neighbor, planes), -1, _BLOCK_SIZE, normalize=False
        )
        dissimilarity = squared_error / (np.maximum(overlap_count, 1) * (3 * _SIMILARITY_SIGMA**2))
        sums += neighbor * (_compute_weights(dissimilarity) * neighbor[3] * (overlap_count > 0))
    filled = sums[:3] / np.maximum(sums[3], _EPSILON)
    return np.where(rain & (sums[3] > _EPSILON), filled, planes[:3]).transpose(1, 2, 0)


def _iterate_neighbors(planes: Floats, radius: int) -> Iterator[tuple[int, Floats]]:
    """For each offset in a square window: its squared length, and the planes shifted by it."""
    _, height, width = planes.shape
    padded = np.pad(planes, ((0, 0), (radius, radius), (radius, radius)), "symmetric")
    for y, x in np.ndindex(2 * radius + 1, 2 * radius + 1):
        yield (y - radius) ** 2 + (x - radius) ** 2, padded[:, y : y + height, x : x + width]


def _compute_color_distance(first: Floats, second: Floats) -> Floats:
    """The squared Euclidean distance over the first three planes."""
    difference = first[:3] - second[:3]
    return np.einsum("cyx,cyx->yx", difference, difference)


def _compute_weights(dissimilarity: Floats) -> Floats:
    return np.exp(-np.minimum(dissimilarity, 60))  # the limit avoids slow subnormal products
