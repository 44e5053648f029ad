"""Whether bright objects keep their contrast through deraining."""

from dataclasses import dataclass

import cv2
import numpy as np

from derain_ros.utils.arrays import Floats, Pixels
from derain_training.evaluation.metrics import compute_luma

MIN_AREA = 20  # pixels
MIN_CONTRAST = 20  # 8-bit luma values, in the dry frame
SURROUND_WIDTH = 4  # pixels
MIN_RETAINED_FRACTION = 0.5  # of an object's contrast


@dataclass(frozen=True)
class ErasureStats:
    """The field names are JSON keys."""

    object_count: int = 0
    erased_count: int = 0

    def __add__(self, other: "ErasureStats") -> "ErasureStats":
        return ErasureStats(self.object_count + other.object_count, self.erased_count + other.erased_count)


def count_erased_objects(mask: Pixels, dry: Pixels, wet: Pixels, derained: Pixels) -> ErasureStats:
    """An object is a connected component of `mask`; its contrast is its mean luma minus its surround's.

    The reference is the lower of the dry and the wet contrast, so that a loss to the rain is not counted.
    """
    label_count, labels = cv2.connectedComponents((mask > 0).astype(np.uint8))
    kernel = np.ones((2 * SURROUND_WIDTH + 1,) * 2, np.uint8)
    # Bin 2n is the surround of object n, and bin 2n + 1 is the object.
    surround_labels = cv2.dilate(labels.astype(np.float32), kernel).astype(np.int32)
    selection = surround_labels > 0
    bins = np.where(labels > 0, 2 * labels + 1, 2 * surround_labels)[selection]
    areas = np.bincount(bins, minlength=2 * label_count).reshape(-1, 2)

    def compute_contrasts(rgb: Pixels) -> Floats:
        sums = np.bincount(bins, compute_luma(rgb)[selection], 2 * label_count).reshape(-1, 2)
        return np.diff(sums / np.maximum(areas, 1))[:, 0]

    dry_contrast, wet_contrast, derained_contrast = map(compute_contrasts, (dry, wet, derained))
    visible = (areas[:, 0] > 0) & (areas[:, 1] >= MIN_AREA) & (dry_contrast >= MIN_CONTRAST)
    reference = np.minimum(dry_contrast, wet_contrast)
    erased = visible & (reference > 0) & (derained_contrast < MIN_RETAINED_FRACTION * reference)
    return ErasureStats(int(visible.sum()), int(erased.sum()))
