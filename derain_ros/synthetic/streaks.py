"""Falling rain: bright, motion-blurred lines, screen-blended over the scene."""

import cv2
import numpy as np

from derain_ros.utils.arrays import Pixels

_SUBPIXEL = 4  # bits
_TAPER = (
    (1.0, 0.35),
    (0.75, 0.7),
    (0.45, 1.0),
)  # nested lines: fraction of the length, and of the brightness


def render_streak_layer(
    height: int, width: int, rng: np.random.Generator, amount: float, angle: float
) -> Pixels:
    """The rain alone, H×W uint8. `angle` is in degrees from vertical; positive falls to the right."""
    length, softness, brightness = rng.uniform(15, 55), rng.uniform(0.4, 1.0), rng.uniform(0.35, 1.0)
    streak_count = round(amount * (height + length) * (width + length) / (length * (2.5 + 2 * softness)))
    centers = rng.uniform(-length / 2, (width + length / 2, height + length / 2), (streak_count, 2))
    angles = np.radians(angle + rng.normal(0, rng.uniform(0, 3), streak_count))
    halves = np.stack([np.sin(angles), np.cos(angles)], 1) * (
        length / 2 * rng.uniform(0.5, 1.4, (streak_count, 1))
    )
    peaks = np.sort(255 * brightness * (0.15 + 0.85 * rng.random(streak_count) ** rng.uniform(1, 2.5)))
    widths = (1 + (rng.random(streak_count) < rng.uniform(-0.2, 0.25))).tolist()

    layer = np.zeros((height, width), np.uint8)
    for fraction, level in _TAPER:
        ends = (
            np.stack([centers - fraction * halves, centers + fraction * halves], 1) * 2**_SUBPIXEL
        ).astype(int)
        for (start, end), peak, thickness in zip(
            ends.tolist(), (peaks * level).tolist(), widths, strict=True
        ):
            cv2.line(layer, start, end, (peak,), thickness, cv2.LINE_AA, _SUBPIXEL)
    return cv2.GaussianBlur(layer, (0, 0), softness)


def add_streaks(
    rgb: Pixels,
    rng: np.random.Generator,
    amount: float = 0.2,
    angle: float | None = None,
    strength: float = 1.0,
) -> tuple[Pixels, Pixels]:
    """Put streaks on about `amount` of a frame; returns it and the rain layer, which is also its mask.

    With no `angle`, the rain falls within 20° of vertical. `strength` scales its brightness.
    """
    layer = render_streak_layer(
        rgb.shape[0], rgb.shape[1], rng, amount, rng.uniform(-20, 20) if angle is None else angle
    )
    layer = cv2.convertScaleAbs(layer, alpha=strength)
    return cv2.add(rgb, cv2.multiply(255 - rgb, cv2.merge([layer] * 3), scale=1 / 255)), layer
