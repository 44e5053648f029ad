"""Select varied frames from recordings of any length, with bounded memory and disk use."""

import hashlib
import json
import shutil
import sys
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from tqdm import tqdm

from derain_ros.inference.geometry import Geometry
from derain_ros.model import PATCH_SIZE
from derain_ros.offline.inputs import InputKind, get_input_kind
from derain_ros.offline.recordings import Frame, find_recordings, iterate_frames, list_timed_images
from derain_ros.offline.summary import describe_ignored_paths
from derain_ros.utils.arrays import Pixels
from derain_ros.utils.atomic import atomic_path
from derain_ros.utils.errors import DerainError
from derain_training.adapt.recipe import MIN_FRAME_COUNT
from derain_training.data.pairs import join_errors
from derain_training.data.prepare import MIN_SIDE
from derain_training.data.store import MemmapImageStore, Record
from derain_training.data.subsampling import select_evenly

SAMPLE_INTERVAL_S = 0.2
CLIP_LENGTH = 12  # consecutive wet samples that are selected together, for statistics over time
THUMBNAIL_SIZE = (64, 64)
MIN_THUMBNAIL_CHANGE = 1.0  # mean difference, in 8-bit values, below which a frame repeats the previous one


class UnusableInputError(DerainError):
    """The recordings are readable, but the command needs other arguments."""


@dataclass(frozen=True)
class FrameSampling:
    max_frame_count: int
    clip_length: int
    working_side: int  # frames are stored at the size at which the generator sees them
    cameras: Collection[str]  # the topics to read from bags; empty means all
    seed: int


def list_recordings(inputs: Sequence[Path], run_directory: Path) -> list[Path]:
    """Return the recordings in and below `inputs`, except the images that the run itself has written."""
    files = [file for file in find_recordings(inputs) if not _is_inside(file.path, run_directory)]
    if errors := [file.error for file in files if file.error]:
        raise DerainError(join_errors(errors))
    for line in describe_ignored_paths([file.path for file in files if not file.kind]):
        print(line, file=sys.stderr)
    if not (recordings := [file.path for file in files if file.kind]):
        raise DerainError(f"there are no recordings in {inputs[0]} outside the run directory")
    return recordings


def hash_recordings(recordings: Sequence[Path]) -> str:
    """A digest of the files' names and sizes, which does not change if they are moved together."""
    listing = []
    for path in recordings:
        paths = [path]
        if path.is_dir():
            image_paths = [image_path for _, image_path in list_timed_images(path)]
            paths = image_paths if get_input_kind(path) is None else sorted(path.iterdir())
        listing.append([(each.name, each.stat().st_size) for each in paths])
    return hashlib.sha256(ascii(listing).encode()).hexdigest()


def store_frames(recordings: Sequence[Path], sampling: FrameSampling, directory: Path) -> None:
    """Write a store of frames with their `name`, `drive` and `clip`. A rerun skips the recordings read.

    If `max_frame_count` allows less than one clip for each recording, an evenly spaced subset is read.
    """
    parts_directory = directory.with_name(f"{directory.name}_parts")
    total_clip_count = -(-sampling.max_frame_count // sampling.clip_length)
    drives = select_evenly(range(len(recordings)), total_clip_count)
    clip_counts = [len(range(index, total_clip_count, len(drives))) for index in range(len(drives))]
    for drive, clip_count in zip(drives, clip_counts, strict=True):
        if not (parts_directory / str(drive)).exists():
            with atomic_path(parts_directory / str(drive)) as temporary_path:
                _sample_clips(recordings[drive], sampling, clip_count, temporary_path)

    def iterate_entries() -> Iterator[tuple[Record, Pixels]]:
        frame_count = 0
        for drive in drives:
            part_directory = parts_directory / str(drive)
            for slot, names in json.loads((part_directory / "clips.json").read_bytes()):
                for name, rgb in zip(names, np.load(part_directory / f"{slot}.npy"), strict=True):
                    frame_count += 1
                    yield {"name": name, "drive": drive, "clip": f"{drive}/{slot}"}, rgb[None]
        if frame_count < MIN_FRAME_COUNT:
            raise UnusableInputError(
                f"{join_errors([str(path) for path in recordings])}: {frame_count} distinct frames of at "
                f"least {MIN_SIDE}×{MIN_SIDE} pixels, "
                f"and {MIN_FRAME_COUNT} are required; give recordings of a moving vehicle"
            )

    MemmapImageStore.write(directory, iterate_entries())
    shutil.rmtree(parts_directory)


def _sample_clips(path: Path, sampling: FrameSampling, slot_count: int, directory: Path) -> None:
    """Reservoir sampling, with the reservoir on disk: each clip is equally likely to be retained."""
    directory.mkdir()
    rng = np.random.default_rng(sampling.seed)
    slots: dict[int, tuple[float, list[str]]] = {}
    for clip_index, clip in enumerate(_iterate_clips(path, sampling)):
        slot = clip_index if clip_index < slot_count else int(rng.integers(clip_index + 1))
        if slot < slot_count:
            np.save(directory / f"{slot}.npy", np.stack([frame.rgb for frame in clip]))
            names = [f"{path.name}, {frame.camera}, {frame.time_s:.1f} s" for frame in clip]
            slots[slot] = clip[0].time_s, names
    order = sorted(slots, key=lambda slot: slots[slot][0])
    (directory / "clips.json").write_text(json.dumps([(slot, slots[slot][1]) for slot in order]))


def _iterate_clips(path: Path, sampling: FrameSampling) -> Iterator[list[Frame]]:
    """Yield consecutive samples of one camera and one size, without those that repeat the previous sample."""
    warnings: list[str] = []
    clips: dict[str, list[Frame]] = defaultdict(list)
    thumbnails: dict[str, Pixels] = {}
    cameras: set[str] = set()
    is_filtered = sampling.cameras and get_input_kind(path) in (InputKind.ROS1_BAG, InputKind.ROS2_BAG)
    frames = iterate_frames(path, SAMPLE_INTERVAL_S, warnings)
    for camera, time_s, rgb in tqdm(frames, path.name, unit="frame", leave=False, disable=None):
        cameras.add(camera)
        if min(rgb.shape[:2]) < MIN_SIDE or (is_filtered and camera not in sampling.cameras):
            continue
        rgb = _downscale_frame(rgb, sampling.working_side)
        thumbnail = cv2.resize(rgb, THUMBNAIL_SIZE, interpolation=cv2.INTER_AREA)
        if camera in thumbnails and cv2.absdiff(thumbnail, thumbnails[camera]).mean() < MIN_THUMBNAIL_CHANGE:
            continue
        thumbnails[camera], clip = thumbnail, clips[camera]
        if clip and (len(clip) == sampling.clip_length or clip[0].rgb.shape != rgb.shape):
            yield clips.pop(camera)
        clips[camera].append(Frame(camera, time_s, rgb))
    yield from clips.values()
    if is_filtered and cameras.isdisjoint(sampling.cameras):
        raise UnusableInputError(f"{path} has no camera of --topics; it has {', '.join(sorted(cameras))}")
    for warning in warnings:
        print(f"warning: {path}: {warning}", file=sys.stderr)


def _downscale_frame(rgb: Pixels, working_side: int) -> Pixels:
    height, width = rgb.shape[:2]
    geometry = Geometry(height, width, PATCH_SIZE, working_side)
    factor = geometry.downscale_factor
    return geometry.preprocess_frame(rgb)[: height // factor, : width // factor].copy()


def _is_inside(path: Path, directory: Path) -> bool:
    return path.resolve().is_relative_to(directory.resolve())
