"""Stage 1: learn clean → rainy on the real pairs, and put drops on the road frames."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from tqdm import tqdm

from derain_ros.utils.arrays import Pixels
from derain_training.data import augment
from derain_training.data.prepare import DatasetSplits
from derain_training.data.sources import EpochSampler, MixtureSampler
from derain_training.data.store import MemmapImageStore, Record
from derain_training.image_grid import render_image_grid
from derain_training.recipe import Drops
from derain_training.stages.translation import Pix2PixTrainer
from derain_training.trainer import Sampler, TrainingContext

PREVIEW_COUNT = 6


class DropSynthesisTrainer(Pix2PixTrainer):
    """Trained with L1, a generator cannot know where drops go and paints a haze; a `guided` one is told."""

    settings: Drops

    def __init__(self, context: TrainingContext, settings: Drops, splits: DatasetSplits, seed: int) -> None:
        sampler: Sampler = EpochSampler([splits.pairs], settings, seed)
        if settings.mix:
            sampler = MixtureSampler(settings.mix, settings.crop, splits.pairs, splits.roads, None)
        super().__init__(
            context, settings, sampler, len(splits.pairs), seed, input_channels=3 + settings.guided
        )
        self.roads = splits.roads

    def get_input_and_target(self, batch: list[Tensor]) -> tuple[Tensor, Tensor]:
        rain, clean, labels = batch
        if not self.settings.guided:
            return clean, rain
        # The guide is how much the drop changes the image, coarsely: its position, shape and strength.
        residual = F.avg_pool2d((rain.float() - clean).abs().mean(-1)[:, None], 4) * labels[:, :1]
        guide = F.interpolate(16 * residual.sqrt(), scale_factor=4, mode="bilinear")[:, 0, ..., None]
        return torch.cat([clean, guide.to(torch.uint8)], -1), rain

    def run_validation(self) -> tuple[dict[str, float], Pixels | None]:
        wet, dry = zip(*(pair for _, pair in self._generate_pairs(PREVIEW_COUNT)), strict=True)
        return {}, render_image_grid([dry, wet], ["road frame", "with generated drops"])

    def write_pairs(self, directory: Path) -> None:
        MemmapImageStore.write(directory, self._generate_pairs(self.settings.pictures or len(self.roads)))

    def _generate_pairs(self, pair_count: int) -> Iterator[tuple[Record, Pixels]]:
        generator = self.finalize_ema_model()
        for layer in generator.modules():
            if isinstance(layer, nn.Dropout):  # pix2pix's only source of noise stays on here
                layer.train()
        order = np.random.default_rng(self.seed).permutation(len(self.roads))
        batch_size = self.settings.batch
        steps = range(-(-pair_count // batch_size))
        for step, batch in enumerate(
            tqdm(self.load_batches(steps), "generating pairs", len(steps), False, disable=None)
        ):
            rng = np.random.default_rng([self.seed, step, 1])
            torch.manual_seed(rng.integers(2**32))
            road_indices = order[
                np.arange(step * batch_size, min((step + 1) * batch_size, pair_count)) % len(order)
            ]
            roads = np.concatenate(
                [
                    augment.resize_and_crop(self.roads[n], self.settings.resize, self.settings.crop, rng)
                    for n in road_indices
                ]
            )
            source = self.get_input_and_target(batch)[0][: len(roads)]
            source[..., :3] = torch.from_numpy(roads)  # under the guides of real pairs' drops
            with torch.no_grad():
                wet = (generator(source).image * 255).clamp(0, 255).round().to(torch.uint8).cpu().numpy()
            for index, pair in zip(road_indices, np.stack([wet, roads], 1), strict=True):
                yield {"name": self.roads.records[index]["name"]}, pair
