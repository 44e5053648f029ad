"""Lane detection time by frame size, beside the usual Canny and Hough recipe.

python -m benchmarks.lanes [MODEL.onnx [OUTPUT]]
"""

import sys
from collections.abc import Callable, Iterator
from functools import partial

import cv2
import numpy as np

from benchmarks.timing import measure_latency, print_table
from derain_ros.lanes import ClassicalDetector, OnnxDetector
from derain_ros.synthetic.scene import render
from derain_ros.utils.arrays import Pixels

SIZES = ((540, 960), (720, 1280), (1080, 1920))


def detect_hough_segments(rgb: Pixels) -> object:
    """Segments in the lower part of the frame; joining them into lanes would cost more."""
    gray = cv2.cvtColor(rgb[int(0.4 * len(rgb)) :], cv2.COLOR_RGB2GRAY)
    edges = cv2.Canny(cv2.GaussianBlur(gray, (5, 5), 0), 50, 150)
    return cv2.HoughLinesP(edges, 2, np.pi / 180, 20, minLineLength=20, maxLineGap=20)


def measure_detectors(detectors: dict[str, Callable[[Pixels], object]]) -> Iterator[list[object]]:
    frames = [render(0, *size) for size in SIZES]
    for name, detect in detectors.items():
        yield [name, *(measure_latency(partial(detect, frame), 0.5).median_ms for frame in frames)]


if __name__ == "__main__":
    detectors: dict[str, Callable[[Pixels], object]] = {
        "built-in": ClassicalDetector(),
        "Canny and Hough, at full size": detect_hough_segments,
    }
    if len(sys.argv) > 1:
        detectors["ONNX model"] = OnnxDetector(*sys.argv[1:3])
    print_table(
        ["Detector, ms per frame", *(f"{width}×{height}" for height, width in SIZES)],
        measure_detectors(detectors),
    )
