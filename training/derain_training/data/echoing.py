"""Data echoing: each loaded batch serves several steps, which keeps a GPU busy beside a slow loader."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

ECHO_LAG = 32  # new batches between two uses of one batch

Batch = TypeVar("Batch")


def echo_batches(load: Callable[[range], Iterable[Batch]], steps: range, echo_count: int) -> Iterator[Batch]:
    """Yield a batch for each step, each one `echo_count` times. The choice depends on the step alone."""
    history = (echo_count - 1) * ECHO_LAG
    indices = range(max(0, steps.start // echo_count - history), (steps.stop - 1) // echo_count + 1)
    loaded = zip(indices, load(indices), strict=True)
    cache: dict[int, Batch] = {}
    for step in steps:
        newest, echo_index = divmod(step, echo_count)
        while newest not in cache:
            index, cache[index] = next(loaded)
            cache.pop(index - history - 1, None)
        yield cache[max(0, newest - echo_index * ECHO_LAG)]
