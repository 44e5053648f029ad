"""Reduce a model's graph to the nodes that one variant needs."""

from collections.abc import Iterator

import onnx

from derain_ros.inference.backends.base import ModelVariant
from derain_ros.model import ENCODER_OUTPUTS, GAIN, GATE, INPUT, OUTPUTS, PATCH_SIZE, Model


def extract_subgraph(model: Model, variant: ModelVariant) -> onnx.ModelProto:
    """Return the graph of `model` with static input shapes, and only the outputs of `variant`."""
    proto = onnx.load_from_string(model.content)
    graph = proto.graph
    output_names: tuple[str, ...] = ENCODER_OUTPUTS if variant.encoder_only else OUTPUTS
    if not variant.encoder_only and variant.downscale_factor > 1:
        output_names += (GAIN,)
    outputs = [output for output in graph.output if output.name in output_names]
    required = {output.name for output in outputs}
    nodes = []
    for node in reversed(graph.node):
        if required.intersection(node.output):
            nodes.append(node)
            required.update(_iterate_inputs(node))

    height, width = variant.network_size
    shapes = {INPUT: (1, height, width, 3), GATE: (1, height // PATCH_SIZE, width // PATCH_SIZE)}
    inputs = [
        onnx.helper.make_tensor_value_info(tensor.name, onnx.TensorProto.UINT8, shapes[tensor.name])
        for tensor in graph.input
        if tensor.name in required
    ]
    constants = [tensor for tensor in graph.initializer if tensor.name in required]
    return replace_graph(proto, onnx.helper.make_graph(nodes[::-1], graph.name, inputs, outputs, constants))


def replace_graph(model: onnx.ModelProto, graph: onnx.GraphProto) -> onnx.ModelProto:
    """Return a model of `graph`, with the opset, the IR version and the functions of `model`."""
    return onnx.helper.make_model(
        graph, opset_imports=model.opset_import, ir_version=model.ir_version, functions=model.functions
    )


def _iterate_inputs(node: onnx.NodeProto) -> Iterator[str]:
    """Include the tensors that the branches of an If, or the body of a Loop, read from the outer graph."""
    yield from node.input
    for attribute in node.attribute:
        for inner_node in attribute.g.node:
            yield from _iterate_inputs(inner_node)
