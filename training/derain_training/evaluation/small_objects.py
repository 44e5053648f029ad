"""Whether small pale objects, which resemble streaks and drops, survive in the dry part of a wet frame."""

from collections.abc import Iterator

import cv2
import numpy as np

from derain_ros.synthetic import add_drops, add_streaks
from derain_ros.utils.arrays import Pixels
from derain_training.evaluation.contrast import ErasureStats, count_erased_objects
from derain_training.evaluation.method import DerainFunction

OBJECT_SIZES = {"figures": (5, 19), "posts": (2, 25)}  # width and height in pixels
OBJECTS_PER_KIND = 4
OBJECT_CONTRAST_RANGE = (50, 90)  # 8-bit values above the background, before blurring
BLUR_SIGMA = 1.0  # pixels; a sharp-edged object is much easier to tell from rain
CELL_SIZE = 48  # pixels; a grid cell holds at most one object
RAIN_AMOUNT = 0.25


def measure_small_objects(
    rgb: Pixels, derain: DerainFunction, rng: np.random.Generator
) -> Iterator[tuple[str, ErasureStats]]:
    """Draw objects in the right half of `rgb` and rain in the left; yield each combination's result."""
    boundary = rgb.shape[1] // 2
    dry, masks = _draw_objects(rgb, boundary, rng)
    if not masks:
        return
    wet_halves = {
        "drops": add_drops(dry[:, :boundary], rng, RAIN_AMOUNT, "sharp")[0],
        "streaks": add_streaks(dry[:, :boundary], rng, RAIN_AMOUNT, angle=0)[0],
    }
    for rain_kind, wet_half in wet_halves.items():
        wet = np.hstack([wet_half, dry[:, boundary:]])
        derained = derain(wet)
        for object_kind, mask in masks.items():
            yield f"{object_kind} beside {rain_kind}", count_erased_objects(mask, dry, wet, derained)


def _draw_objects(rgb: Pixels, min_x: int, rng: np.random.Generator) -> tuple[Pixels, dict[str, Pixels]]:
    """Return the frame with objects at least one cell to the right of `min_x`, and a mask for each kind."""
    height, width = rgb.shape[:2]
    cells = [
        (x, y)
        for x in range(min_x + CELL_SIZE, width - CELL_SIZE + 1, CELL_SIZE)
        for y in range(0, height - CELL_SIZE + 1, CELL_SIZE)
    ]
    rng.shuffle(cells)
    painted = rgb.copy()
    masks: dict[str, Pixels] = {}
    for (x, y), kind in zip(cells, [*OBJECT_SIZES] * OBJECTS_PER_KIND, strict=False):
        left, top = rng.integers(CELL_SIZE // 8, CELL_SIZE // 3, 2) + np.array([x, y])
        object_width, object_height = OBJECT_SIZES[kind]
        region = np.s_[top : top + object_height, left : left + object_width]
        painted[region] = np.minimum(rgb[region].mean((0, 1)) + rng.uniform(*OBJECT_CONTRAST_RANGE), 255)
        masks.setdefault(kind, np.zeros((height, width), np.uint8))[region] = 255
    # Blurring the residual leaves the rest of the frame unchanged.
    residual = cv2.GaussianBlur(cv2.subtract(painted, rgb, dtype=cv2.CV_16S), (0, 0), BLUR_SIGMA)
    return cv2.add(rgb, residual, dtype=cv2.CV_8U), dict(sorted(masks.items()))
