"""Adapt a classical method's output to the `Result` that `Derainer.process` returns."""

from collections.abc import Callable

import numpy as np

from derain_ros.inference.result import Result
from derain_ros.utils.arrays import Pixels


def process_frame(derain_image: Callable[[Pixels], Pixels], rgb: Pixels) -> Result:
    image = derain_image(rgb)
    mask = (image != rgb).any(2) * np.uint8(255)
    return Result.from_mask(image, mask)
