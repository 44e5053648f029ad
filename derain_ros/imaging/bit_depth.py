"""The number of significant bits in 16-bit samples, and the 8-bit view that the network sees.

A 16-bit container often holds 10, 12 or 14 bits, and nothing but the samples' range says so.
"""

import heapq
from collections import deque

import cv2
import numpy as np

from derain_ros.imaging.color import convert_to_rgb, extract_color_planes
from derain_ros.utils.arrays import Pixels

BIT_DEPTHS = (8, 10, 12, 14, 16)
_GRID_SIDE = 64  # samples along the short side of a frame that an estimate reads
_MIN_FILTERED_SIDE = 8  # a smaller frame has too few samples to tell an outlier from the scene
_CONFIRMATION_COUNT = 3  # frames within the history that must need a bit depth before a stream keeps it
_HISTORY_LENGTH = 300
_WARM_UP_FRAME_COUNT = 30
_MAX_CLIPPED_FRACTION = 0.25


class BitDepthEstimator:
    """One stream's bit depth. A dark scene does not lower it, and a corrupt frame does not raise it."""

    def __init__(self) -> None:
        self._history: deque[int] = deque(maxlen=_HISTORY_LENGTH)
        self._confirmed_depth = BIT_DEPTHS[0]

    def update(self, samples: Pixels) -> int:
        """Add a frame (without alpha) to the estimate, and return the bit depth to interpret it with."""
        if samples.itemsize == 1:
            return 8
        grid = _sample_without_outliers(samples)
        frame_depth = _get_required_depth(grid)
        self._history.append(frame_depth)
        if frame_depth > self._confirmed_depth and len(self._history) >= _CONFIRMATION_COUNT:
            highest_depths = heapq.nlargest(_CONFIRMATION_COUNT, self._history)
            self._confirmed_depth = max(self._confirmed_depth, highest_depths[-1])
        bit_depth = self._confirmed_depth
        if len(self._history) <= _WARM_UP_FRAME_COUNT:
            bit_depth = max(bit_depth, self._history[0])
        is_clipped = frame_depth > bit_depth and np.mean(grid >= 1 << bit_depth) > _MAX_CLIPPED_FRACTION
        return frame_depth if is_clipped else bit_depth


def estimate_bit_depth(samples: Pixels) -> int:
    """Return the bit depth of one frame (without alpha) that belongs to no stream."""
    return BitDepthEstimator().update(samples)


def convert_to_8_bits(samples: Pixels, bit_depth: int) -> Pixels:
    """Scale samples of `bit_depth` significant bits to uint8. Larger values saturate."""
    if samples.itemsize == 1:
        return samples
    return cv2.convertScaleAbs(samples.astype(np.uint16, copy=False), alpha=255 / ((1 << bit_depth) - 1))


def convert_to_rgb8(pixels: Pixels, order: str = "rgb", bit_depth: int = 0) -> Pixels:
    """Return the H×W×3 uint8 RGB view of `pixels`. A `bit_depth` of 0 is estimated from this frame."""
    planes = extract_color_planes(pixels)
    return convert_to_rgb(convert_to_8_bits(planes, bit_depth or estimate_bit_depth(planes)), order)


def _sample_without_outliers(samples: Pixels) -> Pixels:
    """Subsample, then median-filter: that removes hot pixels, demosaiced or not, and rows of metadata."""
    short_side = min(samples.shape[:2])
    if short_side < _MIN_FILTERED_SIDE:
        return samples
    stride = max(2, short_side // _GRID_SIDE)
    grid = np.ascontiguousarray(samples[::stride, ::stride], np.uint16)
    return cv2.medianBlur(grid, 3)[1:-1, 1:-1]


def _get_required_depth(samples: Pixels) -> int:
    used_bit_count = int(samples.max()).bit_length()
    return next(bit_depth for bit_depth in BIT_DEPTHS if bit_depth >= used_bit_count)
