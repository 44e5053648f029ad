"""Scores of wet and dry pairs, before and after deraining."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean

import cv2
import numpy as np
from tqdm import tqdm

from derain_ros.imaging.limits import check_size
from derain_ros.utils.arrays import Pixels
from derain_ros.utils.errors import FrameError
from derain_training.data.pairs import Pair
from derain_training.evaluation.method import DerainFunction
from derain_training.evaluation.metrics import METRICS, compute_metrics, match_exposure

Scores = dict[str, float]


@dataclass(frozen=True)
class PairScores:
    name: str
    before: Scores
    after: Scores


def score_pairs(
    pairs: Sequence[Pair],
    derain: DerainFunction,
    scale_factor: float = 1,
    equal_exposure: bool = False,
    on_pair: Callable[[PairScores, Sequence[Pixels]], None] | None = None,
) -> list[PairScores]:
    """Score the pairs without aligning them. `on_pair` receives the wet, derained and ground-truth images.

    With `equal_exposure`, the method still gets the original wet image; only the scored copies are scaled.
    """
    results = []
    for pair in tqdm(pairs, unit="pair", leave=False, disable=None):
        try:
            wet, ground_truth = (_enlarge_image(image, scale_factor) for image in pair.read())
            derained = derain(wet)
            if equal_exposure:
                wet, derained = (match_exposure(image, ground_truth) for image in (wet, derained))
            before = compute_metrics(ground_truth, wet)
        except FrameError as error:
            raise FrameError(f"cannot score the pair {pair.name}: {error}") from error
        after = before if np.array_equal(derained, wet) else compute_metrics(ground_truth, derained)
        results.append(PairScores(pair.name, before, after))
        if on_pair:
            on_pair(results[-1], (wet, derained, ground_truth))
    return results


def compute_mean_scores(results: Sequence[PairScores]) -> tuple[Scores, Scores]:
    """Each metric's mean over the pairs, before and after deraining."""
    return (
        {name: fmean(result.before[name] for result in results) for name in METRICS},
        {name: fmean(result.after[name] for result in results) for name in METRICS},
    )


def _enlarge_image(image: Pixels, scale_factor: float) -> Pixels:
    height, width = (round(side * scale_factor) for side in image.shape[:2])
    check_size(height, width)
    return cv2.resize(image, (width, height), interpolation=cv2.INTER_CUBIC)
