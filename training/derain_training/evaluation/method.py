"""The deraining method under evaluation."""

from collections.abc import Callable
from typing import NamedTuple

from derain_ros.inference.stream import Stream
from derain_ros.utils.arrays import Pixels

DerainFunction = Callable[[Pixels], Pixels]  # one RGB frame, independently of every other


class Method(NamedTuple):
    description: str
    derain: DerainFunction
    open_stream: Callable[[], Stream]
