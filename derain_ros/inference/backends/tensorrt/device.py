"""Find a CUDA device, make its context current, and free resources inside that context."""

import traceback
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any, Generic, TypeVar

from derain_ros.utils.errors import BackendError, summarize_exception

DEVICES = Path("/dev")
_DEVICE_FILES = ("nvidia[0-9]*", "nvgpu", "nvhost-gpu")  # a discrete GPU; a Jetson Orin; an older Jetson

_T = TypeVar("_T")
_R = TypeVar("_R")


def is_gpu_present() -> bool:
    """Return whether an NVIDIA device file exists. This loads no library, so it works without TensorRT."""
    return any(any(DEVICES.glob(pattern)) for pattern in _DEVICE_FILES)


def import_cuda() -> ModuleType:
    """Import and initialize PyCUDA's driver API. Without a driver, TensorRT can crash the process."""
    try:
        import pycuda.driver as cuda
    except ImportError as error:
        raise BackendError(
            f"PyCUDA does not load ({summarize_exception(error)}); "
            "install the NVIDIA driver and the CUDA toolkit, then pip install pycuda with nvcc in PATH"
        ) from error
    try:
        cuda.init()
    except cuda.Error as error:
        raise BackendError(
            f"CUDA finds no GPU ({summarize_exception(error)}); "
            "check the NVIDIA driver and CUDA_VISIBLE_DEVICES"
        ) from error
    return cuda


def list_gpu_names() -> list[str]:
    cuda = import_cuda()
    return [cuda.Device(index).name() for index in range(cuda.Device.count())]


@cache
def _retain_primary_context(cuda: ModuleType, index: int) -> Any:
    # TensorRT, and any other CUDA library in the process, uses this context: retain it until exit.
    return cuda.Device(index).retain_primary_context()


class Gpu:
    def __init__(self, index: int) -> None:
        self.cuda = import_cuda()
        names = list_gpu_names()
        if not 0 <= index < len(names):
            choices = ", ".join(f"{number} ({name})" for number, name in enumerate(names))
            raise BackendError(f"there is no GPU {index}; set gpu_id to one of: {choices}")
        self.index = index
        self.name = names[index]
        try:
            device = self.cuda.Device(index)
            # Part of the engine cache key. Jetson Orin modules share a name but differ in their core count.
            self.signature = f"{self.name} {device.compute_capability()} {device.multiprocessor_count}"
            self._context = _retain_primary_context(self.cuda, index)
        except self.cuda.Error as error:
            raise BackendError(
                f"cannot use GPU {index} ({summarize_exception(error)}); free it, or set another gpu_id"
            ) from error

    @contextmanager
    def push_context(self) -> Iterator[None]:
        """Wrap all CUDA calls in this. PyCUDA aborts the process if a thread ends with a context pushed."""
        self._context.push()
        try:
            yield
        except BaseException as error:
            traceback.clear_frames(error.__traceback__)  # frees the resources that the frames refer to
            raise
        finally:
            self._context.pop()


class GpuResource(Generic[_T]):
    """Owns an object that must be created, used and destroyed with the GPU's context current."""

    def __init__(self, gpu: Gpu, create: Callable[[], _T], parent: "GpuResource | None" = None) -> None:
        """`parent` is a resource that must be destroyed after this one."""
        self._gpu = gpu
        with gpu.push_context():
            self._holder = [create()]
        # Runs with the last reference, or at exit, in reverse order of creation.
        weakref.finalize(self, _destroy_resource, gpu, self._holder, parent)

    def apply(self, function: Callable[..., _R], *arguments: object) -> _R:
        """Return `function(the object, *arguments)`, evaluated with the context current."""
        with self._gpu.push_context():
            return function(self._holder[0], *arguments)


def _destroy_resource(gpu: Gpu, holder: list[Any], parent: GpuResource | None) -> None:
    with gpu.push_context():
        holder.clear()
