"""The part of a camera's frame that shows the scene, and the checks on it that need no network."""

import cv2
import numpy as np

from derain_ros.inference.lens.border import BorderDetector, build_mirror_map
from derain_ros.inference.lens.ignore_mask import resize_ignore_mask
from derain_ros.inference.result import REGION_GRID, LensReport, LensState
from derain_ros.utils.arrays import Floats, Pixels

DARK_LEVEL = 30  # luma that some part of a usable frame exceeds
MIN_BRIGHT_FRACTION = 0.005
MIN_DETAIL_LEVEL = 3  # local contrast that some part of an uncovered view exceeds
MIN_DETAIL_FRACTION = 0.01
FREEZE_TIMEOUT_S = 1.2  # a sensor's noise changes some pixel in every frame, also when the vehicle stands
_MIN_GRID_SIDE = 8  # a smaller frame has no measurable detail or border
_NEIGHBORS = np.ones((3, 3), np.uint8)


class View:
    """Frames of one size, reduced to a grid of cells of `cell_size` pixels.

    `is_counted` is False on the cells under the ignore mask or the black border.
    """

    def __init__(
        self, height: int, width: int, cell_size: int, ignore_mask: Pixels | None, *, detect_border: bool
    ) -> None:
        self.frame_shape = (height, width)
        self.cell_size = cell_size
        self.shape = (-(-height // cell_size), -(-width // cell_size))
        self.ignored_pixels = None if ignore_mask is None else resize_ignore_mask(ignore_mask, height, width)
        self.border_pixels: Pixels | None = None
        self.thumbnail: Pixels = np.zeros(self.shape, np.uint8)
        self.colors: Pixels = np.zeros((*self.shape, 3), np.uint8)
        self.is_dark = self.is_featureless = self.is_frozen = False

        self._is_unmasked = np.ones(self.shape, bool)
        if self.ignored_pixels is not None:
            cells = cv2.resize(self.ignored_pixels, self.shape[::-1], interpolation=cv2.INTER_AREA)
            self._is_unmasked = cells < 128
        self.is_counted = self._is_unmasked
        self._is_large = min(self.shape) >= _MIN_GRID_SIDE
        self._border_detector = BorderDetector(self.shape) if detect_border and self._is_large else None
        self._border: Pixels | None = None
        self._mirror_map: Pixels | None = None
        self._samples: Pixels | None = None
        self.last_change_time = 0.0

    def update(self, rgb: Pixels, time: float) -> None:
        """Run the checks on a frame."""
        rows, columns = self.shape
        if rgb.shape[:2] == (1, 1):  # Humble's OpenCV 4.5.4 takes a 1×1 color image for a scalar
            rgb = rgb.repeat(2, axis=1)
        samples = cv2.resize(rgb, (2 * columns, 2 * rows), interpolation=cv2.INTER_NEAREST)
        luma = cv2.cvtColor(samples, cv2.COLOR_RGB2GRAY)
        self.thumbnail = cv2.resize(luma, (columns, rows), interpolation=cv2.INTER_AREA)
        if self._border_detector:
            self._set_border(self._border_detector.update(self.thumbnail))

        if self._samples is None or self._has_changed(samples, self._samples):
            self.last_change_time = time
        self._samples, self.colors = samples, samples[::2, ::2]
        self.is_frozen = time - self.last_change_time >= FREEZE_TIMEOUT_S
        self.is_dark = self.compute_fraction(self.thumbnail > DARK_LEVEL) < MIN_BRIGHT_FRACTION
        self.is_featureless = self._is_large and self._compute_detail_fraction() < MIN_DETAIL_FRACTION

    def compute_fraction(self, is_set: Pixels) -> float:
        """Return the fraction of the counted cells that are True in the map `is_set`."""
        return int(np.count_nonzero(is_set & self.is_counted)) / max(
            1, int(np.count_nonzero(self.is_counted))
        )

    def expand_cells(self, cells: Pixels) -> Pixels:
        """Return a uint8 map of cells at the frame's size."""
        size, (height, width) = self.cell_size, self.frame_shape
        pixels = cv2.resize(cells, None, fx=size, fy=size, interpolation=cv2.INTER_NEAREST)
        return np.ascontiguousarray(pixels[:height, :width])

    def fill_border(self, rgb: Pixels) -> Pixels:
        """Return `rgb` with the view mirrored into the border.

        The network would take a black border for night, and any flat one for evidence of a dry lens.
        """
        if self._mirror_map is None:
            return rgb
        return cv2.remap(rgb, self._mirror_map, None, cv2.INTER_NEAREST, borderMode=cv2.BORDER_REFLECT)  # type: ignore[call-overload]

    def make_report(self, is_wet: bool, water: Floats | None, is_blocked: Pixels | None = None) -> LensReport:
        """Combine the checks with the detectors' results: the cells' opacity of water, and blocked cells."""
        state: LensState = "wet" if is_wet else "clear"
        if not self.is_counted.any():
            return LensReport()
        if self.is_dark:
            state, is_blocked = "dark", None
        elif self.is_frozen:
            state = "frozen"
        elif self.is_featureless and not is_wet:
            state, is_blocked = "blocked", self.is_counted
        elif is_blocked is not None:
            state = "blocked"
        areas = _sum_regions(self.is_counted)

        def average_regions(values: Floats | None) -> tuple[float, Floats]:
            totals = np.zeros(REGION_GRID) if values is None else _sum_regions(values * self.is_counted)
            regions = np.divide(totals, areas, out=np.full(REGION_GRID, np.nan), where=areas > 0)
            return float(totals.sum() / areas.sum()), regions

        return LensReport(state, *average_regions(water), *average_regions(is_blocked))

    def _set_border(self, border: Pixels | None) -> None:
        if border is None:
            self.is_counted, self.border_pixels, self._mirror_map = self._is_unmasked, None, None
        elif self._border is None or not np.array_equal(border, self._border):
            cells = cv2.dilate(border * np.uint8(255), _NEIGHBORS)  # includes the cells that are partly black
            self.is_counted, self.border_pixels = self._is_unmasked & (cells == 0), self.expand_cells(cells)
            self._mirror_map = build_mirror_map(cells > 0, self.cell_size, self.frame_shape)
        self._border = border

    def _has_changed(self, samples: Pixels, previous: Pixels) -> bool:
        """A clock drawn into the ignored region does not count as a change."""
        mask = None
        if self.ignored_pixels is not None:
            mask = cv2.bitwise_not(
                cv2.resize(self.ignored_pixels, samples.shape[1::-1], interpolation=cv2.INTER_NEAREST)
            )
        return bool(cv2.norm(samples, previous, cv2.NORM_INF, mask) > 0)

    def _compute_detail_fraction(self) -> float:
        """A band-pass filter, which removes both sensor noise and the shading across a cover."""
        detail = cv2.absdiff(cv2.blur(self.thumbnail, (2, 2)), cv2.blur(self.thumbnail, (6, 6)))
        is_detailed = detail > MIN_DETAIL_LEVEL
        if self.is_counted is not self._is_unmasked or self.ignored_pixels is not None:
            is_detailed &= cv2.erode(self.is_counted.view(np.uint8), _NEIGHBORS, iterations=3).view(bool)
        return self.compute_fraction(is_detailed)


def _sum_regions(values: Pixels) -> Floats:
    """Return the sums over a 3×3 grid. With fewer than 3 cells on an axis, a cell is in several regions."""
    for axis, region_count in enumerate(REGION_GRID):
        starts = np.arange(region_count) * values.shape[axis] // region_count
        values = np.add.reduceat(values, starts, axis, np.float32)
    return values.astype(float)
