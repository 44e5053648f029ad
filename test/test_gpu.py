"""Qualify a GPU: real TensorRT engines against the CPU result, with timings (`make test-gpu`).

Without a GPU these tests fail rather than skip. Each precision builds up to four engines.
"""

import time
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest

from derain_ros import Derainer
from derain_ros.inference.backends.tensorrt import TensorRTBackend
from derain_ros.model import ENCODER_OUTPUTS, OUTPUTS
from derain_ros.synthetic import add_drops
from derain_ros.synthetic.scene import render

pytestmark = pytest.mark.gpu

SIZES = [(375, 1241), (720, 1280), (1080, 1920)]
MIN_PSNR_DB = {"fp32": 45, "fp16": 40}


def render_wet_frame(size, seed=0):
    return add_drops(render(seed, *size), np.random.default_rng(seed), 0.2)[0]


def render_test_frames(size):
    """Include the frames that give the largest activations: fp16 may overflow on these alone."""
    wet, black = render_wet_frame(size), np.zeros((*size, 3), np.uint8)
    headlight = cv2.circle(black.copy(), (size[1] // 2, size[0] // 3), size[0] // 4, (255, 255, 255), -1)
    glare = cv2.add(wet, cv2.GaussianBlur(headlight, (0, 0), 15))
    dry = render(0, *size)
    return {"wet": wet, "dry": dry, "black": black, "white": ~black, "headlight": headlight, "glare": glare}


@pytest.fixture(scope="module")
def cpu():
    return Derainer(backend="onnxruntime", precision="fp32")


@pytest.fixture(scope="module", params=TensorRTBackend.precisions[::-1])
def gpu(request):
    with Derainer(backend="tensorrt", precision=request.param) as derainer:
        yield derainer


@pytest.mark.parametrize("size", SIZES)
def test_engine_matches_cpu(gpu, cpu, size):
    geometry = gpu.get_geometry(*size)
    for name, frame in render_test_frames(size).items():
        actual, expected = (derainer.open_session().run(frame, outputs=OUTPUTS) for derainer in (gpu, cpu))
        assert cv2.PSNR(actual["image"], expected["image"]) >= MIN_PSNR_DB[gpu.precision], name
        assert cv2.absdiff(actual["rain"], expected["rain"]).mean() < 3, name
        assert np.abs(actual["presence"] - expected["presence"]).mean() < 0.02, name
        is_outside = geometry.upsample_mask(actual["mask"]) == 0
        assert np.array_equal(actual["image"][is_outside], frame[is_outside]), name


def test_closed_gate_returns_input(gpu):
    frame, session = render_wet_frame(SIZES[1]), gpu.open_session()
    assert not np.array_equal(session.run(frame)["image"], frame)
    assert np.array_equal(session.run(frame, gate=0)["image"], frame)


def test_encoder_engine_matches_cpu(gpu, cpu):
    frame = render_wet_frame(SIZES[1])
    actual, expected = (derainer.open_session().run(frame, None, ENCODER_OUTPUTS) for derainer in (gpu, cpu))
    assert np.abs(actual["presence"] - expected["presence"]).mean() < 0.02


def test_parallel_cameras_get_their_own_frames(gpu):
    frames = [render_wet_frame(SIZES[0], seed) for seed in range(3)]
    expected_images = [gpu(frame) for frame in frames]

    def run_camera(frame, expected):
        return all(np.array_equal(gpu(frame), expected) for _ in range(20))

    with ThreadPoolExecutor(len(frames)) as pool:
        assert all(pool.map(run_camera, frames, expected_images))


def test_auto_loads_cached_engine_for_first_frame(gpu):
    frame = render_wet_frame(SIZES[0])
    expected = gpu(frame)
    with Derainer(precision=gpu.precision) as derainer:
        assert cv2.PSNR(derainer(frame), expected) >= MIN_PSNR_DB[gpu.precision]
        assert (derainer.backend, derainer.fallback_reason) == ("tensorrt", "")


def test_repeated_inference_is_deterministic(gpu, capsys):
    lines = ["", f"{TensorRTBackend.probe()}, {gpu.precision}, copies included"]
    for height, width in SIZES:
        frame, durations = render_wet_frame((height, width)), []
        first_image = gpu(frame)
        for _ in range(100):
            start = time.perf_counter()
            image = gpu(frame)
            durations.append(time.perf_counter() - start)
        assert np.array_equal(image, first_image)
        median, p99 = 1000 * np.percentile(durations, [50, 99])
        lines.append(f"  {width}×{height}: median {median:.2f} ms, 99th percentile {p99:.2f} ms")
    with capsys.disabled():
        print("\n".join(lines))
