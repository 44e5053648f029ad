"""OpenVINO: the tuned backend for x86 CPUs."""

import io
import re
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

import cv2
import numpy as np

from derain_ros.inference.backends import get_cache_directory
from derain_ros.inference.backends.base import CompiledModel, ModelVariant
from derain_ros.inference.backends.disk_cache import CacheFile
from derain_ros.inference.backends.host import HostBackend, HostExecutor
from derain_ros.inference.backends.subgraph import extract_subgraph
from derain_ros.model import Model, get_int8_path
from derain_ros.utils.arrays import Pixels
from derain_ros.utils.errors import BackendError, summarize_exception


def import_openvino() -> ModuleType:
    """Import OpenVINO without its model converter, which sends usage data when it is imported."""
    sys.modules.setdefault("openvino.tools.ovc", None)  # type: ignore[arg-type]
    try:
        import openvino
    except ImportError as error:
        raise BackendError(
            f"OpenVINO is missing ({summarize_exception(error)}); pip install openvino"
        ) from error
    return openvino


@cache
def _get_core() -> Any:
    return import_openvino().Core()


def _get_cpu_property(name: str) -> Any:
    return _get_core().get_property("CPU", name)


@cache
def _read_cpu_flags() -> tuple[str, ...]:
    cpu_info = Path("/proc/cpuinfo")
    match = re.search(r"^flags\s*:(.*)", cpu_info.read_text(), re.MULTILINE) if cpu_info.exists() else None
    return tuple(match[1].split()) if match else ()


class OpenVINOBackend(HostBackend):
    name = "openvino"
    precisions = ("fp32", "bf16", "int8")
    partitions_cores = True

    def __init__(self, model: Model, precision: str, threads: int, gpu_id: int) -> None:
        super().__init__(model, precision, threads, gpu_id)
        self._runtime = import_openvino()
        # The bindings initialize their NumPy type tables on first use, which deadlocks if two threads race.
        self._runtime.Tensor(np.zeros(1, np.uint8), shared_memory=True).element_type.to_dtype()
        self.device = _get_cpu_property("FULL_DEVICE_NAME").strip()
        has_bf16 = "BF16" in _get_cpu_property("OPTIMIZATION_CAPABILITIES")
        # With AVX2, INT8 is twice as fast as fp32, and with VNNI faster still.
        prefers_int8 = precision in ("auto", "int8") and "avx2" in _read_cpu_flags()
        int8_model = model.load_int8_variant() if prefers_int8 else None
        if precision == "bf16" and not has_bf16:
            raise BackendError("this CPU has no bf16 instructions; set the precision to auto")
        if precision == "int8" and not int8_model:
            raise BackendError(
                f"int8 needs a CPU with AVX2, and an intact {get_int8_path(model.path).name} from the same "
                "training run beside the model; set the precision to auto"
            )
        self.model = int8_model or model
        # The float operators of a contract 2 INT8 model compute pixel values, which bf16 would round.
        needs_fp32 = precision == "fp32" or (int8_model and model.contract > 1)
        self._float_type = "bf16" if has_bf16 and not needs_fp32 else "f32"
        self.precision = "int8" if int8_model else self._float_type.replace("f32", "fp32")

    @classmethod
    def probe(cls) -> str:
        version = import_openvino().__version__.split("-")[0]
        return f"OpenVINO {version} on {_get_cpu_property('FULL_DEVICE_NAME').strip()}"

    def _compile(self, variant: ModelVariant, wait: bool) -> CompiledModel:
        graph = extract_subgraph(self.model, variant).SerializeToString()
        properties = {
            "PERFORMANCE_HINT": "LATENCY",
            "INFERENCE_PRECISION_HINT": self._float_type,
            "INFERENCE_NUM_THREADS": self.threads,
            "ENABLE_CPU_PINNING": False,  # the cores are shared with the vehicle's other processes
        }
        threads = self.threads
        if variant.is_concurrent:
            # The threads of one inference synchronize after each layer, and spin while one is preempted.
            # Dry cameras' probes take turns on one half, so that they cannot crowd out a wet camera.
            threads = max(1, (threads or cv2.getNumberOfCPUs()) // 2)
            stream_count = 1 if variant.encoder_only or self.threads == 1 else 2
            properties |= {"NUM_STREAMS": stream_count, "INFERENCE_NUM_THREADS": stream_count * threads}
        key = f"{self._runtime.__version__} {self.device} {_read_cpu_flags()} {properties}".encode() + graph
        height, width = variant.network_size
        cache_file = CacheFile(get_cache_directory() / "openvino", f"{width}x{height}", ".blob", key)
        compiled = None
        if blob := cache_file.read():
            with suppress(RuntimeError):
                compiled = _get_core().import_model(blob, "CPU", properties)
        if compiled is None:
            compiled = _get_core().compile_model(_get_core().read_model(graph), "CPU", properties)
            stream = io.BytesIO()
            compiled.export_model(stream)
            cache_file.write(stream.getvalue())
        tensor_class, model = self._runtime.Tensor, self.model
        return CompiledModel(lambda: HostExecutor(_InferRequest(compiled, tensor_class, model), threads))


class _InferRequest:
    def __init__(self, compiled: Any, tensor_class: type, model: Model) -> None:
        self._request = compiled.create_infer_request()
        self._has_several_streams = int(compiled.get_property("NUM_STREAMS")) > 1
        self._tensor_class = tensor_class
        self._input_names = [port.any_name for port in compiled.inputs]
        self._outputs = {
            name: (port, tuple(port.shape), port.element_type.to_dtype())
            for port in compiled.outputs
            for name in port.names.intersection(model.output_names)
        }

    def __call__(self, inputs: dict[str, Pixels]) -> dict[str, Pixels]:
        outputs = {}
        for name, (port, shape, dtype) in self._outputs.items():
            outputs[name] = np.empty(shape, dtype)  # OpenVINO writes directly into the caller's arrays
            self._request.set_tensor(port, self._tensor_class(outputs[name], shared_memory=True))
        arrays = {name: inputs[name] for name in self._input_names}
        if self._has_several_streams:  # `infer` binds each calling thread to one stream, even a busy one
            self._request.start_async(arrays, share_inputs=True)
            self._request.wait()
        else:
            self._request.infer(arrays, share_inputs=True, share_outputs=True)
        return outputs
