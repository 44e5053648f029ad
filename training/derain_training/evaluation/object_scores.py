"""The objects that deraining recovers, loses and invents for an object detector."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from derain_ros.utils.arrays import Floats, Pixels
from derain_training.evaluation.markdown import Table
from derain_training.evaluation.matching import match_by_iou
from derain_training.evaluation.method import DerainFunction
from derain_training.evaluation.object_detector import Objects
from derain_training.evaluation.trials import TrialSource, get_row_index, run_trials

_COUNT_COLUMNS = {
    "dry_count": "Found dry",
    "wet_count": "Found wet",
    "derained_count": "Found derained",
    "recovered_count": "Recovered",
    "lost_count": "Lost",
    "wet_spurious_count": "Spurious wet",
    "derained_spurious_count": "Spurious derained",
    "invented_count": "Invented",
}


@dataclass(frozen=True)
class ObjectScoreRow:
    """The detections on the dry frames are the ground truth. The field names are JSON keys."""

    source: str
    frame_count: int
    drops: str
    dry_count: int
    wet_count: int  # dry objects that are detected on the wet frame
    derained_count: int  # dry objects that are detected on the derained frame
    recovered_count: int  # dry objects that are detected derained but not wet
    lost_count: int  # dry objects that are detected wet but not derained
    wet_spurious_count: int  # detections on the wet frame that match no dry object
    derained_spurious_count: int  # the same on the derained frame
    invented_count: int  # spurious derained detections that match no spurious wet one


def score_objects(
    source: TrialSource, detect: Callable[[Pixels], Objects], derain: DerainFunction, draw_count: int = 1
) -> list[ObjectScoreRow]:
    totals: dict[str, Counter[str]] = defaultdict(Counter)
    for trial in run_trials(source, {"objects": detect}, derain, draw_count):
        counts = count_objects(trial.dry, trial.wet, trial.derained)
        for row_name in trial.row_names:
            totals[row_name].update(counts)
    return [
        ObjectScoreRow(source.name, len(source.items), row_name, **totals[row_name])
        for row_name in sorted(totals, key=get_row_index)
    ]


def count_objects(dry: Objects, wet: Objects, derained: Objects) -> dict[str, int]:
    """Return the count fields of `ObjectScoreRow` for one frame."""
    wet_matches, wet_spurious = _match_objects(dry, wet)
    derained_matches, derained_spurious = _match_objects(dry, derained)
    _, invented = _match_objects(wet_spurious, derained_spurious)
    return {
        "dry_count": len(dry.labels),
        "wet_count": len(wet_matches),
        "derained_count": len(derained_matches),
        "recovered_count": len(derained_matches - wet_matches),
        "lost_count": len(wet_matches - derained_matches),
        "wet_spurious_count": len(wet_spurious.labels),
        "derained_spurious_count": len(derained_spurious.labels),
        "invented_count": len(invented.labels),
    }


def build_object_table(rows: Sequence[ObjectScoreRow]) -> Table:
    return Table(
        ["Frames", "Drops", *_COUNT_COLUMNS.values()],
        [
            [f"{row.source} ({row.frame_count})", row.drops, *(str(getattr(row, k)) for k in _COUNT_COLUMNS)]
            for row in rows
        ],
    )


def _match_objects(reference: Objects, detected: Objects) -> tuple[set[int], Objects]:
    """Return the indices of the matched reference objects, and the unmatched detections."""
    is_same_class = reference.labels[:, None] == detected.labels
    matches = match_by_iou(_compute_box_ious(reference.boxes, detected.boxes) * is_same_class)
    return set(matches), Objects(*(np.delete(field, list(matches.values()), axis=0) for field in detected))


def _compute_box_ious(first: Floats, second: Floats) -> Floats:
    """The M×N IoUs of M×4 and N×4 boxes."""
    first, second = first[:, None], second[None]
    overlap_sizes = np.minimum(first[..., 2:], second[..., 2:]) - np.maximum(first[..., :2], second[..., :2])
    overlaps = np.maximum(overlap_sizes, 0).prod(axis=2)
    first_areas, second_areas = ((boxes[..., 2:] - boxes[..., :2]).prod(axis=2) for boxes in (first, second))
    return np.nan_to_num(overlaps / np.maximum(first_areas + second_areas - overlaps, 1e-9))
