"""Compare the adapted model with its base, as deployed, on frames that neither was trained on."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from derain_ros import Derainer
from derain_ros.utils.arrays import Pixels
from derain_training.adapt.synthesis import PairSynthesizer
from derain_training.data.rendered_pairs import render_pairs
from derain_training.data.store import MemmapImageStore
from derain_training.data.subsampling import select_evenly
from derain_training.evaluation.metrics import compute_psnr_y
from derain_training.evaluation.small_objects import measure_small_objects

MAX_WET_FRAME_COUNT, MAX_DRY_FRAME_COUNT = 100, 300
GENERATED_PAIR_COUNT, RENDERED_PAIR_COUNT, OBJECT_FRAME_COUNT, EXAMPLE_COUNT = 80, 27, 20, 10
MAX_PSNR = 45.0  # a crop that no drop covers would dominate the mean
MIN_IMPROVEMENT_DB = 0.1
CAMERA_DROPS = "PSNR under this camera's drops"


class Metric(NamedTuple):
    name: str
    method: str
    unit: str
    is_higher_better: bool
    tolerance: float  # by which the new model may trail the old one
    old: float
    new: float

    @property
    def is_worse(self) -> bool:
        return (self.old - self.new if self.is_higher_better else self.new - self.old) > self.tolerance

    def format_value(self, value: float) -> str:
        return f"{value:.2f} dB" if self.unit == "dB" else f"{value:.1f}%"


class Example(NamedTuple):
    name: str
    images: tuple[Pixels, Pixels, Pixels]  # the input, the old model's output and the new model's


@dataclass(frozen=True)
class Comparison:
    metrics: list[Metric]
    wet_examples: list[Example]
    changed_dry_examples: list[Example]

    @property
    def regressions(self) -> list[Metric]:
        return [metric for metric in self.metrics if metric.is_worse]

    @property
    def is_improved(self) -> bool:
        (metric,) = (metric for metric in self.metrics if metric.name == CAMERA_DROPS)
        return not self.regressions and metric.new - metric.old >= MIN_IMPROVEMENT_DB

    def describe_verdict(self) -> str:
        if self.regressions:
            details = "; ".join(
                f"{metric.name}: {metric.format_value(metric.old)} → {metric.format_value(metric.new)}"
                for metric in self.regressions
            )
            return f"The new model is worse than the old one, so do not deploy it ({details})."
        if self.is_improved:
            return (
                "The new model is better on this camera's drops, and within tolerance on every other check."
            )
        return "The new model is not measurably better than the old one."


def compare_models(
    model_paths: tuple[Path, Path],
    wet_frames: MemmapImageStore,
    dry_frames: MemmapImageStore,
    synthesizer: PairSynthesizer,
) -> Comparison:
    """`model_paths` are the old model and the new. `synthesizer` draws on held-out frames only."""
    wet = _sample_named_frames(wet_frames, MAX_WET_FRAME_COUNT)
    dry = _sample_named_frames(dry_frames, MAX_DRY_FRAME_COUNT)
    generated, rendered = list(_generate_pairs(synthesizer)), render_pairs(dry_frames, RENDERED_PAIR_COUNT)
    object_frames = [entry[0] for entry in dry_frames.sample_evenly(OBJECT_FRAME_COUNT)]
    # In fp32, since only one of the two models may have an INT8 variant.
    with Derainer(model_paths[0], precision="fp32") as old, Derainer(model_paths[1], precision="fp32") as new:
        wet_changed, dry_changed = (
            np.array([[model.process(rgb).changed for _, rgb in frames] for model in (old, new)])
            for frames in (wet, dry)
        )
        metrics = [
            Metric(
                "Dry frames changed",
                f"{len(dry)} dry frames, used for neither training nor calibration",
                "%",
                False,
                0.0,
                *(100 * dry_changed.mean(1)),
            ),
            Metric(
                "Wet frames derained",
                f"{len(wet)} held-out wet frames",
                "%",
                True,
                10.0,
                *(100 * wet_changed.mean(1)),
            ),
            Metric(
                CAMERA_DROPS,
                f"{len(generated)} held-out dry crops under generated drops; this favors the new model",
                "dB",
                True,
                MIN_IMPROVEMENT_DB,
                *(_score_pairs(model, generated) for model in (old, new)),
            ),
            Metric(
                "PSNR under other drops",
                f"{len(rendered)} held-out dry frames under various rendered drops",
                "dB",
                True,
                0.5,
                *(_score_pairs(model, rendered) for model in (old, new)),
            ),
        ]
        erased = [_count_erased_objects(model, object_frames) for model in (old, new)]
        if object_count := erased[0][1]:
            method = f"{object_count} pale figures and posts drawn in the dry half of a wet frame"
            percentages = (100 * erased_count / object_count for erased_count, _ in erased)
            metrics.append(Metric("Small objects erased", method, "%", False, 3.0, *percentages))

        def create_examples(frames: Sequence[tuple[str, Pixels]]) -> list[Example]:
            selected = select_evenly(frames, EXAMPLE_COUNT)
            return [Example(name, (rgb, old(rgb), new(rgb))) for name, rgb in selected]

        changed_frames = [frame for frame, is_changed in zip(dry, dry_changed[1], strict=True) if is_changed]
        return Comparison(metrics, create_examples(wet), create_examples(changed_frames))


def _sample_named_frames(store: MemmapImageStore, max_count: int) -> list[tuple[str, Pixels]]:
    indices = select_evenly(range(len(store)), max_count)
    return [(store.records[index]["name"], store[index][0]) for index in indices]


def _generate_pairs(synthesizer: PairSynthesizer) -> Iterator[Sequence[Pixels]]:
    rng = np.random.default_rng(0)
    for _ in range(GENERATED_PAIR_COUNT):
        method = synthesizer.sample_method(rng)
        yield synthesizer.generate_pair(method, *synthesizer.sample_background(rng), rng)[:2]


def _score_pairs(model: Derainer, pairs: Sequence[Sequence[Pixels] | Pixels]) -> float:
    return float(np.mean([min(MAX_PSNR, compute_psnr_y(dry, model(wet))) for wet, dry in pairs]))


def _count_erased_objects(model: Derainer, frames: Sequence[Pixels]) -> tuple[int, int]:
    """Return the number of objects erased, and the number drawn."""
    rng = np.random.default_rng(0)
    results = [stats for rgb in frames for _, stats in measure_small_objects(rgb, model, rng)]
    return sum(stats.erased_count for stats in results), sum(stats.object_count for stats in results)
