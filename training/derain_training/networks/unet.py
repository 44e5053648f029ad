"""The mask-gated U-Net on 4×4 patches. Subclasses supply the head that predicts the residual."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from derain_ros import model as contract
from derain_training.networks.base import Generator, Prediction
from derain_training.networks.patches import (
    PATCH_PIXELS,
    PATCH_VALUES,
    depth_to_space,
    flatten_patches,
    freeze_for_export,
    space_to_depth,
)

INPUT_SCALE = 64  # 8-bit values for one unit inside the network
MASK_RAMP = 0.2, 0.5  # mask probabilities between which a patch's residual fades in
NIGHT_RAMP = 95, 70  # mean of the patches' maxima between which a frame becomes a night frame
HIGHLIGHT_RAMP = 170, 200  # 8-bit values between which a night frame's patch becomes too bright to change
MIN_RAIN_SCORE = 0.02  # the lowest dry-frame threshold that calibration may set


class HeadOutput(NamedTuple):
    """Each tensor is N×patches×C, except `blocked`."""

    residual: Tensor  # in 8-bit values
    water: Tensor | None = None
    blocked: Tensor | None = None
    gain: Tensor | None = None  # minus 1


class Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.first = nn.Conv2d(width, width, 3, padding=1)
        self.second = nn.Conv2d(width, width, 3, padding=1)

    def forward(self, x: Tensor) -> Tensor:
        return F.relu(x + self.second(F.relu(self.first(x))))


class PatchUNet(Generator):
    """`blocks` is the number of residual blocks at each level, in the encoder and again in the decoder.

    Attribute names are keys of the stored weights.
    """

    wetness: Tensor  # the calibrated rain scores (dry_score, wet_score)

    def __init__(self, widths: Sequence[int], blocks: Sequence[int], input_channels: int = 3) -> None:
        super().__init__()
        self.multiple = contract.PATCH_SIZE * 2 ** (len(widths) - 1)
        steps = list(pairwise(widths))
        levels = list(zip(widths, blocks, strict=True))
        self.stem = nn.Conv2d(input_channels * PATCH_PIXELS, widths[0], 1)
        self.encoders = nn.ModuleList(nn.Sequential(*(Block(w) for _ in range(n))) for w, n in levels)
        self.downs = nn.ModuleList(nn.Conv2d(fine, coarse, 3, 2, 1) for fine, coarse in steps)
        self.ups = nn.ModuleList(nn.Conv2d(coarse, fine, 1) for fine, coarse in steps)
        self.decoders = nn.ModuleList(nn.Sequential(*(Block(w) for _ in range(n))) for w, n in levels[:-1])
        self.create_head(widths[0], widths[-1])
        self.rain = nn.Conv2d(widths[0], 1, 1)
        self.presence = nn.Conv2d(widths[-1], 1, 1)
        self.register_buffer("wetness", torch.tensor([1, 2.5]) * MIN_RAIN_SCORE)
        self._initialize_weights()

    def create_head(self, fine_width: int, coarse_width: int) -> None:
        raise NotImplementedError

    def run_head(self, patches: Tensor, fine: Tensor, coarse: Tensor) -> HeadOutput:
        """`patches` is the RGB input; `fine` and `coarse` are the decoder's and the encoder's features."""
        raise NotImplementedError

    def forward(self, pixels: Tensor) -> Prediction:
        patches = torch.cat([space_to_depth(part) for part in pixels.split(3, -1)], -1).float()
        head, mask, presence = self._predict(patches)
        grid, gate = patches.shape[:3], _apply_ramp(mask.sigmoid(), *MASK_RAMP)
        image = patches.flatten(1, 2)[..., :PATCH_VALUES] + gate * head.residual
        return Prediction(
            depth_to_space(image.view(*grid, -1)) / 255,
            mask.view(grid),
            presence,
            None if head.water is None else head.water.view(grid),
            head.blocked,
            None if head.gain is None else depth_to_space(_gate_gain(head.gain, gate).view(*grid, -1), 1),
        )

    def forward_inference(self, frame: Tensor, gate: Tensor) -> dict[str, Tensor]:
        # This order keeps the steps channels-last and fused in the runtimes: benchmark any change.
        patches = space_to_depth(frame).float()
        head, mask, presence = self._predict(patches)
        grid, patches = patches.shape[:3], patches.flatten(1, 2)
        gate = gate.float().reshape(1, -1, 1) / 255 * _apply_ramp(mask.sigmoid(), *MASK_RAMP)
        gate = gate * (1 - _compute_highlight_mask(patches))
        image = (patches + gate * head.residual).clamp(0, 255).round().to(torch.uint8)
        water = (mask if head.water is None else head.water).sigmoid()
        outputs = {
            contract.IMAGE: depth_to_space(image.view(*grid, PATCH_VALUES)),
            contract.MASK: (gate * 255).ceil().clamp(max=255).to(torch.uint8).view(grid),
            contract.RAIN: (water * 255).round().to(torch.uint8).view(grid),
            contract.PRESENCE: presence.sigmoid(),
        }
        if head.blocked is not None:
            outputs[contract.BLOCKED] = head.blocked.sigmoid()
        if head.gain is not None:
            gain = (128 * _gate_gain(head.gain, gate)).clamp(0, 255).round().to(torch.uint8)
            outputs[contract.GAIN] = depth_to_space(gain.view(*grid, PATCH_PIXELS), 1).flatten(2)
        return outputs

    def _predict(self, patches: Tensor) -> tuple[HeadOutput, Tensor, Tensor]:
        """The head's output, the mask logits and the presence logits."""
        patches = patches.permute(0, 3, 1, 2)
        if self.training:
            x = F.relu(self.stem((patches - 128) / INPUT_SCALE))
        else:  # the same, with the scaling folded into the weights, which is free at run time
            kernel = self.stem.weight / INPUT_SCALE
            bias = self.stem.get_parameter("bias") - 128 * kernel.sum((1, 2, 3))
            x = F.relu(F.conv2d(patches, freeze_for_export(kernel), freeze_for_export(bias)))
        skips = []
        for encoder, down in zip(self.encoders, self.downs, strict=False):
            skips.append(encoder(x))
            x = F.relu(down(skips[-1]))
        coarse = x = self.encoders[-1](x)
        for up, decoder in zip(list(self.ups)[::-1], list(self.decoders)[::-1], strict=True):
            x = decoder(F.relu(skips.pop() + F.interpolate(up(x), scale_factor=2.0)))
        rgb = patches if self.stem.in_channels == PATCH_VALUES else patches[:, :PATCH_VALUES]
        presence = self.presence(coarse).float().squeeze(1)
        return self.run_head(rgb, x, coarse), flatten_patches(self.rain(x)), presence

    @torch.no_grad()
    def _initialize_weights(self) -> None:
        """Start near the identity: there is no normalization layer to absorb a bad scale."""
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d) and layer.bias is not None:
                nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")
                layer.bias.zero_()
        for block in self.modules():
            if isinstance(block, Block):
                block.second.weight.mul_(0.2)
        for head in self.children():
            if isinstance(head, nn.Conv2d) and head is not self.stem:
                head.weight.mul_(0.02)


def _gate_gain(gain: Tensor, gate: Tensor) -> Tensor:
    return 1 + gate * gain


def _compute_highlight_mask(patches: Tensor) -> Tensor:
    """1 for the bright patches of a night frame. A lit drop resembles a lamp, so neither is changed."""
    maxima = patches.amax(-1, keepdim=True)
    return _apply_ramp(maxima, *HIGHLIGHT_RAMP) * _apply_ramp(maxima.mean(), *NIGHT_RAMP)


def _apply_ramp(value: Tensor, zero_at: float, one_at: float) -> Tensor:
    return ((value - zero_at) / (one_at - zero_at)).clamp(0, 1)
