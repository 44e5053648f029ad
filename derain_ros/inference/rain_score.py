"""Reduce a `presence` map to one score for the frame."""

import numpy as np

from derain_ros.utils.arrays import Floats

PRESENCE_THRESHOLD = 0.8  # only probability above this contributes to the score


def compute_rain_score(presence: Floats) -> float:
    """Return 0 to 1: about the fraction of the blocks in `presence` that certainly have rain nearby."""
    return float(np.maximum(presence - PRESENCE_THRESHOLD, 0).mean()) / (1 - PRESENCE_THRESHOLD)
