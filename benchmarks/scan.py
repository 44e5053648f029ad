"""`derain scan` beside `derain run`, on a 720p H.264 drive with one 4 s shower, at three keyframe intervals.

Both are timed with the model loaded, until their output is complete.
"""

import io
import json
import tempfile
from collections.abc import Iterator
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import av
import numpy as np

from benchmarks.timing import print_table
from derain_ros.cli.main import main as derain
from derain_ros.synthetic import add_drops
from derain_ros.synthetic.scene import drive

RATE = 30
DURATION_S = 30
SHOWER_S = (12.3, 16.3)
KEYFRAME_INTERVALS = (30, 60, 250)  # frames: a dashcam's, a phone's, and x264's default


def write_videos(directory: Path) -> list[Path]:
    paths = [directory / f"{interval}.mp4" for interval in KEYFRAME_INTERVALS]
    containers: list[Any] = [av.open(str(path), "w") for path in paths]
    for container, interval in zip(containers, KEYFRAME_INTERVALS, strict=True):
        options = {"g": str(interval), "sc_threshold": "0", "preset": "veryfast"}
        context = container.add_stream("libx264", rate=RATE, options=options).codec_context
        context.height, context.width = 720, 1280
    for index, rgb in enumerate(drive(DURATION_S * RATE, fps=RATE)):
        if SHOWER_S[0] <= index / RATE < SHOWER_S[1]:
            rgb = add_drops(rgb, np.random.default_rng(3))[0]
        for container in containers:
            container.mux(container.streams.video[0].encode(av.VideoFrame.from_ndarray(rgb)))
    for container in containers:
        container.mux(container.streams.video[0].encode())
        container.close()
    return paths


def run_command(*arguments: object) -> Any:
    with redirect_stdout(io.StringIO()) as output:
        assert derain([*map(str, arguments), "--json"]) == 0
    return json.loads(output.getvalue())


def measure_rows(directory: Path) -> Iterator[list[object]]:
    paths = write_videos(directory)
    run_command("scan", paths[0])  # loads and compiles the model
    for interval, path in zip(KEYFRAME_INTERVALS, paths, strict=True):
        run_s = run_command("run", path, "-o", directory / f"derained_{path.name}")["seconds"]
        scan = run_command("scan", path)
        found = ", ".join(f"{row['state']} {row['start_s']} to {row['end_s']}" for row in scan["intervals"])
        frame_count = DURATION_S * RATE
        yield [interval, frame_count / run_s, frame_count / scan["seconds"], run_s / scan["seconds"], found]


def main() -> None:
    header = [
        "Keyframe interval",
        "run, fps",
        "scan, fps",
        "Speedup",
        "Found, s (true: {} to {})".format(*SHOWER_S),
    ]
    with tempfile.TemporaryDirectory() as directory:
        print_table(header, measure_rows(Path(directory)))


if __name__ == "__main__":
    main()
