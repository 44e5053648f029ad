"""The samplers of training crops. Each is a function of a random generator alone, so a run is repeatable."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import cv2
import numpy as np

from derain_ros.synthetic import add_drops, add_mud, add_streaks
from derain_ros.synthetic.optics import sample_log_uniform
from derain_ros.utils.arrays import Floats, Pixels
from derain_ros.utils.errors import DerainError
from derain_training.data import augment, scene_objects
from derain_training.data.labels import Sample, compute_labels
from derain_training.data.store import MemmapImageStore
from derain_training.data.transplant import transplant_drops
from derain_training.recipe import Mix, Schedule

# The relative frequency of each kind of rendered drop, by day and by night.
DROP_WEIGHTS = {
    "blurred": (23, 15),
    "large": (10, 5),
    "sharp": (8, 10),
    "small": (7, 8),
    "lit": (1, 14),
    "windscreen": (25, 17),
    "spray": (13, 10),
    "film": (14, 8),
    "bokeh": (4, 15),
    "translucent": (35, 12),
}
NIGHT_LEVEL = 55  # mean 8-bit value below which an image is a night scene
MUD_PROBABILITY = 0.06


class _Crop(NamedTuple):
    rain: Pixels
    clean: Pixels
    water: Pixels | None = None  # the drops' opacity, where it is known


class EpochSampler:
    """The paper's sampling: every pair once in each epoch, in a new order."""

    def __init__(self, stores: list[MemmapImageStore], settings: Schedule, seed: int) -> None:
        self.entries = [(store, index) for store in stores for index in range(len(store))]
        self.settings = settings
        self.seed = seed

    def __call__(self, sample_index: int, rng: np.random.Generator) -> Sample:
        epoch, offset = divmod(sample_index, len(self.entries))
        order = np.random.default_rng([self.seed, epoch]).permutation(len(self.entries))
        store, index = self.entries[order[offset]]
        rain, clean = augment.resize_and_crop(store[index], self.settings.resize, self.settings.crop, rng)
        return Sample(rain, clean, compute_labels(rain, clean, is_exact=False))


class MixtureSampler:
    """Draws each crop from one of the sources of a `Mix`. `false_alarms` is a `HardNegativeMiner`'s table."""

    def __init__(
        self,
        mix: Mix,
        size: int,
        pairs: MemmapImageStore,
        roads: MemmapImageStore,
        generated: MemmapImageStore | None,
        false_alarms: Floats | None = None,
    ) -> None:
        self.size, self.pairs, self.roads, self.generated = size, pairs, roads, generated
        self.false_alarms = false_alarms
        self.source_weights = mix.model_dump() | ({} if generated else {"generated": 0.0})
        self.source_weights |= {} if pairs else {"real": 0.0, "transplanted": 0.0}
        if not any(self.source_weights.values()):
            raise DerainError("the mix has only generated pairs, and none were kept; lower filter.keep_above")
        # A larger pair holds more distinct crops; the root keeps a camera with small pairs represented.
        sides = np.array([record["shape"][1:3] for record in pairs.records]).reshape(-1, 2)
        self.pair_weights = np.maximum(sides - size / 2, size / 4).prod(1) ** 0.25
        self.sources: dict[str, Callable[[np.random.Generator], _Crop]] = {
            "real": self._sample_real,
            "generated": self._sample_generated,
            "transplanted": self._sample_transplanted,
            "rendered": self._sample_rendered,
            "streaks": self._sample_streaks,
            "dry": self._sample_dry,
            "mined": self._sample_mined,
        }

    def __call__(self, sample_index: int, rng: np.random.Generator) -> Sample:
        source = list(self.source_weights)[_sample_index(list(self.source_weights.values()), rng)]
        rain, clean, water = self.sources[source](rng)
        mud = None
        if source in ("rendered", "dry") and rng.random() < MUD_PROBABILITY:
            seed, amount = rng.integers(2**32), rng.uniform(0.05, 1.2)
            (rain, mud), (clean, _) = (add_mud(i, np.random.default_rng(seed), amount) for i in (rain, clean))
        labels = compute_labels(rain, clean, source != "real", water, mud)
        probability = {"real": 0.015, "dry": 0.12}.get(source, 0.06)
        rain, clean = augment.degrade_sensor([rain, clean], rng, probability)
        return Sample(rain, clean, labels)

    def _sample_real(self, rng: np.random.Generator) -> _Crop:
        pair = self._crop_real_pair(rng)
        if rng.random() < 0.15:
            pair = list(self._wipe_drops(_Crop(*pair), rng)[:2])
        if rng.random() < 0.15:
            pair = augment.rotate_randomly(pair, rng)
        if rng.random() < 0.1:
            seed = rng.integers(2**32)
            pair = [scene_objects.add_small_objects(image, np.random.default_rng(seed)) for image in pair]
        return _Crop(*(augment.jitter_color(pair, rng) if rng.random() < 0.55 else pair))

    def _sample_generated(self, rng: np.random.Generator) -> _Crop:
        assert self.generated
        pair = augment.crop_randomly(self.generated[int(rng.integers(len(self.generated)))], self.size, rng)
        return _Crop(*augment.jitter_color(pair, rng))

    def _sample_transplanted(self, rng: np.random.Generator) -> _Crop:
        clean, frame = self._sample_background(rng)
        daylight = min(1.0, _compute_mean_level(frame) / 85)
        donor_rain, donor_clean = self._crop_real_pair(rng)
        crop = _Crop(transplant_drops(donor_rain, donor_clean, clean, daylight), clean)
        return self._wipe_drops(crop, rng) if rng.random() < 0.3 else crop

    def _sample_rendered(self, rng: np.random.Generator) -> _Crop:
        clean, frame = self._sample_background(rng)
        is_night = _compute_mean_level(frame) < NIGHT_LEVEL
        weights = [night if is_night else day for day, night in DROP_WEIGHTS.values()]
        kinds = [list(DROP_WEIGHTS)[_sample_index(weights, rng)] for _ in range(1 + (rng.random() < 0.25))]
        if kinds == ["windscreen"] and rng.random() < 0.3:
            kinds.insert(0, "spray")
        rain, water, scale = clean, np.zeros(clean.shape[:2], np.uint8), sample_log_uniform(rng, 0.65, 1.7)
        for kind in kinds:
            amount = sample_log_uniform(rng, *((0.008, 0.06) if rng.random() < 0.25 else (0.04, 0.5)))
            rain, opacity = add_drops(rain, rng, amount, kind, scale=scale, surroundings=frame)
            water = np.maximum(water, opacity)
        if rng.random() < 0.04:
            rain, _ = add_streaks(rain, rng, sample_log_uniform(rng, 0.04, 0.3))
        crop = _Crop(rain, clean, water)
        return self._wipe_drops(crop, rng) if rng.random() < 0.3 else crop

    def _sample_streaks(self, rng: np.random.Generator) -> _Crop:
        clean, _ = self._sample_background(rng, object_probability=0.55)
        amount, angle, strength = (
            sample_log_uniform(rng, 0.06, 0.6),
            rng.triangular(-38, 0, 38),
            rng.uniform(0.6, 2.3),
        )
        rain, layer = add_streaks(clean, rng, amount, angle, strength)
        if rng.random() < 0.35:  # lit rain adds its light even to a bright scene
            rain = cv2.addWeighted(clean, 1, cv2.merge([layer] * 3), 0.7, 0)
        if rng.random() < 0.4:  # with a hard edge: streaks that fade out would make every post look like one
            is_dry = augment.sample_rain_weights(self.size, rng) < 0.3
            rain = np.where(is_dry[..., None], clean, rain)
        return _Crop(rain, clean, np.zeros_like(layer))

    def _sample_dry(self, rng: np.random.Generator) -> _Crop:
        clean, _ = self._sample_background(rng, corruption_probability=0.17)
        return _Crop(clean, clean)

    def _sample_mined(self, rng: np.random.Generator) -> _Crop:
        if self.false_alarms is None or not self.false_alarms.any():  # before the first search
            return self._sample_dry(rng)
        index = _sample_index(self.false_alarms[:, 0] ** 2 + 1e-3, rng)
        _, row, column, downscale_factor = self.false_alarms[index].tolist()
        zoom = sample_log_uniform(rng, 0.8, 1.4) if rng.random() < 0.5 else 1.0
        crops = augment.crop_randomly(
            self.roads[index][:1], self.size, rng, zoom / downscale_factor, (row, column)
        )
        (clean,) = augment.jitter_color(crops, rng) if rng.random() < 0.6 else crops
        return _Crop(clean, clean)

    def _wipe_drops(self, crop: _Crop, rng: np.random.Generator) -> _Crop:
        weights = augment.sample_rain_weights(self.size, rng)
        water = None if crop.water is None else cv2.convertScaleAbs(crop.water * weights)
        return _Crop(cv2.blendLinear(crop.rain, crop.clean, weights, 1 - weights), crop.clean, water)

    def _crop_real_pair(self, rng: np.random.Generator) -> list[Pixels]:
        pair = self.pairs[_sample_index(self.pair_weights, rng)]
        zoom = sample_log_uniform(rng, 0.6, 1.4) if rng.random() < 0.55 else 1.0
        # A pair smaller than the crop is reflected and not magnified, so that its drops keep their size.
        is_affine = rng.random() < 0.3 or min(pair.shape[1:3]) < self.size
        return (augment.crop_affine if is_affine else augment.crop_randomly)(pair, self.size, rng, zoom)

    def _sample_background(
        self, rng: np.random.Generator, corruption_probability: float = 0.05, object_probability: float = 0.25
    ) -> tuple[Pixels, Pixels]:
        """A dry crop, and the frame that it came from."""
        if rng.random() < 0.2 and self.pairs:
            frame = self.pairs[_sample_index(self.pair_weights, rng)][1]
        else:
            frame = self.roads[int(rng.integers(len(self.roads)))][0]
        zoom = sample_log_uniform(rng, 0.6, 1.7) if rng.random() < 0.5 else 1.0
        crops = augment.crop_randomly(frame[None], self.size, rng, zoom)
        if rng.random() < 0.1:
            crops = augment.rotate_randomly(crops, rng)
        (crop,) = augment.jitter_color(crops, rng) if rng.random() < 0.6 else crops
        if rng.random() < 0.17:
            seed = rng.integers(2**32)
            crop, frame = (
                augment.apply_rainy_light(i, np.random.default_rng(seed))
                for i in (crop, frame[::4, ::4].copy())
            )
        if rng.random() < (0.35 if cv2.mean(crop)[1] < 60 else 0.04):
            crop = scene_objects.add_lamps(crop, rng)
        if rng.random() < object_probability:
            crop = scene_objects.add_small_objects(crop, rng)
        if rng.random() < object_probability:
            crop = scene_objects.add_lane_lines(crop, rng)
        if rng.random() < 0.1:
            crop = scene_objects.add_signals(crop, rng)
        if rng.random() < object_probability:
            crop = scene_objects.add_marker_lights(crop, rng)
        return augment.degrade_scene(crop, rng, corruption_probability), frame


def _sample_index(weights: Sequence[float] | Floats, rng: np.random.Generator) -> int:
    cumulative = np.cumsum(weights, dtype=np.float64)
    return int(np.searchsorted(cumulative, rng.random() * cumulative[-1], "right"))


def _compute_mean_level(frame: Pixels) -> float:
    return float(frame[::16, ::16].mean())
