"""The frame that `--compare` writes: input, output and mask, side by side."""

import cv2

from derain_ros.inference.result import Result
from derain_ros.utils.arrays import Pixels

PANEL_COUNT = 3


def render_comparison(rgb: Pixels, result: Result) -> Pixels:
    return cv2.hconcat([rgb, result.image, cv2.cvtColor(result.mask, cv2.COLOR_GRAY2RGB)])
