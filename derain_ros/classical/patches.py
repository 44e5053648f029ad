"""Overlapping square patches of a gray image, one per matrix row, and their reassembly."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from derain_ros.utils.arrays import Floats

PATCH_SIZE = 16
STRIDE = 4
_OVERLAP = PATCH_SIZE // STRIDE
_BORDER = PATCH_SIZE - STRIDE


def extract_patches(image: Floats) -> Floats:
    """Zero-mean patches. The image is padded by reflection, so that every pixel is in equally many."""
    margins = [(_BORDER, _BORDER + -size % STRIDE) for size in image.shape]
    windows = sliding_window_view(np.pad(image, margins, "symmetric"), (PATCH_SIZE, PATCH_SIZE))[
        ::STRIDE, ::STRIDE
    ]
    patches = windows.reshape(-1, PATCH_SIZE * PATCH_SIZE)
    return patches - patches.mean(1, keepdims=True)


def assemble_patches(patches: Floats, shape: tuple[int, ...]) -> Floats:
    """The image in which each pixel is the mean of the patches that cover it."""
    row_count, column_count = (-(-size // STRIDE) for size in shape)
    cells = patches.reshape(
        row_count + _OVERLAP - 1, column_count + _OVERLAP - 1, _OVERLAP, STRIDE, _OVERLAP, STRIDE
    )
    total = np.zeros((row_count, column_count, STRIDE, STRIDE), patches.dtype)
    for y, x in np.ndindex(_OVERLAP, _OVERLAP):
        total += cells[y : y + row_count, x : x + column_count, -1 - y, :, -1 - x]
    return total.swapaxes(1, 2).reshape(row_count * STRIDE, -1)[: shape[0], : shape[1]] / _OVERLAP**2
