"""Model files of release 65d1287 give the results that they gave in that release."""

import cv2
import numpy as np
import pytest

from derain_ros import Derainer
from derain_ros.imaging.io import read_rgb

pytestmark = pytest.mark.usefixtures("format_1")


def assert_equal_within_rounding(actual, expected):
    """Another CPU may round a few samples differently."""
    difference = cv2.absdiff(actual, expected)
    assert difference.max() <= 1
    assert difference.mean() < 0.002


@pytest.fixture
def derainer(format_1):
    with Derainer("generator.onnx", "onnxruntime", "fp32", threads=1) as derainer:
        yield derainer


def test_contract_1_model_reproduces_image_and_mask(derainer, format_1):
    result = derainer.process(read_rgb(format_1 / "wet.png"))
    assert_equal_within_rounding(result.image, read_rgb(format_1 / "expected/image.png"))
    assert_equal_within_rounding(result.mask, read_rgb(format_1 / "expected/mask.png")[..., 0])
    assert result.coverage == pytest.approx(0.382, abs=0.02)


def test_contract_1_model_preserves_dry_frame(derainer, format_1):
    dry = read_rgb(format_1 / "dry.png")
    result = derainer.process(dry)
    assert np.array_equal(result.image, dry)
    assert result.coverage == 0


def test_contract_1_model_reproduces_downscaled_frame(derainer, format_1):
    output = derainer(np.tile(read_rgb(format_1 / "wet.png"), (13, 10, 1)))
    assert_equal_within_rounding(output[:70, :100], read_rgb(format_1 / "expected/tiled_corner.png"))


def test_contract_1_int8_variant_matches_fp32_result(format_1):
    pytest.importorskip("openvino")
    wet, expected = read_rgb(format_1 / "wet.png"), read_rgb(format_1 / "expected/image.png")
    with Derainer("generator.onnx", "openvino", "int8", threads=1) as derainer:
        assert derainer.precision == "int8"
        assert cv2.PSNR(derainer(wet), expected) > cv2.PSNR(wet, expected) + 6


def test_derainer_keeps_documented_release_api(format_1):
    wet = read_rgb(format_1 / "wet.png")
    arguments = {"backend": "auto", "precision": "auto", "threads": 0, "gpu_id": 0}
    with Derainer(model_path="generator.onnx", **arguments) as derainer:
        derainer.prepare(70, 100)
        result = derainer.process(wet)
        assert np.array_equal(derainer(wet), result.image)
        assert all(isinstance(name, str) for name in (derainer.backend, derainer.precision, derainer.device))
    assert (result.mask.shape, result.mask.dtype) == ((70, 100), np.uint8)
    assert np.array_equal(result.image[result.mask == 0], wet[result.mask == 0])
