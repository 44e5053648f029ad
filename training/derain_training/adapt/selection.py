"""Stage 2 without pairs: a classifier of real against generated wet crops selects the convincing drops."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
from tqdm import trange

from derain_ros.imaging.io import write_rgb
from derain_ros.utils.arrays import Floats, Pixels
from derain_training.adapt.synthesis import RENDERER, PairSynthesizer
from derain_training.data import augment
from derain_training.data.store import MemmapImageStore, Record
from derain_training.image_grid import render_image_grid

ELITE_FRACTION = 0.15  # of the proposed styles
CANDIDATE_COUNT = 2  # sets of drops on one background, of which the most convincing is kept
PREVIEW_COUNT = 8

Classifier = Callable[[Sequence[Pixels]], Floats]  # the probability that each crop is real


def iterate_proposals(
    synthesizer: PairSynthesizer, wet_frames: MemmapImageStore, count: int, seed: int
) -> Iterator[tuple[Record, Pixels]]:
    """Yield the classifier's training data: a real wet crop and a generated one."""
    for index in trange(count, desc="proposing drops", leave=False, disable=None):
        rng = np.random.default_rng([seed, index, 1])
        method = synthesizer.sample_method(rng)
        pair = synthesizer.generate_pair(method, *synthesizer.sample_background(rng), rng)
        (real,) = augment.crop_randomly(wet_frames[int(rng.integers(len(wet_frames)))], len(pair.wet), rng)
        yield {"method": method, "style_seed": pair.style_seed}, np.stack([real, pair.wet])


def fit_styles(proposals: MemmapImageStore, classify: Classifier) -> list[int]:
    """Return the seeds of the renderer's styles that the classifier is least able to tell from real drops."""
    rendered = proposals.select(record["method"] == RENDERER for record in proposals.records)
    scores = np.array([classify([rendered[index][1]])[0] for index in range(len(rendered))])
    elite_indices = np.argsort(-scores, kind="stable")[: int(np.ceil(ELITE_FRACTION * len(scores)))]
    return [rendered.records[index]["style_seed"] for index in elite_indices]


def iterate_selected_pairs(
    synthesizer: PairSynthesizer, classify: Classifier, count: int, seed: int
) -> Iterator[tuple[Record, Pixels]]:
    """Yield (wet, dry) pairs. Candidates share a background, so the selection judges only their drops."""
    for index in trange(count, desc="selecting drops", leave=False, disable=None):
        rng = np.random.default_rng([seed, index, 2])
        method, background = synthesizer.sample_method(rng), synthesizer.sample_augmented_background(rng)
        candidates = [synthesizer.generate_pair(method, *background, rng) for _ in range(CANDIDATE_COUNT)]
        best = candidates[int(np.argmax(classify([candidate.wet for candidate in candidates])))]
        yield {"method": method}, np.stack([best.wet, best.dry])


def write_contact_sheet(path: Path, proposals: MemmapImageStore, pairs: MemmapImageStore) -> None:
    stores = {"real": proposals}
    for method in sorted({record["method"] for record in pairs.records}):
        stores[f"generated: {method}"] = pairs.select(record["method"] == method for record in pairs.records)
    rows = [[entry[0] for entry in store.sample_evenly(PREVIEW_COUNT)] for store in stores.values()]
    write_rgb(path, render_image_grid(rows, list(stores)))
