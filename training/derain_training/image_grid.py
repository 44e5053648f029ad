"""Labeled grids of images, for previews."""

from collections.abc import Sequence

import cv2
import numpy as np

from derain_ros.utils.arrays import Pixels

TILE_SIZE = 192


def render_image_grid(rows: Sequence[Sequence[Pixels]], labels: Sequence[str]) -> Pixels:
    """Rows of square tiles, each row under its label."""
    column_count = max(3, *map(len, rows))
    grid = np.zeros((len(rows), TILE_SIZE + 24, column_count * TILE_SIZE, 3), np.uint8)
    for strip, row, label in zip(grid, rows, labels, strict=True):
        cv2.putText(strip, label, (4, 17), cv2.FONT_HERSHEY_SIMPLEX, 0.5, (255, 255, 255), 1, cv2.LINE_AA)
        for column, image in enumerate(row):
            strip[24:, column * TILE_SIZE : (column + 1) * TILE_SIZE] = cv2.resize(
                image, (TILE_SIZE, TILE_SIZE), interpolation=cv2.INTER_AREA
            )
    return np.concatenate(list(grid))
