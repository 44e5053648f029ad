"""Stage 3: learn rainy → clean."""

from collections.abc import Hashable
from pathlib import Path

import cv2
import numpy as np
from torch import Tensor

from derain_ros.utils.arrays import Pixels
from derain_training.data.prepare import DatasetSplits
from derain_training.data.rendered_pairs import render_pairs
from derain_training.data.sources import EpochSampler, MixtureSampler
from derain_training.data.store import MemmapImageStore
from derain_training.data.subsampling import select_evenly
from derain_training.export import derain_with_torch
from derain_training.image_grid import render_image_grid
from derain_training.mining import HardNegativeMiner
from derain_training.networks.unet import PatchUNet
from derain_training.recipe import Removal
from derain_training.stages.translation import GeneratorState, Pix2PixTrainer
from derain_training.trainer import Sampler, TrainingContext

PREVIEW_COUNT = 6
MAX_VALIDATION_PAIRS = 40
RENDERED_VALIDATION_PAIRS = 18  # for a run with no real pairs


class RemovalTrainer(Pix2PixTrainer):
    settings: Removal

    def __init__(
        self,
        context: TrainingContext,
        settings: Removal,
        splits: DatasetSplits,
        generated: MemmapImageStore | None,
        seed: int,
    ) -> None:
        pairs = splits.pairs if settings.hold_out else splits.all_pairs
        stores = [pairs, generated] if generated else [pairs]
        self._miner = HardNegativeMiner(splits.roads) if settings.mix and settings.mix.mined else None
        sampler: Sampler = EpochSampler(stores, settings, seed)
        if settings.mix:
            false_alarms = self._miner.false_alarms.numpy() if self._miner else None
            sampler = MixtureSampler(
                settings.mix, settings.crop, pairs, splits.roads, generated, false_alarms
            )
        super().__init__(context, settings, sampler, sum(map(len, stores)), seed)
        self.large = self.add_generator("large_", settings.large) if settings.large else None
        if self._miner:
            self.parts["miner"] = self._miner
        is_held_out = settings.hold_out and splits.validation_pairs
        scored = splits.validation_pairs if is_held_out else pairs
        self._split_name = "validation" if is_held_out else "training" if pairs else "rendered"
        self.validation_pairs = scored.sample_evenly(MAX_VALIDATION_PAIRS) or render_pairs(
            splits.validation_roads or splits.roads, RENDERED_VALIDATION_PAIRS
        )

    def get_input_and_target(self, batch: list[Tensor]) -> tuple[Tensor, Tensor]:
        return batch[0], batch[1]

    def begin_step(self) -> Hashable:
        self._is_large_step = self.step % self.settings.large_every == 0
        return super().begin_step(), bool(self.large and self._is_large_step)

    def train_step(self, batch: list[Tensor]) -> dict[str, Tensor]:
        losses = super().train_step(batch)
        if self.large and self._is_large_step:
            losses |= {
                f"large_{name}": loss for name, loss in self.update_generator(self.large, batch).items()
            }
        return losses

    def run_steps(self, directory: Path, stop: int) -> None:
        """Mine hard negatives before every step that is a positive multiple of `mine_every`."""
        interval = self.settings.mine_every
        while self._miner and self.step < stop:
            if self.step and self.step % interval == 0 and isinstance(self.generator.ema, PatchUNet):
                self._miner.update_false_alarms(self.generator.ema)
            super().run_steps(directory, min(stop, (self.step // interval + 1) * interval))
        super().run_steps(directory, stop)

    def run_validation(self) -> tuple[dict[str, float], Pixels | None]:
        """The scores and the preview come from the same computation that is exported."""
        inputs, targets = zip(*self.validation_pairs, strict=True)

        def derain_inputs(generator: GeneratorState) -> list[Pixels]:
            ema = self.finalize_ema_model(generator)
            return [derain_with_torch(ema, rain) for rain in inputs]

        outputs = derain_inputs(self.generator)
        scored = {f"{self._split_name}_psnr": outputs, "untouched_psnr": list(inputs)}
        if self.large:
            scored[f"large_{self._split_name}_psnr"] = derain_inputs(self.large)
        scores = {
            name: float(np.mean(list(map(cv2.PSNR, images, targets)))) for name, images in scored.items()
        }
        rows = [select_evenly(row, PREVIEW_COUNT) for row in (inputs, outputs, targets)]
        return scores, render_image_grid(rows, ["input", "derained", "ground truth"])
