"""Apply the change made to a converted view of a frame to the frame's own samples.

Where the residual is 0 a sample keeps every bit, which no round trip through 8-bit RGB would.
"""

import cv2
import numpy as np

from derain_ros.imaging.color import convert_color, extract_color_planes
from derain_ros.utils.arrays import Pixels


def add_residual(samples: Pixels, residual: Pixels, bit_depth: int = 8) -> Pixels:
    """Return `samples` + `residual`, rounded and saturated at `bit_depth`, in the dtype of `samples`.

    `residual` is int16 or float32, of the same shape, in 8-bit units: 255 is the full range.
    """
    return _add_scaled(samples, residual, ((1 << bit_depth) - 1) / 255, bit_depth)


def apply_residual(samples: Pixels, before: Pixels, after: Pixels, bit_depth: int = 8) -> Pixels:
    """Return `samples` + (`after` − `before`). The two are uint8, or else in the units of `samples`."""
    if samples.itemsize == 1:  # two unsigned halves, because OpenCV's fastest paths are 8-bit
        brightened = cv2.add(samples, cv2.subtract(after, before))
        return cv2.subtract(brightened, cv2.subtract(before, after), dst=brightened).reshape(samples.shape)
    if before.itemsize == 1:
        return add_residual(samples, cv2.subtract(after, before, dtype=cv2.CV_16S), bit_depth)
    return _add_scaled(samples, cv2.subtract(after, before, dtype=cv2.CV_32F), 1, bit_depth)


def apply_rgb_residual(pixels: Pixels, before: Pixels, after: Pixels, order: str, bit_depth: int) -> Pixels:
    """Return `pixels` in their own layout, after their 8-bit RGB view changed from `before` to `after`."""
    is_mono = pixels.ndim == 2 or pixels.shape[2] < 3

    def convert_from_rgb(rgb: Pixels) -> Pixels:
        if is_mono:
            return convert_color(rgb, cv2.COLOR_RGB2GRAY)
        return convert_color(rgb, cv2.COLOR_RGB2BGR) if order == "bgr" else rgb

    planes = convert_from_rgb(after)
    if pixels.itemsize == 2:
        planes = apply_residual(extract_color_planes(pixels), convert_from_rgb(before), planes, bit_depth)
    if planes.size < pixels.size:
        planes = np.dstack([planes, pixels[..., -1]])
    return planes.reshape(pixels.shape).astype(pixels.dtype, copy=False)


def _add_scaled(samples: Pixels, residual: Pixels, scale: float, bit_depth: int) -> Pixels:
    native = samples.astype(samples.dtype.newbyteorder("="), copy=False)
    depth = cv2.CV_8U if samples.itemsize == 1 else cv2.CV_16U
    total = cv2.addWeighted(native, 1, residual, scale, 0, dtype=depth).reshape(samples.shape)
    if bit_depth < 8 * samples.itemsize:  # an outlier above the range, such as a hot pixel, is not clipped
        np.minimum(total, np.maximum(native, (1 << bit_depth) - 1), out=total)
    return total.astype(samples.dtype, copy=False)
