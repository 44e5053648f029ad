"""Tiling and sampling, which bound the memory of each method for an image of any size."""

from collections.abc import Callable
from itertools import pairwise, product

import cv2
import numpy as np

from derain_ros.classical.parallel import map_parallel
from derain_ros.classical.patches import STRIDE
from derain_ros.utils.arrays import Floats, Pixels

TILE_SIZE = 384
MARGIN = 20  # context around each tile: more than a patch, and than Kim's windows together
_BAND_COUNT, _BAND_SIZE = 8, 96


def convert_to_floats(pixels: Pixels) -> Floats:
    return pixels * np.float32(1 / 255)


def convert_to_luma(rgb: Floats) -> Floats:
    return cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)


def process_tiles(rgb: Pixels, process_tile: Callable[[Floats], Floats], out: Pixels) -> Pixels:
    """Fill the 8-bit image `out` tile by tile; `process_tile` takes and returns values from 0 to 1."""

    def fill_tile(spans: tuple[tuple[int, int], ...]) -> None:
        (top, bottom), (left, right) = spans
        top_margin, left_margin = min(top, MARGIN), min(left, MARGIN)
        processed = process_tile(
            convert_to_floats(rgb[top - top_margin : bottom + MARGIN, left - left_margin : right + MARGIN])
        )
        core = processed[top_margin:, left_margin:][: bottom - top, : right - left]
        out[top:bottom, left:right] = np.rint(core.clip(0, 1) * 255)

    map_parallel(fill_tile, list(product(*map(_compute_spans, rgb.shape[:2]))))
    return out


def _compute_spans(size: int) -> list[tuple[int, int]]:
    """Nearly equal spans that start on the patch grid, so that adjacent tiles have the same patches."""
    tile_count = -(-size // TILE_SIZE)
    return list(
        pairwise([*(size * index // tile_count // STRIDE * STRIDE for index in range(tile_count)), size])
    )


def sample_mosaic(rgb: Pixels) -> Pixels:
    """The image itself, or for a large one a mosaic of evenly spaced crops at their own scale."""
    return rgb[np.ix_(*map(_select_indices, rgb.shape[:2]))]


def _select_indices(size: int) -> Pixels:
    if size <= _BAND_COUNT * _BAND_SIZE:
        return np.arange(size)
    return np.add.outer(
        np.linspace(0, size - _BAND_SIZE, _BAND_COUNT, dtype=int), np.arange(_BAND_SIZE)
    ).ravel()
