"""Drops far out of focus that catch a lamp or the sky: flat discs of one radius, added in linear light."""

import numpy as np

from derain_ros.synthetic.optics import make_coordinates, sample_colors, sample_log_uniform, to_linear
from derain_ros.utils.arrays import Floats, Pixels

_MAX_LEVEL = 165.0  # 8-bit value; a disc is never as bright as a lamp


def render_bokeh(
    rgb: Pixels, rng: np.random.Generator, amount: float, scale: float, surroundings: Pixels
) -> Floats:
    height, width = rgb.shape[:2]
    typical_radius = sample_log_uniform(rng, 3.5, 17) * scale
    lamp_colors = sample_colors(surroundings)[-12:].astype(np.float32) + 10
    lamp_colors = (lamp_colors / lamp_colors.max(1, keepdims=True)) ** rng.uniform(1, 3)
    median_level, rim_gain = sample_log_uniform(rng, 25, 100), rng.uniform(-0.3, 0.4)
    softness = rng.uniform(0.7, 0.7 + 0.6 * typical_radius)
    rows, columns = make_coordinates(rgb.shape)
    layer = np.zeros((height, width, 4), np.float32)
    for _ in range(rng.poisson(0.7 * amount * height * width / (np.pi * typical_radius**2))):
        x, y = rng.uniform(0, (width, height)).tolist()
        radius = typical_radius * rng.uniform(0.85, 1.2)
        ys, xs = (slice(max(0, int(at - 1.7 * radius)), int(at + 1.7 * radius) + 2) for at in (y, x))
        distance = np.hypot(columns[xs] - x, (rows[ys] - y) / rng.uniform(0.9, 1.2))
        opacity = np.clip((radius - distance) / softness + 0.5, 0, 1)
        level = min(_MAX_LEVEL, median_level * np.exp(rng.normal(0, 0.45)))
        color = level**2 * lamp_colors[int(rng.random() * len(lamp_colors))]
        layer[ys, xs, :3] += (opacity * (1 + rim_gain * (distance / radius) ** 2))[..., None] * color
        layer[ys, xs, 3] = np.maximum(layer[ys, xs, 3], opacity)
    layer[..., :3] += to_linear(rgb) * layer[..., 3:]  # the scene behind a disc is not attenuated
    return layer
