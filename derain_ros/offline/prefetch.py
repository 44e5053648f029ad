"""An ordered, bounded `map` on a thread pool, which overlaps inference with decoding and encoding."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

Item = TypeVar("Item")
Output = TypeVar("Output")

PREFETCH_COUNT = 3


def count_usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextmanager
def map_with_prefetch(
    function: Callable[[Item], Output], items: Iterable[Item], thread_count: int = PREFETCH_COUNT
) -> Iterator[Iterator[Output]]:
    """Yield `function(item)` in input order, computed a few items ahead. The caller iterates `items`.

    With `thread_count=1` the calls also run in input order, as a stateful `function` requires.
    """
    pool = ThreadPoolExecutor(thread_count, "derain")

    def iterate_outputs() -> Iterator[Output]:
        pending: deque[Future[Output]] = deque()
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > max(thread_count, PREFETCH_COUNT):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()

    try:
        yield iterate_outputs()
    finally:
        pool.shutdown(cancel_futures=True)
