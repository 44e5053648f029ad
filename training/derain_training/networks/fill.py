"""The `fill` generator, which takes every color that it paints from the frame itself."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from derain_training.networks.patches import (
    PATCH_PIXELS,
    flatten_patches,
    freeze_for_export,
    make_bilinear_kernel,
    make_mean_kernel,
)
from derain_training.networks.unet import INPUT_SCALE, HeadOutput, PatchUNet

FILL_WINDOW = 5  # side of both averaging windows, in cells of their grids
FAR_STRIDE = 4  # patches in one cell of the far fill's grid
MIN_CONFIDENCE = 1e-3  # keeps a fill defined where its whole window is wet


class FillUNet(PatchUNet):
    """The residual is the sum of three terms, none of which has an edge at a patch boundary by construction.

    - Color: each patch moves towards a near and a far fill, which are means of the surrounding patches
      weighted by a learned confidence (normalized convolution). This term is interpolated bilinearly.
    - Detail: a gain for each pixel, since a defocused drop lowers the scene's contrast but does not hide it.
    - Luma: a free offset for each pixel, equal in R, G and B, so that it cannot add a tint.
    """

    working_side = 352
    pixel_mean: Tensor
    pixel_bilinear: Tensor
    pixel_chroma: Tensor

    def create_head(self, fine_width: int, coarse_width: int) -> None:
        self.luma = nn.Conv2d(fine_width, PATCH_PIXELS, 1)
        self.detail_gain = nn.Conv2d(fine_width, PATCH_PIXELS, 1)
        self.subpixel_gain = nn.Conv2d(fine_width, PATCH_PIXELS, 1)
        self.confidence = nn.Conv2d(fine_width, 1, 1)
        self.near_weight = nn.Conv2d(fine_width, 1, 1)
        self.far_weight = nn.Conv2d(fine_width, 1, 1)
        self.saturation = nn.Conv2d(fine_width, 1, 1)
        self.water = nn.Conv2d(fine_width, 1, 1)
        self.blocked = nn.Conv2d(coarse_width, 1, 1)
        self.register_buffer("pixel_mean", make_mean_kernel(), False)
        self.register_buffer("pixel_bilinear", make_bilinear_kernel(), False)
        chroma = torch.eye(3) - torch.tensor([0.299, 0.587, 0.114])
        self.register_buffer("pixel_chroma", chroma[..., None, None], False)

    def run_head(self, patches: Tensor, fine: Tensor, coarse: Tensor) -> HeadOutput:
        luma = _convolve_for_rgb(self.luma, fine, INPUT_SCALE)
        detail_gain = _convolve_for_rgb(self.detail_gain, fine, 1)
        scalar_heads = self.confidence, self.near_weight, self.far_weight, self.saturation
        confidence, near_weight, far_weight, saturation = (head(fine).float() for head in scalar_heads)
        with torch.autocast(patches.device.type, enabled=False):
            means = F.conv2d(patches, self.pixel_mean)
            near, far = _compute_fills(means, confidence.sigmoid() + MIN_CONFIDENCE)
            chroma = F.conv2d(means, self.pixel_chroma)
            color = near_weight * (near - means) + far_weight * (far - means) + saturation * chroma
            detail = flatten_patches(patches) - self._interpolate(means)
            residual = luma + detail_gain * detail + self._interpolate(color)
        water, gain = flatten_patches(self.water(fine)), flatten_patches(self.subpixel_gain(fine))
        return HeadOutput(residual, water, self.blocked(coarse).float().squeeze(1), gain.clamp(-1, 1))

    def _interpolate(self, colors: Tensor) -> Tensor:
        return flatten_patches(F.conv2d(_replicate_edges(colors), self.pixel_bilinear))


def _replicate_edges(planes: Tensor) -> Tensor:
    if not torch.compiler.is_compiling():
        return F.pad(planes, (1, 1, 1, 1), "replicate")
    # Inductor assumes the wrong strides for the gradient of that padding.
    planes = torch.cat([planes[:, :, :1], planes, planes[:, :, -1:]], 2)
    return torch.cat([planes[..., :1], planes, planes[..., -1:]], 3)


def _convolve_for_rgb(head: nn.Conv2d, features: Tensor, scale: float) -> Tensor:
    """Apply a head with one output for each pixel, repeated for R, G and B."""
    kernel, bias = (freeze_for_export(scale * part.repeat_interleave(3, 0)) for part in head.parameters())
    return flatten_patches(F.conv2d(features, kernel, bias))


def _compute_fills(means: Tensor, confidence: Tensor) -> tuple[Tensor, Tensor]:
    """Confidence-weighted means of the patch colors over 20 and over 80 pixels."""
    weighted = torch.cat([means * confidence, confidence], 1)
    near = F.avg_pool2d(weighted, FILL_WINDOW, 1, FILL_WINDOW // 2)
    far = F.avg_pool2d(F.avg_pool2d(weighted, FAR_STRIDE), FILL_WINDOW, 1, FILL_WINDOW // 2)
    far = F.interpolate(far[:, :3] / far[:, 3:], scale_factor=float(FAR_STRIDE), mode="bilinear")
    return near[:, :3] / near[:, 3:], far
