"""One-to-one matching of detections, for lane lines and for object boxes."""

from scipy.optimize import linear_sum_assignment

from derain_ros.utils.arrays import Floats

MIN_MATCH_IOU = 0.5


def match_by_iou(ious: Floats) -> dict[int, int]:
    """Map row to column indices in the largest matching whose IoUs all exceed `MIN_MATCH_IOU`."""
    is_candidate = ious > MIN_MATCH_IOU
    # Each match outweighs any sum of IoUs, which then only break ties.
    rows, columns = linear_sum_assignment(is_candidate * (len(ious) + ious), maximize=True)
    return {
        int(row): int(column) for row, column in zip(rows, columns, strict=True) if is_candidate[row, column]
    }
