"""Named outputs, the gate and the working size, on both CPU backends and both model contracts."""

from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from toy_models import (
    CPU_BACKENDS,
    GRAPH,
    compute_patch_output,
    compute_toy_output,
    make_random_image,
    write_patch_model,
)

from derain_ros import Derainer, ModelError
from derain_ros.inference.backends import openvino
from derain_ros.model import OUTPUTS


@pytest.fixture(scope="module", params=CPU_BACKENDS)
def derainer(request, patch_model):
    with Derainer(patch_model, request.param) as derainer:
        yield derainer


@settings(max_examples=10, deadline=None, derandomize=True)
@given(st.integers(1, 40), st.integers(1, 40))
def test_run_applies_gate_to_each_patch(derainer, height, width):
    frame, grid_size = make_random_image(height, width), derainer.get_geometry(height, width).patch_grid_size
    gate = np.random.default_rng(1).choice(np.uint8([0, 102, 255]), grid_size)
    outputs = derainer.open_session().run(frame, gate, OUTPUTS)
    assert np.array_equal(outputs["image"], compute_patch_output(frame, gate))
    assert np.array_equal(outputs["mask"], gate & outputs["rain"])


def test_run_returns_only_requested_outputs(derainer):
    frame = np.full((16, 24, 3), 200, np.uint8)
    frame[:4, 8:12], frame[8:, :8, 1] = 0, 0
    session = derainer.open_session()
    outputs = session.run(frame, outputs=("presence", "blocked"))
    assert {name: grid.tolist() for name, grid in outputs.items()} == {
        "presence": [[0, 1, 0], [0, 0, 0]],
        "blocked": [[0, 0, 0], [1, 0, 0]],
    }
    assert list(session.run(frame, needs_image=lambda maps: not maps["mask"].any())) == ["mask"]
    with pytest.raises(ValueError, match="'picture'"):
        session.run(frame, outputs=["picture"])


def test_run_omits_optional_output_that_model_lacks(tmp_path):
    session = Derainer(write_patch_model(tmp_path / "model.onnx", omit=["blocked"])).open_session()
    assert list(session.run(make_random_image(8, 8), outputs=("presence", "blocked"))) == ["presence"]


@pytest.mark.parametrize(("wet_block_count", "residual"), [(1, 0), (4, 7), (6, 10)])
def test_process_ramps_strength_with_rain_score(derainer, wet_block_count, residual):
    frame = np.full((80, 80, 3), 200, np.uint8)
    frame[:8, : 8 * wet_block_count] = 50
    result = derainer.process(frame)
    assert np.array_equal(result.image, frame + residual * (frame == 50))
    assert result.mask.any() == bool(residual)


@pytest.mark.parametrize("backend", CPU_BACKENDS)
@pytest.mark.parametrize("size", [(64, 96), (67, 131), (99, 101), (161, 130), (131, 13001)])
def test_run_applies_gain_at_full_resolution(tmp_path, backend, size):
    derainer = Derainer(
        write_patch_model(tmp_path / "model.onnx", omit=(), working_side=32), backend, threads=2
    )
    geometry = derainer.get_geometry(*size)
    frame = make_random_image(*size) // 4 + 150
    frame[10:50, 20:] -= 150
    before = geometry.preprocess_frame(frame)
    after = compute_patch_output(before)
    gain = np.where(after != before, 1.5, 1)

    def upscale(pixels):
        factor = geometry.downscale_factor
        inside = geometry.crop_grid(pixels).astype(np.float32)
        return cv2.resize(inside, None, fx=factor, fy=factor)[: size[0], : size[1]]

    expected = np.clip(upscale(after) + upscale(gain) * (frame - upscale(before)), 0, 255)
    outputs = derainer.open_session().run(frame)
    assert geometry.downscale_factor == min(size) // 32
    assert np.abs(outputs["image"] - expected).max() < 2
    assert abs((outputs["image"] - expected).mean()) < 0.1
    is_outside = geometry.upsample_mask(outputs["mask"]) == 0
    assert is_outside.any() and np.array_equal(outputs["image"][is_outside], frame[is_outside])


@pytest.mark.parametrize("backend", CPU_BACKENDS)
@pytest.mark.parametrize("threads", [0, 1, 3])
def test_streams_that_share_cores_give_same_outputs(patch_model, backend, threads):
    derainer, frames = (
        Derainer(patch_model, backend, threads=threads),
        [make_random_image(32, 48) // n for n in (1, 2, 3)],
    )

    def run_frame(frame, shares_cores=True):
        stream = derainer.open_stream()
        if shares_cores:
            stream.share_cores()
        outputs = stream.session.run(frame) | stream.session.run(frame, outputs=["presence"])
        return {name: array.tolist() for name, array in outputs.items()}

    with ThreadPoolExecutor(len(frames)) as pool:
        assert list(pool.map(run_frame, frames * 5)) == [run_frame(frame, False) for frame in frames] * 5


def test_share_cores_runs_two_inferences_or_one_probe_at_a_time(patch_model, monkeypatch):
    stream_counts, create_request = [], openvino._InferRequest

    def record_stream_count(compiled, *arguments):
        stream_counts.append(int(compiled.get_property("NUM_STREAMS")))
        return create_request(compiled, *arguments)

    monkeypatch.setattr(openvino, "_InferRequest", record_stream_count)
    stream = Derainer(patch_model, "openvino", threads=2).open_stream()
    stream.share_cores()
    stream.prepare(8, 8)
    assert stream_counts == [min(2, cv2.getNumberOfCPUs()), 1]


def test_run_adapts_contract_1_model(toy_model):
    frame = np.full((8, 12, 3), 200, np.uint8)
    frame[:4] = frame[4:6, :4] = 50
    gate = np.uint8([[255, 102, 0], [255, 255, 255]])
    outputs = Derainer(toy_model).open_session().run(frame, gate, OUTPUTS)
    expected = compute_toy_output(frame)
    expected[:4, 4:8], expected[:4, 8:] = 54, 50
    assert np.array_equal(outputs["image"], expected)
    assert np.array_equal(outputs["mask"] > 0, (expected != frame).any(-1))
    assert outputs["rain"].tolist() == [[255, 255, 255], [128, 0, 0]]
    assert outputs["presence"].tolist() == [[1, 1, 1], [1, 0, 0]]


@pytest.mark.parametrize("backend", CPU_BACKENDS)
def test_run_keeps_tensors_that_only_a_branch_reads(tmp_path, backend):
    branch = "= branch () => (float[1, h, w, 1] result) {result = Mul(column, step)}"
    condition = f"always = Less(step, full) change = If(always) <then_branch {branch}, else_branch {branch}>"
    model = onnx.parser.parse_model(GRAPH.replace("change = Mul(column, step)", condition))
    onnx.save(model, tmp_path / "model.onnx")
    frame = make_random_image(8, 8)
    assert np.array_equal(Derainer(tmp_path / "model.onnx", backend)(frame), compute_toy_output(frame))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"omit": ["rain"]}, "'rain'"),
        ({"multiple": 6}, "derain.multiple"),
        ({"working_side": 0}, "derain.working_side"),
        ({"dry_score": "nan"}, "derain.dry_score"),
        ({"dry_score": 0.5}, "exceeds"),
        ({"contract": 1}, "inputs"),
        ({"contract": "two"}, "derain.contract"),
        ({"contract": 3}, "upgrade"),
    ],
)
def test_load_model_names_contract_violation(tmp_path, options, cause):
    with pytest.raises(ModelError, match=cause):
        Derainer(write_patch_model(tmp_path / "model.onnx", **options))
