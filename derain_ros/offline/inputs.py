"""The kinds of input, and finding them in a directory tree."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum
from pathlib import Path

from derain_ros.imaging.io import FORMATS, is_hidden

VIDEO_SUFFIXES = (".mp4", ".mov", ".m4v", ".mkv", ".webm", ".avi", ".ts", ".mts", ".m2ts")
ELEMENTARY_STREAM_SUFFIXES = (".h264", ".264", ".h265", ".265", ".hevc")
STORAGE_SUFFIXES = (".db3", ".mcap")


class InputKind(Enum):
    """Each value lists the suffixes of that kind."""

    IMAGE = tuple(FORMATS)
    VIDEO = VIDEO_SUFFIXES + ELEMENTARY_STREAM_SUFFIXES
    ROS1_BAG = (".bag",)
    ROS2_BAG = STORAGE_SUFFIXES


@dataclass(frozen=True)
class InputFile:
    """With neither `kind` nor `error`, a file in a directory tree that has an unsupported type."""

    path: Path
    kind: InputKind | None = None
    error: str = ""


def make_absolute(name: str | os.PathLike[str]) -> Path:
    """Workers have another working directory. A symbolic link keeps its own name, which the output takes."""
    path = Path(name)
    return path.resolve() if path.name in ("", "..") else path.parent.resolve() / path.name


def inspect_input(path: Path) -> InputFile:
    """Classify a path that must be an image, a video or a bag."""
    try:
        path.stat()
    except FileNotFoundError:
        return InputFile(path, error=f"{path} does not exist")
    except OSError as error:
        return InputFile(path, error=f"cannot read {path}: {error.strerror}")
    if kind := get_input_kind(path):
        return InputFile(path, kind)
    suffixes = " ".join(suffix for kind in InputKind for suffix in kind.value)
    return InputFile(path, error=f"{path} is not an image, a video or a bag; the suffixes are {suffixes}")


def walk_directory(directory: Path, *excluded: Path) -> Iterator[InputFile]:
    """Yield each file and bag below `directory`, sorted. Follow links, but not into a cycle or `excluded`."""
    excluded = tuple(path.resolve() for path in (*excluded, directory))
    try:
        paths = sorted(directory.iterdir())
    except OSError as error:  # only root can list a file system's lost+found, which holds no recordings
        message = f"cannot list {directory}: {error.strerror}"
        yield InputFile(directory, error="" if directory.name == "lost+found" else message)
        return
    for path in paths:
        if is_hidden(path.name):
            continue
        if not os.path.isdir(path):
            yield inspect_input(path) if get_kind_by_suffix(path) else InputFile(path)
        elif is_bag_directory(path):
            yield InputFile(path, InputKind.ROS2_BAG)
        elif path.resolve() not in excluded:
            yield from walk_directory(path, *excluded)


def get_input_kind(path: Path) -> InputKind | None:
    if os.path.isdir(path):
        return InputKind.ROS2_BAG if is_bag_directory(path) else None
    return get_kind_by_suffix(path) if os.path.isfile(path) else None


def get_kind_by_suffix(path: Path) -> InputKind | None:
    if get_storage_suffix(path) in STORAGE_SUFFIXES:
        return InputKind.ROS2_BAG
    if path.name.lower().endswith(".bag.active"):  # left by a `rosbag record` that was killed
        return InputKind.ROS1_BAG
    return next((kind for kind in InputKind if path.suffix.lower() in kind.value), None)


def is_bag_directory(directory: Path) -> bool:
    """A killed recorder leaves no metadata.yaml, or an empty one, but its first file has the bag's name."""
    metadata_path = directory / "metadata.yaml"
    is_readable = os.path.isfile(metadata_path) and os.access(metadata_path, os.R_OK)
    if is_readable and b"rosbag2_bagfile_information" in metadata_path.read_bytes():
        return True
    names = [f"{directory.name}_0{suffix}{zstd}" for suffix in STORAGE_SUFFIXES for zstd in ("", ".zstd")]
    return any(os.path.isfile(directory / name) for name in names)


def get_storage_suffix(path: Path) -> str:
    """The suffix in lower case, ignoring a final `.zstd`."""
    return Path(path.name.lower().removesuffix(".zstd")).suffix
