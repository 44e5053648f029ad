"""Drops nearly in focus on slanted glass: foreshortened, with a dark crescent where they show the road."""

from dataclasses import dataclass

import cv2
import numpy as np

from derain_ros.synthetic.optics import (
    Range,
    make_coordinates,
    make_smooth_noise,
    sample_colors,
    sample_log_uniform,
    to_linear,
)
from derain_ros.utils.arrays import Floats, Pixels

_VIEW_SIZE = 32  # side of the image that a drop refracts
_MIN_AREA_PER_DROP = 30  # pixels of the frame; bounds the drop count


@dataclass(frozen=True)
class WindscreenDrops:
    radius: Range  # of a frame's typical drop, in pixels at scale 1
    sky_view: Range  # how far above the horizon the drops look, as a fraction of the frame's height
    opacity: Range = (1.0, 1.0)  # of each drop; below 1 for drops smaller than a pixel's blur
    density: float = 0.7  # scales `amount`

    def __call__(
        self, rgb: Pixels, rng: np.random.Generator, amount: float, scale: float, surroundings: Pixels
    ) -> Floats:
        height, width = rgb.shape[:2]
        radius = sample_log_uniform(rng, *self.radius) * scale
        labels, centers, axes, angles = _draw_ellipses((height, width), radius, amount * self.density, rng)
        inside = np.flatnonzero(labels)
        drop = labels.ravel()[inside] - 1
        rows, columns = np.divmod(inside, width)
        dx, dy = columns - centers[drop, 0], rows - centers[drop, 1]
        cos, sin = np.cos(angles)[drop], np.sin(angles)[drop]
        u, v = (cos * dx + sin * dy) / axes[drop, 0], (cos * dy - sin * dx) / axes[drop, 1]  # -1 to 1
        distance = np.minimum(np.hypot(u, v), 1.0)

        def sample_per_drop(low: float, high: float) -> Floats:
            return rng.uniform(low, high, len(centers))[drop]

        deflection = sample_log_uniform(rng, 0.15, 0.8) * sample_per_drop(0.7, 1.3)
        deflection *= 1 + rng.uniform(0, 1.5) * distance**2
        view_x = columns / width - deflection * u
        view_y = rows / height - deflection * v - rng.uniform(*self.sky_view)
        view = to_linear(cv2.resize(rgb, (_VIEW_SIZE, _VIEW_SIZE), interpolation=cv2.INTER_AREA))
        light = view[tuple((np.clip(axis, 0, 1) * (_VIEW_SIZE - 1)).astype(int) for axis in (view_y, view_x))]
        light += np.clip((0.1 - view_y) * 3, 0, 1)[:, None] * (_estimate_sky(view, surroundings, rng) - light)
        crescent = np.clip((0.5 * distance - 0.6 * v - rng.uniform(0.3, 0.8)) * rng.uniform(2.5, 6), 0, 1)
        crescent *= rng.uniform(0.4, 1.0) * sample_per_drop(0.7, 1)
        rim = np.clip((distance**2 - 0.6) * 2.5, 0, 1) * rng.uniform(0, 0.6)
        opacity = rng.uniform(*self.opacity) ** sample_per_drop(0.2, 2)

        layer = np.zeros((height, width, 4), np.float32)
        layer[rows, columns, :3] = light * ((1 - crescent) * (1 - rim) * opacity)[:, None]
        layer[rows, columns, 3] = opacity
        if rng.random() < 0.15 and amount > 0.04:
            _draw_rivulet(layer, view.mean((0, 1)), rng)
        layer = _distort_outlines(layer, radius, rng)
        return cv2.GaussianBlur(layer, (0, 0), 0.4 + radius * sample_log_uniform(rng, 0.02, 0.3))


def _draw_ellipses(
    size: tuple[int, int], radius: float, amount: float, rng: np.random.Generator
) -> tuple[Pixels, Floats, Floats, Floats]:
    """A label image (0 is dry), and each drop's center, semi-axes and angle."""
    height, width = size
    aspect = sample_log_uniform(rng, 0.38, 1.15)
    drop_count = rng.poisson(
        height * width * min(amount / (3.6 * aspect * radius**2), 1 / _MIN_AREA_PER_DROP)
    )
    centers = rng.uniform(0, (width, height), (drop_count, 2))
    perspective = np.exp((0.5 - centers[:, 1] / height) * rng.uniform(0, 1.3))  # the glass's top is nearer
    spread = np.clip(rng.normal(-0.15, rng.uniform(0.3, 0.65), drop_count), -1.3, 1.2)
    radii = radius * perspective * np.exp(spread)
    axes = np.stack([radii, radii * aspect * np.exp(rng.normal(0, 0.17, drop_count))], 1) + 0.3
    angles = (centers[:, 0] / width - rng.uniform(0, 1)) * rng.uniform(-1, 0.4)
    angles += rng.normal(0, 0.18, drop_count)
    labels = np.zeros(size, np.int32)
    boxes = zip(centers.tolist(), (2 * axes).tolist(), np.degrees(angles).tolist(), strict=True)
    for label, box in enumerate(boxes, 1):
        cv2.ellipse(labels, box, (label,), -1)
    return labels, centers, axes, angles


def _estimate_sky(view: Floats, surroundings: Pixels, rng: np.random.Generator) -> Floats:
    """The linear light above the frame: its brightest parts, or its top rows."""
    quantile, gain = rng.uniform(0.8, 0.98), rng.uniform(0.8, 1.5)
    if rng.random() < 0.5:
        return np.maximum(view[:4].mean((0, 1)), view.mean((0, 1))) * max(gain, 1)
    colors = sample_colors(surroundings)
    return to_linear(colors[int(quantile * len(colors))]) * gain


def _draw_rivulet(layer: Floats, mean_light: Floats, rng: np.random.Generator) -> None:
    steps = rng.normal(0, 3, (40, 2)) + rng.uniform(3, 8) * np.array([rng.normal(0, 0.5), 1])
    points = (np.cumsum(steps, 0) + rng.uniform(-0.1, 0.7, 2) * layer.shape[1::-1]).astype(np.int32)
    light = (mean_light * rng.uniform(0.2, 0.7)).tolist()
    cv2.polylines(layer, [points], False, (*light, 1.0), int(rng.integers(1, 4)))


def _distort_outlines(layer: Floats, radius: float, rng: np.random.Generator) -> Floats:
    rows, columns = make_coordinates(layer.shape)
    amplitude = np.float32(radius * rng.uniform(0.02, 0.16))
    dx, dy = (amplitude * make_smooth_noise(rng, layer.shape, 1.6 * radius + 4) for _ in range(2))
    return cv2.remap(layer, columns + dx, rows + dy, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
