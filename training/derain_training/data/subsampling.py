"""Select a bounded, evenly spaced subset of a sequence."""

from collections.abc import Sequence
from typing import TypeVar

Item = TypeVar("Item")


def select_evenly(items: Sequence[Item], max_count: int) -> list[Item]:
    count = min(len(items), max_count)
    return [items[index * len(items) // count] for index in range(count)]
