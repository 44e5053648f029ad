"""Rendered frames for the benchmarks: no model was trained or tuned on them."""

import numpy as np

from derain_ros.synthetic import add_drops
from derain_ros.synthetic.scene import render
from derain_ros.utils.arrays import Pixels


def render_dry_frame(width: int, height: int) -> Pixels:
    return render(height=height, width=width)


def render_wet_frame(width: int, height: int) -> Pixels:
    return add_drops(render_dry_frame(width, height), np.random.default_rng(0), 0.25)[0]
