"""How often, and by how much, a method changes frames that hold no rain."""

from dataclasses import dataclass

import numpy as np

from derain_ros.utils.arrays import Pixels
from derain_training.evaluation.metrics import PSNR_CAP, compute_psnr, compute_worst_patch_psnr
from derain_training.evaluation.sources import Frame


@dataclass
class FalsePositiveStats:
    """PSNR is in RGB, of the output against the input. The field names are JSON keys."""

    frames: int = 0
    identical: int = 0
    scene_count: int = 0
    changed_scene_count: int = 0  # scenes with at least one changed frame
    worst_psnr: float = PSNR_CAP
    worst_patch_psnr: float = PSNR_CAP
    worst_frame: str | None = None  # the name of the frame with the worst patch

    def __post_init__(self) -> None:
        self._changed_scenes: set[int] = set()

    def add_frame(self, frame: Frame, output: Pixels) -> None:
        self.frames += 1
        self.scene_count = frame.scene_index + 1
        if np.array_equal(output, frame.rgb):
            self.identical += 1
            return
        self._changed_scenes.add(frame.scene_index)
        self.changed_scene_count = len(self._changed_scenes)
        self.worst_psnr = min(self.worst_psnr, compute_psnr(frame.rgb, output))
        patch_psnr = compute_worst_patch_psnr(frame.rgb, output)
        if patch_psnr < self.worst_patch_psnr:
            self.worst_patch_psnr, self.worst_frame = patch_psnr, frame.name
