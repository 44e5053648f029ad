"""Flat drops and runs of water. Each displaces and blurs the scene right behind it."""

import cv2
import numpy as np

from derain_ros.synthetic.optics import (
    make_coordinates,
    make_disc_kernel,
    sample_colors,
    sample_log_uniform,
    to_linear,
)
from derain_ros.utils.arrays import Floats, Pixels


def render_film(
    rgb: Pixels, rng: np.random.Generator, amount: float, scale: float, surroundings: Pixels
) -> Floats:
    height, width = (-(-side // 2) for side in rgb.shape[:2])  # rendered at half resolution
    radius = sample_log_uniform(rng, 4, 22) * scale
    footprint = np.zeros((height, width), np.uint8)
    for _ in range(rng.poisson(amount * height * width / (3.2 * radius**2))):
        diameter = 2 * radius * np.exp(rng.normal(-0.1, 0.4))
        stretch = (rng.uniform(2, 6) if rng.random() < 0.12 else rng.uniform(1, 1.7)) ** 0.5
        center, axes = rng.uniform(0, (width, height)).tolist(), (diameter / stretch, diameter * stretch)
        cv2.ellipse(footprint, (center, axes, rng.normal(0, 40)), (255,), -1)
    edge_distance = np.minimum(cv2.distanceTransform(footprint, cv2.DIST_L2, 3), np.float32(4 * radius))
    thickness = cv2.GaussianBlur(np.sqrt(edge_distance * np.float32(radius)), (0, 0), 0.8 + 0.08 * radius)
    slope_x, slope_y = (cv2.Sobel(thickness, -1, dx, 1 - dx, scale=1 / 8) for dx in (1, 0))

    scene = to_linear(cv2.resize(rgb, (width, height), interpolation=cv2.INTER_AREA))
    scene = cv2.GaussianBlur(scene, (0, 0), rng.uniform(0.5, 2.5))
    rows, columns = make_coordinates(scene.shape)
    refraction = np.float32(radius * sample_log_uniform(rng, 0.3, 4))
    map_x, map_y = columns + refraction * slope_x, rows + refraction * slope_y
    light = cv2.remap(scene, map_x, map_y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT)
    colors = sample_colors(surroundings)
    sky = to_linear(colors[int(0.97 * len(colors))]) * rng.uniform(0.8, 1.4)
    sky_weight = np.clip(-slope_y * rng.uniform(0, 1.2) - 0.15, 0, 0.88) + rng.uniform(0, 0.12)
    rim_loss = np.clip(np.hypot(slope_x, slope_y) * rng.uniform(0, 0.9) - 0.25, 0, 0.9)
    opacity = (footprint > 0).astype(np.float32)
    light = (light + sky_weight[..., None] * (sky - light)) * ((1 - rim_loss) * opacity)[..., None]
    kernel = make_disc_kernel(float(np.clip(radius * rng.uniform(0.08, 0.6), 0.8, 9)))
    return cv2.resize(cv2.filter2D(np.dstack([light, opacity]), -1, kernel), rgb.shape[1::-1])
