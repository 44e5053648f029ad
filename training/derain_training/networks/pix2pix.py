"""The paper's networks: pix2pix's `unet_256`, its 16×16 PatchGAN, and the four-layer classifier."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from derain_ros.model import IMAGE, MASK
from derain_training.networks.base import Generator, Prediction

MASK_RAMP_START, MASK_RAMP_END = (
    6.0,
    12.0,
)  # 8-bit levels of change between which `unet_256`'s output fades in


def _to_signed_planes(image: Tensor) -> Tensor:
    """N×H×W×C in 0 to 1, to N×C×H×W in -1 to 1."""
    return image.permute(0, 3, 1, 2) * 2 - 1


def _initialize_layer(layer: nn.Module) -> None:
    if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d):
        nn.init.normal_(layer.weight, 0.0, 0.02)
    elif isinstance(layer, nn.BatchNorm2d):
        nn.init.normal_(layer.weight, 1.0, 0.02)


class UNet256(Generator):
    """Eight levels down to 1×1 at 256×256; 54.4 M parameters at the paper's `width` of 64."""

    multiple = 256

    def __init__(self, width: int = 64, input_channels: int = 3) -> None:
        super().__init__()
        widths = [width * min(2**level, 8) for level in range(8)]
        self.downs = nn.ModuleList([nn.Conv2d(input_channels, width, 4, 2, 1, bias=False)])
        self.ups = nn.ModuleList(
            [nn.Sequential(nn.ReLU(), nn.ConvTranspose2d(2 * width, 3, 4, 2, 1), nn.Tanh())]
        )
        for level in range(1, 8):
            fine, coarse, innermost = widths[level - 1], widths[level], level == 7
            down = nn.Conv2d(fine, coarse, 4, 2, 1, bias=False)
            up = nn.ConvTranspose2d(coarse if innermost else 2 * coarse, fine, 4, 2, 1, bias=False)
            norm = nn.Identity() if innermost else nn.BatchNorm2d(coarse)
            dropout = nn.Dropout(0.5) if level in (4, 5, 6) else nn.Identity()
            self.downs.append(nn.Sequential(nn.LeakyReLU(0.2), down, norm))
            self.ups.insert(0, nn.Sequential(nn.ReLU(), up, nn.BatchNorm2d(fine), dropout))
        self.apply(_initialize_layer)

    def forward(self, pixels: Tensor) -> Prediction:
        x = _to_signed_planes(pixels.float() / 255)
        skips = [x := down(x) for down in self.downs][:-1]
        for up in self.ups:
            x = torch.cat([skips.pop(), up(x)], 1) if skips else up(x)
        return Prediction((x.float().permute(0, 2, 3, 1) + 1) / 2)

    def forward_inference(self, frame: Tensor, gate: Tensor) -> dict[str, Tensor]:
        """Contract 1, which has no `gate`. The mask is derived from the residual's local magnitude."""
        pixels = frame.float()
        change = self(pixels).image * 255 - pixels
        size = F.avg_pool2d(change.abs().mean(-1).unsqueeze(1), 5, 1, 2).permute(0, 2, 3, 1)
        gate = ((size - MASK_RAMP_START) / (MASK_RAMP_END - MASK_RAMP_START)).clamp(0, 1)
        image = (pixels + gate * change).clamp(0, 255).round().to(torch.uint8)
        return {IMAGE: image, MASK: (gate * 255).ceil().to(torch.uint8)[..., 0]}


class PatchDiscriminator(nn.Module):
    """Scores each 16×16 patch of a image, given the generator's input: real or generated?"""

    def __init__(self, width: int = 64) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Conv2d(6, width, 4, 2, 1),
            nn.LeakyReLU(0.2),
            nn.Conv2d(width, 2 * width, 4, 1, 1, bias=False),
            nn.BatchNorm2d(2 * width),
            nn.LeakyReLU(0.2),
            nn.Conv2d(2 * width, 1, 4, 1, 1),
        )
        self.apply(_initialize_layer)

    def forward(self, source: Tensor, image: Tensor) -> Tensor:
        return self.layers(_to_signed_planes(torch.cat([source, image], -1))).float()


class RainClassifier(nn.Module):
    """Four convolutions with ReLU and pooling, then a linear layer: N×H×W×3 uint8 to a logit of "rainy"."""

    def __init__(self, width: int = 32) -> None:
        super().__init__()
        self.features = nn.Sequential(nn.Conv2d(3, width, 4, 2, 1), nn.BatchNorm2d(width), nn.ReLU())
        for before, after in ((1, 1), (1, 2), (2, 4)):
            convolution = nn.Conv2d(before * width, after * width, 3, padding=1)
            self.features.extend([nn.MaxPool2d(2), convolution, nn.BatchNorm2d(after * width), nn.ReLU()])
        self.verdict = nn.Linear(8 * width, 1)

    def forward(self, pixels: Tensor) -> Tensor:
        features = self.features(_to_signed_planes(pixels.float() / 255))
        return self.verdict(torch.cat([features.mean((2, 3)), features.amax((2, 3))], 1))[:, 0].float()
