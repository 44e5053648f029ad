"""Choose validation data in complete groups, so that no scene or drive is on both sides of the split."""

from pathlib import Path

import cv2
import numpy as np

from derain_ros.utils.arrays import Floats, Pixels
from derain_training.data.store import MemmapImageStore

MIN_SCENE_CORRELATION = 0.9  # of two dry thumbnails
MIN_DRIVE_CORRELATION = 0.6  # of the thumbnails of consecutive frames
MAX_HELD_OUT_GROUPS = 400
SEGMENT_COUNT = 10  # into which a drive is cut if it is too large to hold out


def compute_thumbnail_descriptor(rgb: Pixels) -> Floats:
    """A unit vector; the dot product of two is the correlation of the images' 16×16 thumbnails."""
    gray = cv2.resize(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY), (16, 16), interpolation=cv2.INTER_AREA).ravel()
    centered = gray.astype(np.float32) - np.float32(gray.mean())
    return centered / (np.linalg.norm(centered) + 1e-6)


def select_held_out_scenes(pairs: MemmapImageStore, fraction: float, seed: int) -> Pixels:
    """Return a mask of the pairs. Those that show one scene under different drops stay together."""
    descriptors = np.array([compute_thumbnail_descriptor(pairs[index][1]) for index in range(len(pairs))])
    scenes = np.full(len(pairs), -1)
    for index, descriptor in enumerate(descriptors):
        if scenes[index] < 0:
            scenes[(scenes < 0) & (descriptors @ descriptor > MIN_SCENE_CORRELATION)] = scenes[index] = index
    return _select_groups(scenes, fraction, seed)


def select_held_out_drives(frames: MemmapImageStore, fraction: float, seed: int) -> Pixels:
    """Return a mask of the frames. A record with no `drive` is a drive of its own.

    A drive with most of the frames is never held out. If the others are too few, a segment of it is.
    """
    drives = np.array([record.get("drive", index) for index, record in enumerate(frames.records)], int)
    if not len(drives):
        return np.zeros(0, bool)
    is_dominant = drives == np.bincount(drives).argmax()
    if is_dominant.mean() <= 0.5:
        return _select_groups(drives, fraction, seed)
    if 1 - is_dominant.mean() < max(fraction, 1e-9):
        segments = np.arange(is_dominant.sum()) * SEGMENT_COUNT // is_dominant.sum()
        drives[is_dominant] = drives.max() + 1 + segments
        return _select_groups(drives, fraction, seed)
    mask, other_fraction = np.zeros(len(drives), bool), fraction / (1 - is_dominant.mean())
    mask[~is_dominant] = _select_groups(drives[~is_dominant], other_fraction, seed, min_remaining_count=0)
    return mask


def _select_groups(groups: Pixels, fraction: float, seed: int, min_remaining_count: int = 1) -> Pixels:
    """Evenly spaced groups, so that each input directory contributes."""
    distinct = np.unique(groups)
    count = min(int(np.ceil(fraction * len(distinct))), len(distinct) - min_remaining_count)
    count = int(np.clip(count, 0, MAX_HELD_OUT_GROUPS))
    indices = (np.arange(count) + np.random.default_rng(seed).random()) * len(distinct) / max(count, 1)
    return np.isin(groups, distinct[indices.astype(int)])


class DriveCounter:
    """Numbers the drives of images in recording order. A drive ends with its directory, or at a scene cut."""

    def __init__(self) -> None:
        self._drive_index = -1
        self._directory: Path | None = None
        self._descriptor = np.zeros(0)

    def assign_drive(self, path: Path, rgb: Pixels) -> int:
        descriptor = compute_thumbnail_descriptor(rgb)
        if path.parent != self._directory or descriptor @ self._descriptor < MIN_DRIVE_CORRELATION:
            self._drive_index += 1
        self._directory, self._descriptor = path.parent, descriptor
        return self._drive_index
