"""The INT8 variant of a model file, for x86 CPUs."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import cv2
import numpy as np
import onnx
from onnx import helper, numpy_helper

from derain_ros.inference.backends.onnxruntime import import_onnxruntime
from derain_ros.model import GATE, INPUT, PATCH_SIZE, SOURCE_KEY, Model, get_int8_path, load_model
from derain_ros.utils.arrays import Pixels
from derain_ros.utils.atomic import atomic_path
from derain_training.export import derain_at_full_strength

MAX_LOSS_DB = 0.15
MAX_KERNEL_VALUE = 63  # 7 bits: a CPU without VNNI sums pairs of products in 16 bits, which 8 would overflow
_BIN_COUNT = 2048


def write_int8(
    path: Path, calibration: Sequence[Pixels], pairs: Sequence[Sequence[Pixels] | Pixels]
) -> float:
    """Quantize the model at `path`; return the PSNR lost on the (wet, dry) `pairs`, in dB.

    `Derainer` loads the variant automatically, so it is kept only if it loses less than MAX_LOSS_DB.
    """
    model = load_model(path)
    _write_variant(_quantize_graph(model, calibration), model)
    loss_db = _compute_mean_psnr(path, pairs) - _compute_mean_psnr(get_int8_path(path), pairs)
    if loss_db >= MAX_LOSS_DB:
        get_int8_path(path).unlink()
    return loss_db


def bind_int8_model(int8_path: Path, path: Path) -> None:
    """Copy `int8_path` as the variant of the model at `path`, which has the same weights."""
    _write_variant(onnx.load(int8_path), load_model(path))


def _write_variant(quantized: onnx.ModelProto, model: Model) -> None:
    helper.set_model_props(quantized, model.metadata | {SOURCE_KEY: model.digest})
    with atomic_path(get_int8_path(model.path)) as temporary_path:
        temporary_path.write_bytes(quantized.SerializeToString())


def _compute_mean_psnr(path: Path, pairs: Sequence[Sequence[Pixels] | Pixels]) -> float:
    outputs = derain_at_full_strength(path, [rain for rain, _ in pairs])
    return float(
        np.mean([cv2.PSNR(output, clean) for output, (_, clean) in zip(outputs, pairs, strict=True)])
    )


def _quantize_graph(model: Model, calibration: Sequence[Pixels]) -> onnx.ModelProto:
    """Symmetric Q/DQ pairs on each ReLU that feeds a convolution, and on that convolution's kernel.

    Operations on pixel values and the output operations stay in floating point: they must be exact.
    """
    proto = onnx.load_from_string(model.content)
    graph = proto.graph
    kernels = {tensor.name: tensor for tensor in graph.initializer}
    rectified = {node.output[0] for node in graph.node if node.op_type == "Relu"}
    convolutions = [
        n for n in graph.node if n.op_type == "Conv" and n.input[0] in rectified and n.input[1] in kernels
    ]
    maxima = _calibrate_ranges(
        model, list(dict.fromkeys(node.input[0] for node in convolutions)), calibration
    )

    def add_parameters(name: str, scale: Pixels, dtype: type) -> list[str]:
        values = {f"{name}_scale": scale.astype(np.float32), f"{name}_zero": np.zeros(scale.shape, dtype)}
        graph.initializer.extend(numpy_helper.from_array(value, key) for key, value in values.items())
        return list(values)

    nodes = []
    for name in (node.input[1] for node in convolutions):
        kernel = numpy_helper.to_array(kernels[name])
        scale = np.maximum(np.abs(kernel).max((1, 2, 3)), 1e-8) / MAX_KERNEL_VALUE
        integers = np.rint(kernel / scale[:, None, None, None]).astype(np.int8)
        kernels[name].CopyFrom(numpy_helper.from_array(integers, f"{name}_int8"))
        nodes.append(
            helper.make_node(
                "DequantizeLinear", [f"{name}_int8", *add_parameters(name, scale, np.int8)], [name], axis=0
            )
        )
    for node in graph.node:
        nodes.append(node)
        if (name := node.output[0]) in maxima:
            node.output[0] = f"{name}_float"
            parameters = add_parameters(name, np.array(maxima[name] / 255), np.uint8)
            nodes.append(
                helper.make_node("QuantizeLinear", [f"{name}_float", *parameters], [f"{name}_uint8"])
            )
            nodes.append(helper.make_node("DequantizeLinear", [f"{name}_uint8", *parameters], [name]))
    quantized = helper.make_graph(nodes, graph.name, graph.input, graph.output, graph.initializer)
    return helper.make_model(quantized, opset_imports=proto.opset_import, ir_version=proto.ir_version)


def _calibrate_ranges(model: Model, names: list[str], frames: Sequence[Pixels]) -> dict[str, float]:
    """For each tensor, the upper bound that minimizes its squared error in 8 bits."""
    probe = onnx.load_from_string(model.content)
    probe.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    session = import_onnxruntime().InferenceSession(
        probe.SerializeToString(), providers=["CPUExecutionProvider"]
    )

    def iterate_activations() -> Iterator[list[Pixels]]:
        return (session.run(names, _make_inputs(model, frame)) for frame in frames)

    peaks = np.max([[tensor.max() for tensor in tensors] for tensors in iterate_activations()], 0) + 1e-6
    counts = np.zeros((len(names), _BIN_COUNT))
    for tensors in iterate_activations():
        counts += [
            np.histogram(tensor[tensor > 0], _BIN_COUNT, (0, peak))[0]
            for tensor, peak in zip(tensors, peaks, strict=True)
        ]
    bounds = np.arange(1, _BIN_COUNT + 1) / _BIN_COUNT
    error = np.maximum(bounds[:, None] - bounds, 0) ** 2 + (bounds / 255) ** 2 / 12  # clipping + rounding
    return dict(zip(names, (peaks * bounds[(counts @ error).argmin(1)]).tolist(), strict=True))


def _make_inputs(model: Model, frame: Pixels) -> dict[str, Pixels]:
    gate = np.full_like(frame[None, ::PATCH_SIZE, ::PATCH_SIZE, 0], 255)
    return {INPUT: frame[None]} | ({GATE: gate} if model.contract > 1 else {})
