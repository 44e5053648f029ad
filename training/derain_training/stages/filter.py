"""Stage 2: train a rain classifier on the real pairs, and keep the generated pairs that it calls rainy."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from derain_ros.imaging.io import write_rgb
from derain_ros.utils.arrays import Floats, Pixels
from derain_ros.utils.atomic import atomic_path
from derain_training.data import augment
from derain_training.data.prepare import DatasetSplits
from derain_training.data.sources import EpochSampler
from derain_training.data.store import MemmapImageStore
from derain_training.image_grid import render_image_grid
from derain_training.networks.pix2pix import RainClassifier
from derain_training.recipe import Filter
from derain_training.trainer import Trainer, TrainingContext

VALIDATION_CROPS = 4  # of each pair
PREVIEW_COUNT = 8


@dataclass
class _RotatedPairSampler:
    epochs: EpochSampler

    def __call__(self, sample_index: int, rng: np.random.Generator) -> Sequence[Pixels]:
        return augment.rotate_randomly(self.epochs(sample_index, rng)[:2], rng)


class FilterTrainer(Trainer):
    def __init__(self, context: TrainingContext, settings: Filter, splits: DatasetSplits, seed: int) -> None:
        super().__init__(
            context,
            settings,
            _RotatedPairSampler(EpochSampler([splits.pairs], settings, seed)),
            len(splits.pairs),
            seed,
        )
        self.settings, self.validation = settings, splits.validation_pairs
        self.classifier = RainClassifier(settings.width)
        self._classify, self._optimizers = self.register_network(
            "classifier", self.classifier, settings.optimiser, settings.learning_rate
        )

    def train_step(self, batch: list[Tensor]) -> dict[str, Tensor]:
        self.classifier.train()
        rainy, clean = self._classify(torch.cat(batch)).chunk(2)
        loss = (F.softplus(-rainy).mean() + F.softplus(clean).mean()) / 2
        self.step_optimizers(loss, self._optimizers)
        return {"classifier": loss.detach()}

    def run_validation(self) -> tuple[dict[str, float], Pixels | None]:
        if not self.validation:
            return {}, None
        crops, rng = (
            EpochSampler([self.validation], self.settings, self.seed),
            np.random.default_rng(self.seed),
        )
        scores = np.array(
            [self.classify_images(crops(n, rng)[:2]) for n in range(VALIDATION_CROPS * len(self.validation))]
        )
        return {"validation_accuracy": float(np.mean((scores > 0.5) == (True, False)))}, None

    def filter_generated_pairs(self, generated: MemmapImageStore, directory: Path) -> None:
        """Write which pairs are kept, and a grid of kept and rejected examples."""
        kept = np.array(
            [
                self.classify_images([generated[n][0]])[0] >= self.settings.keep_above
                for n in range(len(generated))
            ]
        )
        rows, labels = [], []
        for outcome, selected in (("kept", generated.select(kept)), ("rejected", generated.select(~kept))):
            rows += [[selected[n][half] for n in range(min(PREVIEW_COUNT, len(selected)))] for half in (0, 1)]
            labels += [f"{outcome}: {len(selected)} of {len(generated)}", "their road frames"]
        write_rgb(directory / "contact_sheet.png", render_image_grid(rows, labels))
        with atomic_path(directory / "kept.json") as temporary:
            temporary.write_text(json.dumps(kept.tolist()))
        print(f"filter: {labels[0]} generated pairs")

    @torch.no_grad()
    def classify_images(self, images: Sequence[Pixels]) -> Floats:
        pixels = torch.from_numpy(np.stack(images)).to(self.fabric.device)
        return self.classifier.eval()(pixels).sigmoid().cpu().numpy()


def select_kept_pairs(generated: MemmapImageStore, directory: Path) -> MemmapImageStore:
    return generated.select(json.loads((directory / "kept.json").read_bytes()))
