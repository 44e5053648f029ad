"""The `gated` generator: a free RGB residual. Stage 1 uses it, since adding drops needs new colors."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from derain_training.networks.patches import PATCH_PIXELS, PATCH_VALUES, flatten_patches
from derain_training.networks.unet import INPUT_SCALE, HeadOutput, PatchUNet


class GatedUNet(PatchUNet):
    """Predicts, for each patch, an offset for each value and one gain on the patch's own detail."""

    detail: Tensor

    def create_head(self, fine_width: int, coarse_width: int) -> None:
        self.offset = nn.Conv2d(fine_width, PATCH_VALUES, 1)
        self.gain = nn.Conv2d(fine_width, 1, 1)
        mean = torch.eye(3).repeat(PATCH_PIXELS, PATCH_PIXELS) / PATCH_PIXELS
        self.register_buffer("detail", (torch.eye(PATCH_VALUES) - mean)[..., None, None] / INPUT_SCALE, False)

    def run_head(self, patches: Tensor, fine: Tensor, coarse: Tensor) -> HeadOutput:
        planes = self.offset(fine), self.gain(fine), F.conv2d(patches, self.detail)
        offset, gain, detail = map(flatten_patches, planes)
        return HeadOutput(INPUT_SCALE * (offset + gain * detail))
