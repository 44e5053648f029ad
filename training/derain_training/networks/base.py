"""The interface between a generator, the trainer and the export."""

from typing import NamedTuple

from torch import Tensor, nn


class Prediction(NamedTuple):
    """A generator's outputs in training. A patch is 4×4 pixels; a block is `multiple` pixels square."""

    image: Tensor  # N×H×W×3, 0 to 1, not clipped
    mask: Tensor | None = None  # logit for each patch: rain changed it
    presence: Tensor | None = None  # logit for each block: rain is in it or next to it
    water: Tensor | None = None  # logit for each patch: the opacity of water
    blocked: Tensor | None = None  # logit for each block: mud or a cover hides it
    gain: Tensor | None = None  # N×H×W×1: the factor on detail finer than the input's pixels


class Generator(nn.Module):
    """`forward` maps N×H×W×C uint8, which mixed precision cannot round, to a Prediction."""

    multiple: int  # divides the height and the width of the input
    working_side = 448  # frames are downscaled by the largest integer factor that keeps this short side

    def forward_inference(self, frame: Tensor, gate: Tensor) -> dict[str, Tensor]:
        """The model contract's outputs, by name, for one uint8 frame (docs/architecture.md)."""
        raise NotImplementedError
