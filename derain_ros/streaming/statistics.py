"""Event counts and timings of one camera's frames."""

import math
import threading
import time
from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto

import numpy as np

WINDOW_SNAPSHOT_COUNT = 3  # rates and percentiles cover the time since this many snapshots ago
MAX_SAMPLE_COUNT = 1000


class Event(Enum):
    RECEIVED = auto()
    LOST = auto()  # in transport, as reported by DDS
    DROPPED = auto()  # by the scheduler
    MALFORMED = auto()
    BUFFERED = auto()  # a video packet that gave no frame
    PROCESSED = auto()  # published, or only inspected because no output has a subscriber
    PASSED_THROUGH = auto()
    PUBLISHED = auto()
    COMPLETED = auto()  # the node is done with a received frame, whatever became of it


@dataclass(frozen=True)
class StatisticsSnapshot:
    total_counts: Counter[Event]  # since the start
    recent_counts: Counter[Event]  # within the window
    causes: dict[Event, object]  # the last cause of each event since the previous snapshot
    window_s: float
    latency_median_ms: float
    latency_p99_ms: float
    inference_median_ms: float

    def get_rate(self, event: Event) -> float:
        return self.recent_counts[event] / self.window_s


class FrameStatistics:
    """Thread-safe."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._lock = threading.Lock()
        self._total_counts: Counter[Event] = Counter()
        self._causes: dict[Event, object] = {}
        self._history = deque([(clock(), self._total_counts.copy())], maxlen=WINDOW_SNAPSHOT_COUNT)
        self._samples: deque[tuple[float, float, float]] = deque(maxlen=MAX_SAMPLE_COUNT)

    def count_event(self, event: Event, cause: object = None, count: int = 1) -> None:
        with self._lock:
            self._total_counts[event] += count
            self._causes[event] = cause

    def record_output(self, latency_s: float, inference_s: float) -> None:
        """Count a published frame. `inference_s` is NaN if the frame did not go through the stream."""
        with self._lock:
            self._total_counts[Event.PUBLISHED] += 1
            self._samples.append((self._clock(), latency_s * 1000, inference_s * 1000))

    def get_total_counts(self) -> Counter[Event]:
        with self._lock:
            return self._total_counts.copy()

    def take_snapshot(self) -> StatisticsSnapshot:
        with self._lock:
            now, total_counts = self._clock(), self._total_counts.copy()
            start_time, start_counts = self._history[0]
            self._history.append((now, total_counts))
            causes, self._causes = self._causes, {}
            samples = [sample for sample in self._samples if sample[0] >= start_time]
        _, latency_ms, inference_ms = np.array(samples).reshape(-1, 3).T
        return StatisticsSnapshot(
            total_counts,
            total_counts - start_counts,
            causes,
            now - start_time,
            _compute_percentile(latency_ms, 50),
            _compute_percentile(latency_ms, 99),
            _compute_percentile(inference_ms, 50),
        )


def _compute_percentile(values: np.ndarray, percent: float) -> float:
    measured = np.sort(values[~np.isnan(values)])
    return float(measured[round((measured.size - 1) * percent / 100)]) if measured.size else math.nan
