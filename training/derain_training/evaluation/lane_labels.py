"""Lane label files, and the counting of a detector's output against them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from derain_ros.imaging.io import find_images, read_image
from derain_ros.imaging.limits import MAX_SIDE
from derain_ros.lanes import Lanes
from derain_ros.utils.arrays import Floats, Pixels
from derain_ros.utils.errors import DerainError
from derain_training.data.pairs import join_errors
from derain_training.evaluation.matching import match_by_iou

LINE_WIDTH_FRACTION = 30 / 1640  # of the frame's width: CULane draws lines 30 pixels wide


@dataclass(frozen=True)
class ConfusionCounts:
    """Counts of lines or of pixels."""

    true_positives: int = 0
    false_positives: int = 0
    false_negatives: int = 0

    def __add__(self, other: "ConfusionCounts") -> "ConfusionCounts":
        return ConfusionCounts(
            self.true_positives + other.true_positives,
            self.false_positives + other.false_positives,
            self.false_negatives + other.false_negatives,
        )

    @property
    def iou(self) -> float:
        """1 if both the ground truth and the detection are empty."""
        union = self.true_positives + self.false_positives + self.false_negatives
        return self.true_positives / union if union else 1.0

    @property
    def f1(self) -> float:
        return 2 * self.iou / (1 + self.iou)


LaneScorer = Callable[[Lanes], ConfusionCounts]


def make_pixel_scorer(ground_truth: Pixels) -> LaneScorer:
    def count_pixels(lanes: Lanes) -> ConfusionCounts:
        detected = lanes.render_mask(ground_truth.shape[0], ground_truth.shape[1])
        overlap, detected_area, true_area = (
            int(np.count_nonzero(mask)) for mask in (detected & ground_truth, detected, ground_truth)
        )
        return ConfusionCounts(overlap, detected_area - overlap, true_area - overlap)

    return count_pixels


def make_line_scorer(ground_truth: Sequence[Floats], height: int, width: int) -> LaneScorer:
    """CULane's rule: lines are drawn as bands, and matched one to one at an IoU over 0.5."""
    thickness = max(1, round(LINE_WIDTH_FRACTION * width))

    def draw_band(line: Floats) -> tuple[Pixels, int]:
        canvas = np.zeros((height, width), np.uint8)
        cv2.polylines(canvas, [np.rint(line).astype(np.int32)], False, (1,), thickness)
        return canvas, cv2.countNonZero(canvas)

    true_bands = [draw_band(line) for line in ground_truth]

    def count_lines(lanes: Lanes) -> ConfusionCounts:
        ious = np.zeros((len(lanes.lines), len(ground_truth)))
        for row, (detected_band, detected_area) in enumerate(map(draw_band, lanes.lines)):
            for column, (true_band, true_area) in enumerate(true_bands):
                overlap = cv2.countNonZero(cv2.bitwise_and(detected_band, true_band))
                ious[row, column] = overlap / max(1, detected_area + true_area - overlap)
        match_count = len(match_by_iou(ious))
        return ConfusionCounts(match_count, len(lanes.lines) - match_count, len(ground_truth) - match_count)

    return count_lines


@dataclass(frozen=True)
class LabeledImage:
    image_path: Path
    label_path: Path

    @property
    def has_lines(self) -> bool:
        return self.label_path.suffix == ".txt"

    def make_scorer(self, height: int, width: int) -> LaneScorer:
        if self.has_lines:
            return make_line_scorer(_read_lines(self.label_path), height, width)
        return make_pixel_scorer(self.read_mask(height, width))

    def read_mask(self, height: int, width: int) -> Pixels:
        """Read the label as an H×W boolean mask; `height` and `width` are the image's."""
        mask = np.atleast_3d(read_image(self.label_path).pixels)
        if mask.shape[:2] != (height, width):
            raise DerainError(
                f"{self.label_path} is {mask.shape[1]}×{mask.shape[0]}; "
                f"expected {width}×{height}, the size of {self.image_path}"
            )
        color_channels = mask[..., : 1 if mask.shape[2] < 3 else 3]  # without alpha
        return color_channels.max(axis=2) > 0


def find_labeled_images(directory: Path) -> list[LabeledImage]:
    """Find images/ with lines/ or masks/, or CULane's NAME.lines.txt beside each image; else return []."""
    image_directory = directory / "images"
    label_directory, suffix = directory / "lines", ".txt"
    if not label_directory.is_dir():
        label_directory, suffix = directory / "masks", ".png"
    if not (image_directory.is_dir() and label_directory.is_dir()):
        if next(directory.rglob("*.lines.txt"), None) is None:
            return []
        image_directory, label_directory, suffix = directory, directory, ".lines.txt"
    images = [
        LabeledImage(path, label_directory / path.relative_to(image_directory).with_suffix(suffix))
        for path in find_images(image_directory)
    ]
    if not images:
        raise DerainError(f"no images in {image_directory}")
    if missing := [str(image.label_path) for image in images if not image.label_path.is_file()]:
        raise DerainError(f"labels are missing (add them, or remove their images): {join_errors(missing)}")
    return images


def _read_lines(path: Path) -> list[Floats]:
    message = f"{path} must hold one lane per line, as `x y x y ...` in pixels"
    try:
        rows = path.read_text(encoding="utf-8-sig").splitlines()
        lines = [np.array(row.split(), float).reshape(-1, 2) for row in rows if row.strip()]
    except ValueError as error:
        raise DerainError(message) from error
    if not all((np.abs(line) < 2 * MAX_SIDE).all() for line in lines):
        raise DerainError(message)
    return lines
