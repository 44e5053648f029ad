"""Drops on a lens or a windscreen: the renderer of each kind, behind one function."""

from collections.abc import Callable

import numpy as np

from derain_ros.synthetic.bokeh import render_bokeh
from derain_ros.synthetic.film import render_film
from derain_ros.synthetic.lens_drops import LensDrops
from derain_ros.synthetic.optics import composite_layer
from derain_ros.synthetic.windscreen import WindscreenDrops
from derain_ros.utils.arrays import Floats, Pixels
from derain_ros.utils.errors import DerainError

REFERENCE_SIDE = 480  # the short side of a frame whose drops have scale 1

# (rgb, rng, amount, scale, surroundings) to an H×W×4 layer of premultiplied linear light and opacity.
DropRenderer = Callable[[Pixels, np.random.Generator, float, float, Pixels], Floats]

DROP_KINDS: dict[str, DropRenderer] = {
    "blurred": LensDrops(radius=(5, 19), defocus=(0.4, 1.3), rim=(0.0, 0.6)),
    "large": LensDrops(radius=(14, 42), defocus=(0.15, 0.5), rim=(0.3, 1.0)),
    "sharp": LensDrops(radius=(4, 12), defocus=(0.08, 0.35), rim=(0.4, 1.0), density=0.7),
    "small": LensDrops(radius=(1.6, 4.5), defocus=(0.1, 0.9), rim=(0.2, 0.9), glint=(0.0, 0.4), density=0.5),
    "lit": LensDrops(radius=(3, 10), defocus=(0.1, 0.7), rim=(0.3, 0.9), glint=(0.1, 0.9), density=0.5),
    "windscreen": WindscreenDrops(radius=(2, 10), sky_view=(0.0, 0.6)),
    "spray": WindscreenDrops(radius=(0.8, 2.4), sky_view=(0.4, 1.3), opacity=(0.08, 0.7), density=0.45),
    "film": render_film,
    "bokeh": render_bokeh,
    "translucent": LensDrops(
        radius=(5, 20), defocus=(0.7, 2.2), rim=(0.0, 0.3), density=1.8, local_light=(0.3, 0.95)
    ),
}


def add_drops(
    rgb: Pixels,
    rng: np.random.Generator,
    amount: float = 0.15,
    kind: str | None = None,
    *,
    scale: float | None = None,
    surroundings: Pixels | None = None,
) -> tuple[Pixels, Pixels]:
    """Put drops on about `amount` of a frame; returns the frame and their opacity (0 where it is unchanged).

    The same seed gives the same drops on any frame of that size. `kind` defaults to "blurred".
    For a crop, pass the `scale` of its drops and the full image as `surroundings`.
    """
    if (kind := kind or "blurred") not in DROP_KINDS:
        raise DerainError(f"unknown kind of drop {kind!r}; choose {', '.join(DROP_KINDS)}")
    scale = scale or max(min(rgb.shape[:2]) / REFERENCE_SIDE, 0.5)
    layer = DROP_KINDS[kind](rgb, rng, amount, scale, rgb if surroundings is None else surroundings)
    return composite_layer(rgb, layer)
