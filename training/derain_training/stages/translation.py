"""The pix2pix trainer, which stages 1 and 3 run in opposite directions."""

import copy
from abc import abstractmethod
from collections.abc import Hashable
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.optim import Optimizer

from derain_training.losses import compute_downscaled_loss, compute_losses, downscale_source, sum_losses
from derain_training.networks.base import Generator
from derain_training.networks.pix2pix import PatchDiscriminator
from derain_training.recipe import Architecture, Translation
from derain_training.trainer import Sampler, Trainer, TrainingContext
from derain_training.weights import build_generator

DISCRIMINATOR_LEARNING_RATE = 2e-4
BATCH_NORM_BATCHES = 16  # batches from which the exported batch-norm statistics are computed


@dataclass
class GeneratorState:
    """One generator under training, with its optimizers and the EMA of its weights."""

    network: Generator
    wrapped: nn.Module  # by Fabric, for mixed precision and data parallelism
    optimizers: list[Optimizer]
    ema: Generator


class Pix2PixTrainer(Trainer):
    def __init__(
        self,
        context: TrainingContext,
        settings: Translation,
        sampler: Sampler,
        sample_count: int,
        seed: int,
        input_channels: int = 3,
    ) -> None:
        super().__init__(context, settings, sampler, sample_count, seed)
        self.settings = settings
        self._is_compiled = settings.compile and self.fabric.device.type == "cuda"
        self.generator = self.add_generator("", settings.generator, input_channels)
        self.discriminator = PatchDiscriminator(settings.discriminator_width)
        self._wrapped_discriminator, self._discriminator_optimizers = self.register_network(
            "discriminator", self.discriminator, "adam", DISCRIMINATOR_LEARNING_RATE
        )
        self._ema_weight = torch.zeros((), device=self.fabric.device)  # of the newest weights
        self._compute_losses, self._compute_downscaled_loss = compute_losses, compute_downscaled_loss
        if self._is_compiled:
            self._compute_losses = torch.compile(compute_losses, dynamic=False)
            self._compute_downscaled_loss = torch.compile(compute_downscaled_loss, dynamic=False)

    @abstractmethod
    def get_input_and_target(self, batch: list[Tensor]) -> tuple[Tensor, Tensor]:
        """The generator's uint8 input and its target, from a batch of `Sample`s."""

    def add_generator(
        self, prefix: str, architecture: Architecture, input_channels: int = 3
    ) -> GeneratorState:
        """Create a generator, whose checkpoint keys start with `prefix`."""
        network = build_generator(architecture, input_channels)
        wrapped, optimizers = self.register_network(
            f"{prefix}generator", network, self.settings.optimiser, self.settings.learning_rate
        )
        ema = self.parts[f"{prefix}average"] = copy.deepcopy(network).requires_grad_(False).eval()
        self.header[f"{prefix}architecture"] = architecture.model_dump_json()
        if self._is_compiled:
            network.compile(dynamic=False)
        return GeneratorState(network, wrapped, optimizers, ema)

    def load_initial_weights(self, initial: Generator) -> None:
        self.generator.network.load_state_dict(initial.state_dict())
        self.generator.ema.load_state_dict(initial.state_dict())

    def begin_step(self) -> Hashable:
        super().begin_step()
        self._ema_weight.fill_(1 - min(self.settings.average, self.step / (self.step + 9)))
        weights = self.settings.losses
        has_started = self.step >= weights.adversarial_from * self.total_steps
        self._adversarial_enabled = weights.adversarial > 0 and has_started
        return self._adversarial_enabled

    def train_step(self, batch: list[Tensor]) -> dict[str, Tensor]:
        return self.update_generator(self.generator, batch)

    def update_generator(self, generator: GeneratorState, batch: list[Tensor]) -> dict[str, Tensor]:
        weights, labels = self.settings.losses, batch[2]
        source, target = self.get_input_and_target(batch)
        prediction = generator.wrapped(source)
        losses = self._compute_losses(weights, prediction, source, target, labels)
        if weights.downscaled:
            halved = downscale_source(source)
            losses["downscaled"] = self._compute_downscaled_loss(
                weights, generator.wrapped(halved), halved, source, target, labels
            )
        logged = {}
        if self._adversarial_enabled:
            condition = source[..., :3] / 255
            logged["discriminator"] = self._update_discriminator(condition, target / 255, prediction.image)
            self.discriminator.requires_grad_(False)
            with self.fabric.autocast():  # unwrapped, since it has no gradients to synchronize here
                losses["adversarial"] = F.softplus(-self.discriminator(condition, prediction.image)).mean()
            self.discriminator.requires_grad_(True)
        self.step_optimizers(sum_losses(weights, losses), generator.optimizers)

        with torch.no_grad():
            averages: list[Tensor] = list(generator.ema.parameters())
            updates = torch._foreach_sub(list(generator.network.parameters()), averages)
            torch._foreach_mul_(updates, self._ema_weight)
            torch._foreach_add_(averages, updates)
        return {name: loss.detach() for name, loss in (losses | logged).items()}

    @torch.no_grad()
    def finalize_ema_model(self, generator: GeneratorState | None = None) -> Generator:
        """The EMA generator as it is exported: dropout off, and batch-norm statistics computed that way."""
        ema = (generator or self.generator).ema
        norms = [layer for layer in ema.modules() if isinstance(layer, nn.BatchNorm2d)]
        for norm in norms:
            norm.reset_running_stats()
            norm.momentum = None
            norm.train()
        for step in range(min(BATCH_NORM_BATCHES, self.total_steps) if norms else 0):
            ema(self.get_input_and_target(self.fabric.to_device(self.batches[step]))[0])
        return ema.eval()

    def _update_discriminator(self, condition: Tensor, real: Tensor, generated: Tensor) -> Tensor:
        real_logits = self._wrapped_discriminator(condition, real)
        generated_logits = self._wrapped_discriminator(condition, generated.detach())
        loss = (F.softplus(-real_logits).mean() + F.softplus(generated_logits).mean()) / 2
        self.step_optimizers(loss, self._discriminator_optimizers)
        return loss
