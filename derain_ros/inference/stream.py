"""Stream: one camera's ordered frames, and the state that they share."""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from derain_ros.imaging.bit_depth import BitDepthEstimator, convert_to_8_bits, estimate_bit_depth
from derain_ros.imaging.color import check_pixels, convert_to_rgb, extract_color_planes
from derain_ros.imaging.residual import apply_rgb_residual
from derain_ros.inference.clock import StreamClock
from derain_ros.inference.lens.ignore_mask import load_ignore_mask
from derain_ros.inference.network_filter import NetworkFilter
from derain_ros.inference.processor_filter import ProcessorFilter, run_contract_1_model
from derain_ros.inference.result import FrameProcessor, LensReport, Result
from derain_ros.inference.session import Session
from derain_ros.inference.settings import StreamSettings
from derain_ros.utils.arrays import Pixels
from derain_ros.utils.errors import FrameError

RainFilter = NetworkFilter | ProcessorFilter


@dataclass(frozen=True, eq=False)
class _Configuration:
    """Replaced as a whole, so that a frame never sees half of a change."""

    settings: StreamSettings
    ignore_mask: Pixels | None
    generation: int  # a change restarts the lens state


class Stream:
    """Derains one camera's frames. `Derainer.open_stream` creates one.

    Call `process` for one frame at a time, in order. `configure` and `skip_frame` never wait for it.
    """

    def __init__(self, method: Session | FrameProcessor, settings: StreamSettings) -> None:
        self.bit_depth_estimator = BitDepthEstimator()
        self.session = method if isinstance(method, Session) else None
        self._method = method
        self._configuration = _Configuration(settings, load_ignore_mask(settings.ignore_mask_path), 0)
        self._clock = StreamClock()
        self._filter: RainFilter | None = None
        self._filter_generation = 0
        self._lock = threading.Lock()

    @classmethod
    def from_processor(cls, process: FrameProcessor, settings: StreamSettings | None = None) -> "Stream":
        """Open a stream on a method that handles each frame alone, such as a classical one."""
        return cls(process, settings or StreamSettings())

    @property
    def settings(self) -> StreamSettings:
        return self._configuration.settings

    def configure(self, **changes: Any) -> None:
        """Change settings from the next frame on. An invalid value raises SettingsError and changes none."""
        old = self._configuration
        settings = old.settings.replace(**changes)
        ignore_mask = old.ignore_mask
        if "ignore_mask_path" in changes:
            ignore_mask = load_ignore_mask(settings.ignore_mask_path)
        is_continuous = (
            settings.enabled == old.settings.enabled
            and settings.bit_depth == old.settings.bit_depth
            and np.array_equal(np.asarray(ignore_mask), np.asarray(old.ignore_mask))
        )
        self._configuration = _Configuration(settings, ignore_mask, old.generation + (not is_continuous))

    def share_cores(self) -> None:
        """Declare, before the first frame, that other streams run at the same time.

        On OpenVINO an inference then takes half of the cores, which costs latency and saves CPU time.
        """
        if self.session:
            self.session.is_concurrent = True

    def prepare(self, height: int, width: int) -> None:
        """Compile the model for this frame size now, and keep it loaded for this stream."""
        if self.session:
            self.session.prepare(height, width)

    def update_bit_depth(self, samples: Pixels) -> int:
        """Return the bit depth of a frame's samples, for a caller that converts them to 8 bits itself."""
        return self._get_bit_depth(samples, self.bit_depth_estimator.update)

    def process(
        self, pixels: Pixels, timestamp: float | None = None, *, order: str = "rgb", derain: bool = True
    ) -> Result:
        """Derain the next frame: uint8 or uint16; mono, or color in channel `order`; with or without alpha.

        `timestamp` is in seconds. `Result.image` has the layout of `pixels`, and is `pixels` if unchanged.
        With `derain` false only the lens state is computed, as in "monitor" mode.
        """
        _check_frame(pixels, order)
        configuration = self._configuration
        settings = configuration.settings
        bit_depth = self.update_bit_depth(pixels)
        if not settings.enabled:
            return Result(pixels, LensReport(), bit_depth=bit_depth)
        with self._lock:
            time = self._clock.advance(timestamp)
            rain_filter = self._get_current_filter()
            if time is None or rain_filter is None or rain_filter.view.frame_shape != pixels.shape[:2]:
                rain_filter = self._create_filter(pixels, configuration.ignore_mask)
                self._filter, self._filter_generation = rain_filter, configuration.generation
            time = time or 0.0
            if report := rain_filter.get_idle_report(time):
                return Result(pixels, report, bit_depth=bit_depth)
            rgb = _convert_frame(pixels, order, bit_depth)
            try:
                result = rain_filter.process(
                    rgb, time, settings.sensitivity, derain and settings.mode == "derain"
                )
            except BaseException:
                self._filter = None  # the frames after a failure must not inherit a stale "clear"
                raise
        return _restore_layout(result, pixels, rgb, order, bit_depth)

    def process_single(self, pixels: Pixels, *, order: str = "rgb", derain: bool = True) -> Result:
        """Like `process`, for a still image: only the settings are shared with other frames."""
        _check_frame(pixels, order)
        configuration = self._configuration
        settings = configuration.settings
        bit_depth = self._get_bit_depth(pixels, estimate_bit_depth)
        if not settings.enabled:
            return Result(pixels, LensReport(), bit_depth=bit_depth)
        rgb = _convert_frame(pixels, order, bit_depth)
        rain_filter = self._create_filter(pixels, configuration.ignore_mask)
        result = rain_filter.process_single(rgb, settings.sensitivity, derain and settings.mode == "derain")
        return _restore_layout(result, pixels, rgb, order, bit_depth)

    def skip_frame(self, timestamp: float | None = None) -> LensReport | None:
        """Return the next frame's report if that frame may be forwarded without being decoded.

        None means that the frame is needed: pass it to `process`, with the same `timestamp`.
        """
        if not self.settings.enabled:
            return LensReport()
        if not self._lock.acquire(blocking=False):
            return None
        try:
            time, rain_filter = self._clock.get_time(timestamp), self._get_current_filter()
            report = None if time is None or rain_filter is None else rain_filter.get_idle_report(time)
            if report:
                self._clock.count_skipped_frame()
            return report
        finally:
            self._lock.release()

    def close(self) -> None:
        """Release the stream's inference session."""
        self._filter = None
        if self.session:
            self.session.close()

    def __enter__(self) -> "Stream":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _create_filter(self, pixels: Pixels, ignore_mask: Pixels | None) -> RainFilter:
        method, (height, width) = self._method, pixels.shape[:2]
        if not isinstance(method, Session):
            return ProcessorFilter(method, height, width, ignore_mask)
        if method.model.contract == 1:
            return ProcessorFilter(partial(run_contract_1_model, method), height, width, ignore_mask)
        return NetworkFilter(method, height, width, ignore_mask)

    def _get_current_filter(self) -> RainFilter | None:
        return self._filter if self._filter_generation == self._configuration.generation else None

    def _get_bit_depth(self, pixels: Pixels, estimate: Callable[[Pixels], int]) -> int:
        if pixels.itemsize == 1:
            return 8
        has_alpha = pixels.ndim == 3 and pixels.shape[2] in (2, 4)
        return self.settings.bit_depth or estimate(pixels[..., :-1] if has_alpha else pixels)


def _check_frame(pixels: Pixels, order: str) -> None:
    check_pixels(pixels)
    if order not in ("rgb", "bgr"):
        raise FrameError(f"order is {order!r}; expected rgb or bgr")


def _convert_frame(pixels: Pixels, order: str, bit_depth: int) -> Pixels:
    return np.ascontiguousarray(
        convert_to_rgb(convert_to_8_bits(extract_color_planes(pixels), bit_depth), order)
    )


def _restore_layout(result: Result, pixels: Pixels, rgb: Pixels, order: str, bit_depth: int) -> Result:
    result.image = (
        apply_rgb_residual(pixels, rgb, result.image, order, bit_depth) if result.changed else pixels
    )
    result.bit_depth = bit_depth
    return result
