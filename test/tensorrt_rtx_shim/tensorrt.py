"""Presents TensorRT-RTX as `tensorrt`. Its license excludes safety-critical use, so this is for tests only.

Put this directory on PYTHONPATH, which the engine build process inherits. RTX_COMPUTE_CAPABILITY names the
member of `ComputeCapability` to build for: CURRENT (the default) needs a GPU, and NONE means all RTX GPUs.
"""

import os

import tensorrt_rtx as rtx
from tensorrt_rtx import *  # noqa: F403

# The backend requires the API of TensorRT 10.3, which TensorRT-RTX has under its own version number.
__version__ = f"10.3.0+rtx.{rtx.__version__}"

_create_default_config = rtx.Builder.create_builder_config


def _create_builder_config(builder):
    config = _create_default_config(builder)
    name = os.environ.get("RTX_COMPUTE_CAPABILITY", "CURRENT")
    if name != "NONE":
        config.num_compute_capabilities = 1
        config.set_compute_capability(getattr(rtx.ComputeCapability, name), 0)
    return config


rtx.Builder.create_builder_config = _create_builder_config
