"""CPU time and peak memory of `derain run` for a bag and for one ten times as long, in each storage format.

A bag has a raw 320×180 camera and 100 small messages for each frame. Arguments go to `derain run`.
"""

import json
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from mcap.writer import IndexType, Writer
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_typestore

from benchmarks.frames import render_wet_frame
from benchmarks.timing import print_table
from derain_ros.messages import cdr
from derain_ros.messages.encoder import encode_image
from derain_ros.messages.types import COVERAGE_TYPE, IMAGE_TYPE, Header

FRAME_COUNTS = (100, 1000)
SMALL_MESSAGES_PER_FRAME = 100
TOPICS = {"/camera/image_raw": IMAGE_TYPE, "/speed": COVERAGE_TYPE}
MEASURE = """
import json, re, runpy, sys, time
try:
    runpy.run_module("derain_ros", run_name="__main__")
except SystemExit as exit:
    assert not exit.code
peak_kb = int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
print(json.dumps([time.process_time(), peak_kb / 1024]))
"""


def iterate_messages(frame_count: int, ros1: bool) -> Iterator[tuple[int, int, bytes]]:
    """Yield (index in TOPICS, log time, data)."""
    fields, small_message = (
        encode_image(render_wet_frame(320, 180), "rgb8"),
        cdr.serialize_coverage(0, ros1=ros1),
    )
    for index in range(frame_count):
        log_time = 10**9 + index * 10**9 // 30
        yield 0, log_time, cdr.serialize_image(Header(*divmod(log_time, 10**9), "camera"), fields, ros1=ros1)
        yield from ((1, log_time + offset, small_message) for offset in range(SMALL_MESSAGES_PER_FRAME))


def write_bag(path: Path, frame_count: int, storage: str) -> None:
    ros1 = storage == "ROS1"
    typestore = get_typestore(Stores.ROS1_NOETIC if ros1 else Stores.ROS2_HUMBLE)
    writer: Any = (
        rosbag1.Writer(path)
        if ros1
        else rosbag2.Writer(path, version=8, storage_plugin=rosbag2.StoragePlugin[storage])
    )
    with writer:
        connections = [writer.add_connection(*topic, typestore=typestore) for topic in TOPICS.items()]
        for index, log_time, data in iterate_messages(frame_count, ros1):
            writer.write(connections[index], log_time, data)


def write_unindexed_mcap(path: Path, frame_count: int) -> None:
    writer = Writer(str(path), use_chunking=False, use_statistics=False, index_types=IndexType.NONE)
    writer.start("ros2")
    channel_ids = [
        writer.register_channel(topic, "cdr", writer.register_schema(type_name, "ros2msg", b""))
        for topic, type_name in TOPICS.items()
    ]
    for index, log_time, data in iterate_messages(frame_count, False):
        writer.add_message(channel_ids[index], log_time, data, log_time)
    writer.finish()


def measure_run(name: str, write: Callable[[Path, int], None], frame_count: int) -> list[float]:
    """Return the CPU seconds and the peak megabytes of one process."""
    with tempfile.TemporaryDirectory() as directory:
        write(Path(directory, name), frame_count)
        command = [sys.executable, "-c", MEASURE, "run", name, "-o", "out/", *sys.argv[1:]]
        return json.loads(subprocess.check_output(command, cwd=directory).splitlines()[-1])


def main() -> None:
    bags: dict[str, tuple[str, Callable[[Path, int], None]]] = {
        "MCAP": ("bag", partial(write_bag, storage="MCAP")),
        "MCAP without chunks or index": ("bag.mcap", write_unindexed_mcap),
        "sqlite3": ("bag", partial(write_bag, storage="SQLITE3")),
        "ROS 1": ("ros1.bag", partial(write_bag, storage="ROS1")),
    }
    header = [f"{count} frames: {unit}" for count in FRAME_COUNTS for unit in ("CPU s", "peak MB")]
    rows = (
        (label, *(value for count in FRAME_COUNTS for value in measure_run(name, write, count)))
        for label, (name, write) in bags.items()
    )
    print_table(["Storage", *header], rows)


if __name__ == "__main__":
    main()
