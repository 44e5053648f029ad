"""A camera's `Stream` on its own inference thread, behind a watchdog."""

import math
import queue
import threading
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any

from derain_ros.imaging.bit_depth import BitDepthEstimator
from derain_ros.imaging.color import extract_color_planes
from derain_ros.inference.backends.selector import BackendStatus
from derain_ros.inference.derainer import Derainer
from derain_ros.inference.result import LensReport, Result
from derain_ros.inference.settings import StreamSettings
from derain_ros.inference.stream import Stream
from derain_ros.streaming.model_loader import ModelLoader
from derain_ros.streaming.scheduler import FrameScheduler
from derain_ros.streaming.watchdog import BypassKind, BypassReason, FrameSize, Watchdog
from derain_ros.utils.arrays import Pixels
from derain_ros.utils.errors import summarize_exception

_DISABLED = BypassReason(BypassKind.DISABLED, "the enabled parameter is false")
_SIZE_CHANGED = BypassReason(BypassKind.COMPILING, "the frame size changes faster than the model compiles")


@dataclass
class _Job:
    derainer: Derainer
    size: FrameSize
    process: Callable[[Stream], Result]
    outcome: Result | BypassReason | None = None
    inference_s: float = math.nan


class GuardedStream:
    """`process` returns within the timeout and does not raise: failing a result, the frame passes through.

    The camera's thread calls `start_frame`, then `skip_frame` or `process`. `configure` and `bypass_reason`
    are for any thread. The scheduler's condition guards the watchdog and `_job`.
    """

    def __init__(
        self,
        loader: ModelLoader,
        scheduler: FrameScheduler[Any],
        settings: StreamSettings,
        timeout_ms: int,
        shares_cores: bool = False,
    ) -> None:
        self.frame_bypass_reason: BypassReason | None = None  # why the current frame passed through
        self.frame_inference_s = math.nan
        self.settings = settings
        self._loader, self._scheduler = loader, scheduler
        self._shares_cores = shares_cores
        self._condition = scheduler.condition
        self._watchdog = Watchdog(timeout_ms)
        self._stream: Stream | None = None
        self._compiled_size: FrameSize | None = None
        self._job: _Job | None = None  # set while the inference thread is busy
        self._jobs: queue.SimpleQueue[_Job | None] = queue.SimpleQueue()
        self._bit_depth_estimator = BitDepthEstimator()  # the stream's own is out of reach during a bypass
        self._frame_start_time = self._receive_time = self._stamp_receive_time = 0.0
        self._stamp = math.nan
        self.thread = threading.Thread(target=self._run_jobs, name="inference", daemon=True)

    @property
    def bypass_reason(self) -> BypassReason | None:
        """Why every frame passes through at present, or None."""
        if not self.settings.enabled:
            return _DISABLED
        return self._watchdog.bypass_reason if self._loader.derainer else self._loader.bypass_reason

    @property
    def backend_status(self) -> BackendStatus | None:
        """The backend of this camera's latest inference; None until the model has loaded."""
        reporter = self._stream.session if self._stream else self._loader.derainer
        return reporter.status if reporter else None

    def configure(self, settings: StreamSettings, timeout_ms: int) -> None:
        with self._condition:
            self.settings, self._watchdog.timeout_ms = settings, timeout_ms
            self._condition.notify_all()

    def stop(self) -> None:
        self._jobs.put(None)

    def start_frame(self, receive_time: float) -> None:
        self._frame_start_time, self._receive_time = time.monotonic(), receive_time
        self.frame_bypass_reason, self.frame_inference_s = None, math.nan

    def skip_frame(self, timestamp: float | None = None) -> LensReport | None:
        with self._condition:
            if reason := self.bypass_reason:
                if reason.kind is BypassKind.STALLED and not self._job:
                    return None  # the probe needs a decoded frame
                self.frame_bypass_reason = reason
                return LensReport()
            if self._job or not self._stream or self._stream.settings != self.settings:
                return None
        return self._stream.skip_frame(self._get_stream_time(timestamp))

    def process(
        self, pixels: Pixels, timestamp: float | None = None, *, order: str = "rgb", derain: bool = True
    ) -> Result:
        stream_time = self._get_stream_time(timestamp)
        bit_depth = self._estimate_bit_depth(pixels)
        outcome = self._run_with_timeout(
            (pixels.shape[0], pixels.shape[1]),
            lambda stream: stream.process(pixels, stream_time, order=order, derain=derain),
        )
        if isinstance(outcome, Result):
            return outcome
        self.frame_bypass_reason = outcome
        return Result(pixels, LensReport(), bit_depth=bit_depth)

    def _run_with_timeout(
        self, size: FrameSize, process: Callable[[Stream], Result]
    ) -> Result | BypassReason:
        with self._condition:
            derainer = self._loader.derainer
            if not self.settings.enabled or not derainer:
                return self._loader.bypass_reason if self.settings.enabled else _DISABLED
            if failure := self._watchdog.get_compile_failure(size):
                return failure
            job = _Job(derainer, size, process)
            if not self._job:
                needs_compile = size != self._compiled_size
                if not self._watchdog.may_start_job(needs_compile, self._frame_start_time):
                    return self._watchdog.bypass_reason or _SIZE_CHANGED
                self._job = job
                self._watchdog.start_job(size, needs_compile, self._frame_start_time)
                self._jobs.put(job)
            while not job.outcome:
                remaining_s = self._watchdog.check_timeout(self._scheduler.is_full)
                if reason := _DISABLED if self._scheduler.is_stopped else self.bypass_reason:
                    return reason
                if self._job is not job:  # `enabled` was toggled while an earlier frame waited
                    return _DISABLED
                self._condition.wait(remaining_s)
            self.frame_inference_s = job.inference_s
            return job.outcome

    def _run_jobs(self) -> None:
        for job in iter(self._jobs.get, None):
            try:
                outcome = self._run_job(job)
            except Exception as error:  # the frame must be published whatever the failure
                detail = f"inference failed ({summarize_exception(error)})"
                outcome = BypassReason(BypassKind.INFERENCE_FAILED, detail)
            with self._condition:
                job.outcome, self._job = outcome, None
                self._watchdog.finish_job()
                self._condition.notify_all()

    def _run_job(self, job: _Job) -> Result | BypassReason | None:
        settings = self.settings
        if not (stream := self._stream):
            stream = self._stream = job.derainer.open_stream(**asdict(settings))
            if self._shares_cores:
                stream.share_cores()
        if stream.settings != settings:
            stream.configure(**dict(asdict(settings).items() - asdict(stream.settings).items()))
        if job.size != self._compiled_size:
            try:
                stream.prepare(*job.size)
            except Exception as error:
                with self._condition:
                    return self._watchdog.fail_compile(summarize_exception(error))
            with self._condition:
                self._compiled_size = job.size
                if not self._watchdog.finish_compile():
                    return None
        start_time = time.perf_counter()
        result = job.process(stream)
        job.inference_s = time.perf_counter() - start_time
        return result

    def _estimate_bit_depth(self, pixels: Pixels) -> int:
        if pixels.itemsize == 1:
            return 8
        return self.settings.bit_depth or self._bit_depth_estimator.update(extract_color_planes(pixels))

    def _get_stream_time(self, timestamp: float | None) -> float:
        """Return the stamp, advanced by the steady clock for as long as the driver repeats it."""
        stamp = timestamp or 0.0
        if stamp != self._stamp:
            self._stamp, self._stamp_receive_time = stamp, self._receive_time
        return stamp + (self._receive_time - self._stamp_receive_time)
