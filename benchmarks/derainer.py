"""`Derainer` on each backend, precision and frame size, and its start-up time and memory."""

import subprocess
import sys
import time
from collections.abc import Iterator
from functools import partial

import numpy as np

from benchmarks.frames import render_dry_frame, render_wet_frame
from benchmarks.timing import measure_latency, print_table
from derain_ros import BackendError, Derainer
from derain_ros.inference.backends import BACKENDS, get_backend_class

SIZES = ((640, 360), (1280, 720), (1920, 1080), (3840, 2160))
STARTUP_PROGRAM = """
import sys, numpy, derain_ros
derain_ros.Derainer()(numpy.zeros((int(sys.argv[2]), int(sys.argv[1]), 3), numpy.uint8))
print(next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")), flush=True)
"""


def open_derainers() -> Iterator[tuple[str, Derainer]]:
    for backend in BACKENDS:
        for precision in get_backend_class(backend).precisions[::-1]:
            try:
                yield f"{backend} {precision}", Derainer(backend=backend, precision=precision)
            except BackendError as error:
                print(f"{backend} {precision} skipped: {error}", file=sys.stderr)
    yield "default, `threads=1`", Derainer(threads=1)


def measure_speeds() -> Iterator[list[str]]:
    frames = {
        "wet": [render_wet_frame(*size) for size in SIZES],
        "dry": [render_dry_frame(*size) for size in SIZES],
    }
    for name, derainer in list(open_derainers()):
        with derainer:
            for weather, images in frames.items():
                timings = (measure_latency(partial(derainer, image), 1.0) for image in images)
                yield [name, weather, *(f"{median:.1f} ({p99:.1f})" for median, p99 in timings)]


def measure_startup(width: int, height: int) -> tuple[float, int]:
    """Seconds from starting Python to a derained frame, and the peak resident megabytes."""
    start = time.perf_counter()
    with subprocess.Popen(
        [sys.executable, "-c", STARTUP_PROGRAM, str(width), str(height)], stdout=subprocess.PIPE
    ) as process:
        kilobytes = int(next(process.stdout))  # type: ignore[arg-type]
        return time.perf_counter() - start, kilobytes // 1024


def main() -> None:
    sizes = [f"{width}×{height}" for width, height in SIZES]
    print_table(["Median ms (99th percentile)", "Frame", *sizes], measure_speeds())
    seconds, megabytes = np.median([[measure_startup(*size) for size in SIZES] for _ in range(3)], 0).T
    rows: list[list[object]] = [
        ["Seconds to the first frame, cache filled", *(f"{s:.2f}" for s in seconds)],
        ["Peak memory, MB", *map(int, megabytes)],
    ]
    print_table(["A new process", *sizes], rows)


if __name__ == "__main__":
    main()
