"""Remove raindrops and rain streaks from camera frames, and report the condition of the lens."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from derain_ros.utils.errors import BackendError, DerainError, FrameError, ModelError, SettingsError

if TYPE_CHECKING:
    from derain_ros.inference.derainer import Derainer
    from derain_ros.inference.result import LensReport, Result
    from derain_ros.inference.settings import StreamSettings
    from derain_ros.inference.stream import Stream

__all__ = [
    "BackendError",
    "DerainError",
    "Derainer",
    "FrameError",
    "LensReport",
    "ModelError",
    "Result",
    "SettingsError",
    "Stream",
    "StreamSettings",
]

# Imported on first use, so that `derain --help` and launch files do not wait for NumPy and OpenCV.
_LAZY_MODULES = {
    "Derainer": "derainer",
    "LensReport": "result",
    "Result": "result",
    "Stream": "stream",
    "StreamSettings": "settings",
}


def __getattr__(name: str) -> Any:
    if name in _LAZY_MODULES:
        return getattr(import_module(f"derain_ros.inference.{_LAZY_MODULES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
