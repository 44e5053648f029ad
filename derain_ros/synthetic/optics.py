"""Building blocks that the renderers share. Linear light is taken as the square of the 8-bit value."""

import cv2
import numpy as np

from derain_ros.utils.arrays import Floats, Pixels

Range = tuple[float, float]


def sample_log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def make_disc_kernel(radius: float) -> Floats:
    """The point spread function of a defocused lens."""
    offsets = np.arange(-int(radius + 0.5), int(radius + 0.5) + 1, dtype=np.float32)
    kernel = np.clip(radius + 0.5 - np.hypot(offsets, offsets[:, None]), 0, 1)
    return kernel / kernel.sum()


def make_smooth_noise(rng: np.random.Generator, shape: tuple[int, ...], period: float) -> Floats:
    """Noise of about unit variance over `shape[:2]`, with features `period` pixels apart."""
    height, width = shape[:2]
    grid = rng.standard_normal((int(height / period) + 2, int(width / period) + 2), np.float32)
    return cv2.resize(grid, (width, height), interpolation=cv2.INTER_CUBIC)


def make_coordinates(shape: tuple[int, ...]) -> tuple[Floats, Floats]:
    """Row and column indices, which broadcast to `shape[:2]`."""
    return np.arange(shape[0], dtype=np.float32)[:, None], np.arange(shape[1], dtype=np.float32)


def to_linear(rgb: Pixels) -> Floats:
    return np.square(rgb, dtype=np.float32)


def sample_colors(rgb: Pixels) -> Pixels:
    """About 400 of the image's pixels, as N×3, from the darkest to the brightest."""
    stride = max(1, min(rgb.shape[:2]) // 16)
    colors = rgb[::stride, ::stride].reshape(-1, 3)
    return colors[np.argsort(colors.sum(1))]


def composite_layer(rgb: Pixels, layer: Floats) -> tuple[Pixels, Pixels]:
    """Blend an H×W×4 layer of premultiplied linear light and opacity over `rgb`.

    Returns the image and the 8-bit opacity. Pixels whose opacity is 0 are unchanged.
    """
    opacity = cv2.extractChannel(layer, 3)
    mask = cv2.convertScaleAbs(opacity, alpha=255)
    light = cv2.cvtColor(layer, cv2.COLOR_RGBA2RGB) + to_linear(rgb) * cv2.merge([1 - opacity] * 3)
    result = rgb.copy()
    cv2.copyTo(cv2.convertScaleAbs(np.sqrt(np.abs(light))), mask, result)
    return result, mask
