"""Opaque matter on the lens: mud, a leaf or a cover. It is out of focus, and hides the scene."""

import cv2
import numpy as np

from derain_ros.synthetic.optics import make_coordinates, make_smooth_noise, sample_log_uniform
from derain_ros.utils.arrays import Pixels

_COLORS = np.array(
    [(1, 0.78, 0.55), (1, 0.86, 0.7), (1, 0.95, 0.88), (1, 0.62, 0.42), (0.85, 1, 0.6), (1, 1, 1)]
)


def add_mud(rgb: Pixels, rng: np.random.Generator, amount: float = 0.3) -> tuple[Pixels, Pixels]:
    """Hide about `amount` of a frame; returns the frame and the opacity (0 where it is unchanged)."""
    period = min(rgb.shape[:2]) * rng.uniform(0.35, 1.2) + 1
    field = make_smooth_noise(rng, rgb.shape, period)
    field += rng.uniform(0, 0.25) * make_smooth_noise(rng, rgb.shape, period / 5)
    if rng.random() < 0.3:  # round splashes, or the edge of a cover
        rows, columns = make_coordinates(rgb.shape)
        x, y = (rng.uniform(-0.2, 1.2, 2) * rgb.shape[1::-1]).tolist()
        field = field * rng.uniform(0, 0.3) - np.hypot(columns - x, rows - y) * (3 / period)
    threshold = np.quantile(field[::4, ::4], 1 - amount) if amount < 1 else field.min() - 1
    opacity = np.clip((field - threshold) / sample_log_uniform(rng, 0.03, 0.6) + 0.5, 0, 1)
    opacity = (opacity * min(1.0, rng.uniform(0.92, 1.1))).astype(np.float32)

    texture = rng.uniform(0, 0.15) * make_smooth_noise(rng, rgb.shape, sample_log_uniform(rng, 12, 90))
    level = sample_log_uniform(rng, 20, 140) * np.exp(texture)
    mud = cv2.convertScaleAbs(level[..., None] * _COLORS[rng.integers(len(_COLORS))].astype(np.float32))
    return cv2.blendLinear(mud, rgb, opacity, 1 - opacity), cv2.convertScaleAbs(opacity, alpha=255)
