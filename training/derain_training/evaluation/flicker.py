"""The temporal stability of a stream's output while a dry video plays behind static rendered drops."""

from dataclasses import dataclass
from itertools import pairwise

import cv2
import numpy as np

from derain_ros.synthetic import add_drops
from derain_training.evaluation.method import Method
from derain_training.evaluation.sources import FrameSource


@dataclass
class FlickerStats:
    """A change is the mean absolute difference between consecutive frames. The field names are JSON keys."""

    frames: int
    frames_changed: int
    switches: int  # transitions between a changed frame and an unchanged one
    dry_change: float
    wet_change: float
    output_change: float


def measure_flicker(source: FrameSource, method: Method) -> FlickerStats:
    is_changed: list[bool] = []
    differences = np.zeros(3)
    previous = None
    with method.open_stream() as stream:
        for frame in source.iterate_frames():
            wet, _ = add_drops(frame.rgb, np.random.default_rng(0))
            output = stream.process(wet, frame.timestamp).image
            is_changed.append(not np.array_equal(wet, output))
            current = frame.rgb, wet, output
            if previous is not None and previous[0].shape == wet.shape:
                differences += [
                    cv2.norm(*pair, cv2.NORM_L1) / wet.size for pair in zip(previous, current, strict=True)
                ]
            previous = current
    switch_count = sum(first != second for first, second in pairwise(is_changed))
    mean_differences = differences / max(1, len(is_changed) - 1)
    return FlickerStats(len(is_changed), sum(is_changed), switch_count, *mean_differences.tolist())
