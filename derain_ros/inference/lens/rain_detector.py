"""Decide over time whether the lens is wet, and where deraining may act.

Heavy rain is recognized by the rain score. Light rain scores no higher than a false alarm, such as sky
through trees, so it is recognized by persistence: a drop stays on its cells while the scene moves.
"""

import math
from collections import deque
from dataclasses import dataclass

import cv2
import numpy as np

from derain_ros.inference.lens.observation import Observation
from derain_ros.inference.lens.view import View
from derain_ros.inference.rain_score import PRESENCE_THRESHOLD
from derain_ros.utils.arrays import Floats, Pixels

PROBE_INTERVAL_S = 0.24
CONFIRMATION_INTERVAL_S = 0.13  # between the two probes that must both show heavy rain
HOLD_S = 0.9  # the lens stays wet until probes have been dry this long, which bridges a wiper stroke
LIGHT_SCORE_FACTOR = 0.35  # times dry_score: the lowest score at which persistent drops are light rain
WIPE_SCORE_FACTOR = 0.25  # a score below this fraction of a recent one means that the lens was wiped
PERSISTENT_OPACITY = 0.25
MIN_DROP_FRACTION = 0.003  # of the view; confirmed drops on more than this are light rain
MIN_MOTION_LEVEL = 4  # mean luma change around a cell, across the probes, that shows the scene moving
DROP_MEMORY = 0.7  # a confirmed drop's weight is multiplied by this at each probe that misses it
_PROBE_COUNT = 3
_TIME_TOLERANCE_S = 1e-3  # for rounding, where an interval is an exact number of frame periods
_MOTION_WINDOW = (17, 17)  # cells
_DROP_MARGIN = np.ones((7, 7), np.uint8)


@dataclass(frozen=True)
class Thresholds:
    dry_score: float
    wet_score: float
    drop_fraction: float

    @property
    def light_score(self) -> float:
        return LIGHT_SCORE_FACTOR * self.dry_score

    @property
    def moderate_score(self) -> float:
        return (self.dry_score + self.wet_score) / 2

    @classmethod
    def from_sensitivity(cls, dry_score: float, wet_score: float, sensitivity: float) -> "Thresholds":
        """Scale a model's calibrated scores: by 4 at a `sensitivity` of 0, 1 at 0.5, and 1/4 at 1."""
        scale = 16 ** (0.5 - sensitivity)

        def scale_odds(score: float) -> float:  # keeps the result below 1, so that it can be reached
            return score * scale / (1 + score * (scale - 1))

        return cls(scale_odds(dry_score), scale_odds(wet_score), MIN_DROP_FRACTION * scale)


@dataclass(frozen=True)
class _Probe:
    time: float
    score: float
    drops: Pixels | None
    thumbnail: Pixels


class Hold:
    """On with evidence, off once evidence has been absent for HOLD_S. Time without frames does not count."""

    def __init__(self) -> None:
        self.is_on = False
        self.absence_time: float | None = None  # of the first update without evidence

    def update(self, has_evidence: bool, time: float) -> None:
        if has_evidence:
            self.is_on, self.absence_time = True, None
        elif self.absence_time is None:
            self.absence_time = time
        elif time - self.absence_time >= HOLD_S - _TIME_TOLERANCE_S:
            self.is_on = False


class RainDetector:
    """Takes one probe about every PROBE_INTERVAL_S, so that its decisions do not depend on the frame rate."""

    def __init__(self, view: View) -> None:
        self._view = view
        self._probes: deque[_Probe] = deque(maxlen=_PROBE_COUNT)
        self._drop_weights = np.zeros(view.shape, np.float32)
        self._wet = Hold()
        self._heavy = Hold()
        self._is_wiped = False  # suspends the lower thresholds, which dirt on the glass could satisfy
        self.next_probe_time = -math.inf
        self.change_time = 0.0  # of the first probe that shows the rain, or that shows it gone

    @property
    def is_wet(self) -> bool:
        return self._wet.is_on

    def update(self, observation: Observation, time: float, thresholds: Thresholds, was_wet: bool) -> None:
        """Add a probe. `was_wet` selects the lower thresholds of the hysteresis."""
        drops = None
        if observation.water is not None:
            drops = (observation.water > PERSISTENT_OPACITY) & (observation.presence > PRESENCE_THRESHOLD)
        self._probes.append(_Probe(time, observation.score, drops, self._view.thumbnail))
        scores = [probe.score for probe in self._probes]
        drop_fraction = self._track_drops(drops, needs_motion=min(scores) < thresholds.moderate_score)

        is_light = drop_fraction >= thresholds.drop_fraction and min(scores) >= thresholds.light_score
        if is_light or not was_wet:
            self._is_wiped = False
        if observation.score < WIPE_SCORE_FACTOR * max(scores):
            self._is_wiped = True
        if was_wet:
            is_heavy = observation.score >= thresholds.moderate_score
            is_light |= (
                not self._is_wiped
                and drop_fraction >= thresholds.drop_fraction / 2
                and observation.score >= thresholds.light_score / 2
            )
        else:
            is_heavy = min(scores[-2:]) >= thresholds.wet_score
        self._heavy.update(is_heavy, time)
        self._wet.update(is_heavy or is_light, time)
        if self._wet.absence_time is not None:
            self.change_time = self._wet.absence_time
        elif not was_wet:
            self.change_time = list(self._probes)[-_PROBE_COUNT if is_light else -2 :][0].time
        needs_confirmation = not (was_wet or is_heavy) and observation.score >= thresholds.wet_score
        interval_s = CONFIRMATION_INTERVAL_S if needs_confirmation else PROBE_INTERVAL_S
        self.next_probe_time = time + interval_s - _TIME_TOLERANCE_S

    def get_target_strength(self) -> Floats | float:
        """Return 1 for the whole view in heavy rain, 1 around the confirmed drops in light rain, else 0."""
        if not self.is_wet:
            return 0.0
        if self._heavy.is_on:
            return 1.0
        return cv2.dilate((self._drop_weights > 0.1).astype(np.float32), _DROP_MARGIN)

    def _track_drops(self, drops: Pixels | None, needs_motion: bool) -> float:
        """Return the fraction of the view on which this probe sees confirmed drops."""
        self._drop_weights *= DROP_MEMORY
        if drops is None:
            return 0.0
        is_confirmed = drops & (self._drop_weights > 0.1)  # needs no motion, so it survives a stop
        history = [probe.drops for probe in self._probes if probe.drops is not None]
        if len(history) == _PROBE_COUNT:
            change = cv2.absdiff(self._probes[0].thumbnail, self._probes[-1].thumbnail)
            is_moving = cv2.blur(change, _MOTION_WINDOW) >= MIN_MOTION_LEVEL
            is_confirmed |= np.logical_and.reduce(history) & (is_moving | (not needs_motion))
        self._drop_weights[is_confirmed] = 1
        return self._view.compute_fraction(is_confirmed)
