"""The mapping between a frame of any size and the network's input and output grids."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from derain_ros.inference.upscaling import apply_gain, apply_upscaled_residual
from derain_ros.model import DEFAULT_WORKING_SIDE, PATCH_SIZE
from derain_ros.utils.arrays import Pixels


@dataclass(frozen=True)
class Geometry:
    """The network's input is the frame, averaged over squares of `downscale_factor` and edge-padded.

    Only the network's residual and gain are upscaled again, so the frame itself is never resampled.
    """

    height: int
    width: int
    multiple: int
    working_side: int = DEFAULT_WORKING_SIDE

    @property
    def downscale_factor(self) -> int:
        return max(1, min(self.height, self.width) // self.working_side)

    @property
    def network_size(self) -> tuple[int, int]:
        """Height and width of the network's input."""
        rows, columns = self._count_cells(self.multiple * self.downscale_factor)
        return rows * self.multiple, columns * self.multiple

    @property
    def patch_grid_size(self) -> tuple[int, int]:
        """Height and width of `gate` and `rain`."""
        patch_size = math.gcd(PATCH_SIZE, self.multiple)
        return self.network_size[0] // patch_size, self.network_size[1] // patch_size

    def preprocess_frame(self, frame: Pixels) -> Pixels:
        """Return the network's input for `frame`."""
        factor = self.downscale_factor
        if factor > 1:
            frame = _pad_edges(frame, self.height + -self.height % factor, self.width + -self.width % factor)
            frame = cv2.resize(frame, None, fx=1 / factor, fy=1 / factor, interpolation=cv2.INTER_AREA)
        return _pad_edges(frame, *self.network_size)

    def postprocess_frame(
        self,
        frame: Pixels,
        network_input: Pixels,
        image: Pixels,
        gain: Pixels | None = None,
        mask: Pixels | None = None,
        thread_count: int = 1,
    ) -> Pixels:
        """Return the derained frame, given the network's input and its `image` and `gain` outputs.

        With the `mask` output, full-resolution work is limited to the mask's bounding box.
        """
        factor = self.downscale_factor
        rows, columns = self._count_cells(factor)
        if factor == 1:
            return np.ascontiguousarray(image[:rows, :columns])
        if mask is not None and not mask.any():
            return frame.copy()
        if gain is None:
            return apply_upscaled_residual(
                frame, network_input[:rows, :columns], image[:rows, :columns], factor
            )

        top, bottom, left, right = 0, rows, 0, columns
        if mask is not None:  # interpolation reaches the first pixel outside the mask, and reads the second
            x, y, width, height = (side * (len(image) // len(mask)) for side in cv2.boundingRect(mask))
            top, bottom = max(min(y, rows) - 2, 0), min(y + height + 2, rows)
            left, right = max(min(x, columns) - 2, 0), min(x + width + 2, columns)
        box = np.s_[top:bottom, left:right]
        frame_box = np.s_[top * factor : bottom * factor, left * factor : right * factor]
        region = apply_gain(frame[frame_box], network_input[box], image[box], gain[box], factor, thread_count)
        if region.shape == frame.shape:
            return region
        result = frame.copy()
        result[frame_box] = region
        return result

    def get_cell_size(self, grid: Pixels) -> int:
        """Return the side, in frame pixels, of one cell of an uncropped output grid."""
        return self.network_size[0] // grid.shape[0] * self.downscale_factor

    def crop_grid(self, grid: Pixels) -> Pixels:
        """Return a view of the cells of an output grid that overlap the frame."""
        rows, columns = self._count_cells(self.get_cell_size(grid))
        return grid[:rows, :columns]

    def upsample_mask(self, mask: Pixels) -> Pixels:
        """Return the model's `mask` at the frame's size. It covers every pixel that may have changed."""
        mask = _repeat_cells(mask, self.network_size[0] // mask.shape[0])
        if self.downscale_factor > 1:  # bilinear upscaling extends the residual into the adjacent pixel
            mask = _repeat_cells(cv2.dilate(mask, np.ones((3, 3), np.uint8)), self.downscale_factor)
        return np.ascontiguousarray(mask[: self.height, : self.width])

    def compute_coverage(self, mask: Pixels) -> float:
        """Return the fraction of the frame's cells that are non-zero in `mask`, excluding the padding."""
        inside = self.crop_grid(mask)
        return int(np.count_nonzero(inside)) / inside.size

    def _count_cells(self, cell_size: int) -> tuple[int, int]:
        return -(-self.height // cell_size), -(-self.width // cell_size)


def _repeat_cells(grid: Pixels, factor: int) -> Pixels:
    return cv2.resize(grid, None, fx=factor, fy=factor, interpolation=cv2.INTER_NEAREST_EXACT)


def _pad_edges(frame: Pixels, height: int, width: int) -> Pixels:
    if frame.shape[:2] == (height, width):
        return frame
    return cv2.copyMakeBorder(
        frame, 0, height - frame.shape[0], 0, width - frame.shape[1], cv2.BORDER_REPLICATE
    )
