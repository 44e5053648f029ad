"""TensorRT with PyCUDA: the backend for NVIDIA GPUs (docs/tensorrt.md). Both are imported on first use."""

from derain_ros.inference.backends.base import Backend, CompiledModel, ModelVariant
from derain_ros.inference.backends.tensorrt.builder import import_tensorrt
from derain_ros.inference.backends.tensorrt.device import Gpu, list_gpu_names
from derain_ros.inference.backends.tensorrt.engines import EngineStore
from derain_ros.inference.backends.tensorrt.executor import GpuExecutor
from derain_ros.model import Model


class TensorRTBackend(Backend):
    name = "tensorrt"
    precisions = ("fp32", "fp16")

    def __init__(self, model: Model, precision: str, threads: int, gpu_id: int) -> None:
        super().__init__(model, "fp16" if precision == "auto" else precision, threads, gpu_id)
        import_tensorrt()
        self._gpu = Gpu(gpu_id)
        self.device = self._gpu.name
        self._engines = EngineStore(model, self.precision, self._gpu)

    @classmethod
    def probe(cls) -> str:
        return f"TensorRT {import_tensorrt().__version__} on {', '.join(list_gpu_names())}"

    def close(self) -> None:
        self._engines.cancel_build()
        super().close()

    def _compile(self, variant: ModelVariant, wait: bool) -> CompiledModel:
        gpu, engine = self._gpu, self._engines.load_engine(variant, wait)
        return CompiledModel(lambda: GpuExecutor(gpu, engine))
