"""Whether the lights of a night frame survive the removal of drops around and over them."""

from dataclasses import dataclass

import cv2
import numpy as np

from derain_ros.synthetic import add_drops
from derain_ros.utils.arrays import Floats, Pixels
from derain_training.evaluation.method import DerainFunction
from derain_training.evaluation.metrics import compute_luma

DROP_KINDS = ("blurred", "large", "sharp", "small", "lit")  # fixed, so that releases are comparable
MAX_NIGHT_MEDIAN_LUMA = 50
MIN_LIGHT_VALUE = 200  # of the brightest channel, so that red and green lamps count
MIN_LIGHT_AREA = 9  # pixels
DROP_MARGIN = 8  # pixels; a light within this distance of a drop is not in the dry part
MAX_CHROMATICITY_SHIFT = 0.03  # of a channel's fraction of R + G + B
FULL_BRIGHTNESS_FRACTION = 0.9
MIN_VISIBLE_FRACTION = 0.5  # of the dry brightness; a dimmer light is occluded before deraining
MIN_RETAINED_FRACTION = 0.75  # of the wet brightness, for a light at a drop


def is_night(rgb: Pixels) -> bool:
    return bool(np.median(compute_luma(rgb[::4, ::4])) < MAX_NIGHT_MEDIAN_LUMA)


@dataclass
class LightStats:
    """Counts of the lights of dry night frames under rendered drops. The field names are JSON keys."""

    frames: int = 0
    frames_changed: int = 0  # a method that changes no frame retains every light
    clear: int = 0  # lights in the dry part
    clear_kept: int = 0  # those that retain their brightness and their color
    at_drops: int = 0  # lights under or beside a drop that are visible in the wet frame
    at_drops_still_there: int = 0
    at_drops_bright_before: int = 0  # at full brightness in the wet frame
    at_drops_bright_after: int = 0  # at full brightness in the derained frame

    def measure_frame(self, dry: Pixels, derain: DerainFunction, rng: np.random.Generator) -> None:
        """Count the lights of `dry` once under each kind of drop."""
        for kind in DROP_KINDS:
            wet, drop_mask = add_drops(dry, rng, kind=kind)
            self.add_frame(dry, wet, drop_mask, derain(wet))

    def add_frame(self, dry: Pixels, wet: Pixels, drop_mask: Pixels, derained: Pixels) -> None:
        self.frames += 1
        self.frames_changed += not np.array_equal(wet, derained)
        is_bright = np.maximum.reduce(cv2.split(dry)) >= MIN_LIGHT_VALUE
        label_count, labels = cv2.connectedComponents(is_bright.astype(np.uint8))
        pixel_labels: Pixels = labels[is_bright]
        is_light = np.bincount(pixel_labels, minlength=label_count) >= MIN_LIGHT_AREA

        def sum_per_light(values: Pixels) -> Floats:
            return np.bincount(pixel_labels, values[is_bright], label_count)[is_light]

        def compute_chromaticities(rgb: Pixels) -> Floats:
            colors = np.stack([sum_per_light(rgb[..., channel]) for channel in range(3)], axis=1)
            return colors / np.maximum(colors.sum(axis=1, keepdims=True), 1)

        kernel = np.ones((2 * DROP_MARGIN + 1,) * 2, np.uint8)
        is_clear = sum_per_light(cv2.dilate((drop_mask > 0).astype(np.uint8), kernel)) == 0
        dry_luma, wet_luma, derained_luma = (sum_per_light(compute_luma(rgb)) for rgb in (dry, wet, derained))
        shift = np.abs(compute_chromaticities(derained) - compute_chromaticities(wet)).max(axis=1)
        is_intact = (derained_luma >= FULL_BRIGHTNESS_FRACTION * wet_luma) & (shift <= MAX_CHROMATICITY_SHIFT)
        self.clear += int(is_clear.sum())
        self.clear_kept += int((is_clear & is_intact).sum())

        is_visible = ~is_clear & (wet_luma >= MIN_VISIBLE_FRACTION * dry_luma)
        is_retained = derained_luma >= MIN_RETAINED_FRACTION * np.minimum(wet_luma, dry_luma)
        full_luma = FULL_BRIGHTNESS_FRACTION * dry_luma
        self.at_drops += int(is_visible.sum())
        self.at_drops_still_there += int((is_visible & is_retained).sum())
        self.at_drops_bright_before += int((is_visible & (wet_luma >= full_luma)).sum())
        self.at_drops_bright_after += int((is_visible & (derained_luma >= full_luma)).sum())
