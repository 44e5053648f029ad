"""The backends that can execute a model. Each is imported only when it is selected."""

from __future__ import annotations

import os
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from derain_ros.utils.errors import BackendError

if TYPE_CHECKING:
    from derain_ros.inference.backends.base import Backend

# In order of preference for "auto".
_CLASSES = {"tensorrt": "TensorRTBackend", "openvino": "OpenVINOBackend", "onnxruntime": "OnnxRuntimeBackend"}
BACKENDS = tuple(_CLASSES)
PRECISIONS = ("fp32", "fp16", "bf16", "int8")


def get_backend_class(name: str) -> type[Backend]:
    if name not in _CLASSES:
        raise BackendError(f"unknown backend {name!r}; choose auto, {', '.join(BACKENDS)}")
    return getattr(import_module(f"{__name__}.{name}"), _CLASSES[name])


def get_cache_directory() -> Path:
    """Return the directory that holds compiled models between runs."""
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")) / "derain_ros"
