"""The network's maps for one frame, restricted to the part of the view that can show rain."""

from collections.abc import Mapping
from dataclasses import dataclass

import cv2
import numpy as np

from derain_ros.inference.lens.view import View
from derain_ros.inference.rain_score import compute_rain_score
from derain_ros.model import BLOCKED, PRESENCE, RAIN
from derain_ros.utils.arrays import Floats, Pixels

BLOCKED_PROBABILITY = 0.5


@dataclass(frozen=True)
class Observation:
    """Every map is on the view's grid, and is 0 outside the counted cells."""

    score: float  # the rain score of the blocks that are counted and not blocked
    presence: Floats
    water: Floats | None  # opacity, 0 to 1; None if only the encoder ran
    is_blocked: Pixels

    @classmethod
    def from_outputs(cls, outputs: Mapping[str, Pixels], view: View, block_side: int) -> "Observation":
        """Read the outputs of `Session.run`. A block is `block_side` cells wide."""
        rows, columns = view.shape
        block_rows, block_columns = -(-rows // block_side), -(-columns // block_side)

        def expand_blocks(blocks: Pixels) -> Pixels:
            cells = cv2.resize(blocks, None, fx=block_side, fy=block_side, interpolation=cv2.INTER_NEAREST)
            return cells[:rows, :columns]

        is_blocked = np.zeros(view.shape, bool)
        if BLOCKED in outputs:
            is_blocked = (expand_blocks(outputs[BLOCKED]) > BLOCKED_PROBABILITY) & view.is_counted
        is_open = view.is_counted & ~is_blocked

        presence = outputs[PRESENCE][:block_rows, :block_columns]
        scored = presence
        if not is_open.all():
            padding = (0, block_rows * block_side - rows, 0, block_columns * block_side - columns)
            padded = cv2.copyMakeBorder(is_open * np.uint8(255), *padding, cv2.BORDER_REPLICATE)
            scored = presence[cv2.resize(padded, presence.shape[::-1], interpolation=cv2.INTER_AREA) >= 128]
        water = None
        if RAIN in outputs:
            water = outputs[RAIN][:rows, :columns] * is_open * np.float32(1 / 255)
        score = compute_rain_score(scored) if scored.size else 0.0
        return cls(score, expand_blocks(presence) * is_open, water, is_blocked)
