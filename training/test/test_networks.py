import cv2
import numpy as np
import onnx
import pytest
import torch
from torch.nn import functional as F

from derain_ros.synthetic.scene import render
from derain_training.export import derain_with_torch, export
from derain_training.losses import downscale_source
from derain_training.networks.fill import FillUNet
from derain_training.networks.patches import depth_to_space, make_bilinear_kernel, space_to_depth


@pytest.fixture(scope="module")
def generator():
    """Random weights with strong heads and an open mask."""
    torch.manual_seed(0)
    network = FillUNet([8, 8, 8], [1, 0, 1]).eval().requires_grad_(False)
    for head in (network.luma, network.detail_gain, network.subpixel_gain, network.near_weight):
        head.weight *= 10
    network.rain.bias += 5
    return network


def test_depth_to_space_inverts_space_to_depth():
    pixels = torch.arange(2 * 8 * 12 * 3).reshape(2, 8, 12, 3)
    assert torch.equal(depth_to_space(space_to_depth(pixels)), pixels)


def test_bilinear_kernel_matches_interpolate():
    colors = torch.rand(1, 3, 5, 6, generator=torch.Generator().manual_seed(0))
    patches = F.conv2d(F.pad(colors, (1, 1, 1, 1), "replicate"), make_bilinear_kernel())
    expected = F.interpolate(colors, scale_factor=4.0, mode="bilinear").permute(0, 2, 3, 1)
    torch.testing.assert_close(depth_to_space(patches.permute(0, 2, 3, 1)), expected)


def test_fill_generator_cannot_tint_gray_frame(generator):
    gray = np.repeat(render(height=96, width=128)[..., 1:2], 3, 2)
    output = derain_with_torch(generator, gray).astype(int)
    assert np.abs(output - gray).mean() > 1
    assert np.ptp(output, axis=2).mean() < 0.001


def test_forward_inference_preserves_patches_with_zero_gate(generator):
    frame = torch.from_numpy(render(height=64, width=96))[None]
    gate = torch.full((1, 16, 24), 255, dtype=torch.uint8)
    ungated = generator.forward_inference(frame, gate)
    gate[:, :, :12] = 0
    outputs = generator.forward_inference(frame, gate)
    assert torch.equal(outputs["image"][:, :, :48], frame[:, :, :48])
    assert torch.equal(outputs["image"][:, :, 48:], ungated["image"][:, :, 48:])
    assert not torch.equal(outputs["image"], frame)
    assert not outputs["mask"][:, :, :12].any()
    assert (outputs["gain"][:, :, :48] == 128).all()
    assert torch.equal(outputs["rain"], ungated["rain"])


def test_forward_is_equal_in_training_and_eval_mode(generator):
    frame = torch.from_numpy(render(height=64, width=96))[None]
    training = generator.train()(frame).image
    torch.testing.assert_close(generator.eval()(frame).image, training, atol=1e-4, rtol=0)


def test_downscale_source_matches_inference():
    frame = np.random.default_rng(0).integers(0, 256, (16, 24, 3), np.uint8)
    expected = cv2.resize(frame, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    assert np.array_equal(downscale_source(torch.from_numpy(frame)[None])[0], expected)


def test_export_of_fill_generator_agrees_on_downscaled_frame(generator, tmp_path):
    assert export(generator, tmp_path / "fill.onnx", [render(height=721, width=750)]) > 50
    graph = onnx.load(tmp_path / "fill.onnx").graph
    assert [output.name for output in graph.output] == [
        "image",
        "mask",
        "rain",
        "presence",
        "blocked",
        "gain",
    ]
    assert sum(tensor.name.startswith("pixel_") for tensor in graph.initializer) == 4
