"""The patch layout, in which nothing runs at full resolution: each 4×4 patch is one vector of 48 values."""

import torch
from torch import Tensor

from derain_ros.model import PATCH_SIZE

PATCH_PIXELS = PATCH_SIZE**2
PATCH_VALUES = 3 * PATCH_PIXELS


def space_to_depth(pixels: Tensor) -> Tensor:
    """N×H×W×C to N×(H/4)×(W/4)×(16·C)."""
    batch_size, height, width, channel_count = pixels.shape
    rows, columns = height // PATCH_SIZE, width // PATCH_SIZE
    parts = pixels.reshape(batch_size, rows, PATCH_SIZE, columns, PATCH_SIZE * channel_count).split(1, 2)
    return torch.cat(parts, -1).reshape(batch_size, rows, columns, PATCH_PIXELS * channel_count)


def depth_to_space(patches: Tensor, channel_count: int = 3) -> Tensor:
    """The inverse of `space_to_depth`."""
    batch_size, rows, columns, _ = patches.shape
    row_length = PATCH_SIZE * channel_count
    parts = [part.reshape(batch_size, rows, columns * row_length) for part in patches.split(row_length, -1)]
    return torch.cat(parts, -1).reshape(batch_size, rows * PATCH_SIZE, columns * PATCH_SIZE, channel_count)


def flatten_patches(planes: Tensor) -> Tensor:
    """N×C×rows×columns to N×patches×C in fp32. On four axes, OpenVINO picks a layout that adds transposes."""
    return planes.permute(0, 2, 3, 1).flatten(1, 2).float()


def freeze_for_export(derived: Tensor) -> Tensor:
    """Make a tensor derived from parameters a constant when tracing; otherwise its arithmetic is exported."""
    return torch.tensor(derived.tolist()) if torch.jit.is_tracing() else derived


def make_mean_kernel() -> Tensor:
    """A 1×1 convolution from a patch's 48 values to its mean color."""
    return torch.eye(3).repeat(1, PATCH_PIXELS)[..., None, None] / PATCH_PIXELS


def make_bilinear_kernel() -> Tensor:
    """A 3×3 convolution from one color for each patch to its 48 bilinearly interpolated values."""
    centers = (torch.arange(PATCH_SIZE) + 0.5) / PATCH_SIZE - 0.5
    taps = (1 - (centers[:, None] - torch.tensor([-1, 0, 1])).abs()).clamp(min=0)
    return torch.einsum("yi,xj,cd->yxcdij", taps, taps, torch.eye(3)).reshape(PATCH_VALUES, 3, 3, 3)
