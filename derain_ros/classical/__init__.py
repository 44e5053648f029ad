"""Rain-streak removal that needs no weights: discriminative sparse coding and its two baselines.

These are offline tools (docs/streaks.md). Each method is imported only when it is chosen.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING

from derain_ros.utils.errors import DerainError

if TYPE_CHECKING:
    from derain_ros.inference.result import Result
    from derain_ros.utils.arrays import Pixels

METHODS = ("dsc", "kang", "kim")


def processor(name: str) -> Callable[[Pixels], Result]:
    """The named method as a function like `Derainer.process`: H×W×3 uint8 RGB in, a `Result` out."""
    if name not in METHODS:
        raise DerainError(f"unknown method {name!r}; choose {', '.join(METHODS)}")
    from derain_ros.classical.result import process_frame

    return partial(process_frame, import_module(f"{__name__}.{name}").derain_image)
