"""`derain run` on images, videos and bags, beside Derainer alone; its start-up time and peak memory.

Name some of mcap, sqlite3, ros1.bag, jpeg, wet.mp4, dry.mp4, jpg and png to time only those.
Outputs are flushed to the disk that holds TMPDIR, and that time counts.
"""

import io
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import redirect_stdout
from fractions import Fraction
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from typing import Any, NamedTuple

import av
import cv2
import numpy as np
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_typestore

from benchmarks.timing import measure_latency, print_table
from derain_ros import Derainer
from derain_ros.cli.main import main as derain
from derain_ros.imaging.io import write_rgb
from derain_ros.imaging.video import iterate_video_frames
from derain_ros.imaging.video_encoder import VideoEncoder, VideoFormat
from derain_ros.messages.encoder import encode_image
from derain_ros.messages.types import COMPRESSED_TYPE, IMAGE_TYPE
from derain_ros.synthetic import add_drops
from derain_ros.synthetic.scene import drive
from derain_ros.utils.arrays import Pixels
from derain_ros.utils.atomic import flush_to_disk

FRAME_COUNT = 150
IMAGE_COUNT = 60
PEAK_MEMORY_SCRIPT = """
import re, sys
from derain_ros.cli.main import main
assert main(sys.argv[1:]) == 0
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


class Input(NamedTuple):
    label: str
    name: str
    write: Callable[[Path, Sequence[Pixels]], None]
    is_wet: bool = True
    measures_memory: bool = False


def write_bag(path: Path, frames: Sequence[Pixels], storage: str, as_jpeg: bool = False) -> None:
    is_ros1 = storage == "ROS1"
    store = get_typestore(Stores.ROS1_NOETIC if is_ros1 else Stores.ROS2_HUMBLE)
    types: Any = store.types
    writer: Any = (
        rosbag1.Writer(path)
        if is_ros1
        else rosbag2.Writer(path, version=8, storage_plugin=rosbag2.StoragePlugin[storage])
    )
    type_name = COMPRESSED_TYPE if as_jpeg else IMAGE_TYPE
    header = types["std_msgs/msg/Header"](
        *[0] * is_ros1, types["builtin_interfaces/msg/Time"](0, 0), "camera"
    )
    serialize = store.serialize_ros1 if is_ros1 else store.serialize_cdr
    with writer:
        connection = writer.add_connection("/camera/image_raw", type_name, typestore=store)
        for index, rgb in enumerate(frames):
            if as_jpeg:
                fields = {"format": "jpeg", "data": cv2.imencode(".jpg", rgb[..., ::-1])[1].reshape(-1)}
            else:
                fields = encode_image(rgb, "rgb8")
            writer.write(
                connection, index * 10**9 // 30, serialize(types[type_name](header, **fields), type_name)
            )


def write_video(path: Path, frames: Iterable[Pixels]) -> None:
    video_format = VideoFormat(1280, 720)
    with av.open(str(path), "w") as container:
        encoder = VideoEncoder(container, "libx264", video_format, Fraction(1, 30), 30)
        for index, rgb in enumerate(frames):
            encoder.write(video_format.from_rgb(rgb), index, 1)
        encoder.finish()


def write_images(directory: Path, frames: Sequence[Pixels], suffix: str) -> None:
    for index, rgb in enumerate(frames[:IMAGE_COUNT]):
        write_rgb(directory / f"{index}{suffix}", rgb)


INPUTS = [
    Input("Raw bag, MCAP", "mcap", partial(write_bag, storage="MCAP"), measures_memory=True),
    Input("Raw bag, sqlite3", "sqlite3", partial(write_bag, storage="SQLITE3"), measures_memory=True),
    Input("Raw bag, ROS 1", "ros1.bag", partial(write_bag, storage="ROS1"), measures_memory=True),
    Input("JPEG bag, MCAP", "jpeg", partial(write_bag, storage="MCAP", as_jpeg=True)),
    Input("H.264 video", "wet.mp4", write_video, measures_memory=True),
    Input("H.264 video, dry", "dry.mp4", write_video, is_wet=False),
    Input("JPEG images", "jpg", partial(write_images, suffix=".jpg")),
    Input("PNG images", "png", partial(write_images, suffix=".png")),
]


def measure_transcode_ms(video: Path) -> float:
    """The time per frame to decode to RGB and encode again, with the same settings and no deraining."""
    start = time.perf_counter()
    write_video(video.with_name("copy.mp4"), (rgb for _, rgb in iterate_video_frames(video)))
    return (time.perf_counter() - start) / FRAME_COUNT * 1000


def measure_run_ms(source: Path) -> tuple[float, str]:
    """The time per frame until the output is on disk, with the model loaded; and the wet frame count."""
    with tempfile.TemporaryDirectory() as output_directory, redirect_stdout(io.StringIO()) as output:
        assert derain(["run", str(source), "-o", f"{output_directory}/", "--json"]) == 0
    summary = json.loads(output.getvalue())
    return summary["seconds"] / summary["frames"] * 1000, f"{summary['wet_frames']} of {summary['frames']}"


def measure_derainer_ms(derainer: Derainer, frames: Sequence[Pixels]) -> float:
    """The mean time per frame, as for a file."""
    start = time.perf_counter()
    for rgb in frames:
        derainer.process(rgb)
    return (time.perf_counter() - start) / len(frames) * 1000


def measure_peak_megabytes(source: Path) -> float:
    with tempfile.TemporaryDirectory() as output_directory:
        command = [sys.executable, "-c", PEAK_MEMORY_SCRIPT, "run", str(source), "-o", f"{output_directory}/"]
        return int(subprocess.check_output(command).split()[-1]) / 1024


def loop_frames(frames: list[Pixels]) -> list[Pixels]:
    """Forward and backward, to `FRAME_COUNT` frames."""
    return list(islice(cycle(frames + frames[-2:0:-1]), FRAME_COUNT))


def print_start_up_times(rgb: Pixels) -> None:
    with tempfile.TemporaryDirectory() as directory:
        write_rgb(f"{directory}/a.jpg", rgb)
        rows = []
        for arguments in ("--help", "run a.jpg -o b.jpg --overwrite"):
            command = [sys.executable, "-m", "derain_ros", *arguments.split()]
            call = partial(subprocess.check_output, command, cwd=directory)
            rows.append((f"`derain {arguments}`", *measure_latency(call, 1)))
    print_table(["From start to exit", "Median, ms", "99th percentile"], rows)


def main() -> None:
    dry_frames = list(drive(8))
    wet_frames = loop_frames([add_drops(rgb, np.random.default_rng(0))[0] for rgb in dry_frames])
    derainer = Derainer()
    measure_derainer_ms(derainer, wet_frames[:8])
    with tempfile.TemporaryDirectory() as directory:  # load and compile the models of `derain run`
        write_video(Path(directory, "warm_up.mp4"), dry_frames + wet_frames[:20])
        measure_run_ms(Path(directory, "warm_up.mp4"))

    speed_rows, memory_rows, video_rows = [], [], []
    for label, name, write, is_wet, measures_memory in INPUTS:
        if sys.argv[1:] and name not in sys.argv[1:]:
            continue
        frames = wet_frames if is_wet else loop_frames(dry_frames)
        with tempfile.TemporaryDirectory() as directory:
            source, short_source = Path(directory, name), Path(directory, f"short_{name}")
            write(source, frames)
            flush_to_disk(source)
            model_ms = measure_derainer_ms(derainer, wet_frames[:30])
            run_ms, wet_count = measure_run_ms(source)
            model_ms = (model_ms + measure_derainer_ms(derainer, wet_frames[:30])) / 2
            speed_rows.append((label, wet_count, run_ms, 1000 / run_ms, model_ms, f"{model_ms / run_ms:.0%}"))
            if write is write_video and is_wet:
                transcode_ms = measure_transcode_ms(source)
                video_rows.append((transcode_ms, model_ms, transcode_ms + model_ms, run_ms))
            if measures_memory and not sys.argv[1:]:
                write(short_source, frames[: FRAME_COUNT // 10])
                short_mb, long_mb = measure_peak_megabytes(short_source), measure_peak_megabytes(source)
                memory_rows.append((label, short_mb, long_mb, f"{long_mb / short_mb - 1:+.0%}"))
    print_table(
        ["720p input", "Wet", "ms/frame", "fps", "Derainer alone (wet), ms", "Relative rate"], speed_rows
    )
    print_table(["Transcoding, ms/frame", "Inference", "Sum", "`derain run`"], video_rows)
    print_table(
        ["Peak memory, MB", f"{FRAME_COUNT // 10} frames", f"{FRAME_COUNT} frames", "Change"], memory_rows
    )
    print_start_up_times(wet_frames[0])


if __name__ == "__main__":
    main()
