"""The data sets of benchmarks/adapt.py: real pairs with the pairing destroyed, and real drops over video."""

import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import cycle
from pathlib import Path

import av
import cv2
import numpy as np

from derain_ros.imaging.io import find_images, read_rgb, write_rgb
from derain_ros.imaging.video import iterate_video_frames
from derain_ros.utils.arrays import Pixels
from derain_ros.utils.atomic import atomic_path
from derain_training.adapt.frames import CLIP_LENGTH, SAMPLE_INTERVAL_S
from derain_training.data.holdout import select_held_out_scenes
from derain_training.data.pairs import find_pairs
from derain_training.data.prepare import prepare_data
from derain_training.data.store import MemmapImageStore
from derain_training.data.subsampling import select_evenly
from derain_training.data.transplant import transplant_drops
from derain_training.recipe import Data

TEST_SETS = {"robotcar": "robotcar/test", "raindrop": "raindrop/test_a"}
VIDEO_WIDTH, VIDEO_HEIGHT = 640, 360
VALIDATION_DRIVE_COUNT = 10  # for each validation pair's drops

Pairs = Sequence[Sequence[Pixels] | Pixels]


@dataclass(frozen=True)
class Experiment:
    directory: Path
    wet: Path
    dry: Path
    training_pairs: MemmapImageStore  # for the paired fine-tune only
    validation_pairs: Pairs
    load_test_pairs: Callable[[], Pairs]


def prepare_still_experiment(data: Path, name: str, work_directory: Path) -> Experiment:
    """The wet images come from one half of the scenes, and the dry images from the other."""
    training, validation = _split_scenes(_open_aligned_pairs(data, name, work_directory), 0.15)
    inputs = work_directory / name / "inputs"
    if not inputs.exists():
        with atomic_path(inputs) as temporary_path:
            for role, half in zip(("rain", "clean"), _split_scenes(training, 0.5), strict=True):
                (temporary_path / role).mkdir(parents=True)
                for path in (Path(record["name"]) for record in half.records):
                    shutil.copy(path.parents[1] / role / path.name, temporary_path / role)
    return Experiment(
        *(inputs.parent, inputs / "rain", inputs / "clean", training, validation.sample_evenly(40)),
        lambda: [pair.read() for pair in find_pairs(data / TEST_SETS[name])],
    )


def prepare_video_experiment(data: Path, name: str, work_directory: Path) -> Experiment:
    """Each wet video is the first 2.4 s of a drive under one pair's drops. The rest of each drive is dry.

    Validation, like the test, puts other drops on other drives: frames of roads/train, by day and by night.
    """
    donors, test_donors = _split_scenes(_open_aligned_pairs(data, "raindrop", work_directory), 0.25)
    donors, validation_donors = _split_scenes(donors, 0.2)
    drives = [_read_drive(path) for path in sorted((data / "video/dry_train").iterdir())]
    inputs = work_directory / name / "inputs"
    if not inputs.exists():
        with atomic_path(inputs) as temporary_path:
            pairs = []
            for index, drive in zip(range(len(donors)), cycle(drives)):
                clip = [_add_real_drops(donors[index], frame) for frame in drive[:CLIP_LENGTH]]
                _write_video(temporary_path / "wet" / f"{index:02}.mp4", [wet for wet, _ in clip])
                pairs += clip[index % 2 :: 2]
            for index, drive in enumerate(drives):
                for frame_index, frame in enumerate(drive[CLIP_LENGTH:]):
                    write_rgb(temporary_path / "dry" / str(index) / f"{frame_index}.png", frame)
            MemmapImageStore.write(temporary_path / "pairs", (({}, pair) for pair in pairs))

    def create_pairs(store: MemmapImageStore, backgrounds: list[list[Pixels]]) -> Pairs:
        return [
            _add_real_drops(store[index], drive[-1 - index % len(drive)])
            for index in range(len(store))
            for drive in backgrounds
        ]

    road_paths = select_evenly(
        find_images(data / "roads/train"), VALIDATION_DRIVE_COUNT * len(validation_donors)
    )
    roads = [_resize_frame(read_rgb(path)) for path in road_paths]
    return Experiment(
        *(inputs.parent, inputs / "wet", inputs / "dry", MemmapImageStore(inputs / "pairs")),
        create_pairs(
            validation_donors,
            [roads[index::VALIDATION_DRIVE_COUNT] for index in range(VALIDATION_DRIVE_COUNT)],
        ),
        lambda: create_pairs(
            test_donors, list(map(_read_drive, sorted((data / "video/dry_test").iterdir())))
        ),
    )


def _open_aligned_pairs(data: Path, name: str, work_directory: Path) -> MemmapImageStore:
    directory = work_directory / f"{name}_aligned"
    if not directory.exists():
        with atomic_path(directory) as temporary_path:
            prepare_data([find_pairs(data / name / "train")], [], Data(check_pairs=False), temporary_path)
    return MemmapImageStore(directory / "pairs")


def _split_scenes(pairs: MemmapImageStore, fraction: float) -> tuple[MemmapImageStore, MemmapImageStore]:
    mask = select_held_out_scenes(pairs, fraction, seed=0)
    return pairs.select(~mask), pairs.select(mask)


def _read_drive(path: Path) -> list[Pixels]:
    return [_resize_frame(rgb) for _, rgb in iterate_video_frames(path, SAMPLE_INTERVAL_S)]


def _resize_frame(rgb: Pixels) -> Pixels:
    return cv2.resize(rgb, (VIDEO_WIDTH, VIDEO_HEIGHT), interpolation=cv2.INTER_AREA)


def _add_real_drops(donor: Pixels, frame: Pixels) -> Pixels:
    wet, dry = np.ascontiguousarray(donor[:, :VIDEO_HEIGHT, :VIDEO_WIDTH])
    return np.stack([transplant_drops(wet, dry, frame, min(1.0, float(frame.mean()) / 85)), frame])


def _write_video(path: Path, frames: Sequence[Pixels]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w") as container:
        options = {"crf": "14", "preset": "veryfast", "bf": "0", "threads": "1"}
        stream = container.add_stream("libx264", round(1 / SAMPLE_INTERVAL_S), options)
        stream.codec_context.width, stream.codec_context.height = VIDEO_WIDTH, VIDEO_HEIGHT
        for rgb in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(rgb, "rgb24")))
        container.mux(stream.encode())
