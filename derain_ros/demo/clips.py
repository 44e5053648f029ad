"""The frames that the demo sends."""

from collections.abc import Sequence
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from derain_ros.imaging.video import iterate_video_frames
from derain_ros.synthetic import add_drops, scene
from derain_ros.utils.arrays import Pixels
from derain_ros.utils.errors import DerainError

MAX_FRAME_COUNT = 300  # all frames are held in memory, so that producing them is not timed
MAX_SIDE = 1920
DEFAULT_RATE_HZ = 30.0
DROPS_SEED = 3
DROP_COVERAGE = 0.15  # the fraction of the frame, summed over the kinds of drop


class Clip(NamedTuple):
    frames: list[Pixels]
    rate_hz: float


def render_clip(frame_count: int) -> Clip:
    return Clip(list(scene.drive(frame_count, fps=DEFAULT_RATE_HZ)), DEFAULT_RATE_HZ)


def read_clip(path: Path, frame_count: int) -> Clip:
    """The first frames of a video, upright, and downscaled to at most `MAX_SIDE`."""
    if not path.is_file():
        raise DerainError(f"{path} is not a file; give a video, or nothing for the rendered drive")
    times_s, frames = [], []
    with closing(iterate_video_frames(path)) as video_frames:
        for time_s, rgb in islice(video_frames, frame_count):
            if (scale := MAX_SIDE / max(rgb.shape)) < 1:
                rgb = cv2.resize(rgb, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
            times_s.append(time_s)
            frames.append(rgb)
    rate_hz = (len(frames) - 1) / times_s[-1] if times_s[-1] else 0
    return Clip(frames, rate_hz if 1 <= rate_hz <= 240 else DEFAULT_RATE_HZ)


def add_lens_drops(frames: Sequence[Pixels], kinds: Sequence[str]) -> list[Pixels]:
    """Put the same drops, of each of these kinds, on every frame."""

    def add_to_frame(rgb: Pixels) -> Pixels:
        for seed, kind in enumerate(kinds, DROPS_SEED):
            rgb = add_drops(rgb, np.random.default_rng(seed), DROP_COVERAGE / len(kinds), kind)[0]
        return rgb

    return [add_to_frame(rgb) for rgb in frames]


def compute_mean_psnr(frames: Sequence[Pixels], references: Sequence[Pixels]) -> float:
    return float(np.mean([cv2.PSNR(*pair) for pair in zip(frames, references, strict=True)]))
