"""Reading the frames of any recording: a video, a bag, or a directory of images."""

import math
import os
import re
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from derain_ros.imaging.io import is_hidden, read_rgb
from derain_ros.offline.inputs import (
    InputFile,
    InputKind,
    get_input_kind,
    inspect_input,
    make_absolute,
    walk_directory,
)
from derain_ros.utils.arrays import Pixels
from derain_ros.utils.errors import DerainError

IMAGE_CAMERA = "images"
_UNIX_TIME = re.compile(r"(?<![\d.])(1\d{9})\.?(\d{0,9})$")  # seconds from 2001 to 2033, then a fraction


class Frame(NamedTuple):
    camera: str  # a bag's topic; "video0", "video1"... for a video's streams; IMAGE_CAMERA
    time_s: float  # from the start of the recording
    rgb: Pixels  # upright H×W×3 uint8


def find_recordings(inputs: Iterable[str | os.PathLike[str]]) -> list[InputFile]:
    """List the recordings in and below `inputs`, with absolute paths.

    The images directly in one directory are one recording, whose `path` is the directory. An entry with no
    `kind` either has an `error`, or is a file of an unsupported type inside a directory.
    """
    recordings: dict[InputFile, None] = {}
    for path in map(make_absolute, inputs):
        if not os.path.isdir(path) or get_input_kind(path):
            recordings[inspect_input(path)] = None
            continue
        files = list(walk_directory(path))
        for file in files:
            recordings[InputFile(file.path.parent, file.kind) if file.kind is InputKind.IMAGE else file] = (
                None
            )
        if not any(file.kind or file.error for file in files):
            recordings[InputFile(path, error=f"there are no images, videos or bags in {path}")] = None
    return list(recordings)


def iterate_frames(
    path: str | os.PathLike[str],
    interval_s: float = 0.0,
    warnings: list[str] | None = None,
    bit_depth: int = 0,
) -> Generator[Frame, None, None]:
    """Yield each camera's frames in order: all of them, or samples about `interval_s` apart.

    What was unreadable is described in `warnings`. A recording with no readable frame raises DerainError.
    `bit_depth` is that of 16-bit samples; 0 estimates it.
    """
    path, warnings = Path(path), [] if warnings is None else warnings
    file = inspect_input(path)
    if file.kind is InputKind.VIDEO:
        from derain_ros.imaging.video import iterate_video_streams

        with closing(iterate_video_streams(path, interval_s, warnings, bit_depth)) as frames:
            yield from (Frame(f"video{index}", time_s, rgb) for index, time_s, rgb in frames)
    elif file.kind in (InputKind.ROS1_BAG, InputKind.ROS2_BAG):
        from derain_ros.offline.bags.frames import iterate_bag_frames

        yield from map(
            Frame._make, iterate_bag_frames(path, interval_s, warnings=warnings, bit_depth=bit_depth)
        )
    elif file.kind or os.path.isdir(path):
        yield from _iterate_images(path, interval_s, warnings, bit_depth)
    else:
        raise DerainError(file.error)


def list_timed_images(path: Path) -> list[tuple[float, Path]]:
    """The images directly in the directory `path`, or that one image, in order, each with its time.

    If every name ends in a Unix time (in s, ms, µs or ns), that is used. Otherwise each image takes 1 s.
    """
    paths = [path]
    if path.is_dir():
        paths = [each for each in path.iterdir() if not is_hidden(each.name)]
        paths = [each for each in paths if each.suffix.lower() in InputKind.IMAGE.value and not each.is_dir()]
    matches = [_UNIX_TIME.search(each.stem) for each in paths]
    times_ns = [int(match[1] + match[2].ljust(9, "0")) for match in matches if match]
    if paths and len(times_ns) == len(paths):
        start_ns = min(times_ns)
        return sorted(
            ((time_ns - start_ns) / 1e9, each) for time_ns, each in zip(times_ns, paths, strict=True)
        )
    paths.sort(key=lambda each: re.sub(r"\d+", lambda number: number[0].zfill(20), each.name))
    return [(float(index), each) for index, each in enumerate(paths)]


def _iterate_images(path: Path, interval_s: float, warnings: list[str], bit_depth: int) -> Iterator[Frame]:
    sample_time_s, errors = -math.inf, []
    for time_s, image_path in list_timed_images(path):
        if time_s - sample_time_s < interval_s:
            continue
        try:
            rgb = read_rgb(image_path, bit_depth)
        except DerainError as error:
            errors.append(str(error))
            continue
        sample_time_s = time_s
        yield Frame(IMAGE_CAMERA, time_s, rgb)
    if sample_time_s == -math.inf:
        raise DerainError(errors[0] if errors else f"there are no images directly in {path}")
    warnings += errors
