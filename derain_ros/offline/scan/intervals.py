"""Turn one camera's sampled lens states into intervals."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise

from derain_ros.inference.clock import MAX_GAP_S

_GAP_FACTOR = 3  # a step of this many typical steps between samples is a dropout
_RESIDUAL_COVERAGE = 0.1  # of the peak; less than this in the last samples means that the rain has ended


@dataclass
class Sample:
    time_s: float
    state: str
    coverage: float
    detection_delay_s: float = 0.0
    thumbnail: bytes = field(default=b"", repr=False)  # JPEG; only some samples have one


@dataclass
class Interval:
    state: str
    start_s: float
    end_s: float
    peak_coverage: float = 0.0
    thumbnail: bytes = field(default=b"", repr=False)


def get_typical_step(samples: Sequence[Sample]) -> float:
    steps = [after.time_s - before.time_s for before, after in pairwise(samples)]
    return statistics.median_low(steps) if steps else 0.0


def build_intervals(samples: Sequence[Sample], end_s: float, *, is_continuous: bool = True) -> list[Interval]:
    """Return intervals that tile the recording, 0 to `end_s`. A period without frames is "unknown".

    In a continuous recording the state changes halfway between two samples; a still image lasts until the
    next one.
    """
    step = get_typical_step(samples)
    max_step = max(MAX_GAP_S, _GAP_FACTOR * step)
    intervals: list[Interval] = []
    peaks: list[Sample | None] = []

    def extend(state: str, until_s: float, sample: Sample | None = None) -> None:
        if not intervals or intervals[-1].state != state:
            intervals.append(Interval(state, intervals[-1].end_s if intervals else 0.0, until_s))
            peaks.append(None)
        interval, peak = intervals[-1], peaks[-1]
        interval.end_s = max(until_s, interval.start_s)
        if sample and not math.isnan(sample.coverage):
            interval.peak_coverage = max(interval.peak_coverage, sample.coverage)
        if sample and sample.thumbnail and (peak is None or sample.coverage > peak.coverage):
            peaks[-1], interval.thumbnail = sample, sample.thumbnail

    if samples[0].time_s > max_step:
        extend("unknown", samples[0].time_s)
    next_times = [*(sample.time_s for sample in samples[1:]), end_s]
    for index, (sample, state) in enumerate(zip(samples, _remove_delays(samples), strict=True)):
        next_s, matching_sample = next_times[index], sample if sample.state == state else None
        if next_s - sample.time_s > max_step:
            extend(state, sample.time_s + step / 2, matching_sample)
            extend("unknown", next_s)
        elif is_continuous and index + 1 < len(samples):
            extend(state, (sample.time_s + next_s) / 2, matching_sample)
        else:
            extend(state, next_s, matching_sample)
    return intervals


def _remove_delays(samples: Sequence[Sample]) -> list[str]:
    """Move each change of state back to the sample that first showed it."""
    states = [sample.state for sample in samples]
    for index, (previous, sample) in enumerate(pairwise(samples), 1):
        if sample.state != previous.state:
            change_s = sample.time_s - sample.detection_delay_s - 1e-6
            # The previous state keeps the sample that first reported it, which has its thumbnail.
            while index > 1 and samples[index - 1].time_s >= change_s and states[index - 2] == previous.state:
                index -= 1
                states[index] = sample.state

    # At the end of the recording the stream may still be holding "wet" after the rain has gone.
    start = len(states)
    while start and states[start - 1] == "wet":
        start -= 1
    peak = max((sample.coverage for sample in samples[start:]), default=0.0)
    for index in range(len(states) - 1, start, -1):
        if samples[index].coverage >= _RESIDUAL_COVERAGE * peak:
            break
        states[index] = "clear"
    return states
