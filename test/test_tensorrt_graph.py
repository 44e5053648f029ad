"""The graph that engines are built from: it matches the CPU path, and the real builder accepts it."""

import sys
from pathlib import Path

import cv2
import numpy as np
import onnx
import pytest
from fake_gpu import run_graph
from onnx.reference import ReferenceEvaluator
from toy_models import GRAPH, write_patch_model

from derain_ros import BackendError, Derainer
from derain_ros.inference.backends.base import ModelVariant
from derain_ros.inference.backends.tensorrt.builder import build_plan, import_tensorrt, pop_logged_error
from derain_ros.inference.backends.tensorrt.engines import MIN_WORKSPACE_SIZE
from derain_ros.inference.backends.tensorrt.executor import copy_with_padding
from derain_ros.inference.backends.tensorrt.graph import build_frame_graph
from derain_ros.inference.geometry import Geometry
from derain_ros.model import OUTPUTS, load_model
from derain_ros.synthetic import add_drops
from derain_ros.synthetic.scene import render

# Brightens by a tenth of the frame's RMS: its squares and their sum are far past fp16's 65504.
# Like a real export, it also moves 8-bit values around before and after its casts.
STATISTICS = """
<ir_version: 8, opset_import: ["" : 17], metadata_props: ["derain.contract": "1", "derain.multiple": "4"]>
rms (uint8[1, height, width, 3] frame) => (uint8[1, height, width, 3] image, uint8[1, height, width] mask)
<float[1, 3, 1, 1] total = {1, 1, 1}, float[1, 1, 1, 1] scale = {0.0000173611}, float full = {255}>
{
    bytes = Transpose <perm = [0, 3, 1, 2]> (frame)
    planes = Cast <to = 1> (bytes)
    features = Conv(planes, total)
    squares = Mul(features, features)
    energy = ReduceSum(squares)
    scaled = Conv(energy, scale)
    change = Sqrt(scaled)
    moved = Add(planes, change)
    held = Min(moved, full)
    rounded = Round(held)
    narrow = Cast <to = 2> (rounded)
    image = Transpose <perm = [0, 2, 3, 1]> (narrow)
    brightest = ReduceMax <axes = [1], keepdims = 0> (held)
    mask = Cast <to = 2> (brightest)
}
"""


def parse_model(text, directory):
    onnx.save(onnx.parser.parse_model(text), directory / "model.onnx")
    return load_model(directory / "model.onnx")


def make_blotched_image(height, width):
    rng = np.random.default_rng(height)
    coarse = rng.integers(0, 240, (height // 24 + 2, width // 24 + 2, 3), np.uint8)
    return cv2.resize(coarse, (width, height)) + rng.integers(0, 16, (height, width, 3), np.uint8)


def render_wet_road(height, width):
    return add_drops(render(0, height, width), np.random.default_rng(0), 0.3)[0]


def build_graph(model, size, precision, encoder_only=False):
    geometry = Geometry(*size, model.multiple, model.working_side)
    variant = ModelVariant(geometry.network_size, geometry.downscale_factor, encoder_only)
    return build_frame_graph(model, variant, precision), geometry


def make_graph_inputs(frame, geometry):
    factor = geometry.downscale_factor
    padded = np.full((*(factor * side for side in geometry.network_size), 3), 99, np.uint8)
    copy_with_padding(frame, padded, factor)
    gate = np.full(geometry.patch_grid_size, 255, np.uint8)
    gate[:, :2] = 0  # so that some pixels are outside the mask for any model
    return {"frame": padded, "gate": gate}


def compare_with_host(model_path, frame):
    """Assert what holds for any model, and return the absolute difference of the two images."""
    height, width = frame.shape[:2]
    graph, geometry = build_graph(load_model(model_path), (height, width), "fp32")
    onnx.checker.check_model(graph, full_check=True)
    inputs = make_graph_inputs(frame, geometry)
    outputs = run_graph(graph.SerializeToString(), **inputs)
    expected = Derainer(model_path, "onnxruntime").open_session().run(frame, inputs["gate"], OUTPUTS)
    image = outputs.pop("image")[:height, :width]
    for name, grid in outputs.items():
        np.testing.assert_allclose(
            grid, expected[name].astype(float), atol=1 if grid.dtype == np.uint8 else 1e-3
        )
    is_outside = geometry.upsample_mask(outputs["mask"]) == 0
    assert is_outside.any() and not np.array_equal(image, frame)
    assert np.array_equal(image[is_outside], frame[is_outside])
    return cv2.absdiff(image, expected["image"])


@pytest.mark.parametrize("size", [(3, 170), (63, 101), (64, 128), (65, 131), (103, 98), (129, 130)])
@pytest.mark.parametrize("omit", [(), ("gain",)])
def test_frame_graph_matches_host_for_toy_model(tmp_path, size, omit):
    model_path = write_patch_model(tmp_path / "model.onnx", omit, working_side=32)
    # The last row and column are interpolated with the padding on the GPU, and extended on the host.
    difference = compare_with_host(model_path, make_blotched_image(*size))[:-2, :-2]
    assert difference.max() <= (2 if min(size) >= 64 else 0)


@pytest.mark.parametrize("size", [(375, 641), (897, 931)])
def test_frame_graph_matches_host_for_shipped_model(size):
    difference = compare_with_host(None, cv2.resize(render_wet_road(360, 640), size[::-1]))
    assert difference[:-2, :-2].max() <= 2 and difference.mean() < 0.3  # the host rounds 4 times


def test_frame_graph_has_no_inner_uint8_and_fp16_convolutions():
    graph = onnx.shape_inference.infer_shapes(build_graph(load_model(), (1080, 1920), "fp16")[0]).graph
    types = {info.name: info.type.tensor_type.elem_type for info in graph.value_info}
    assert onnx.TensorProto.UINT8 not in types.values()
    convolutions = [node for node in graph.node if node.op_type == "Conv"]
    half_count = sum(types[node.output[0]] == onnx.TensorProto.FLOAT16 for node in convolutions)
    assert half_count > 0.6 * len(convolutions)


def evaluate_in_fp16(model, frame):
    """ONNX Runtime computes fp16 layers in fp32 on a CPU; the reference evaluator rounds and overflows."""
    graph, geometry = build_graph(model, frame.shape[:2], "fp16")
    inputs = {name: pixels[None] for name, pixels in make_graph_inputs(frame, geometry).items()}
    evaluator = ReferenceEvaluator(graph)
    with np.errstate(over="raise", invalid="raise"):
        outputs = zip(evaluator.output_names, evaluator.run(None, inputs), strict=True)
    return {name: batch[0] for name, batch in outputs}, geometry


def test_fp16_graph_does_not_overflow_frame_statistics(tmp_path):
    outputs, _ = evaluate_in_fp16(parse_model(STATISTICS, tmp_path), np.full((8, 8, 3), 200, np.uint8))
    assert (outputs["image"] == 220).all()


@pytest.mark.parametrize(("name", "is_half"), [("total", True), ("pixel_total", False)])
def test_fp16_graph_keeps_pixel_convolutions_in_fp32(tmp_path, name, is_half):
    graph, _ = build_graph(parse_model(STATISTICS.replace("total", name), tmp_path), (8, 8), "fp16")
    assert any(tensor.data_type == onnx.TensorProto.FLOAT16 for tensor in graph.graph.initializer) == is_half


@pytest.mark.parametrize("kind", ["black", "white", "glare", "wet"])
def test_fp16_graph_matches_fp32_for_shipped_model(kind):
    frame = np.full((96, 160, 3), 255 * (kind == "white"), np.uint8)
    if kind == "wet":
        frame = render_wet_road(96, 160)
    if kind == "glare":
        cv2.circle(frame, (40, 30), 14, (255, 255, 255), -1)
    outputs, geometry = evaluate_in_fp16(load_model(), frame)
    image = outputs["image"][:96, :160]
    gate = make_graph_inputs(frame, geometry)["gate"]
    assert cv2.PSNR(image, Derainer(backend="onnxruntime").open_session().run(frame, gate)["image"]) > 45
    is_outside = geometry.upsample_mask(outputs["mask"]) == 0
    assert np.array_equal(image[is_outside], frame[is_outside])


@pytest.fixture(scope="module")
def rtx():
    """TensorRT-RTX has TensorRT's parser and builder, and needs no GPU for them."""
    pytest.importorskip("tensorrt_rtx")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RTX_COMPUTE_CAPABILITY", "SM86")
        patch.syspath_prepend(Path(__file__).with_name("tensorrt_rtx_shim"))
        yield import_tensorrt()
        del sys.modules["tensorrt"]


@pytest.mark.parametrize(
    ("size", "precision", "encoder_only"),
    [
        ((1, 1), "fp16", False),
        ((375, 1241), "fp32", False),
        ((720, 1280), "fp16", True),
        ((720, 1280), "fp16", False),
        ((1080, 1920), "fp32", False),
        ((2161, 3841), "fp16", False),
    ],
)
def test_real_builder_accepts_shipped_model(rtx, size, precision, encoder_only):
    model = load_model()
    graph, _ = build_graph(model, size, precision, encoder_only and model.contract > 1)
    assert len(build_plan(rtx, graph.SerializeToString(), MIN_WORKSPACE_SIZE)) > len(model.content) / 8
    assert pop_logged_error(rtx) == ""


def test_real_parser_names_unsupported_operator(rtx, tmp_path):
    graph, _ = build_graph(
        parse_model(GRAPH.replace("Less(reds, half)", "Det(reds)"), tmp_path), (8, 8), "fp32"
    )
    with pytest.raises(BackendError, match=r"^TensorRT cannot parse the model's Det: .*CPU backend$"):
        build_plan(rtx, graph.SerializeToString(), MIN_WORKSPACE_SIZE)
