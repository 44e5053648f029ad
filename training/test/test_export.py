"""The shipped ONNX files against the shipped PyTorch weights, on each CPU backend."""

import cv2
import numpy as np
import pytest

from derain_ros import BackendError, Derainer
from derain_ros.synthetic import add_drops
from derain_ros.synthetic.scene import render
from derain_training.cli import main
from derain_training.data.pairs import find_pairs
from derain_training.evaluation.metrics import compute_psnr_y
from derain_training.export import derain_with_torch
from derain_training.weights import load_weights


@pytest.fixture(scope="module")
def generator():
    return load_weights("shipped").generator


@pytest.fixture(scope="module")
def wet():
    return add_drops(render(height=960, width=1280), np.random.default_rng(0), 0.3, scale=1)[0]


@pytest.mark.parametrize("backend", ["openvino", "onnxruntime"])
@pytest.mark.parametrize("size", [(1, 1), (1, 70), (33, 31), (375, 1241), (901, 1203)], ids=str)
def test_shipped_fp32_agrees_with_pytorch_at_any_size(generator, wet, backend, size):
    frame = wet[-size[0] :, : size[1]].copy()
    assert (
        cv2.PSNR(Derainer(backend=backend, precision="fp32")(frame), derain_with_torch(generator, frame))
        >= 45
    )


@pytest.mark.parametrize("precision", ["auto", "bf16"])
def test_reduced_precision_scores_within_0_15_db_of_pytorch(generator, data, precision):
    try:
        derainer = Derainer(backend="openvino", precision=precision)
    except BackendError as error:
        pytest.skip(str(error))
    pairs = [pair.read() for pair in find_pairs(data / "raindrop/train")[::5]]
    session = derainer.open_session()  # at full strength, as `derain_with_torch` is
    losses = [
        compute_psnr_y(clean, derain_with_torch(generator, rain))
        - compute_psnr_y(clean, session.run(rain)["image"])
        for rain, clean in pairs
    ]
    assert abs(np.mean(losses)) < 0.15


def test_export_reproduces_shipped_model_and_requires_overwrite(wet, tmp_path):
    command = ["export", "shipped", "-o", str(tmp_path / "exported.onnx")]
    assert main(command) == 0
    exported, shipped = (Derainer(path, precision="fp32")(wet) for path in (tmp_path / "exported.onnx", None))
    assert np.array_equal(exported, shipped)
    assert not np.array_equal(exported, wet)
    assert main(command) == 1
