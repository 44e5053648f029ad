"""The score that a lane detector loses to drops, and the fraction of it that deraining recovers."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from derain_ros.lanes import Detector, Lanes, draw_lanes
from derain_ros.utils.arrays import Pixels
from derain_training.data.pairs import find_pairs
from derain_training.evaluation.lane_labels import (
    ConfusionCounts,
    LaneScorer,
    find_labeled_images,
    make_pixel_scorer,
)
from derain_training.evaluation.markdown import Table
from derain_training.evaluation.method import DerainFunction
from derain_training.evaluation.trials import Trial, TrialSource, get_row_index, run_trials

MIN_SCORE_LOSS = 0.01  # the recovered fraction of a smaller loss is noise
TILE_WIDTH = 480
MARKING_COLOR = (255, 60, 60)


@dataclass(frozen=True)
class LaneScoreRow:
    """Each score is computed from counts pooled over the frames. The field names are JSON keys."""

    source: str
    frames: int
    detector: str
    score: str
    drops: str
    dry: float
    dry_filtered: float  # the dry frames after deraining
    wet: float
    cleaned: float
    won_back: float | None  # the recovered fraction


class LaneDataset:
    """Labeled dry images, or real pairs whose ground truth is the detector's output on the dry image."""

    def __init__(self, directory: Path) -> None:
        self._labeled_images = find_labeled_images(directory)
        if self._labeled_images:
            self.source = TrialSource(directory, [image.image_path for image in self._labeled_images])
            self.score_name = "CULane F1" if self._labeled_images[0].has_lines else "pixel F1"
        else:
            self.source = TrialSource(directory, find_pairs(directory))
            self.score_name = "pixel IoU"

    def make_scorer(self, trial: Trial[Lanes]) -> LaneScorer:
        height, width = trial.images[0].shape[:2]
        if self._labeled_images:
            return self._labeled_images[trial.frame_index].make_scorer(height, width)
        return make_pixel_scorer(trial.dry.render_mask(height, width))

    def compute_score(self, counts: ConfusionCounts) -> float:
        return counts.f1 if self._labeled_images else counts.iou


def score_lanes(
    dataset: LaneDataset, detectors: Mapping[str, Detector], derain: DerainFunction, draw_count: int = 1
) -> tuple[list[LaneScoreRow], Pixels]:
    """Return the table rows, and a preview of the first frame under its heaviest drops."""
    # By detector, then by row name: the counts on the dry, derained dry, wet and derained wet frames.
    totals: dict[str, dict[str, list[ConfusionCounts]]] = {
        name: defaultdict(lambda: [ConfusionCounts()] * 4) for name in detectors
    }
    preview_trials = {}
    for trial in run_trials(dataset.source, detectors, derain, draw_count):
        counts = list(
            map(dataset.make_scorer(trial), (trial.dry, trial.dry_derained, trial.wet, trial.derained))
        )
        detector_totals = totals[trial.detector_name]
        for row_name in trial.row_names:
            detector_totals[row_name] = [
                a + b for a, b in zip(detector_totals[row_name], counts, strict=True)
            ]
        if trial.frame_index == 0:
            preview_trials[trial.detector_name] = trial

    rows = []
    for detector_name, detector_totals in totals.items():
        for row_name in sorted(detector_totals, key=get_row_index):
            dry, dry_derained, wet, derained = map(dataset.compute_score, detector_totals[row_name])
            recovered_fraction = (derained - wet) / (dry - wet) if dry - wet >= MIN_SCORE_LOSS else None
            labels = (
                dataset.source.name,
                len(dataset.source.items),
                detector_name,
                dataset.score_name,
                row_name,
            )
            rows.append(LaneScoreRow(*labels, dry, dry_derained, wet, derained, recovered_fraction))
    return rows, np.vstack([_render_trial(trial) for trial in preview_trials.values()])


def build_lane_table(rows: Sequence[LaneScoreRow]) -> Table:
    score_columns = ["Dry", "Dry, derained", "Wet", "Derained", "Gain", "Recovered"]
    return Table(
        ["Frames", "Score", "Detector", "Drops", *score_columns],
        [
            [
                f"{row.source} ({row.frames})",
                row.score,
                row.detector,
                row.drops,
                *(f"{score:.3f}" for score in (row.dry, row.dry_filtered, row.wet, row.cleaned)),
                f"{row.cleaned - row.wet:+.3f}",
                "–" if row.won_back is None else f"{row.won_back:.0%}",
            ]
            for row in rows
        ],
    )


def _render_trial(trial: Trial[Lanes]) -> Pixels:
    captions = f"{trial.detector_name}: dry", f"{trial.drops} drops", "derained"
    return np.hstack(list(map(_render_tile, trial.images, (trial.dry, trial.wet, trial.derained), captions)))


def _render_tile(rgb: Pixels, lanes: Lanes, caption: str) -> Pixels:
    height, width = rgb.shape[:2]
    overlay = rgb.copy()
    overlay[lanes.render_mask(height, width)] = MARKING_COLOR
    size = TILE_WIDTH, max(1, round(height * TILE_WIDTH / width))
    tile = cv2.resize(draw_lanes(overlay, lanes), size, interpolation=cv2.INTER_AREA)
    heading = np.zeros((24, TILE_WIDTH, 3), np.uint8)
    cv2.putText(heading, caption, (6, 17), cv2.FONT_HERSHEY_SIMPLEX, 0.5, (255, 255, 255), 1, cv2.LINE_AA)
    return np.vstack([heading, tile])
