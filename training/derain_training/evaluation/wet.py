"""Scores for wet frames with no ground truth: how many change, and the drop contrast removed by region."""

from collections.abc import Mapping
from dataclasses import dataclass

import cv2
import numpy as np

from derain_ros.utils.arrays import Floats, Pixels
from derain_ros.utils.errors import DerainError
from derain_training.evaluation.method import DerainFunction
from derain_training.evaluation.metrics import compute_luma
from derain_training.evaluation.sources import Frame, FrameSource

HIGH_PASS_SIGMA = 6  # pixels
MIN_CONTRAST = 0.01  # 8-bit values; a ratio to a lower input contrast is undefined

Region = tuple[int, int, int, int]  # x, y, width and height in pixels


@dataclass(frozen=True)
class RegionScore:
    """A score is None where the input has no contrast. The field names are JSON keys."""

    contrast_removed: float | None
    tint_ratio: float | None


@dataclass(frozen=True)
class WetEvaluationResult:
    """The field names are JSON keys."""

    source: str
    frame_count: int
    changed_frame_count: int
    scene_count: int
    changed_scene_count: int
    regions: dict[str, RegionScore]


def evaluate_wet_source(
    source: FrameSource, derain: DerainFunction, regions: Mapping[str, Region], stride: int = 1
) -> WetEvaluationResult:
    scene_indices, changed_scene_indices = [], []
    input_contrasts, output_contrasts = np.zeros((2, len(regions), 2))
    for frame in source.iterate_frames(stride):
        _check_regions(regions, frame, source)
        output = derain(frame.rgb)
        scene_indices.append(frame.scene_index)
        if not np.array_equal(output, frame.rgb):
            changed_scene_indices.append(frame.scene_index)
        if regions:
            input_contrasts += _compute_contrasts(frame.rgb, regions)
            output_contrasts += _compute_contrasts(output, regions)

    scores = {}
    for name, inputs, outputs in zip(regions, input_contrasts, output_contrasts, strict=True):
        luma_ratio, tint_ratio = (
            float(after / before) if before >= MIN_CONTRAST * len(scene_indices) else None
            for before, after in zip(inputs, outputs, strict=True)
        )
        scores[name] = RegionScore(None if luma_ratio is None else 1 - luma_ratio, tint_ratio)
    return WetEvaluationResult(
        str(source.path),
        frame_count=len(scene_indices),
        changed_frame_count=len(changed_scene_indices),
        scene_count=len(set(scene_indices)),
        changed_scene_count=len(set(changed_scene_indices)),
        regions=scores,
    )


def _check_regions(regions: Mapping[str, Region], frame: Frame, source: FrameSource) -> None:
    frame_height, frame_width = frame.rgb.shape[:2]
    for name, (x, y, width, height) in regions.items():
        if x + width > frame_width or y + height > frame_height:
            raise DerainError(
                f"region {name}={x},{y},{width},{height} extends outside "
                f"a {frame_width}×{frame_height} frame of {source.path}"
            )


def _compute_contrasts(rgb: Pixels, regions: Mapping[str, Region]) -> Floats:
    """For each region, the standard deviations of high-pass luma and of high-pass blue minus luma."""
    luma = compute_luma(rgb)
    planes = cv2.merge([luma, rgb[..., 2] - luma])
    detail = planes - cv2.GaussianBlur(planes, (0, 0), HIGH_PASS_SIGMA)
    return np.array(
        [cv2.meanStdDev(detail[y : y + h, x : x + w])[1][:, 0] for x, y, w, h in regions.values()]
    )
