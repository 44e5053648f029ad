"""Validation pairs for a run with no real pairs."""

from itertools import cycle

import numpy as np

from derain_ros.synthetic.drops import DROP_KINDS, add_drops
from derain_ros.utils.arrays import Pixels
from derain_training.data.store import MemmapImageStore


def render_pairs(dry_frames: MemmapImageStore, max_count: int) -> list[Pixels]:
    """Return (wet, dry) pairs with each kind of drop in turn. The result depends on the frames alone."""
    rng = np.random.default_rng(0)
    return [
        np.stack([add_drops(entry[0], rng, kind=kind)[0], entry[0]])
        for entry, kind in zip(dry_frames.sample_evenly(max_count), cycle(DROP_KINDS))
    ]
