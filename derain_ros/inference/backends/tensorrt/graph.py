"""The graph that an engine is built from: the network, with all the pixel work around it.

It does on the GPU what `Geometry.preprocess_frame` and `Geometry.postprocess_frame` do on the CPU.
"""

from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from derain_ros.inference.backends.base import ModelVariant
from derain_ros.inference.backends.subgraph import extract_subgraph, replace_graph
from derain_ros.inference.backends.tensorrt.precision import convert_to_half, replace_uint8_tensors
from derain_ros.inference.upscaling import UNITY_GAIN
from derain_ros.model import ENCODER_OUTPUTS, GAIN, GATE, IMAGE, INPUT, PATCH_SIZE, Model

_PREFIX = "network/"  # of the tensor names inside the model
_TO_NCHW, _TO_NHWC = (0, 3, 1, 2), (0, 2, 3, 1)


def build_frame_graph(model: Model, variant: ModelVariant, precision: str) -> onnx.ModelProto:
    """Return a graph whose `frame` and `image` have `downscale_factor` times the network's size."""
    network = replace_uint8_tensors(extract_subgraph(model, variant))
    if precision == "fp16":
        network = convert_to_half(network)
    has_gate = any(tensor.name == GATE for tensor in network.graph.input)
    output_names = [tensor.name for tensor in network.graph.output]
    network = onnx.compose.add_prefix(network, _PREFIX)

    (height, width), factor = variant.network_size, variant.downscale_factor
    frame_shape = (1, height * factor, width * factor, 3)
    writer = _GraphWriter(factor)
    inputs = [helper.make_tensor_value_info(INPUT, TensorProto.UINT8, frame_shape)]
    frame = writer.add_node("Cast", INPUT, to=TensorProto.FLOAT)
    writer.add_node("Identity", writer.add_downscale(frame), output=_PREFIX + INPUT)
    if has_gate:
        gate_shape = (1, height // PATCH_SIZE, width // PATCH_SIZE)
        inputs.append(helper.make_tensor_value_info(GATE, TensorProto.UINT8, gate_shape))
        writer.add_node("Cast", GATE, to=TensorProto.FLOAT, output=_PREFIX + GATE)
    writer.nodes += network.graph.node

    outputs = []
    for name in output_names:
        if name == GAIN:
            continue
        source = _PREFIX + name
        if name == IMAGE and factor > 1:
            source = writer.add_postprocess(frame, has_gain=GAIN in output_names)
        element_type = TensorProto.FLOAT if name in ENCODER_OUTPUTS else TensorProto.UINT8
        writer.add_node("Cast", source, to=element_type, output=name)
        shape = frame_shape if name == IMAGE else (1, None, None)
        outputs.append(helper.make_tensor_value_info(name, element_type, shape))
    constants = [*network.graph.initializer, *writer.constants]
    return replace_graph(network, helper.make_graph(writer.nodes, "derain", inputs, outputs, constants))


class _GraphWriter:
    """Appends nodes that operate on 1×H×W×C fp32 tensors, which represent 8-bit values exactly."""

    def __init__(self, factor: int) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []
        self._factor = factor

    def add_node(self, operator: str, *inputs: Any, output: str = "", **attributes: Any) -> str:
        """Append a node whose inputs are tensor names or constants, and return its output's name."""
        output = output or f"{operator}_{len(self.nodes)}"
        names = [value if isinstance(value, str) else self._add_constant(value) for value in inputs]
        self.nodes.append(helper.make_node(operator, names, [output], name=f"to_{output}", **attributes))
        return output

    def add_downscale(self, frame: str) -> str:
        if self._factor == 1:
            return frame
        planes = self.add_node("Transpose", frame, perm=_TO_NCHW)
        square = (self._factor, self._factor)
        means = self.add_node("AveragePool", planes, kernel_shape=square, strides=square)
        if self._factor == 2:  # at this factor alone, OpenCV rounds halves up and not to even
            means = self.add_node("Add", means, np.float32(0.125))
        return self.add_node("Transpose", self.add_node("Round", means), perm=_TO_NHWC)

    def add_postprocess(self, frame: str, has_gain: bool) -> str:
        """frame + up(image − input) + up(gain / 128 − 1) × (frame − up(input)).

        Both terms are exactly 0 outside the mask.
        """
        change = self._add_upscale(self.add_node("Sub", _PREFIX + IMAGE, _PREFIX + INPUT))
        if has_gain:
            gain = self.add_node("Mul", _PREFIX + GAIN, np.float32(1 / UNITY_GAIN))
            excess_gain = self.add_node("Unsqueeze", self.add_node("Sub", gain, np.float32(1)), [3])
            detail = self.add_node("Sub", frame, self._add_upscale(_PREFIX + INPUT))
            change = self.add_node(
                "Add", change, self.add_node("Mul", self._add_upscale(excess_gain), detail)
            )
        image = self.add_node("Add", frame, self.add_node("Round", change))
        return self.add_node("Clip", image, np.float32(0), np.float32(255))

    def _add_upscale(self, pixels: str) -> str:
        scales = np.array([1, 1, self._factor, self._factor], np.float32)
        planes = self.add_node("Transpose", pixels, perm=_TO_NCHW)
        return self.add_node(
            "Transpose", self.add_node("Resize", planes, "", scales, mode="linear"), perm=_TO_NHWC
        )

    def _add_constant(self, value: Any) -> str:
        self.constants.append(numpy_helper.from_array(np.asarray(value), f"constant_{len(self.constants)}"))
        return self.constants[-1].name
