"""A lane detector that needs no weights and no calibration."""

from dataclasses import replace

import cv2
import numpy as np

from derain_ros.lanes.result import Lanes
from derain_ros.lanes.tracing import trace_lanes
from derain_ros.utils.arrays import Pixels

WORKING_WIDTH = 480  # frames are resized to this width
MAX_MARKING_WIDTH = 21  # pixels at WORKING_WIDTH
SKY_FRACTION = 0.4  # the top fraction of the frame that is not searched
MIN_CONTRAST = 0.18  # of a marking, relative to the road's brightness
NOISE_MARGIN = 8  # 8-bit values, in addition to MIN_CONTRAST

_RED_GREEN_WEIGHTS = np.array([[0.5, 0.5, 0]], np.float32)  # white and yellow are equally bright


class ClassicalDetector:
    """Finds narrow bright strokes that converge on one vanishing point. It is stateless."""

    def __call__(self, rgb: Pixels) -> Lanes:
        height, width = rgb.shape[:2]
        if min(height, width) < 2:  # holds no line, and OpenCV 4.5 cannot resize a 1×1 color image
            return Lanes([], [], np.zeros((height, width), np.uint8))
        row_count = min(max(round(height * WORKING_WIDTH / width), 2), 2 * WORKING_WIDTH)
        # Area averaging is fast only for integer factors, so it is used only for the last halving.
        double_size = cv2.resize(
            rgb[int(SKY_FRACTION * height) :],
            (2 * WORKING_WIDTH, 2 * (row_count - int(SKY_FRACTION * row_count))),
        )
        road = cv2.transform(cv2.resize(double_size, None, fx=0.5, fy=0.5), _RED_GREEN_WEIGHTS)
        asphalt = cv2.morphologyEx(road, cv2.MORPH_OPEN, np.ones((1, MAX_MARKING_WIDTH), np.uint8))
        marking_mask = np.zeros((row_count, WORKING_WIDTH), np.uint8)
        marking_mask[-len(road) :] = 255 * (
            road > cv2.convertScaleAbs(asphalt, alpha=1 + MIN_CONTRAST, beta=NOISE_MARGIN)
        )
        lanes, inlier_mask = trace_lanes(marking_mask, height, width)
        return replace(lanes, marking_mask=inlier_mask)
