"""Small objects that resemble drops or streaks and must survive deraining, drawn into training crops."""

import cv2
import numpy as np

from derain_ros.synthetic.optics import sample_log_uniform
from derain_ros.utils.arrays import Pixels

_LAMP_COLORS = np.array(
    [(255, 255, 255), (255, 230, 170), (255, 170, 40), (255, 40, 30), (40, 255, 190), (190, 215, 255)]
)
_SIGNAL_COLORS = np.array([(255, 40, 30), (255, 40, 30), (255, 175, 40), (50, 245, 190)])
_MARKER_COLORS = np.array([(255, 190, 90), (255, 150, 30), (255, 225, 170), (255, 70, 50)])
_SUBPIXEL_BITS = 4


def add_lamps(rgb: Pixels, rng: np.random.Generator) -> Pixels:
    """Lamps with their glow."""
    lamps = np.zeros_like(rgb)
    for _ in range(rng.integers(1, 9)):
        diameter = sample_log_uniform(rng, 2.4, 18)
        axes = diameter * sample_log_uniform(rng, 0.8, 1.5), diameter
        color = _LAMP_COLORS[rng.integers(len(_LAMP_COLORS))] * min(1.0, rng.uniform(0.75, 1.6))
        center = rng.uniform(0, rgb.shape[1::-1]).tolist()
        cv2.ellipse(lamps, (center, axes, 0.0), color.tolist(), -1, cv2.LINE_AA)
    core, glow = (cv2.GaussianBlur(lamps, (0, 0), rng.uniform(*sigma)) for sigma in ((0.5, 1.6), (2, 5)))
    return cv2.add(rgb, cv2.addWeighted(core, 1, glow, rng.uniform(0, 1), 0))


def add_marker_lights(rgb: Pixels, rng: np.random.Generator) -> Pixels:
    """Rows of the smallest lamps, as on a truck or a barrier. They are lit by day too."""
    lamps = np.zeros_like(rgb)
    for _ in range(rng.integers(1, 5)):
        diameter = sample_log_uniform(rng, 1.5, 6)
        color = _MARKER_COLORS[rng.integers(len(_MARKER_COLORS))] * rng.uniform(0.35, 1)
        start = rng.uniform(0, rgb.shape[1::-1])
        spacing = rng.permutation([diameter * rng.uniform(2, 8), rng.normal(0, 0.5)])
        for index in range(rng.integers(1, 6)):
            center = (start + index * spacing).tolist()
            cv2.ellipse(lamps, (center, (diameter, diameter), 0.0), color.tolist(), -1, cv2.LINE_AA)
    return _soften_edges(rgb, cv2.add(rgb, lamps), rng)


def add_signals(rgb: Pixels, rng: np.random.Generator) -> Pixels:
    """Traffic signals and brake lights, some in a dark housing."""
    drawn = rgb.copy()
    for _ in range(rng.integers(1, 6)):
        (x, y), radius = rng.integers(0, rgb.shape[1::-1]).tolist(), round(sample_log_uniform(rng, 1.2, 7))
        if rng.random() < 0.5:
            cv2.rectangle(
                drawn, (x - radius - 1, y - radius - 1), (x + radius + 1, y + 5 * radius), (25,) * 3, -1
            )
        color = _SIGNAL_COLORS[rng.integers(len(_SIGNAL_COLORS))] * rng.uniform(0.7, 1)
        cv2.circle(drawn, (x, y), radius, color.tolist(), -1, cv2.LINE_AA)
    return _soften_edges(rgb, drawn, rng)


def add_small_objects(rgb: Pixels, rng: np.random.Generator) -> Pixels:
    """Lane dashes, posts and distant figures, most of them pale."""
    drawn = rgb.copy()
    for _ in range(rng.integers(2, 12)):
        shape = rng.choice(("dash", "post", "figure"))
        (x, y), height = rng.uniform(0, rgb.shape[1::-1]), sample_log_uniform(rng, 7, 60)
        level = rng.uniform(140, 255) if rng.random() < 0.85 else rng.uniform(10, 140)
        if rng.random() < 0.4:  # only slightly brighter than its background
            level = rgb[int(y), int(x)].mean() + rng.uniform(25, 110)
        color = np.minimum(level * np.exp(rng.normal(0, 0.03, 3)), 255).tolist()
        half_width = max(0.0, height * sample_log_uniform(rng, 0.03, 0.18) - 0.5)  # fillPoly adds an outline
        shear = height * rng.normal(0, 0.9 if shape == "dash" else 0.02)
        bottom = half_width * (rng.uniform(1, 1.6) if shape == "dash" else 1)
        if shape == "dash" and rng.random() < 0.4:  # a distant marking is foreshortened
            height *= rng.uniform(0.15, 0.5)
        outline = [(-half_width, 0), (half_width, 0), (shear + bottom, height), (shear - bottom, height)]
        vertices = (np.add(outline, (x, y)) * 2**_SUBPIXEL_BITS).astype(np.int32)
        cv2.fillPoly(
            drawn, [vertices], color, cv2.LINE_AA if rng.random() < 0.6 else cv2.LINE_8, _SUBPIXEL_BITS
        )
        if shape == "figure":
            cv2.circle(
                drawn, (round(x), round(y - 0.1 * height)), round(0.09 * height), color, -1, cv2.LINE_AA
            )
    return _soften_edges(rgb, drawn, rng)


def add_lane_lines(rgb: Pixels, rng: np.random.Generator) -> Pixels:
    """Solid and dashed lines that taper to a vanishing point. Many are as thin and faint as a streak."""
    height, width = rgb.shape[:2]
    vanishing_point = np.array([rng.uniform(0, width), rng.uniform(-0.6, 0.5) * height])
    paint = np.zeros((height, width), np.uint8)
    for _ in range(rng.integers(3, 9)):
        slope, half_width = np.tan(rng.uniform(-1.35, 1.35)), sample_log_uniform(rng, 0.004, 0.035)
        left, right = (np.array([slope + side * half_width * np.hypot(1, slope), 1]) for side in (-1, 1))
        # Equal lengths on the road are equal steps in the reciprocal of the depth below the horizon.
        depths = 2 * height / (1 + rng.uniform(0.15, 0.9) * (np.arange(16) + rng.random()))
        for near, far in depths.reshape(-1, 2) if rng.random() < 0.6 else [depths[[0, -1]]]:
            outline = vanishing_point + np.array([near * left, near * right, far * right, far * left])
            vertices = (outline * 2**_SUBPIXEL_BITS).astype(np.int32)
            cv2.fillPoly(paint, [vertices], (sample_log_uniform(rng, 20, 130),), cv2.LINE_AA, _SUBPIXEL_BITS)
    return _soften_edges(rgb, cv2.add(rgb, cv2.merge([paint] * 3)), rng)


def _soften_edges(rgb: Pixels, drawn: Pixels, rng: np.random.Generator) -> Pixels:
    difference = cv2.GaussianBlur(cv2.subtract(drawn, rgb, dtype=cv2.CV_32F), (5, 5), rng.uniform(0.2, 1.2))
    return cv2.add(rgb, difference, dtype=cv2.CV_8U)
