"""Calibrate the rain score that a single frame needs before it is changed."""

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from derain_ros import Derainer
from derain_ros.inference.rain_score import compute_rain_score
from derain_ros.inference.session import Session
from derain_ros.model import PRESENCE
from derain_ros.utils.arrays import Floats, Pixels
from derain_training.data.corruptions import CAMERA_FAULTS, HARD_NEGATIVES
from derain_training.data.store import MemmapImageStore
from derain_training.networks.unet import MIN_RAIN_SCORE

RAMP_RATIO = 2.5  # wet_score / dry_score: the strength ramps between them, so that it cannot flicker
MAX_RAIN_SCORE = 0.99
MAX_FRAME_COUNT = 400
MIN_FRAME_COUNT = 100  # held-out frames below which the threshold is never lowered
MIN_DRIVE_COUNT = 2  # likewise, for the drives that they come from
CORRUPTED_UNCHANGED_FRACTION = 0.9


@dataclass(frozen=True)
class DryFrames:
    training: MemmapImageStore
    held_out: MemmapImageStore
    unchanged_fraction: float  # of the frames, that the threshold must leave unchanged
    seed: int
    is_camera_specific: bool = False  # the frames are from the cameras that the model will run on

    @property
    def is_sufficient(self) -> bool:
        """Whether the held-out frames alone can estimate the quantile `unchanged_fraction`."""
        required_count = np.clip(math.ceil(1 / max(1 - self.unchanged_fraction, 1e-6)), MIN_FRAME_COUNT, 200)
        drives = {record.get("drive", record["offset"]) for record in self.held_out.records}
        return bool(len(self.held_out) >= required_count and len(drives) >= MIN_DRIVE_COUNT)


def calibrate_thresholds(
    model_paths: Sequence[Path], dry_frames: DryFrames, initial_threshold: float
) -> tuple[float, float]:
    """Return (dry_score, wet_score) that suit each of `model_paths`: one model at each deployed precision.

    Each frame counts twice: as it is, and with one corruption. With too few held-out frames, the training
    frames are scored too, and dry_score is at least `initial_threshold`. In that case, and for a specific
    camera, only CORRUPTED_UNCHANGED_FRACTION of the corrupted copies must be unchanged: otherwise one
    synthetic fence would disable the model.
    """
    stores, threshold = [dry_frames.held_out], MIN_RAIN_SCORE
    if not dry_frames.is_sufficient:
        stores, threshold = [*stores, dry_frames.training], max(threshold, initial_threshold)
    frames = (frame for store in stores for frame in _iterate_with_corruptions(store, dry_frames.seed))
    scores = compute_rain_scores(model_paths, frames)
    groups = [(scores, dry_frames.unchanged_fraction)]
    if dry_frames.is_camera_specific or not dry_frames.is_sufficient:
        groups = [(scores[::2], dry_frames.unchanged_fraction), (scores[1::2], CORRUPTED_UNCHANGED_FRACTION)]
    for group, fraction in groups:
        quantiles = np.quantile(group, fraction, axis=0, method="inverted_cdf")
        threshold = max(threshold, 1.001 * float(quantiles.max()))  # the metadata is rounded
    threshold = min(threshold, MAX_RAIN_SCORE)
    return threshold, min(RAMP_RATIO * threshold, (1 + threshold) / 2)


def compute_rain_scores(model_paths: Sequence[Path], frames: Iterator[Pixels]) -> Floats:
    """Return a row for each frame and a column for each model file."""
    with ExitStack() as stack:
        derainers = [stack.enter_context(Derainer(path, "onnxruntime", "fp32")) for path in model_paths]
        sessions = [derainer.open_session() for derainer in derainers]
        return np.array([[_score_frame(session, frame) for session in sessions] for frame in frames])


def _score_frame(session: Session, rgb: Pixels) -> float:
    presence = session.run(rgb, outputs=(PRESENCE,))[PRESENCE]
    return compute_rain_score(session.get_geometry(*rgb.shape[:2]).crop_grid(presence))


def _iterate_with_corruptions(store: MemmapImageStore, seed: int) -> Iterator[Pixels]:
    corruptions, rng = list((CAMERA_FAULTS | HARD_NEGATIVES).values()), np.random.default_rng(seed)
    for index in rng.permutation(len(store))[:MAX_FRAME_COUNT]:
        yield store[index][0]
        yield corruptions[index % len(corruptions)](store[index][0], rng)
