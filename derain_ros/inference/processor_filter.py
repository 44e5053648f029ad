"""Derain 8-bit RGB frames with a method that decides for each frame alone.

That is a classical method, or a contract 1 model, whose graph contains its own dry threshold.
"""

import math
from dataclasses import dataclass, replace
from functools import partial

import cv2
import numpy as np

from derain_ros.inference.lens.rain_detector import PROBE_INTERVAL_S, Hold
from derain_ros.inference.lens.view import View
from derain_ros.inference.result import (
    FrameProcessor,
    LensReport,
    Result,
    add_detection_delay,
    restore_pixels,
)
from derain_ros.inference.session import Session
from derain_ros.model import IMAGE, MASK
from derain_ros.utils.arrays import Pixels

_GRID_SIDE = 90  # cells along the short side of the view


@dataclass(eq=False)
class _GridResult(Result):
    mask_grid: Pixels | None = None  # `mask` on the model's grid, which is much faster to measure


class ProcessorFilter:
    """The state of an uninterrupted sequence of frames of one size. Water is what the method changes."""

    def __init__(self, process: FrameProcessor, height: int, width: int, ignore_mask: Pixels | None) -> None:
        self._process = process
        cell_size = max(1, min(height, width) // _GRID_SIDE)
        self.view = View(height, width, cell_size, ignore_mask, detect_border=False)
        self._next_check_time = -math.inf
        self._wet = Hold()
        self._report = LensReport()

    def get_idle_report(self, time: float) -> LensReport | None:
        """Every frame needs inference."""
        return None

    def process(self, rgb: Pixels, time: float, sensitivity: float, derain: bool) -> Result:
        if time >= self._next_check_time:
            self.view.update(rgb, time)
            self._next_check_time = time + PROBE_INTERVAL_S
        result = restore_pixels(self._process(rgb), rgb, self.view.ignored_pixels)
        water = None
        self._wet.update(result.changed, time)
        if result.changed:
            mask_grid = result.mask_grid if isinstance(result, _GridResult) else None
            mask = mask_grid if mask_grid is not None and self.view.ignored_pixels is None else result.mask
            changed_pixels = cv2.threshold(mask, 0, 255, cv2.THRESH_BINARY)[1]
            water = cv2.resize(
                changed_pixels, self.view.shape[::-1], interpolation=cv2.INTER_AREA
            ) / np.float32(255)
        report = self.view.make_report(self._wet.is_on, water)
        if self.view.ignored_pixels is None:
            report = replace(report, coverage=result.coverage)
        change_times = {
            "dark": time,
            "frozen": self.view.last_change_time,
            "blocked": time,
            "wet": time if self._wet.absence_time is None else self._wet.absence_time,
        }
        self._report = report = add_detection_delay(report, self._report, time, change_times)
        if derain and result.changed:
            return Result(result.image, report, result.make_mask, result.make_mask)
        return Result(rgb, report, None, result.make_mask)

    def process_single(self, rgb: Pixels, sensitivity: float, derain: bool) -> Result:
        return self.process(rgb, 0.0, sensitivity, derain)


def run_contract_1_model(session: Session, rgb: Pixels) -> Result:
    outputs = session.run(rgb, None, (IMAGE, MASK))
    geometry = session.get_geometry(*rgb.shape[:2])
    coverage = geometry.compute_coverage(outputs[MASK])
    make_mask = partial(geometry.upsample_mask, outputs[MASK]) if coverage else None
    mask_grid = geometry.crop_grid(outputs[MASK])
    return _GridResult(outputs[IMAGE], LensReport(coverage=coverage), make_mask, mask_grid=mask_grid)
