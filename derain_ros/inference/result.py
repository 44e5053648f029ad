"""What `Derainer.process` and `Stream.process` return for one frame."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from typing import Literal, get_args

import cv2
import numpy as np

from derain_ros.utils.arrays import Floats, Pixels

LensState = Literal["clear", "wet", "blocked", "dark", "frozen", "unknown"]
LENS_STATES: tuple[LensState, ...] = get_args(LensState)
REGION_GRID = (3, 3)


def _make_unknown_regions() -> Floats:
    return np.full(REGION_GRID, math.nan)


@dataclass(frozen=True, eq=False)
class LensReport:
    """The condition of the lens at one frame. A fraction is NaN where nothing was measured."""

    lens_state: LensState = "unknown"
    coverage: float = math.nan  # the fraction of the view under water, whether or not it was derained
    region_coverage: Floats = field(default_factory=_make_unknown_regions)  # the same for a 3×3 grid
    blocked_fraction: float = math.nan  # the fraction of the view behind mud or a cover
    region_blocked_fraction: Floats = field(default_factory=_make_unknown_regions)
    detection_delay_s: float = (
        0.0  # from the first frame that showed this state to the first that reported it
    )


@dataclass(eq=False)
class Result:
    """A derained frame and the condition of the lens. The H×W maps are computed on first use."""

    image: Pixels
    report: LensReport
    make_mask: Callable[[], Pixels] | None = field(default=None, repr=False)  # None: no pixel changed
    make_rain_probability: Callable[[], Pixels] | None = field(default=None, repr=False)
    bit_depth: int = 8  # significant bits of the samples of `image`

    @property
    def changed(self) -> bool:
        """False if `image` is bit-identical to the input."""
        return self.make_mask is not None

    @cached_property
    def mask(self) -> Pixels:
        """H×W uint8: 0 where the pixel is the input's own, up to 255 where it was reconstructed."""
        return self.make_mask() if self.make_mask else np.zeros(self.image.shape[:2], np.uint8)

    @cached_property
    def rain_probability(self) -> Pixels:
        """H×W uint8: 255 × the probability that water covers the pixel, whether or not it changed."""
        if self.make_rain_probability:
            return self.make_rain_probability()
        return np.zeros(self.image.shape[:2], np.uint8)

    @property
    def lens_state(self) -> LensState:
        return self.report.lens_state

    @property
    def coverage(self) -> float:
        """The fraction of the view under water, 0 to 1; NaN if it was not measured."""
        return self.report.coverage

    @property
    def region_coverage(self) -> Floats:
        """`coverage` for a 3×3 grid, indexed [row, column]; NaN for a region that is entirely ignored."""
        return self.report.region_coverage

    @classmethod
    def from_mask(cls, image: Pixels, mask: Pixels) -> "Result":
        """Build the result of a method that reports rain only by changing the pixels in the H×W `mask`."""
        if not mask.any():
            return cls(image, LensReport("clear", 0.0, np.zeros(REGION_GRID)))
        regions = [
            [np.count_nonzero(region) / max(region.size, 1) for region in np.array_split(band, 3, axis=1)]
            for band in np.array_split(mask, 3)
        ]
        report = LensReport("wet", int(np.count_nonzero(mask)) / mask.size, np.array(regions))
        return cls(image, report, lambda: mask, lambda: mask)


FrameProcessor = Callable[[Pixels], Result]  # `Derainer.process`, or a classical method


def restore_pixels(result: Result, rgb: Pixels, *regions: Pixels | None) -> Result:
    """Copy `rgb` back into `result.image`, in place, wherever one of the H×W `regions` is 255."""
    present_regions = [region for region in regions if region is not None]
    if not (present_regions and result.changed):
        return result
    protected = reduce(cv2.bitwise_or, present_regions)
    mask = cv2.subtract(result.mask, protected)
    if not cv2.countNonZero(mask):
        return replace(result, image=rgb, make_mask=None)
    return replace(result, image=cv2.copyTo(rgb, protected, result.image), make_mask=lambda: mask)


def add_detection_delay(
    report: LensReport, previous: LensReport, time: float, change_times: Mapping[str, float]
) -> LensReport:
    """Set `detection_delay_s`, given when each condition last began or ended, in order of precedence."""
    if report.lens_state == previous.lens_state:
        return replace(report, detection_delay_s=previous.detection_delay_s)
    states = (report.lens_state, previous.lens_state)
    change_time = next((value for state, value in change_times.items() if state in states), time)
    return replace(report, detection_delay_s=time - change_time)
