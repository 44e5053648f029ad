"""What a lane detector returns, and how it is drawn."""

from collections.abc import Callable
from dataclasses import dataclass

import cv2
import numpy as np

from derain_ros.utils.arrays import Floats, Pixels

EGO_COLOR = (0, 255, 90)
ADJACENT_COLOR = (0, 190, 255)


@dataclass(frozen=True, eq=False)
class Lanes:
    """Lines on each side of the vehicle, nearest first. A line is N×2 (x, y) frame pixels, near to far."""

    left: list[Floats]
    right: list[Floats]
    marking_mask: Pixels  # 255 on lane markings; covers the entire frame, at the detector's resolution

    @property
    def lines(self) -> list[Floats]:
        """Every line, from left to right."""
        return [*reversed(self.left), *self.right]

    def list_ranked_lines(self) -> list[tuple[str, int, Floats]]:
        """(side, rank, line) for every line; the two lines of rank 0 bound the ego lane."""
        sides = {"left": self.left, "right": self.right}
        return [(side, rank, line) for side, lines in sides.items() for rank, line in enumerate(lines)]

    def render_mask(self, height: int, width: int) -> Pixels:
        """The lane markings as a boolean `height`×`width` mask."""
        return cv2.resize(self.marking_mask, (width, height), interpolation=cv2.INTER_LINEAR) > 127


Detector = Callable[[Pixels], Lanes]


def get_line_color(rank: int) -> tuple[int, int, int]:
    return ADJACENT_COLOR if rank else EGO_COLOR


def draw_lanes(rgb: Pixels, lanes: Lanes) -> Pixels:
    """A copy of the frame with the lines drawn on it."""
    image = rgb.copy()
    thickness = max(2, rgb.shape[1] // 200)
    for _, rank, line in lanes.list_ranked_lines():
        points = np.rint(line).astype(np.int32)
        cv2.polylines(image, [points], False, get_line_color(rank), thickness, cv2.LINE_AA)
    return image
