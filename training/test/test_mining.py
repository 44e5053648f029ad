import numpy as np
import torch
from torch.nn import functional as F

from derain_training.data.prepare import DatasetSplits
from derain_training.data.sources import MixtureSampler
from derain_training.data.store import MemmapImageStore
from derain_training.mining import HardNegativeMiner
from derain_training.networks.base import Prediction
from derain_training.networks.fill import FillUNet
from derain_training.recipe import Mix, load_recipe
from derain_training.stages.removal import RemovalTrainer
from derain_training.trainer import create_training_context
from derain_training.weights import load_checkpoint


class BrightSpotDetector(FillUNet):
    def forward(self, pixels):
        return Prediction(pixels, presence=(F.max_pool2d(pixels[..., 0].float(), self.multiple) - 128) / 16)


def test_mined_source_samples_location_of_false_alarm(tmp_path):
    frames = [np.zeros((1, 360, 640, 3), np.uint8) for _ in range(5)] + [
        np.zeros((1, 720, 1280, 3), np.uint8)
    ]
    frames[5][0, 580:604, 900:924] = 255
    roads = MemmapImageStore.write(tmp_path / "roads", (({}, frame) for frame in frames))
    miner = HardNegativeMiner(roads)
    sampler = MixtureSampler(Mix(mined=1), 64, roads, roads, None, miner.false_alarms.numpy())
    miner.update_false_alarms(BrightSpotDetector([4, 4, 4], [0, 0, 0]))
    assert miner.false_alarms[5, 1:].tolist() == [592, 912, 2]
    assert np.mean([sampler(n, np.random.default_rng(n)).rain.max() > 150 for n in range(40)]) > 0.9


def test_resumed_run_with_mining_and_large_generator_matches_uninterrupted_run(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (3, 2, 48, 48, 3), np.uint8)
    store = MemmapImageStore.write(tmp_path / "pairs", (({}, pair) for pair in pixels))
    network = "{kind: fill, widths: [8, 8, 8], blocks: [0, 0, 1]}"
    overrides = f"generator={network};large={network};large_every=2;steps=7;batch=2;crop=32;mine_every=3"
    overrides += ";reuse=1;mix={mined: 1, real: 1}"
    settings = load_recipe("shipped", [f"removal.{override}" for override in overrides.split(";")]).removal
    context, splits = create_training_context("cpu", workers=0), DatasetSplits(store, store, store, store)
    for name, until in [("uninterrupted", None), ("resumed", 3), ("resumed", 4), ("resumed", None)]:
        RemovalTrainer(context, settings, splits, None, 0).fit(tmp_path / name, until)
    expected, actual = (
        load_checkpoint(tmp_path / name / "checkpoint.pt") for name in ("uninterrupted", "resumed")
    )
    assert expected["miner"]["false_alarms"].all()
    assert expected["large_generator_optimiser_0"]["state"][0]["step"] == 4
    for key in ("average", "large_average", "miner"):
        torch.testing.assert_close(actual[key], expected[key], rtol=0, atol=0)
