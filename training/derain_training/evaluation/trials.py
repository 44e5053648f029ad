"""Detectors run on the dry, wet and derained versions of each frame, for the lane and object scorers."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeVar

import numpy as np
from tqdm import tqdm

from derain_ros.imaging.io import read_rgb
from derain_ros.synthetic import add_drops
from derain_ros.utils.arrays import Pixels
from derain_training.data.pairs import Pair
from derain_training.evaluation.method import DerainFunction

DROP_AMOUNTS = {"light": 0.1, "medium": 0.25, "heavy": 0.5}
DROP_KINDS = ("blurred", "large", "sharp")  # assigned to frames round-robin
REAL_DROPS = "real"
POOLED_DROPS = "all three"

Detection = TypeVar("Detection")


@dataclass(frozen=True)
class TrialSource:
    """Each item is a real pair, or the path of a dry image that gets rendered drops."""

    directory: Path
    items: Sequence[Pair | Path]

    @property
    def name(self) -> str:
        return "/".join(self.directory.resolve().parts[-2:])


@dataclass(frozen=True)
class Trial(Generic[Detection]):
    """One detector's output on one frame under one set of drops."""

    frame_index: int
    detector_name: str
    drops: str  # REAL_DROPS, or a key of DROP_AMOUNTS
    images: tuple[Pixels, Pixels, Pixels]  # dry, wet and derained
    dry: Detection
    dry_derained: Detection
    wet: Detection
    derained: Detection

    @property
    def row_names(self) -> tuple[str, ...]:
        """The table rows that this trial counts toward."""
        return (self.drops,) if self.drops == REAL_DROPS else (self.drops, POOLED_DROPS)


def run_trials(
    source: TrialSource,
    detectors: Mapping[str, Callable[[Pixels], Detection]],
    derain: DerainFunction,
    draw_count: int = 1,
) -> Iterator[Trial[Detection]]:
    """`draw_count` is the number of sets of rendered drops for each dry image and amount."""

    def run_detectors(rgb: Pixels) -> tuple[Pixels, dict[str, tuple[Detection, Detection]]]:
        """Return the derained frame, and each detector's output before and after deraining."""
        derained = derain(rgb)
        is_unchanged = np.array_equal(derained, rgb)
        outputs = {}
        for name, detect in detectors.items():
            before = detect(rgb)
            outputs[name] = before, before if is_unchanged else detect(derained)
        return derained, outputs

    for index, item in enumerate(tqdm(source.items, source.name, unit="frame", leave=False, disable=None)):
        if isinstance(item, Pair):
            wet, dry = item.read()
            variants = iter([(REAL_DROPS, wet)])
        else:
            dry = read_rgb(item)
            variants = _render_rain_variants(dry, index, draw_count)
        _, dry_outputs = run_detectors(dry)
        for drops, wet in variants:
            derained, wet_outputs = run_detectors(wet)
            for name in detectors:
                yield Trial(index, name, drops, (dry, wet, derained), *dry_outputs[name], *wet_outputs[name])


def get_row_index(row_name: str) -> int:
    """The sort key of the values of `Trial.row_names`."""
    return [REAL_DROPS, *DROP_AMOUNTS, POOLED_DROPS].index(row_name)


def _render_rain_variants(dry: Pixels, frame_index: int, draw_count: int) -> Iterator[tuple[str, Pixels]]:
    for draw_index in range(draw_count):
        kind = DROP_KINDS[(frame_index + draw_index) % len(DROP_KINDS)]
        for name, amount in DROP_AMOUNTS.items():
            yield name, add_drops(dry, np.random.default_rng([frame_index, draw_index]), amount, kind)[0]
