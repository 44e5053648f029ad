"""Run an engine: one execution context, one CUDA stream and one set of page-locked buffers."""

from typing import Any

import numpy as np

from derain_ros.inference.backends.base import FetchOutput
from derain_ros.inference.backends.tensorrt.builder import MEMORY_HINT, import_tensorrt, make_backend_error
from derain_ros.inference.backends.tensorrt.device import Gpu, GpuResource
from derain_ros.inference.geometry import Geometry
from derain_ros.model import ENCODER_OUTPUTS, GATE, IMAGE, INPUT
from derain_ros.utils.arrays import Pixels


class GpuExecutor:
    """Executors share their engine and nothing else, so one camera's copies overlap another's compute."""

    def __init__(self, gpu: Gpu, engine: GpuResource[Any]) -> None:
        self._bindings = GpuResource(gpu, lambda: engine.apply(_Bindings, gpu.cuda), parent=engine)

    def run(self, frame: Pixels, gate: Pixels, geometry: Geometry) -> FetchOutput:
        self._bindings.apply(_Bindings.execute, frame, gate, geometry)
        return lambda name: self._bindings.apply(_Bindings.download, name, geometry)


class _Bindings:
    """The engine's tensors on the host and on the device. Each member is freed with its last reference."""

    def __init__(self, engine: Any, cuda: Any) -> None:
        self._cuda = cuda
        self._execution_context = engine.create_execution_context()
        if self._execution_context is None:
            raise make_backend_error(import_tensorrt(), "create an execution context", MEMORY_HINT)
        self._stream = cuda.Stream()
        self._host: dict[str, Pixels] = {}
        self._device: dict[str, Any] = {}
        for name in map(engine.get_tensor_name, range(engine.num_io_tensors)):
            dtype = np.float32 if name in ENCODER_OUTPUTS else np.uint8
            self._host[name] = cuda.pagelocked_empty(tuple(engine.get_tensor_shape(name))[1:], dtype)
            self._device[name] = cuda.mem_alloc(self._host[name].nbytes)
            self._execution_context.set_tensor_address(name, int(self._device[name]))

    def execute(self, frame: Pixels, gate: Pixels, geometry: Geometry) -> None:
        copy_with_padding(frame, self._host[INPUT], geometry.downscale_factor)
        if GATE in self._host:
            np.copyto(self._host[GATE], gate)
        try:
            for name in self._host.keys() & (INPUT, GATE):
                self._cuda.memcpy_htod_async(self._device[name], self._host[name], self._stream)
            if not self._execution_context.execute_async_v3(self._stream.handle):
                hint = "check the GPU with `make test-gpu`"
                raise make_backend_error(import_tensorrt(), "run the engine", hint)
        finally:
            self._stream.synchronize()  # releases the GIL; afterwards no queued work uses the buffers

    def download(self, name: str, geometry: Geometry) -> Pixels:
        buffer = self._host[name][: geometry.height] if name == IMAGE else self._host[name]
        try:
            self._cuda.memcpy_dtoh_async(buffer, self._device[name], self._stream)
        finally:
            self._stream.synchronize()
        return (buffer[:, : geometry.width] if name == IMAGE else buffer).copy()


def copy_with_padding(frame: Pixels, padded: Pixels, factor: int) -> None:
    """Fill `padded` so that downscaling it by `factor` gives `Geometry.preprocess_frame(frame)`."""
    height, width = frame.shape[:2]
    rows, columns = -(-height // factor), -(-width // factor)
    padded[:height, :width] = frame
    padded[:height, width : columns * factor] = frame[:, -1:]
    padded[height : rows * factor] = padded[height - 1]
    squares = padded.reshape(len(padded) // factor, factor, -1, factor * 3)
    squares[:rows, :, columns:] = squares[:rows, :, columns - 1 : columns]
    squares[rows:] = squares[rows - 1]
