"""Timing and table output that the benchmarks share."""

import time
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

MIN_SAMPLE_COUNT = 3


class Timing(NamedTuple):
    median_ms: float
    p99_ms: float


def summarize_durations(durations_s: Sequence[float]) -> Timing:
    median, p99 = np.percentile(durations_s, [50, 99]) * 1000
    return Timing(float(median), float(p99))


def sample_durations(call: Callable[[], object], duration_s: float) -> list[float]:
    """After one warm-up call, repeat `call` for about `duration_s`; return the seconds of each repetition."""
    call()
    samples: list[float] = []
    deadline = time.perf_counter() + duration_s
    while len(samples) < MIN_SAMPLE_COUNT or time.perf_counter() < deadline:
        start = time.perf_counter()
        call()
        samples.append(time.perf_counter() - start)
    return samples


def measure_latency(call: Callable[[], object], duration_s: float = 2.0) -> Timing:
    return summarize_durations(sample_durations(call, duration_s))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a Markdown table, each row as soon as it is measured."""
    print(f"\n| {' | '.join(header)} |\n{'|---' * len(header)}|")
    for row in rows:
        cells = (f"{cell:.1f}" if isinstance(cell, float) else str(cell) for cell in row)
        print(f"| {' | '.join(cells)} |", flush=True)
