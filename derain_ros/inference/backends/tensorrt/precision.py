"""Change a model's element types. TensorRT runs each layer in the type that the graph gives it."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from derain_ros.inference.backends.subgraph import replace_graph

FLOAT, HALF, UINT8 = TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.UINT8

_PIXEL_WEIGHT_MARKER = "pixel_"  # in the name of a kernel whose convolution outputs pixel values
_CONVOLUTIONS = {"Conv", "ConvTranspose"}
# These stay in fp16 between convolutions. Sums over many values, products and rounding are not among them.
_FP16_PRESERVING_OPERATORS = {
    *("Relu", "LeakyRelu", "PRelu", "Clip", "Add", "MaxPool", "Resize", "Concat", "Split", "Slice", "Pad"),
    *("Reshape", "Transpose", "DepthToSpace", "SpaceToDepth", "Identity"),
}


def replace_uint8_tensors(model: onnx.ModelProto) -> onnx.ModelProto:
    """Return `model` with its uint8 tensors as fp32: TensorRT allows uint8 only as an input or an output."""
    graph = model.graph
    nodes = []
    for node in graph.node:
        if node.op_type == "Constant" and node.attribute[0].name == "value":
            graph.initializer.append(node.attribute[0].t)
            graph.initializer[-1].name = node.output[0]
        elif node.op_type == "Cast" and helper.get_node_attr_value(node, "to") == UINT8:
            as_float = f"{node.output[0]}/float"
            nodes.append(helper.make_node("Cast", node.input, [as_float], to=FLOAT))
            nodes.append(helper.make_node("Floor", [as_float], node.output))
        else:
            nodes.append(node)
    constants = [
        _convert_tensor(tensor, np.float32, tensor.name) if tensor.data_type == UINT8 else tensor
        for tensor in graph.initializer
    ]
    for tensor in graph.input:
        tensor.type.tensor_type.elem_type = FLOAT
    outputs = [helper.make_tensor_value_info(output.name, FLOAT, None) for output in graph.output]
    return replace_graph(model, helper.make_graph(nodes, graph.name, graph.input, outputs, constants))


def convert_to_half(model: onnx.ModelProto) -> onnx.ModelProto:
    """Convert the convolutions, and the cheap operators between them, to fp16.

    Whatever could overflow or change an 8-bit value stays in fp32: frame statistics and the layers that
    consume them, products, the mask's threshold, and every operator that outputs pixel values.
    """
    graph = onnx.shape_inference.infer_shapes(model, data_prop=True).graph
    tensors = {info.name: info.type.tensor_type for info in (*graph.input, *graph.value_info, *graph.output)}
    constants = {tensor.name: tensor for tensor in graph.initializer}
    floats = {name for name, tensor in tensors.items() if tensor.elem_type == FLOAT}
    floats |= {name for name, tensor in constants.items() if tensor.data_type == FLOAT}
    fp32_constants = {
        name
        for name in floats & constants.keys()
        if _PIXEL_WEIGHT_MARKER in name
        or np.abs(numpy_helper.to_array(constants[name])).max(initial=0) > np.finfo(np.float16).max
    }

    nodes: list[onnx.NodeProto] = []
    computed_in_half: set[str] = set()  # computed in fp16, under the name `_get_half_name(name)`
    cast: set[str] = set()  # exists in both types

    def get_as_type(name: str, half: bool) -> str:
        converted_name = _get_half_name(name) if half else name
        if half != (name in computed_in_half) and name not in cast:
            cast.add(name)
            if name in constants:
                constants[converted_name] = _convert_tensor(constants[name], np.float16, converted_name)
            else:
                source = name if half else _get_half_name(name)
                nodes.append(helper.make_node("Cast", [source], [converted_name], to=HALF if half else FLOAT))
        return converted_name

    for node in graph.node:
        data = [name for name in node.input[: 1 if node.op_type == "Resize" else None] if name in floats]
        if not data or fp32_constants.intersection(data):
            half = False
        elif node.op_type in _CONVOLUTIONS:
            half = [size.dim_value for size in tensors[data[0]].shape.dim[2:]] != [1, 1]
        else:
            half = node.op_type in _FP16_PRESERVING_OPERATORS and computed_in_half.issuperset(
                set(data) - constants.keys() or data
            )
        node.input[:] = [get_as_type(name, half and name in data) for name in node.input]
        if half:
            computed_in_half.update(node.output)
            node.output[:] = map(_get_half_name, list(node.output))
        nodes.append(node)
    used = {get_as_type(output.name, False) for output in graph.output}
    used.update(name for node in nodes for name in node.input)
    kept = [tensor for name, tensor in constants.items() if name in used]
    return replace_graph(model, helper.make_graph(nodes, graph.name, graph.input, graph.output, kept))


def _get_half_name(name: str) -> str:
    return f"{name}/half"


def _convert_tensor(tensor: TensorProto, dtype: type, name: str) -> TensorProto:
    return numpy_helper.from_array(numpy_helper.to_array(tensor).astype(dtype), name)
