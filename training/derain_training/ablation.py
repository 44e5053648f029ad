"""The paper's claim as an experiment: does stage 3 gain from the pairs of stages 1 and 2?"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from derain_training.data.pairs import find_pairs
from derain_training.evaluation.metrics import compute_psnr_y
from derain_training.export import derain_with_torch
from derain_training.pipeline import Run
from derain_training.recipe import Mix
from derain_training.stages.filter import select_kept_pairs
from derain_training.stages.removal import RemovalTrainer


def run_ablation(run: Run, test_directories: Sequence[Path], seed_count: int) -> str:
    """Return a Markdown table of luma PSNR: the mean over the seeds, then each seed's."""
    test_sets = [[pair.read() for pair in find_pairs(directory)] for directory in test_directories]
    run.run_drops_stage()
    run.run_filter_stage()
    all_generated = run.open_generated_pairs()
    kept, equal_mix = select_kept_pairs(all_generated, run.directory / "filter"), Mix(real=1, generated=1)
    variants = {
        "Real pairs only": (Mix(real=1), None),
        "+ stage 1, unfiltered": (equal_mix, all_generated),
        "+ stage 1, filtered by stage 2": (equal_mix, kept),
        "+ the recipe's other sources": (run.recipe.removal.mix, kept),
    }
    untouched = (np.mean([compute_psnr_y(clean, rain) for rain, clean in pairs]) for pairs in test_sets)
    rows = [
        ["Stage 3 trained on", *("/".join(directory.parts[-2:]) for directory in test_directories)],
        ["---"] * (len(test_directories) + 1),
    ]
    rows.append(["Untouched input", *(f"{score:.2f}" for score in untouched)])
    for index, (name, (mix, generated)) in enumerate(variants.items()):
        scores = []
        for seed in range(seed_count):
            trainer = RemovalTrainer(
                run.context, run.recipe.removal.model_copy(update={"mix": mix}), run.splits, generated, seed
            )
            trainer.fit(run.directory / "removal" / f"variant{index}-seed{seed}")
            generator = trainer.finalize_ema_model()
            scores.append(
                [
                    np.mean([compute_psnr_y(dry, derain_with_torch(generator, wet)) for wet, dry in pairs])
                    for pairs in test_sets
                ]
            )
        cells = (
            f"{column.mean():.2f} ({', '.join(f'{score:.2f}' for score in column)})"
            for column in np.transpose(scores)
        )
        rows.append([name, *cells])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)
