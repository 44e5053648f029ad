"""The training loop that all three stages share: devices, loading, schedule, logs and checkpoints.

Every random choice is a function of the seed and the step, so a resumed run equals an uninterrupted one.
"""

import os
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from lightning_fabric import Fabric
from lightning_fabric.plugins.environments import LightningEnvironment, TorchElasticEnvironment
from lightning_fabric.strategies import DDPStrategy
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.utils.data import DataLoader, Dataset
from torch.utils.tensorboard import SummaryWriter
from tqdm import tqdm

from derain_ros.imaging.io import write_rgb
from derain_ros.utils.allocator import reuse_large_blocks
from derain_ros.utils.arrays import Pixels
from derain_ros.utils.errors import DerainError
from derain_training.cuda_graph import CudaGraphStep, Step
from derain_training.data.echoing import echo_batches
from derain_training.optimizers import build_optimizers, compute_rate_factor, get_fast_dtype
from derain_training.recipe import Schedule
from derain_training.weights import load_checkpoint, save_checkpoint

LOG_INTERVAL = 100  # steps
CHECKPOINT_NAME = "checkpoint.pt"
BARRIER_TIMEOUT = timedelta(days=7)  # the other ranks wait while rank 0 prepares data or generates pairs

Sampler = Callable[[int, np.random.Generator], Sequence[Pixels]]


@dataclass(frozen=True)
class TrainingContext:
    fabric: Fabric
    workers: int  # loader processes


def create_training_context(
    device: str = "auto", precision: str = "auto", workers: int | None = None
) -> TrainingContext:
    """One process on the best device, or this process's part in a `torchrun` job."""
    if device == "cuda" and not torch.cuda.is_available():
        raise DerainError("PyTorch finds no CUDA device; use --device cpu, or install a CUDA build of torch")
    if device == "auto":
        device = "cuda" if torch.cuda.is_available() else "cpu"
    if precision == "auto":
        precision = "bf16" if get_fast_dtype(torch.device(device)) == torch.bfloat16 else "fp32"
    local_size, world_size = int(os.environ.get("LOCAL_WORLD_SIZE", 1)), int(os.environ.get("WORLD_SIZE", 1))
    fabric = Fabric(
        accelerator=device,
        devices=local_size,
        num_nodes=world_size // local_size,
        strategy=DDPStrategy(forward_sync_buffers=False, timeout=BARRIER_TIMEOUT)
        if world_size > 1
        else "auto",
        precision="bf16-mixed" if precision == "bf16" else "32-true",
        # Explicit, because Fabric would otherwise take SLURM's or MPI's variables for this job's layout.
        plugins=TorchElasticEnvironment() if world_size > 1 else LightningEnvironment(),
    )
    fabric.launch()
    core_count = max(1, cv2.getNumberOfCPUs() // local_size)
    if workers is None:  # sampling takes about a fifth of a CPU's work, and all of it beside a GPU
        workers = min(core_count - 1, 16) if device == "cuda" else min(core_count - 1, -(-core_count // 5))
    torch.set_num_threads(max(1, core_count - workers))
    torch.backends.cudnn.benchmark = True
    cv2.setNumThreads(0)
    reuse_large_blocks()
    return TrainingContext(fabric, workers)


@dataclass
class BatchDataset(Dataset[list[Tensor]]):
    """Item `step` is this process's batch for that step."""

    sampler: Sampler
    size: int
    seed: int
    rank: int = 0
    process_count: int = 1

    def __getitem__(self, step: int) -> list[Tensor]:
        start = (step * self.process_count + self.rank) * self.size
        samples = [
            self.sampler(n, np.random.default_rng([self.seed, n])) for n in range(start, start + self.size)
        ]
        return [torch.from_numpy(np.stack(parts)) for parts in zip(*samples, strict=True)]


class Trainer(ABC):
    """Subclasses call `register_network`, and implement a step and the validation."""

    def __init__(
        self, context: TrainingContext, settings: Schedule, sampler: Sampler, sample_count: int, seed: int
    ) -> None:
        self.fabric, self.workers, self.schedule, self.seed = context.fabric, context.workers, settings, seed
        self.batches = BatchDataset(
            sampler, settings.batch, seed, self.fabric.global_rank, self.fabric.world_size
        )
        self.total_steps = settings.count_steps(sample_count, self.fabric.world_size)
        self.step = 0
        self.scores: dict[str, float] = {}  # of the last checkpoint
        self._runners: dict[Hashable, Step] = {}
        self.header: dict[str, str] = {}
        self.parts: dict[str, nn.Module | Optimizer] = {}
        self._learning_rates: dict[Optimizer, float] = {}
        self._seed_torch()

    @abstractmethod
    def train_step(self, batch: list[Tensor]) -> dict[str, Tensor]:
        """Update the networks; returns the losses."""

    def begin_step(self) -> Hashable:
        """Update the tensors that depend on the step. Returns a key for the code path of `train_step`."""
        self._seed_torch()
        factor = compute_rate_factor(self.schedule, self.step, self.total_steps)
        for optimizer, rate in self._learning_rates.items():
            optimizer.param_groups[0]["lr"].fill_(rate * factor)
        return None

    @abstractmethod
    def run_validation(self) -> tuple[dict[str, float], Pixels | None]:
        """Score_count on the validation data, and a preview image."""

    def register_network(
        self, name: str, network: nn.Module, kind: str, rate: float
    ) -> tuple[nn.Module, list[Optimizer]]:
        """Move a network to the device and give it optimizers; both go into the checkpoint."""
        wrapped = self.fabric.setup_module(network)
        optimizers = build_optimizers(network, kind)
        self.parts |= {name: network} | {f"{name}_optimiser_{n}": item for n, item in enumerate(optimizers)}
        self._learning_rates |= dict.fromkeys(optimizers, rate)
        return wrapped, optimizers

    def step_optimizers(self, loss: Tensor, optimizers: list[Optimizer]) -> None:
        self.fabric.backward(loss)
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()

    def fit(self, directory: Path, until: int | None = None) -> dict[str, float]:
        """Train to the end, or to step `until`, from the checkpoint in `directory` if there is one."""
        if (directory / CHECKPOINT_NAME).exists():
            self._restore_checkpoint(directory / CHECKPOINT_NAME)
        self.run_steps(directory, until or self.total_steps)
        return self.scores

    def run_steps(self, directory: Path, stop: int) -> None:
        """Train from the current step to step `stop` with one loader, and save a checkpoint there."""
        steps = range(self.step, stop)
        if not steps:
            return
        is_rank_zero = self.fabric.is_global_zero
        writer = SummaryWriter(directory, purge_step=self.step + 1) if is_rank_zero else None
        batches = echo_batches(self.load_batches, steps, self.schedule.reuse)
        progress = tqdm(
            batches,
            directory.name,
            self.total_steps,
            initial=self.step,
            disable=None if is_rank_zero else True,
        )
        use_cuda_graph = self.fabric.device.type == "cuda" and self.fabric.world_size == 1
        loading_s = elapsed_s = 0.0
        start_time = time.perf_counter()
        for batch in progress:
            loading_s += time.perf_counter() - start_time
            if (phase := self.begin_step()) not in self._runners:
                self._runners[phase] = CudaGraphStep(self.train_step) if use_cuda_graph else self.train_step
            losses = self._runners[phase](batch)
            self.step += 1
            is_checkpoint = self.step % self.schedule.checkpoint_every == 0 or self.step == stop
            if is_checkpoint or self.step % LOG_INTERVAL == 0:
                self._log_losses(losses, writer)
            elapsed_s += time.perf_counter() - start_time
            if writer and is_checkpoint:
                crop_count = (self.step - steps.start) * self.schedule.batch * self.fabric.world_size
                speed = {"crops_a_second": crop_count / elapsed_s, "waiting": loading_s / elapsed_s}
                self._save_checkpoint(directory / CHECKPOINT_NAME, writer, speed)
            start_time = time.perf_counter()
        if writer:
            writer.close()
        self.fabric.barrier()

    def load_batches(self, indices: range) -> Iterator[list[Tensor]]:
        device = self.fabric.device
        loader = DataLoader(
            self.batches,
            None,
            sampler=indices,
            num_workers=self.workers,
            pin_memory=device.type == "cuda",
            # A forked loader starts at once, and inherits the thread and allocator settings.
            multiprocessing_context="fork" if self.workers else None,
        )
        for batch in loader:
            yield [part.to(device, non_blocking=True) for part in batch]

    def _log_losses(self, losses: dict[str, Tensor], writer: SummaryWriter | None) -> None:
        for name, loss in losses.items():
            if not loss.isfinite():
                raise DerainError(f"training diverged by step {self.step}; lower the recipe's learning_rate")
            if writer:
                writer.add_scalar(f"loss/{name}", loss.item(), self.step)

    def _save_checkpoint(self, checkpoint: Path, writer: SummaryWriter, speed: dict[str, float]) -> None:
        scores, preview = self.run_validation()
        scores |= speed
        state: dict[str, Any] = {name: part.state_dict() for name, part in self.parts.items()}
        save_checkpoint(checkpoint, state | self.header | {"step": self.step, "scores": scores})
        for name, score in scores.items():
            writer.add_scalar(name, score, self.step)
        if preview is not None:
            writer.add_image("preview", preview, self.step, dataformats="HWC")
            write_rgb(checkpoint.with_name("preview.png"), preview)
        figures = ", ".join(f"{name} {score:.4g}" for name, score in scores.items())
        tqdm.write(f"{checkpoint.parent.name} {self.step}/{self.total_steps}: {figures}")
        self.scores = scores

    def _restore_checkpoint(self, checkpoint: Path) -> None:
        state = load_checkpoint(checkpoint)
        for name, part in self.parts.items():
            if isinstance(part, Optimizer):  # its settings suit this device, which may be another
                state[name]["param_groups"] = part.state_dict()["param_groups"]
            part.load_state_dict(state[name])
        self.step = state["step"]
        self.scores = state["scores"]

    def _seed_torch(self) -> None:
        torch.manual_seed(
            np.random.SeedSequence([self.seed, self.step, self.fabric.global_rank]).generate_state(1)[0]
        )
