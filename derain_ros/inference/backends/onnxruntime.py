"""ONNX Runtime: the CPU backend that runs everywhere, Arm included."""

import os
import platform
from functools import partial
from types import ModuleType

import cv2

from derain_ros.inference.backends.base import CompiledModel, ModelVariant
from derain_ros.inference.backends.host import HostBackend, HostExecutor
from derain_ros.inference.backends.subgraph import extract_subgraph
from derain_ros.model import Model
from derain_ros.utils.arrays import Pixels
from derain_ros.utils.errors import BackendError, summarize_exception


def import_onnxruntime() -> ModuleType:
    """Import ONNX Runtime with its telemetry disabled."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    try:
        import onnxruntime
    except ImportError as error:
        raise BackendError(
            f"ONNX Runtime is missing ({summarize_exception(error)}); pip install onnxruntime"
        ) from error
    onnxruntime.disable_telemetry_events()
    return onnxruntime


class OnnxRuntimeBackend(HostBackend):
    name = "onnxruntime"
    precisions = ("fp32",)
    device = f"CPU ({platform.machine()})"

    def __init__(self, model: Model, precision: str, threads: int, gpu_id: int) -> None:
        super().__init__(model, "fp32", threads, gpu_id)
        self._runtime = import_onnxruntime()

    @classmethod
    def probe(cls) -> str:
        return f"ONNX Runtime {import_onnxruntime().__version__} on {cls.device}"

    def _compile(self, variant: ModelVariant, wait: bool) -> CompiledModel:
        options = self._runtime.SessionOptions()
        # Given 0, ONNX Runtime pins a thread to every core, whatever the process's affinity mask allows.
        options.intra_op_num_threads = self.threads or cv2.getNumberOfCPUs()
        options.log_severity_level = 4  # failures are raised as exceptions
        options.add_session_config_entry("session.force_spinning_stop", "1")  # idle between frames
        graph = extract_subgraph(self.model, variant).SerializeToString()
        session = self._runtime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
        input_names = [tensor.name for tensor in session.get_inputs()]
        output_names = [tensor.name for tensor in session.get_outputs()]

        def run_network(inputs: dict[str, Pixels]) -> dict[str, Pixels]:
            outputs = session.run(output_names, {name: inputs[name] for name in input_names})
            return dict(zip(output_names, outputs, strict=True))

        return CompiledModel(partial(HostExecutor, run_network, self.threads))
