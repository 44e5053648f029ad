"""Whether labeled lane markings survive the removal of rendered streaks."""

from pathlib import Path

import numpy as np
from tqdm import tqdm

from derain_ros.imaging.io import read_rgb
from derain_ros.synthetic import add_streaks
from derain_ros.utils.errors import DerainError
from derain_training.evaluation.contrast import ErasureStats, count_erased_objects
from derain_training.evaluation.lane_labels import LabeledImage, find_labeled_images
from derain_training.evaluation.method import DerainFunction

STREAK_AMOUNT = 0.15


def find_marking_images(directory: Path) -> list[LabeledImage]:
    images = find_labeled_images(directory)
    if not images or images[0].has_lines:
        raise DerainError(f"{directory} has no lane masks; --markings needs images/ and masks/NAME.png")
    return images


def measure_markings(images: list[LabeledImage], derain: DerainFunction) -> ErasureStats:
    stats = ErasureStats()
    for index, image in enumerate(tqdm(images, "markings", unit="frame", leave=False, disable=None)):
        dry = read_rgb(image.image_path)
        mask = image.read_mask(*dry.shape[:2])
        wet, _ = add_streaks(dry, np.random.default_rng(index), STREAK_AMOUNT)
        stats += count_erased_objects(mask, dry, wet, derain(wet))
    return stats
