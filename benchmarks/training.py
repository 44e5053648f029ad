"""Crops per second in stage 3 of the `finetune` recipe, and the fraction of a step spent waiting for data."""

import contextlib
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.frames import render_dry_frame, render_wet_frame
from benchmarks.timing import print_table
from derain_training.data.prepare import DatasetSplits
from derain_training.data.store import MemmapImageStore
from derain_training.recipe import load_recipe
from derain_training.stages.removal import RemovalTrainer
from derain_training.trainer import create_training_context


def main() -> None:
    settings = load_recipe("finetune", ["removal.steps=150"]).removal
    context = create_training_context()
    with tempfile.TemporaryDirectory() as directory, contextlib.redirect_stdout(sys.stderr):
        pairs = MemmapImageStore.write(
            Path(directory, "pairs"),
            [({}, np.stack([render_wet_frame(720, 480), render_dry_frame(720, 480)]))],
        )
        roads = MemmapImageStore.write(Path(directory, "roads"), [({}, render_dry_frame(1280, 720)[None])])
        scores = RemovalTrainer(context, settings, DatasetSplits(pairs, pairs, roads, roads), pairs, 0).fit(
            Path(directory)
        )
    row = [
        context.fabric.device.type,
        context.workers,
        round(scores["crops_a_second"]),
        f"{scores['waiting']:.1%}",
    ]
    print_table(
        [
            "Training on",
            "Loader processes",
            f"{settings.crop}×{settings.crop} crops a second",
            "Waiting for data",
        ],
        [row],
    )


if __name__ == "__main__":
    main()
