"""A frame with the rain and the lens state drawn on it, for RViz and Foxglove."""

import math

import cv2
import numpy as np

from derain_ros.utils.arrays import Pixels

STATE_COLORS = {  # RGB; Okabe and Ito's palette, which color-blind viewers can tell apart
    "clear": (0, 158, 115),
    "wet": (0, 114, 178),
    "blocked": (213, 94, 0),
    "dark": (70, 70, 70),
    "frozen": (204, 121, 167),
    "unknown": (140, 140, 140),
}
_RAIN_COLOR = (0, 200, 255)
_MAX_TINT = 0.6
_FONT = cv2.FONT_HERSHEY_SIMPLEX


def render_overlay(rgb: Pixels, rain_probability: Pixels, lens_state: str, coverage: float) -> Pixels:
    """Return a copy of the uint8 RGB frame, tinted by `rain_probability` and labeled with the state."""
    tint = cv2.convertScaleAbs(rain_probability, alpha=_MAX_TINT)
    tint = cv2.merge([tint] * 3)
    color = cv2.repeat(np.array([[_RAIN_COLOR]], np.uint8), *rgb.shape[:2])
    overlay = cv2.add(
        cv2.multiply(rgb, cv2.bitwise_not(tint), scale=1 / 255), cv2.multiply(color, tint, scale=1 / 255)
    )

    label = lens_state if math.isnan(coverage) or coverage == 0 else f"{lens_state} {coverage:.0%}"
    scale = max(0.4, min(rgb.shape[:2]) / 600)
    thickness = max(1, round(1.6 * scale))
    (width, height), margin = cv2.getTextSize(label, _FONT, scale, thickness)
    cv2.rectangle(overlay, (0, 0), (width + 2 * margin, height + 2 * margin), STATE_COLORS[lens_state], -1)
    cv2.putText(overlay, label, (margin, height + margin), _FONT, scale, (255,) * 3, thickness, cv2.LINE_AA)
    return overlay
