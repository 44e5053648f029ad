"""A lane detector from any ONNX lane-segmentation model that follows the contract in docs/lanes.md."""

import os
from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np
import onnx
from google.protobuf.message import DecodeError

from derain_ros.inference.backends.onnxruntime import import_onnxruntime
from derain_ros.inference.backends.openvino import import_openvino
from derain_ros.lanes.result import Lanes
from derain_ros.lanes.tracing import trace_lanes
from derain_ros.utils.arrays import Floats, Pixels
from derain_ros.utils.errors import BackendError, DerainError, ModelError, summarize_exception

DEFAULT_INPUT_SIZE = (360, 640)  # for a model with a dynamic height and width


class OnnxDetector:
    """Runs the model on the CPU. `output` names its per-class scores; class 0 is the background."""

    def __init__(self, path: str | os.PathLike[str], output: str = "") -> None:
        self._path = Path(path).expanduser()
        graph = _read_graph(self._path)
        self._output = _select_output(self._path, graph, output)
        self._size = _get_input_size(self._path, graph)
        try:
            self._infer = _compile_model(self._path, self._output, self._size)
            scores = self._infer(np.zeros((1, 3, *self._size), np.float32))
        except DerainError:
            raise
        except Exception as error:  # the backends' errors have no common base class
            raise ModelError(
                f"cannot run the lane model {self._path}: {summarize_exception(error)}"
            ) from error
        if scores.ndim != 4 or not 2 <= scores.shape[1] < min(scores.shape[2:]):
            raise ModelError(
                f"output {self._output!r} of {self._path} has shape {scores.shape}; "
                "it must be 1×C×H×W scores of two or more classes, the background first"
            )

    def __call__(self, rgb: Pixels) -> Lanes:
        resized = cv2.resize(rgb, self._size[::-1])
        scores = self._infer(np.divide(resized.transpose(2, 0, 1)[None], 255, dtype=np.float32, order="C"))[0]
        marking_mask = (scores[1:].max(axis=0) > scores[0]) * np.uint8(255)
        return trace_lanes(marking_mask, *rgb.shape[:2])[0]


def _read_graph(path: Path) -> onnx.GraphProto:
    try:
        graph = onnx.load_from_string(path.read_bytes()).graph
    except OSError as error:
        raise ModelError(f"cannot read the lane model {path}: {error.strerror}") from error
    except DecodeError:
        graph = onnx.GraphProto()
    if not graph.output:
        raise ModelError(f"the lane model {path} is corrupt or is not an ONNX file")
    return graph


def _select_output(path: Path, graph: onnx.GraphProto, requested_name: str) -> str:
    names = [output.name for output in graph.output]
    if requested_name in names or (not requested_name and len(names) == 1):
        return requested_name or names[0]
    problem = f"has no output {requested_name!r}" if requested_name else "has several outputs"
    raise ModelError(f"the lane model {path} {problem}; name the lane scores: {' or '.join(names)}")


def _get_input_size(path: Path, graph: onnx.GraphProto) -> tuple[int, int]:
    weights = {tensor.name for tensor in graph.initializer}
    inputs = [value.type.tensor_type for value in graph.input if value.name not in weights]
    shape = [side.dim_value for side in inputs[0].shape.dim] if len(inputs) == 1 else []
    if len(shape) != 4 or shape[0] > 1 or shape[1] != 3 or inputs[0].elem_type != onnx.TensorProto.FLOAT:
        raise ModelError(f"the lane model {path} must have one input: float32 1×3×H×W, RGB in 0 to 1")
    height, width = (
        side if side > 0 else default for side, default in zip(shape[2:], DEFAULT_INPUT_SIZE, strict=True)
    )
    return height, width


def _compile_model(path: Path, output: str, size: tuple[int, int]) -> Callable[[Floats], Floats]:
    """Use OpenVINO if it is installed, else ONNX Runtime; in fp32, so that scores are reproducible."""
    try:
        openvino = import_openvino()
    except BackendError:
        session = import_onnxruntime().InferenceSession(str(path), providers=["CPUExecutionProvider"])
        return lambda batch: session.run([output], {session.get_inputs()[0].name: batch})[0]
    core = openvino.Core()
    model = core.read_model(path)
    model.reshape([1, 3, *size])
    lanes_only = openvino.Model([model.output(output).get_node()], model.get_parameters())
    config = {"INFERENCE_PRECISION_HINT": "f32", "ENABLE_CPU_PINNING": False}
    compiled = core.compile_model(lanes_only, "CPU", config)
    return lambda batch: compiled(batch, share_inputs=True)[0]
