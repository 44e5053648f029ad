"""The settings of one camera's stream, which the Python API, the node and the command line share."""

import dataclasses
import os
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

from derain_ros.utils.errors import SettingsError

MODES = ("derain", "monitor")


@dataclass(frozen=True)
class StreamSettings:
    """Validated on construction. The file at `ignore_mask_path` is read by the stream that uses it."""

    mode: str = "derain"  # "monitor" reports the lens state and changes no pixel
    sensitivity: float = 0.5  # 0 to 1; a higher value reacts to lighter rain
    ignore_mask_path: str = ""  # an image whose non-zero pixels are never changed or counted
    bit_depth: int = 0  # significant bits of 16-bit samples, 9 to 16; 0 estimates them
    enabled: bool = True  # False runs no inference: frames pass through and the lens state is "unknown"

    def __post_init__(self) -> None:
        if self.mode not in MODES:
            raise SettingsError(f"mode is {self.mode!r}; expected {' or '.join(MODES)}")
        if not (_is_number(self.sensitivity, Real) and 0 <= self.sensitivity <= 1):
            raise SettingsError(f"sensitivity is {self.sensitivity!r}; expected a number from 0 to 1")
        if not (_is_number(self.bit_depth, Integral) and self.bit_depth in (0, *range(9, 17))):
            raise SettingsError(f"bit_depth is {self.bit_depth!r}; expected 9 to 16, or 0 to estimate it")
        if not isinstance(self.enabled, bool):
            raise SettingsError(f"enabled is {self.enabled!r}; expected true or false")
        path = "" if self.ignore_mask_path is None else self.ignore_mask_path
        if not isinstance(path, str | os.PathLike):
            raise SettingsError(f"ignore_mask_path is {path!r}; expected the path of an image")
        object.__setattr__(self, "ignore_mask_path", os.fspath(path))

    def replace(self, **changes: Any) -> "StreamSettings":
        """Return a validated copy with `changes` applied."""
        names = [field.name for field in dataclasses.fields(self)]
        for name in changes:
            if name not in names:
                raise SettingsError(f"{name} is not a stream setting; expected one of {', '.join(names)}")
        return dataclasses.replace(self, **changes)


def _is_number(value: object, kind: type) -> bool:
    return isinstance(value, kind) and not isinstance(value, bool)
