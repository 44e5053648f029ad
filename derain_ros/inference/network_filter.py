"""Derain 8-bit RGB frames with a contract 2 model: the network reports rain, and this module decides."""

import math
from collections.abc import Callable
from functools import partial

import cv2
import numpy as np

from derain_ros.inference.lens.blockage_detector import BlockageDetector
from derain_ros.inference.lens.observation import Observation
from derain_ros.inference.lens.rain_detector import RainDetector, Thresholds
from derain_ros.inference.lens.view import View
from derain_ros.inference.result import LensReport, Result, add_detection_delay, restore_pixels
from derain_ros.inference.session import Outputs, Session
from derain_ros.model import BLOCKED, IMAGE, MASK, PRESENCE, RAIN
from derain_ros.utils.arrays import Floats, Pixels

FADE_S = 0.3
OPACITY_EXPONENT = 1.5  # `rain` overstates the faint rim of a defocused drop; fitted on rendered drops
_ENCODER_MAPS = (PRESENCE, BLOCKED)
_MAPS = (*_ENCODER_MAPS, RAIN)
_ALL_OUTPUTS = (*_MAPS, IMAGE, MASK)


class NetworkFilter:
    """The state of an uninterrupted sequence of frames of one size."""

    def __init__(self, session: Session, height: int, width: int, ignore_mask: Pixels | None) -> None:
        self._session = session
        self._geometry = geometry = session.get_geometry(height, width)
        patch_size = geometry.network_size[0] // geometry.patch_grid_size[0]
        self._block_side = geometry.multiple // patch_size
        self.view = View(
            height, width, patch_size * geometry.downscale_factor, ignore_mask, detect_border=True
        )
        self._rain_detector = RainDetector(self.view)
        self._blockage_detector = BlockageDetector(self.view)
        self._strength: Floats = np.zeros(self.view.shape, np.float32)
        self._is_wet = self._is_suspect = self._was_featureless = False
        self._last_time = -math.inf
        self._report = LensReport()

    def get_idle_report(self, time: float) -> LensReport | None:
        """Return the last report if the frame at `time` needs no inference."""
        return None if self._is_wet or time >= self._rain_detector.next_probe_time else self._report

    def process(self, rgb: Pixels, time: float, sensitivity: float, derain: bool) -> Result:
        """Derain the next frame. The state does not depend on `derain`, so monitoring reports the same."""
        thresholds = self._get_thresholds(sensitivity)
        is_probe = time >= self._rain_detector.next_probe_time
        if is_probe:
            self._was_featureless = self.view.is_featureless
            self.view.update(rgb, time)
        network_frame = self.view.fill_border(rgb)
        if not self._is_wet:
            self._update_detectors(self._probe_dry_frame(network_frame, thresholds), time, thresholds)
            is_probe = False
            if not self._rain_detector.is_wet:
                self._last_time = time
                report = self.view.make_report(False, None, self._blockage_detector.blocked_cells)
                return Result(rgb, self._record_report(report, time))
            self._is_wet = True

        outputs = self._session.run(network_frame, self._fade_gate(time), _ALL_OUTPUTS if derain else _MAPS)
        observation = self._observe(outputs)
        if is_probe:
            self._update_detectors(observation, time, thresholds)
        self._is_wet = self._rain_detector.is_wet or bool(self._strength.any())
        result = self._make_result(rgb, outputs, observation, self._is_wet)
        result.report = self._record_report(result.report, time)
        return result

    def process_single(self, rgb: Pixels, sensitivity: float, derain: bool) -> Result:
        """Derain a frame alone, at a strength that ramps from `dry_score` to `wet_score`."""
        thresholds = self._get_thresholds(sensitivity)
        self.view.update(rgb, 0.0)
        observation: Observation | None = None

        def is_wet(maps: Outputs) -> bool:
            nonlocal observation
            observation = self._observe(maps)
            return observation.score > thresholds.dry_score

        outputs = self._session.run(
            self.view.fill_border(rgb), None, _ALL_OUTPUTS if derain else _MAPS, is_wet
        )
        observation = observation or self._observe(outputs)
        self._blockage_detector.update(observation.is_blocked, 0.0)
        if observation.score <= thresholds.dry_score:
            return self._make_result(rgb, outputs, observation, is_wet=False)
        if derain and observation.score < thresholds.wet_score:
            strength = (observation.score - thresholds.dry_score) / (
                thresholds.wet_score - thresholds.dry_score
            )
            outputs[IMAGE] = cv2.addWeighted(outputs[IMAGE], strength, rgb, 1 - strength, 0)
            outputs[MASK] = np.ceil(outputs[MASK] * strength).astype(np.uint8)
        return self._make_result(rgb, outputs, observation, is_wet=True)

    def _record_report(self, report: LensReport, time: float) -> LensReport:
        is_covered = self._was_featureless or self.view.is_featureless
        change_times = {
            "dark": time,
            "frozen": self.view.last_change_time,
            "blocked": time if is_covered else self._blockage_detector.get_change_time(),
            "wet": self._rain_detector.change_time,
        }
        self._report = add_detection_delay(report, self._report, time, change_times)
        return self._report

    def _get_thresholds(self, sensitivity: float) -> Thresholds:
        model = self._session.model
        return Thresholds.from_sensitivity(model.dry_score, model.wet_score, sensitivity)

    def _observe(self, outputs: Outputs) -> Observation:
        return Observation.from_outputs(outputs, self.view, self._block_side)

    def _probe_dry_frame(self, rgb: Pixels, thresholds: Thresholds) -> Observation:
        """Run the encoder alone, unless it suspects rain, whose position only the decoder gives."""
        observation = self._observe(self._session.run(rgb, 0, _MAPS if self._is_suspect else _ENCODER_MAPS))
        self._is_suspect = observation.score >= thresholds.light_score
        if self._is_suspect and observation.water is None:
            return self._observe(self._session.run(rgb, 0, _MAPS))
        return observation

    def _update_detectors(self, observation: Observation, time: float, thresholds: Thresholds) -> None:
        self._rain_detector.update(observation, time, thresholds, self._is_wet)
        self._blockage_detector.update(observation.is_blocked, time)

    def _fade_gate(self, time: float) -> Pixels:
        """Move each cell's strength toward its target, and return it as the network's `gate`."""
        # The first step after a dry period is as long as the probe interval unless it is limited here.
        elapsed = time - self._last_time
        step = (
            elapsed / FADE_S if self._strength.any() or math.isinf(elapsed) else min(elapsed / FADE_S, 0.25)
        )
        self._last_time = time
        target = self._rain_detector.get_target_strength()
        self._strength = np.clip(np.float32(target), self._strength - step, self._strength + step)
        gate = np.zeros(self._geometry.patch_grid_size, np.uint8)
        gate[: self.view.shape[0], : self.view.shape[1]] = cv2.convertScaleAbs(self._strength, alpha=255)
        return gate

    def _make_result(self, rgb: Pixels, outputs: Outputs, observation: Observation, is_wet: bool) -> Result:
        view, water = self.view, observation.water
        opacity = water**OPACITY_EXPONENT if is_wet and water is not None else None
        report = view.make_report(is_wet, opacity, self._blockage_detector.blocked_cells)
        make_probability = (
            None if water is None else partial(_upsample_water, water, view, view.ignored_pixels)
        )
        mask = outputs.get(MASK)
        if not is_wet or mask is None or not self._geometry.crop_grid(mask).any():
            return Result(rgb, report, None, make_probability)
        make_mask: Callable[[], Pixels] = partial(self._geometry.upsample_mask, mask)
        result = Result(outputs[IMAGE], report, make_mask, make_probability)
        is_blocked = observation.is_blocked
        if self._blockage_detector.blocked_cells is not None:
            is_blocked = is_blocked | self._blockage_detector.blocked_cells
        blocked_pixels = view.expand_cells(is_blocked * np.uint8(255)) if is_blocked.any() else None
        return restore_pixels(result, rgb, view.ignored_pixels, view.border_pixels, blocked_pixels)


def _upsample_water(water: Floats, view: View, ignored_pixels: Pixels | None) -> Pixels:
    probability = view.expand_cells(cv2.convertScaleAbs(water, alpha=255))
    return probability if ignored_pixels is None else cv2.subtract(probability, ignored_pixels)
