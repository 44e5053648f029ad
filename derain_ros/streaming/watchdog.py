"""One camera's watchdog: a state machine that decides when a frame stops waiting for inference.

    IDLE       a job starts                         -> COMPILING (new frame size) or INFERRING
    COMPILING  the compile ends                     -> INFERRING
    COMPILING  the deadline, or the queue is full   -> COMPILING_IN_BACKGROUND -> IDLE when it ends
    INFERRING  the inference ends                   -> IDLE
    INFERRING  the deadline                         -> STALLED
    STALLED    a probe ends before its deadline     -> IDLE

Frames pass through in COMPILING_IN_BACKGROUND and STALLED. A probe is an inference on a frame that has
already passed through. A probe or a compile that no frame benefited from is followed by a backoff, which
leaves the CPU to the other cameras. The class starts no thread and takes no lock.
"""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto

FrameSize = tuple[int, int]  # height and width

DEADLINE_FRACTION = 0.9  # of timeout_ms; the remainder is for encoding and publishing the unchanged frame
CACHE_LOOKUP_TIME_S = 0.05  # a compile that takes longer is not a lookup of a cached model
COMPILE_RETRY_DELAY_S = 10.0
BACKOFF_FACTOR = 3  # times the duration of the job that caused the backoff
MAX_BACKOFF_S = 5.0


class BypassKind(Enum):
    DISABLED = auto()
    LOADING = auto()
    COMPILING = auto()
    LOAD_FAILED = auto()
    COMPILE_FAILED = auto()
    INFERENCE_FAILED = auto()
    STALLED = auto()


@dataclass(frozen=True)
class BypassReason:
    """Why a frame passes through without inference."""

    kind: BypassKind
    detail: str

    @property
    def is_error(self) -> bool:
        return self.kind not in (BypassKind.DISABLED, BypassKind.LOADING, BypassKind.COMPILING)


class State(Enum):
    IDLE = auto()
    COMPILING = auto()
    INFERRING = auto()
    COMPILING_IN_BACKGROUND = auto()
    STALLED = auto()


class Watchdog:
    def __init__(self, timeout_ms: int, clock: Callable[[], float] = time.monotonic) -> None:
        self.timeout_ms = timeout_ms
        self.state = State.IDLE
        self._clock = clock
        self._frame_start_time = self._job_start_time = 0.0
        self._size: FrameSize = (0, 0)
        self._is_probe = False
        self._backoff_end_time = -math.inf
        self._compile_failures: dict[FrameSize, tuple[float, BypassReason]] = {}  # with their expiry times

    @property
    def bypass_reason(self) -> BypassReason | None:
        """Why every frame passes through in the current state, or None if frames wait for inference."""
        if self.state is State.STALLED:
            detail = f"inference has stalled: a frame takes longer than timeout_ms ({self.timeout_ms})"
            return BypassReason(BypassKind.STALLED, detail)
        if self.state is State.COMPILING_IN_BACKGROUND:
            height, width = self._size
            return BypassReason(BypassKind.COMPILING, f"the model is being compiled for {width}×{height}")
        return None

    def may_start_job(self, needs_compile: bool, frame_start_time: float) -> bool:
        """False during a backoff, and for a probe whose frame has used up the timeout in decoding."""
        now = self._clock()
        if self.state is State.STALLED:
            return self._backoff_end_time <= now < self._get_deadline(frame_start_time)
        return not needs_compile or self._backoff_end_time <= now

    def start_job(self, size: FrameSize, needs_compile: bool, frame_start_time: float) -> None:
        """The deadline counts from `frame_start_time`, so it includes the frame's decoding."""
        self._size, self._frame_start_time, self._job_start_time = size, frame_start_time, self._clock()
        self._is_probe = self.state is State.STALLED
        self._backoff_end_time = -math.inf
        if self.state is State.IDLE:
            self.state = State.COMPILING if needs_compile else State.INFERRING

    def finish_compile(self) -> bool:
        """Return whether the job goes on to inference: its frame is still waiting, or it is a probe."""
        if self.state is State.COMPILING:
            self.state = State.INFERRING
        return self.state is not State.COMPILING_IN_BACKGROUND

    def fail_compile(self, cause: str) -> BypassReason:
        reason = BypassReason(BypassKind.COMPILE_FAILED, f"the model did not compile ({cause})")
        self._compile_failures[self._size] = self._clock() + COMPILE_RETRY_DELAY_S, reason
        return reason

    def finish_job(self) -> None:
        now = self._clock()
        is_still_stalled = self.state is State.STALLED and now >= self._get_deadline(self._frame_start_time)
        if self.state is State.COMPILING_IN_BACKGROUND or (is_still_stalled and self._is_probe):
            self._backoff_end_time = now + min(BACKOFF_FACTOR * (now - self._job_start_time), MAX_BACKOFF_S)
        if not is_still_stalled:
            self.state = State.IDLE

    def get_compile_failure(self, size: FrameSize) -> BypassReason | None:
        """Return the failure of a compile for `size` in the last COMPILE_RETRY_DELAY_S, if there was one."""
        now = self._clock()
        self._compile_failures = {
            key: entry for key, entry in self._compile_failures.items() if entry[0] > now
        }
        return self._compile_failures[size][1] if size in self._compile_failures else None

    def check_timeout(self, is_queue_full: bool) -> float:
        """Apply the timed transitions. Return the seconds that the frame may still wait; 0 if it may not."""
        if self.state not in (State.COMPILING, State.INFERRING):
            return 0.0
        deadline = self._get_deadline(self._frame_start_time)
        if self.state is State.COMPILING and is_queue_full:  # the next frame to arrive would drop one
            deadline = min(deadline, self._job_start_time + CACHE_LOOKUP_TIME_S)
        remaining = deadline - self._clock()
        if remaining > 0:
            return remaining
        self.state = State.COMPILING_IN_BACKGROUND if self.state is State.COMPILING else State.STALLED
        return 0.0

    def _get_deadline(self, frame_start_time: float) -> float:
        return frame_start_time + DEADLINE_FRACTION * self.timeout_ms / 1000
