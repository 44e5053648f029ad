"""The checks on a source of dry frames: false positives, lights, small objects and flicker."""

import zlib
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from derain_training.data.corruptions import CAMERA_FAULTS, HARD_NEGATIVES
from derain_training.evaluation import DRY_CHECKS
from derain_training.evaluation.contrast import ErasureStats
from derain_training.evaluation.false_positives import FalsePositiveStats
from derain_training.evaluation.flicker import FlickerStats, measure_flicker
from derain_training.evaluation.lights import LightStats, is_night
from derain_training.evaluation.method import Method
from derain_training.evaluation.small_objects import measure_small_objects
from derain_training.evaluation.sources import Frame, FrameSource

UNCORRUPTED = "none"
CORRUPTIONS = CAMERA_FAULTS | HARD_NEGATIVES


@dataclass
class DryEvaluationResult:
    """The field names are JSON keys."""

    source: str
    faults: dict[str, FalsePositiveStats]  # by corruption
    lights: LightStats
    small_objects: dict[str, ErasureStats]  # by the kinds of object and of rain
    flicker: FlickerStats | None


def evaluate_dry_source(
    source: FrameSource, method: Method, stride: int = 1, checks: Collection[str] = DRY_CHECKS
) -> DryEvaluationResult:
    """Count the changed frames among every `stride`th one, and run the additional `checks`."""
    corruptions = CORRUPTIONS if "faults" in checks else {}
    faults = {name: FalsePositiveStats() for name in (UNCORRUPTED, *corruptions)}
    lights = LightStats()
    small_objects: dict[str, ErasureStats] = defaultdict(ErasureStats)
    for frame in source.iterate_frames(stride):
        faults[UNCORRUPTED].add_frame(frame, method.derain(frame.rgb))
        for name, corrupt in corruptions.items():
            corrupted = corrupt(frame.rgb, _make_rng(frame, name))
            faults[name].add_frame(frame._replace(rgb=corrupted), method.derain(corrupted))
        if "lights" in checks and is_night(frame.rgb):
            lights.measure_frame(frame.rgb, method.derain, _make_rng(frame, "lights"))
        if "small-objects" in checks:
            for name, stats in measure_small_objects(frame.rgb, method.derain, _make_rng(frame, "objects")):
                small_objects[name] += stats
    flicker = measure_flicker(source, method) if "flicker" in checks and source.is_video else None
    return DryEvaluationResult(str(source.path), faults, lights, dict(small_objects), flicker)


def _make_rng(frame: Frame, check_name: str) -> np.random.Generator:
    """The seed depends on neither the method, the stride nor the other checks, so results are comparable."""
    return np.random.default_rng([frame.frame_index, zlib.crc32(check_name.encode())])
