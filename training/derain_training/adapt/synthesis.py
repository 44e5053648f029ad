"""Put drops on crops of the dry frames: estimated layers, or rendered drops of a sampled style."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import cv2
import numpy as np

from derain_ros.synthetic.drops import add_drops
from derain_ros.synthetic.optics import make_smooth_noise, sample_colors, sample_log_uniform
from derain_ros.utils.arrays import Pixels
from derain_training.adapt.layers import apply_layer
from derain_training.data import augment, scene_objects
from derain_training.data.store import MemmapImageStore

RENDERER = "renderer"
# The prior of a style. It is much wider than the drops of the `rendered` source.
SCALE_RANGE, AMOUNT_RANGE = (0.5, 3.5), (0.03, 1.0)
MAX_KIND_COUNT = 3
# Run directories store style seeds, so the style of a seed must never change: a new kind needs new seeds.
STYLE_KINDS = ("blurred", "large", "sharp", "small", "lit", "windscreen", "spray", "film", "bokeh")
FIRST_TRANSLUCENT_SEED, SEED_COUNT = 2**31, 2**32
VEIL_PROBABILITY, MAX_VEIL_OPACITY = 0.5, 0.25
LIGHT_GAIN_RANGE = 0.1, 1.25  # a drop's light comes from the scene, so it follows the scene's brightness
OPACITY_GAIN_RANGE = 1.0, 2.0  # an estimated layer lacks whatever the generator failed to remove
LAYER_ZOOM_RANGE, SECOND_LAYER_PROBABILITY = (0.7, 2.0), 0.4
BACKGROUND_ZOOM_RANGE, ROTATION_PROBABILITY = (0.6, 1.6), 0.3
DARKENING_PROBABILITY, DARKENING_RANGE = 0.25, (0.2, 0.6)
LAMP_PROBABILITY, OBJECT_PROBABILITY = 0.6, 0.25


class Style(NamedTuple):
    veil_opacity: float
    drops: list[tuple[str, float, float]]  # kind, amount and scale


class GeneratedPair(NamedTuple):
    wet: Pixels
    dry: Pixels
    style_seed: int  # the argument of `sample_style`, if the method is the renderer


class PairSynthesizer:
    """`style_seeds` are the fitted styles; without them, styles are sampled from the prior."""

    def __init__(
        self,
        dry_frames: MemmapImageStore,
        layers: MemmapImageStore,
        method_weights: Mapping[str, float],
        size: int,
        style_seeds: Sequence[int] = (),
    ) -> None:
        self._dry_frames, self._size, self._style_seeds = dry_frames, size, style_seeds
        self._layers = {
            method: layers.select(record["method"] == method for record in layers.records)
            for method in method_weights
        }
        self._method_weights = {
            method: weight
            for method, weight in method_weights.items()
            if weight and (method == RENDERER or self._layers[method])
        } or {RENDERER: 1.0}

    def sample_method(self, rng: np.random.Generator) -> str:
        weights = np.array(list(self._method_weights.values()))
        return list(self._method_weights)[rng.choice(len(weights), p=weights / weights.sum())]

    def sample_background(self, rng: np.random.Generator) -> tuple[Pixels, Pixels]:
        """Return a dry crop and its frame."""
        entry = self._dry_frames[int(rng.integers(len(self._dry_frames)))]
        (crop,) = augment.crop_randomly(entry, self._size, rng)
        return crop, entry[0]

    def sample_augmented_background(self, rng: np.random.Generator) -> tuple[Pixels, Pixels]:
        """Like `sample_background`, for training: a few drives alone would overfit the generator to them.

        Lamps and small objects teach it what it must not erase. The frame is subsampled by 4.
        """
        entry = self._dry_frames[int(rng.integers(len(self._dry_frames)))]
        crops = augment.crop_randomly(entry, self._size, rng, sample_log_uniform(rng, *BACKGROUND_ZOOM_RANGE))
        if rng.random() < ROTATION_PROBABILITY:
            crops = augment.rotate_randomly(crops, rng)
        crop, frame = augment.jitter_color([crops[0], entry[0, ::4, ::4].copy()], rng)
        if rng.random() < DARKENING_PROBABILITY:
            gain = sample_log_uniform(rng, *DARKENING_RANGE)
            crop, frame = (cv2.convertScaleAbs(image, alpha=gain) for image in (crop, frame))
            if rng.random() < LAMP_PROBABILITY:
                crop = scene_objects.add_lamps(crop, rng)
        if rng.random() < OBJECT_PROBABILITY:
            crop = scene_objects.add_small_objects(crop, rng)
        return crop, frame

    def generate_pair(
        self, method: str, dry: Pixels, frame: Pixels, rng: np.random.Generator
    ) -> GeneratedPair:
        if method == RENDERER:
            seed = int(rng.choice(self._style_seeds) if self._style_seeds else rng.integers(SEED_COUNT))
            return GeneratedPair(_render_style(sample_style(seed), dry, frame, rng), dry, seed)
        wet = dry
        if rng.random() < VEIL_PROBABILITY:  # a layer is relative to its surroundings, so it omits any veil
            wet = _add_veil(wet, frame, rng.uniform(0, MAX_VEIL_OPACITY), rng)
        for _ in range(1 + (rng.random() < SECOND_LAYER_PROBABILITY)):
            wet = _add_layer(self._layers[method], wet, frame, rng)
        return GeneratedPair(wet, dry, 0)


def _add_layer(layers: MemmapImageStore, crop: Pixels, frame: Pixels, rng: np.random.Generator) -> Pixels:
    """Apply a random, augmented part of one of `layers` to `crop`, a square of `frame`."""
    index = int(rng.integers(len(layers)))
    layer = augment.crop_randomly(layers[index], len(crop), rng, sample_log_uniform(rng, *LAYER_ZOOM_RANGE))
    if rng.random() < ROTATION_PROBABILITY:
        layer = augment.rotate_randomly(layer, rng)
    light_gain = np.clip(
        frame[::8, ::8].mean() / (layers.records[index]["mean_level"] + 1), *LIGHT_GAIN_RANGE
    )
    return apply_layer(layer, crop, float(light_gain), sample_log_uniform(rng, *OPACITY_GAIN_RANGE))


def sample_style(seed: int) -> Style:
    rng = np.random.default_rng(seed)
    veil_opacity = rng.uniform(0, MAX_VEIL_OPACITY) if rng.random() < VEIL_PROBABILITY else 0.0
    kinds = rng.choice(STYLE_KINDS, rng.integers(1, MAX_KIND_COUNT + 1)).tolist()
    if seed >= FIRST_TRANSLUCENT_SEED:
        kinds[0] = "translucent"
    drops = [
        (kind, sample_log_uniform(rng, *AMOUNT_RANGE), sample_log_uniform(rng, *SCALE_RANGE))
        for kind in kinds
    ]
    return Style(veil_opacity, drops)


def _render_style(style: Style, dry: Pixels, frame: Pixels, rng: np.random.Generator) -> Pixels:
    wet = _add_veil(dry, frame, style.veil_opacity, rng) if style.veil_opacity else dry
    for kind, amount, scale in style.drops:
        wet, _ = add_drops(wet, rng, amount, kind, scale=scale, surroundings=frame)
    return wet


def _add_veil(rgb: Pixels, frame: Pixels, mean_opacity: float, rng: np.random.Generator) -> Pixels:
    """The uneven glare of unresolved droplets, in the color of the brightest pixels of `frame`."""
    colors = sample_colors(frame)
    glare = np.full_like(rgb, colors[-len(colors) // 5 :].mean(0))
    opacity = np.clip(mean_opacity * (1 + 0.4 * make_smooth_noise(rng, rgb.shape, 60)), 0, 1)
    return cv2.blendLinear(glare, rgb, opacity, 1 - opacity)
