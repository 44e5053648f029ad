"""Decide over time whether mud or a cover hides part of the view."""

from collections import deque

import numpy as np

from derain_ros.inference.lens.occlusion import OcclusionDetector
from derain_ros.inference.lens.view import View
from derain_ros.utils.arrays import Pixels

MIN_BLOCKED_FRACTION = 0.1
MIN_SINGLE_FRAME_FRACTION = 0.2
_PROBE_COUNT = 3


class BlockageDetector:
    """Mud stays on the same cells, whereas a passing truck or wall does not."""

    def __init__(self, view: View) -> None:
        self._view = view
        self._occlusion_detector = OcclusionDetector(view.shape)
        self.blocked_cells: Pixels | None = None  # None while the view is not blocked
        self._history: deque[Pixels] = deque(maxlen=_PROBE_COUNT)
        self._times: deque[float] = deque(maxlen=_PROBE_COUNT)

    def get_change_time(self) -> float:
        """Return the time of the first probe that supports the current decision."""
        return self._times[0]

    def update(self, is_blocked: Pixels, time: float) -> None:
        """Add a probe, given the cells that the network reports as blocked."""
        view = self._view
        self._times.append(time)
        self._history.append(is_blocked)
        if self.blocked_cells is not None:
            cells, threshold = np.logical_or.reduce(self._history), MIN_BLOCKED_FRACTION / 2
        elif len(self._history) < _PROBE_COUNT:
            cells, threshold = np.logical_and.reduce(self._history), MIN_SINGLE_FRAME_FRACTION
        else:
            cells, threshold = np.logical_and.reduce(self._history), MIN_BLOCKED_FRACTION
        cells = cells | self._occlusion_detector.update(view.colors, view.thumbnail, view.is_counted)
        self.blocked_cells = cells if view.compute_fraction(cells) >= threshold else None
