"""The optimizers that a recipe can name, and their learning-rate schedule."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from derain_training.recipe import Schedule

WEIGHT_DECAY = 0.1  # with no normalization layers, this is what keeps a long run within the range of fp16


class Muon(Optimizer):
    """Orthogonalized momentum for convolution kernels; PyTorch's own Muon takes only matrices.

    Updates are scaled to the size of Adam's, so that the two share a learning rate.
    """

    def __init__(self, kernels: Iterable[Tensor], lr: Tensor) -> None:
        super().__init__(kernels, {"lr": lr})

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        kernels, rate = self.param_groups[0]["params"], self.param_groups[0]["lr"]
        if not self.state:
            self.state.update({kernel: {"momentum": torch.zeros_like(kernel)} for kernel in kernels})
        gradients, momenta = [k.grad for k in kernels], [self.state[k]["momentum"] for k in kernels]
        torch._foreach_lerp_(momenta, gradients, 0.05)
        torch._foreach_lerp_(gradients, momenta, 0.95)
        torch._foreach_mul_(kernels, 1 - rate * WEIGHT_DECAY)
        for shape in dict.fromkeys(kernel.shape for kernel in kernels):
            group = [kernel for kernel in kernels if kernel.shape == shape]
            nesterov = torch.stack([kernel.grad.permute(0, 2, 3, 1) for kernel in group])
            update = _orthogonalize(nesterov.flatten(2)).float()
            update *= rate * (0.2 * max(update.shape[1:]) ** 0.5)
            torch._foreach_sub_(group, update.reshape(nesterov.shape).permute(0, 1, 4, 2, 3).unbind())


def _orthogonalize(matrices: Tensor) -> Tensor:
    """Five Newton-Schulz steps, which bring every singular value of each matrix near 1."""
    if matrices.shape[1] > matrices.shape[2]:
        return _orthogonalize(matrices.mT).mT
    x = (matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)).to(get_fast_dtype(matrices.device))
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x


def get_fast_dtype(device: torch.device) -> torch.dtype:
    """bfloat16 where the hardware has it; emulated, it is far slower than float32."""
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if native else torch.float32


def build_optimizers(network: nn.Module, kind: str) -> list[Optimizer]:
    """The learning rate is a tensor, filled before each step, so that it can change in a CUDA graph."""
    weights = list(network.parameters())
    rate, is_cuda = weights[0].new_zeros(()), weights[0].is_cuda
    if kind == "rmsprop":
        return [torch.optim.RMSprop(weights, rate, alpha=0.9, capturable=is_cuda)]
    hidden = {w for w in weights if kind == "muon" and w.ndim == 4 and min(w.shape[:2]) > 3}
    betas = (0.9, 0.99) if kind == "muon" else (0.5, 0.999)
    adam = torch.optim.Adam(
        [w for w in weights if w not in hidden], rate, betas, fused=True, capturable=is_cuda
    )
    return [adam, Muon([w for w in weights if w in hidden], rate)] if hidden else [adam]


def compute_rate_factor(settings: Schedule, step: int, total_steps: int) -> float:
    """A linear warm-up, a constant phase, and a linear decay to 0 just after the last step."""
    decay = (total_steps - step) / max(total_steps * (1 - settings.decay_from), 1)
    return min(1.0, (step + 1) / (settings.warmup + 1), decay)
