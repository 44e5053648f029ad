"""From a mask of lane markings to lane lines, with no calibration.

On a flat road the lines meet at a vanishing point. Seen from that point, a line's slope (pixels across for
each pixel down) is its distance to the side in camera heights, whatever the lens.
"""

from typing import NamedTuple

import cv2
import numpy as np

from derain_ros.lanes.result import Lanes
from derain_ros.utils.arrays import Floats, Pixels

STRIP_COUNT = 12  # horizontal strips, which divide a curved line into nearly straight strokes
MIN_LENGTH = 0.012  # of the image's width
MIN_ELONGATION = 2.0
MIN_STEEPNESS = 0.12  # the sine of a stroke's angle to the horizontal
MAX_ANGLE_ERROR = 0.09  # radians by which a stroke may miss the vanishing point
CANDIDATE_STROKE_COUNT = 12  # per side; their intersections are the candidate vanishing points
VANISHING_Y_RANGE = (0.25, 0.72)  # fractions of the height
VANISHING_X_RANGE = (0.25, 0.75)  # fractions of the width
MAX_LINE_SPREAD = 0.3  # camera heights
MIN_LANE_WIDTH = 1.2  # camera heights
MIN_SUPPORT = 0.025  # the total length of a line's strokes, as a fraction of the width
FAR_LIMIT = 0.1  # lines end this fraction of the way from the horizon to the bottom
MAX_LINES_PER_SIDE = 2


class _Strokes(NamedTuple):
    """Centers, unit directions that point down the image, and lengths."""

    x: Floats
    y: Floats
    dx: Floats
    dy: Floats
    length: Floats


def trace_lanes(marking_mask: Pixels, height: int, width: int) -> tuple[Lanes, Pixels]:
    """Return the lines in `height`×`width` frame pixels, and the part of `marking_mask` that is on them."""
    row_count, column_count = marking_mask.shape
    labels, strokes = _find_strokes(marking_mask)
    vanishing = _estimate_vanishing_point(strokes, row_count, column_count)
    used = np.zeros(len(strokes.x), np.uint8)
    left: list[Floats] = []
    right: list[Floats] = []
    if vanishing is not None:
        for slope, members in _group_strokes(strokes, *vanishing, row_count, column_count):
            side = left if slope < 0 else right
            line = _fit_line(
                _Strokes(*(field[members] for field in strokes)), *vanishing, row_count, column_count
            )
            if len(side) < MAX_LINES_PER_SIDE and len(line) > 1:
                side.append((line + 0.5) * (width / column_count, height / row_count) - 0.5)
                used[members] = 255
    return Lanes(left, right, marking_mask), used.take(labels)


def _find_strokes(marking_mask: Pixels) -> tuple[Pixels, _Strokes]:
    """Label the connected components and fit a stroke to each; a rejected one has length 0."""
    strips = marking_mask.copy()
    strips[:: max(2, len(marking_mask) // STRIP_COUNT)] = 0
    label_count, labels = cv2.connectedComponents(strips)
    ys, xs = np.divmod(np.flatnonzero(strips > 0), marking_mask.shape[1])
    pixel_labels: Pixels = labels[ys, xs]
    area = np.maximum(np.bincount(pixel_labels, minlength=label_count), 1)
    x, y, xx, xy, yy = (
        np.bincount(pixel_labels, v, label_count) / area for v in (xs, ys, xs * xs, xs * ys, ys * ys)
    )
    xx, xy, yy = xx - x * x, xy - x * y, yy - y * y
    anisotropy = np.hypot(xx - yy, 2 * xy)
    length, breadth = (np.sqrt(np.maximum(6 * (xx + yy + sign * anisotropy), 0) + 1) for sign in (1, -1))
    # The horizontal ends of dashes and strips skew the major axis, but not the regression of x on y.
    angle = np.arctan2(yy, xy)
    dx, dy = np.cos(angle), np.sin(angle)
    length = np.minimum(length, np.sqrt(12 * np.abs(yy) + 1) / np.maximum(dy, MIN_STEEPNESS))
    is_stroke = (length >= MIN_LENGTH * marking_mask.shape[1]) & (length >= MIN_ELONGATION * breadth)
    return labels, _Strokes(x, y, dx, dy, length * (is_stroke & (dy >= MIN_STEEPNESS)))


def _compute_support(
    strokes: _Strokes,
    x: Floats | float,
    y: Floats | float,
    row_count: int,
    max_angle_error: float = MAX_ANGLE_ERROR,
) -> Floats:
    """Each stroke's length, weighted by its alignment with (x, y); 0 for a stroke near the horizon."""
    offset_x, offset_y = strokes.x - x, strokes.y - y
    angle_error = (offset_x * strokes.dy - offset_y * strokes.dx) / np.maximum(
        np.hypot(offset_x, offset_y), 1
    )
    return (
        strokes.length
        * np.maximum(1 - (angle_error / max_angle_error) ** 2, 0)
        * (offset_y > FAR_LIMIT / 2 * (row_count - y))
    )


def _estimate_vanishing_point(
    strokes: _Strokes, row_count: int, column_count: int
) -> tuple[float, float] | None:
    longest = np.argsort(-strokes.length)[: np.count_nonzero(strokes.length)]
    strokes = _Strokes(*(field[longest] for field in strokes))
    slope = strokes.dx / strokes.dy
    top = strokes.x - slope * strokes.y  # where the stroke's line crosses row 0
    left, right = (
        np.flatnonzero(slope < -0.1)[:CANDIDATE_STROKE_COUNT, None],
        np.flatnonzero(slope > 0.1)[None, :CANDIDATE_STROKE_COUNT],
    )
    y = (top[right] - top[left]) / (slope[left] - slope[right])
    x = top[left] + slope[left] * y
    # With markings on one side only, assume that the camera looks along the road.
    candidates = np.concatenate([left.ravel(), right.ravel()])
    x = np.concatenate([x.ravel(), np.full(len(candidates), column_count / 2)])
    y = np.concatenate([y.ravel(), (column_count / 2 - top[candidates]) / slope[candidates]])
    in_range = (VANISHING_Y_RANGE[0] < y / row_count) & (y / row_count < VANISHING_Y_RANGE[1])
    in_range &= (VANISHING_X_RANGE[0] < x / column_count) & (x / column_count < VANISHING_X_RANGE[1])
    if not in_range.any():
        return None
    x, y = x[in_range], y[in_range]
    support = _compute_support(strokes, x[:, None], y[:, None], row_count)
    # Square roots favor support on both sides, such as a dashed line, over more support on one.
    best = np.argmax(np.sqrt(support[:, slope < 0].sum(axis=1)) + np.sqrt(support[:, slope > 0].sum(axis=1)))
    return float(x[best]), float(y[best])


def _group_strokes(
    strokes: _Strokes, x: float, y: float, row_count: int, column_count: int
) -> list[tuple[float, Pixels]]:
    """The slope and the strokes of each line, from the vehicle outwards."""
    support = _compute_support(strokes, x, y, row_count, 2 * MAX_ANGLE_ERROR)
    members = np.flatnonzero(support)
    slopes = (strokes.x[members] - x) / (strokes.y[members] - y)
    position = np.arcsinh(slopes)  # the further to the side, the less exact a slope is
    lines = []
    while len(members):
        is_neighbor = np.abs(position[:, None] - position) < MAX_LINE_SPREAD / 2
        totals = is_neighbor @ support[members]
        best = np.argmax(totals)
        if totals[best] < MIN_SUPPORT * column_count:
            break
        slope = float(np.average(slopes[is_neighbor[best]], weights=support[members[is_neighbor[best]]]))
        lines.append((slope, members[is_neighbor[best]]))
        remaining = (np.abs(slopes - slope) > MIN_LANE_WIDTH) & ~is_neighbor[best]
        members, slopes, position = members[remaining], slopes[remaining], position[remaining]
    return sorted(lines, key=lambda line: abs(line[0]))


def _fit_line(strokes: _Strokes, x: float, y: float, row_count: int, column_count: int) -> Floats:
    """Points along x = a + b·t + c/t, a projected constant curvature; t is the depth below the horizon."""
    depth = row_count - 1 - y
    endpoint_offsets = np.array([[-0.3], [0.3]]) * strokes.length
    t = np.maximum((strokes.y + endpoint_offsets * strokes.dy - y).ravel() / depth, FAR_LIMIT / 2)
    offsets = (strokes.x + endpoint_offsets * strokes.dx - x).ravel()
    weights = np.tile(strokes.length / column_count, 2)
    terms = np.stack([np.ones_like(t), t, FAR_LIMIT / t])
    # Regularization keeps a sparsely marked line straight and directed at the vanishing point.
    a, b, c = np.linalg.solve(
        terms * weights @ terms.T + np.diag([0.01, 0, 0.003]), terms * weights @ offsets
    )
    t = np.linspace(1, FAR_LIMIT, 40)
    line = np.stack([x + a + b * t + c * FAR_LIMIT / t, y + t * depth], axis=1)
    return line[(line[:, 0] >= 0) & (line[:, 0] <= column_count - 1)]
