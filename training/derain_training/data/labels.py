"""A training sample, and the labels of its patches."""

from typing import NamedTuple

import cv2
import numpy as np

from derain_ros.model import PATCH_SIZE
from derain_ros.utils.arrays import Floats, Pixels


class Sample(NamedTuple):
    rain: Pixels
    clean: Pixels
    labels: Floats  # 3×rows×columns, 0 to 1: changed by rain, opacity of water, opacity of mud


def compute_labels(
    rain: Pixels, clean: Pixels, is_exact: bool, water: Pixels | None = None, mud: Pixels | None = None
) -> Floats:
    """`water` and `mud` are 8-bit opacities. Without `water`, it is estimated from the pair's difference.

    Unless the pair `is_exact`, fine and faint differences are misalignment and not rain.
    """
    if not is_exact:
        rain, clean = (cv2.GaussianBlur(image, (7, 7), 1.5) for image in (rain, clean))
    difference = _average_patches(cv2.cvtColor(cv2.absdiff(rain, clean), cv2.COLOR_RGB2GRAY))
    changed = (difference - 0.7) / 2.5 if is_exact else (difference - 3.5) / 6
    water_label = (difference - 5) / 25 if water is None else _average_patches(water) / 255
    mud_label = np.zeros_like(difference) if mud is None else _average_patches(mud) / 255
    return np.clip(np.stack([changed, water_label * (1 - mud_label), mud_label]), 0, 1)


def _average_patches(gray: Pixels) -> Floats:
    scale = 1 / PATCH_SIZE
    return cv2.resize(gray.astype(np.float32), None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
