"""Transfer the network's result from a downscaled frame to the full-resolution frame, on the CPU."""

import threading
from collections.abc import Callable

import cv2
import numpy as np

from derain_ros.utils.arrays import Pixels

UNITY_GAIN = 128
STRIP_PIXELS = 1 << 18  # a strip's arrays fit the CPU cache; smaller ones would contend more for the GIL
MIN_STRIPS_PER_THREAD = 3  # for fewer, as at 720p, a thread costs more time than it saves


def apply_upscaled_residual(frame: Pixels, before: Pixels, after: Pixels, factor: int) -> Pixels:
    """Return frame + up(after − before), where `up` is bilinear upscaling by `factor`."""
    # Two unsigned halves, because OpenCV's fast paths for resizing and saturating are 8-bit ones.
    image = cv2.add(frame, _upscale(cv2.subtract(after, before), factor, frame))
    return cv2.subtract(image, _upscale(cv2.subtract(before, after), factor, frame), dst=image)


def apply_gain(
    frame: Pixels, before: Pixels, after: Pixels, gain: Pixels, factor: int, thread_count: int = 1
) -> Pixels:
    """Return up(after) + up(gain) / 128 × (frame − up(before)), to within 2 of the unrounded value.

    Where `after` equals `before` and `gain` is 128, the result is exactly `frame`.
    """
    image, blurred, gain = (_upscale(pixels, factor, frame) for pixels in (after, before, gain))
    strip_height = max(1, STRIP_PIXELS // frame.shape[1])

    def process_strip(index: int) -> None:
        rows = slice(index * strip_height, (index + 1) * strip_height)
        _add_scaled_detail(image[rows], frame[rows], blurred[rows], gain[rows])

    # OpenCV parallelizes resizing, but not arithmetic.
    _run_in_parallel(process_strip, -(-len(frame) // strip_height), thread_count)
    return np.ascontiguousarray(image)


def _add_scaled_detail(image: Pixels, frame: Pixels, blurred: Pixels, gain: Pixels) -> None:
    """image += gain / 128 × (frame − blurred), as sign and magnitude: 8-bit operations are the fastest.

    `blurred` is overwritten.
    """
    is_negative = cv2.compare(frame, blurred, cv2.CMP_LT)
    magnitude = cv2.absdiff(frame, blurred, dst=blurred)
    cv2.multiply(magnitude, cv2.cvtColor(gain, cv2.COLOR_GRAY2RGB), dst=magnitude, scale=1 / UNITY_GAIN)
    # A saturating addition to the complement is a saturating subtraction.
    cv2.bitwise_xor(image, is_negative, dst=image)
    cv2.bitwise_xor(cv2.add(image, magnitude, dst=image), is_negative, dst=image)


def _run_in_parallel(function: Callable[[int], None], count: int, thread_count: int) -> None:
    """Call `function` for each index below `count`, on this thread and up to `thread_count` − 1 others.

    A ThreadPoolExecutor would reject the work of a thread that outlives the main thread.
    """
    indices = iter(range(count))
    errors: list[Exception] = []

    def consume_indices() -> None:
        try:
            for index in indices:
                function(index)
        except Exception as error:
            errors.append(error)

    helper_count = min(thread_count, count // MIN_STRIPS_PER_THREAD) - 1
    threads = [threading.Thread(target=consume_indices) for _ in range(helper_count)]
    for thread in threads:
        thread.start()
    consume_indices()
    for thread in threads:
        thread.join()
    if errors:
        raise errors[0]


def _upscale(pixels: Pixels, factor: int, frame: Pixels) -> Pixels:
    upscaled = cv2.resize(pixels, None, fx=factor, fy=factor, interpolation=cv2.INTER_LINEAR)
    return upscaled[: frame.shape[0], : frame.shape[1]]
