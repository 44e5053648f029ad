"""Find the constant black border of a fisheye, letterboxed or padded frame."""

import cv2
import numpy as np

from derain_ros.utils.arrays import Floats, Pixels

# The highest luma of the border, and the lowest median luma of the view beside it: a border has an edge,
# whereas a night sky fades out. The first pair allows for noise and for limited-range black, which is 16.
BORDER_LEVELS = ((20, 40), (2, 10))
MIN_VIEW_FRACTION = 0.15  # a smaller lit area is a dark scene or a gap in a cover
MIN_BORDER_FRACTION = 0.01
_RIM_KERNEL = np.ones((7, 7), np.uint8)


class BorderDetector:
    """A cell that was lit stays in the view, so neither nightfall nor a black cover becomes a border."""

    def __init__(self, shape: tuple[int, int]) -> None:
        self._previous: Pixels = np.zeros(shape, np.uint8)
        self._peak_levels = np.zeros(shape, np.uint8)  # over two thumbnails in a row, not one corrupt frame
        self._border: Pixels | None = None

    def update(self, thumbnail: Pixels) -> Pixels | None:
        """Add a luma thumbnail, and return a boolean map of the border, or None if there is none."""
        np.maximum(self._peak_levels, np.minimum(thumbnail, self._previous), out=self._peak_levels)
        self._previous = thumbnail
        levels = np.maximum(self._peak_levels, thumbnail)
        for black_level, rim_level in BORDER_LEVELS:
            border = _find_border(levels > black_level)
            if border is not None and _measure_rim(border, thumbnail) >= rim_level:
                self._border = border
                return border
        if self._border is not None:  # the rim is too dark to see now
            remaining = self._border & (levels <= BORDER_LEVELS[0][0])
            self._border = remaining if remaining.mean() >= MIN_BORDER_FRACTION else None
        return self._border


def build_mirror_map(border: Pixels, cell_size: int, frame_shape: tuple[int, int]) -> Pixels | None:
    """Return a map for `cv2.remap` that reflects each border cell about the nearest cell of the view."""
    if border.all():
        return None
    _, labels = cv2.distanceTransformWithLabels(
        border.view(np.uint8), cv2.DIST_L2, 5, labelType=cv2.DIST_LABEL_PIXEL
    )
    cells = np.indices(border.shape)[::-1].transpose(1, 2, 0)  # x and y
    nearest = cells[~border][labels.astype(int) - 1]  # the labels count the view's cells in row-major order
    mirrored = np.clip(2 * nearest - cells, 0, np.array(border.shape[::-1]) - 1)
    sources = np.where(border[mirrored[..., 1], mirrored[..., 0], None], nearest, mirrored)
    cell_offsets = ((sources - cells) * cell_size).astype(np.float32)
    height, width = frame_shape
    offsets = cv2.resize(cell_offsets, None, fx=cell_size, fy=cell_size)
    is_border = cv2.resize(border.view(np.uint8), offsets.shape[1::-1], interpolation=cv2.INTER_NEAREST_EXACT)
    # Interpolated offsets must not move the pixels of the view.
    positions: Floats = cv2.copyTo(offsets, is_border)[:height, :width]
    positions[..., 0] += np.arange(width, dtype=np.float32)
    positions[..., 1] += np.arange(height, dtype=np.float32)[:, None]
    return np.rint(positions).astype(np.int16)


def _find_border(is_lit: Pixels) -> Pixels | None:
    if np.count_nonzero(is_lit[np.ix_([0, -1], [0, -1])]) > 2:  # a border includes at least two corners
        return None
    if np.count_nonzero(is_lit) < MIN_VIEW_FRACTION * is_lit.size:
        return None
    # An image circle or rectangle is convex, so the hull returns the scene's own black parts to the view.
    contours = cv2.findContours(is_lit.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
    hull = np.zeros(is_lit.shape, np.uint8)
    cv2.fillConvexPoly(hull, cv2.convexHull(max(contours, key=cv2.contourArea)), (1,))
    border = (hull == 0) & ~is_lit
    return border if np.count_nonzero(border) >= MIN_BORDER_FRACTION * border.size else None


def _measure_rim(border: Pixels, thumbnail: Pixels) -> float:
    rim = cv2.dilate(border.view(np.uint8), _RIM_KERNEL).view(bool) & ~border
    return float(np.median(thumbnail[rim]))
