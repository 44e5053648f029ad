"""How much of a paired fine-tune's gain `derain-train adapt` achieves without the pairs.

    DERAIN_DATA=... python -m benchmarks.adapt WORK_DIRECTORY [--report]

A small base model is trained from random weights on rendered rain. Each variant then fine-tunes it for the
same number of steps. Scores are luma PSNR at full strength, on validation pairs, or with --report on the test
sets. A rerun reuses the results in WORK_DIRECTORY.
"""

import argparse
import contextlib
import os
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from benchmarks.adapt_data import Experiment, prepare_still_experiment, prepare_video_experiment
from benchmarks.timing import print_table
from derain_ros.imaging.io import find_images, read_rgb
from derain_ros.utils.arrays import Pixels
from derain_training.adapt.recipe import load_adapt_recipe
from derain_training.adapt.run import AdaptRun
from derain_training.data.prepare import DatasetSplits
from derain_training.data.store import MemmapImageStore
from derain_training.evaluation.metrics import compute_psnr_y, match_exposure
from derain_training.export import derain_with_torch
from derain_training.lineage import RANDOM_WEIGHTS
from derain_training.networks.base import Generator
from derain_training.recipe import Mix
from derain_training.removal_stage import train_removal
from derain_training.trainer import TrainingContext, create_training_context
from derain_training.weights import interpolate_weights, load_weights, save_generator

DATA = Path(os.environ.get("DERAIN_DATA", "../shared/data"))
SMALL = [
    "removal.generator={kind: fill, widths: [24, 32, 48, 64], blocks: [1, 1, 1, 1]}",
    "removal.losses={rmse: 1, l1: 0.2, mask: 0.03, presence: 0.025, water: 0.02, blocked: 0.02}",
    *(f"removal.{item}" for item in ("batch=8", "average=0.99", "discriminator_width=1")),
]
BASE = [f"removal.{item}" for item in ("steps=7000", "crop=96", "learning_rate=0.002", "decay_from=0.3")]
FINE_TUNE = [
    *(f"removal.{item}" for item in ("steps=400", "crop=128", "learning_rate=0.001", "warmup=20")),
    *(f"filter.{item}" for item in ("steps=150", "crop=160", "width=8", "pair_count=1600")),
    *("drops.proposal_count=600", "data.validation=0.05"),
]
RENDERED_MIX, GENERATED_MIX = Mix(rendered=0.85, dry=0.15), Mix(generated=0.8, rendered=0.1, dry=0.1)
PAIRED_MIX = Mix(real=0.8, rendered=0.1, dry=0.1)
# The paired fine-tune is scored with and without weight interpolation. The higher score defines the gap.
PAIRED_VARIANTS = ["paired", "paired_uninterpolated"]
METHOD_OVERRIDES = {
    "video": ["drops.methods={video: 1}"],
    "pseudo_pairs": ["drops.methods={pseudo_pairs: 1}"],
    "renderer": ["drops.methods={renderer: 1}"],
    "default": [],
}
VARIANTS = {
    "robotcar": ["dry_only", "pseudo_pairs", "renderer", "default", *PAIRED_VARIANTS],
    "video": ["dry_only", "video", "pseudo_pairs", "renderer", "default", *PAIRED_VARIANTS],
    "raindrop": ["default"],
}


def train_base(context: TrainingContext, directory: Path) -> Path:
    """Return the weights of a model that has seen no real rain."""
    path = directory / "base.safetensors"
    if not path.exists():
        images = (
            ({"name": image_path.name}, read_rgb(image_path)[None])
            for image_path in find_images(DATA / "roads/train")
        )
        roads, empty = MemmapImageStore.write(directory / "roads", images), MemmapImageStore(directory, [])
        settings = load_adapt_recipe(None, SMALL + BASE).removal.model_copy(update={"mix": RENDERED_MIX})
        splits = DatasetSplits(empty, empty, roads, empty)
        trainer = train_removal(context, settings, splits, None, 0, directory / "base", None, RANDOM_WEIGHTS)
        save_generator(path, trainer.finalize_ema_model(), settings.generator)
    return path


def train_variant(
    context: TrainingContext, experiment: Experiment, variant: str, base_path: Path
) -> Generator:
    directory = experiment.directory / ("paired" if variant in PAIRED_VARIANTS else variant)
    recipe = load_adapt_recipe(None, SMALL + FINE_TUNE + METHOD_OVERRIDES.get(variant, []))
    run = AdaptRun(directory, recipe, [experiment.wet], [experiment.dry], context, str(base_path))
    run.run_data_stage()
    splits, generated, mix = run.splits, None, RENDERED_MIX
    if variant in PAIRED_VARIANTS:
        splits, mix = replace(splits, pairs=experiment.training_pairs), PAIRED_MIX
    elif variant in METHOD_OVERRIDES:
        run.run_base_stage()
        run.run_drops_stage()
        run.run_filter_stage()
        generated, mix = MemmapImageStore(directory / "filter" / "pairs"), GENERATED_MIX
    settings, base = recipe.removal.model_copy(update={"mix": mix}), load_weights(base_path)
    trainer = train_removal(
        context, settings, splits, generated, 0, directory / "removal", base, base.lineage
    )
    generator = trainer.finalize_ema_model()
    if variant != "paired_uninterpolated":
        interpolate_weights(generator, base.generator, recipe.interpolation)
    return generator


def score_generator(
    generator: Generator | None, pairs: Sequence[Sequence[Pixels] | Pixels]
) -> tuple[float, float]:
    """Return the mean PSNR, and that at equal exposure."""
    scores = []
    for wet, dry in pairs:
        output = derain_with_torch(generator, wet) if generator else wet
        scores.append([compute_psnr_y(dry, image) for image in (output, match_exposure(output, dry))])
    psnr, equal_exposure_psnr = np.mean(scores, 0)
    return psnr, equal_exposure_psnr


def format_gap(score_db: float, base_db: float, paired_db: float) -> str:
    return "" if np.isnan(paired_db) else f"{(score_db - base_db) / (paired_db - base_db):.0%}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--report", action="store_true", help="score on the test sets")
    parser.add_argument("--experiments", nargs="+", choices=list(VARIANTS), default=list(VARIANTS))
    parser.add_argument("--variants", nargs="+", help="default: all of each experiment")
    args = parser.parse_args()
    context = create_training_context("cpu", "fp32", workers=0)
    torch.set_num_threads(1)  # the weights depend on the thread count
    for name in args.experiments:
        with contextlib.redirect_stdout(sys.stderr):
            base_path = train_base(context, args.directory)
            prepare = prepare_video_experiment if name == "video" else prepare_still_experiment
            experiment = prepare(DATA, name, args.directory)
            pairs = experiment.load_test_pairs() if args.report else experiment.validation_pairs
            scores = {"input": score_generator(None, pairs)}
            scores["base"] = score_generator(load_weights(base_path).generator, pairs)
            for variant in args.variants or VARIANTS[name]:
                scores[variant] = score_generator(
                    train_variant(context, experiment, variant, base_path), pairs
                )
                print(f"{name} {variant}: {scores[variant][1]:.2f} dB at equal exposure", flush=True)
        base_db = scores["base"][1]
        paired_db = max((scores[key][1] for key in PAIRED_VARIANTS if key in scores), default=np.nan)
        rows = [
            [variant, f"{psnr:.2f}", f"{equal_db:.2f}", format_gap(equal_db, base_db, paired_db)]
            for variant, (psnr, equal_db) in scores.items()
        ]
        print_table([f"{name}, {len(pairs)} pairs", "PSNR", "At equal exposure", "Gap closed"], rows)


if __name__ == "__main__":
    main()
