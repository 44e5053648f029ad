"""Unpaired frames from an image directory or a video, grouped into scenes."""

import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import cv2
from tqdm import tqdm

from derain_ros.imaging.io import FORMATS, find_images, read_rgb
from derain_ros.imaging.video import iterate_video_frames
from derain_ros.utils.arrays import Pixels
from derain_ros.utils.errors import DerainError

THUMBNAIL_SIZE = (32, 32)
MIN_SCENE_CORRELATION = 0.9  # between the thumbnails of consecutive images of one scene


class Frame(NamedTuple):
    name: str
    frame_index: int
    scene_index: int
    timestamp: float | None  # in seconds, for a video frame
    rgb: Pixels


class FrameSource:
    """An image directory, one image, or a video. The constructor rejects a path with no frames."""

    def __init__(self, path: Path) -> None:
        if not path.exists():
            raise DerainError(f"{path} does not exist")
        self.path = path
        self.is_video = path.is_file() and path.suffix.lower() not in FORMATS
        self._image_paths = [path] if path.is_file() else sorted(find_images(path), key=_get_natural_sort_key)
        if next(self._read_frames(1), None) is None:
            raise DerainError(f"{path} holds no frames; give an image directory or a video")

    def iterate_frames(self, stride: int = 1) -> Iterator[Frame]:
        """Yield every `stride`th frame. A video is one scene, and so is a sequence of similar images."""
        yield from tqdm(self._read_frames(stride), self.path.name, unit="frame", leave=False, disable=None)

    def _read_frames(self, stride: int) -> Iterator[Frame]:
        return self._read_video(stride) if self.is_video else self._read_images(stride)

    def _read_images(self, stride: int) -> Iterator[Frame]:
        scene_index, previous_thumbnail = -1, None
        for index, path in islice(enumerate(self._image_paths), 0, None, stride):
            rgb = read_rgb(path)
            thumbnail = cv2.resize(rgb, THUMBNAIL_SIZE, interpolation=cv2.INTER_AREA)
            if previous_thumbnail is None or not _is_same_scene(previous_thumbnail, thumbnail):
                scene_index += 1
            previous_thumbnail = thumbnail
            yield Frame(str(path), index, scene_index, None, rgb)

    def _read_video(self, stride: int) -> Iterator[Frame]:
        for index, (timestamp, rgb) in islice(enumerate(iterate_video_frames(self.path)), 0, None, stride):
            yield Frame(f"frame {index}", index, 0, timestamp, rgb)


def _is_same_scene(first: Pixels, second: Pixels) -> bool:
    return bool(cv2.matchTemplate(first, second, cv2.TM_CCOEFF_NORMED).item() > MIN_SCENE_CORRELATION)


def _get_natural_sort_key(path: Path) -> str:
    """Sort frame_2 before frame_10, so that consecutive frames are adjacent."""
    return re.sub(r"\d+", lambda number: number[0].zfill(20), str(path))
