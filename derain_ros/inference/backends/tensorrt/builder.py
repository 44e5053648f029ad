"""Build a serialized engine from an ONNX graph, with one code path for TensorRT 10.3 to 11."""

import logging
from collections.abc import Callable
from functools import cache
from types import ModuleType
from typing import Any

from derain_ros.utils.errors import BackendError, summarize_exception

MIN_VERSION = (10, 3)
MEMORY_HINT = "free some GPU memory, or use a CPU backend"
_INSTALL_HINT = "install TensorRT 10.3 or later (JetPack 6.2 has it; on x86, pip install tensorrt-cu12)"

_log = logging.getLogger(__name__)


def import_tensorrt() -> ModuleType:
    try:
        import tensorrt
    except (ImportError, OSError) as error:  # its wheels load their libraries through ctypes
        raise BackendError(f"TensorRT is missing ({summarize_exception(error)}); {_INSTALL_HINT}") from error
    if tuple(int(part) for part in tensorrt.__version__.split(".")[:2]) < MIN_VERSION:
        raise BackendError(f"TensorRT {tensorrt.__version__} is too old; {_INSTALL_HINT}")
    return tensorrt


@cache
def get_logger(trt: ModuleType) -> Any:
    """Return the process's one logger. TensorRT reports the cause of a failure only through it."""

    class Logger(trt.ILogger):  # type: ignore[name-defined]
        def __init__(self) -> None:
            trt.ILogger.__init__(self)
            self.first_error = ""

        def log(self, severity: Any, message: str) -> None:
            _log.debug("%s", message)
            if int(severity) <= int(trt.ILogger.ERROR):
                self.first_error = self.first_error or " ".join(message.split())

    return Logger()


def pop_logged_error(trt: ModuleType) -> str:
    """Return the first error logged since the previous call. Later errors are its consequences."""
    logger = get_logger(trt)
    reason, logger.first_error = logger.first_error, ""
    return reason


def make_backend_error(trt: ModuleType, action: str, hint: str) -> BackendError:
    """Return the exception for a TensorRT call that has just returned None or False."""
    return BackendError(f"TensorRT cannot {action}: {pop_logged_error(trt) or 'no error was logged'}; {hint}")


def create_with_logger(trt: ModuleType, factory: Callable[[Any], Any]) -> Any:
    """Construct `trt.Builder` or `trt.Runtime`. Their bindings raise TypeError if CUDA fails to start."""
    pop_logged_error(trt)
    try:
        return factory(get_logger(trt))
    except TypeError as error:
        hint = "install the TensorRT build for this driver's CUDA version (tensorrt-cu12 before driver 580)"
        raise make_backend_error(trt, "initialize", hint) from error


def build_plan(trt: ModuleType, graph: bytes, workspace_size: int) -> bytes:
    """Compile a graph of static shapes. Each layer runs in the precision that the graph gives it.

    `workspace_size`, a power of two, limits the scratch memory of a layer, in bytes.
    """
    builder = create_with_logger(trt, trt.Builder)
    strongly_typed = getattr(trt.NetworkDefinitionCreationFlag, "STRONGLY_TYPED", None)
    network = builder.create_network(0 if strongly_typed is None else 1 << int(strongly_typed))
    parser = trt.OnnxParser(network, get_logger(trt))
    if not parser.parse(graph):
        error = parser.get_error(0)
        raise BackendError(
            f"TensorRT cannot parse the model's {error.node_operator() or 'graph'}: "
            f"{' '.join(error.desc().split())}; export the model without that operator, or use a CPU backend"
        )
    config = builder.create_builder_config()
    config.clear_flag(trt.BuilderFlag.TF32)  # otherwise fp32 layers multiply with a 10-bit mantissa
    # Both default to most of the device's memory, which on a Jetson is the vehicle's RAM.
    config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, workspace_size)
    config.set_memory_pool_limit(trt.MemoryPoolType.TACTIC_DRAM, 2 * workspace_size)
    plan = builder.build_serialized_network(network, config)
    if plan is None:
        raise make_backend_error(trt, "build an engine", MEMORY_HINT)
    return bytes(plan)
