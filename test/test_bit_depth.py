"""Bit-depth estimation, and residuals applied to samples of any layout."""

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from derain_ros import FrameError, Result, Stream, StreamSettings
from derain_ros.imaging.bit_depth import BitDepthEstimator, convert_to_rgb8, estimate_bit_depth
from derain_ros.imaging.residual import add_residual, apply_residual


def brighten_dark_pixels(rgb):
    is_dark = rgb[..., 0] < 128
    image = np.minimum(rgb + 10 * is_dark[..., None], 255).astype(np.uint8)
    return Result.from_mask(image, is_dark * np.uint8(255))


def make_samples(max_value, shape=(96, 128)):
    return np.random.default_rng(0).integers(max_value // 2, max_value + 1, shape).astype(np.uint16)


def estimate_sequence(frames):
    estimator = BitDepthEstimator()
    return [estimator.update(frame) for frame in frames]


@settings(derandomize=True, deadline=None, max_examples=150)
@given(
    size=st.tuples(st.integers(1, 6), st.integers(1, 6)),
    channels=st.sampled_from([(), (1,), (2,), (3,), (4,)]),
    depth=st.sampled_from([("u1", 255), ("<u2", 1023), ("<u2", 4095), ("<u2", 65535), (">u2", 65535)]),
    order=st.sampled_from(["rgb", "bgr"]),
    seed=st.integers(0, 99),
)
def test_stream_adds_scaled_residual_to_masked_color_samples_only(size, channels, depth, order, seed):
    dtype, white = depth
    pixels = np.random.default_rng(seed).integers(0, white + 1, size + channels).astype(dtype)
    pixels.flat[0] = white
    original = pixels.copy()
    result = Stream.from_processor(brighten_dark_pixels).process(pixels, order=order)

    assert (result.image.shape, result.image.dtype) == (pixels.shape, pixels.dtype)
    assert np.array_equal(pixels, original)
    old, new = (np.atleast_3d(array).astype(int) for array in (pixels, result.image))
    color_count = 3 if old.shape[2] >= 3 else 1
    mask = result.mask > 0
    assert np.array_equal(
        mask, np.rint(old[..., color_count - 1 if order == "bgr" else 0] / white * 255) < 128
    )
    assert np.array_equal(new[~mask], old[~mask])
    assert np.array_equal(new[..., color_count:], old[..., color_count:])
    expected = np.minimum(old + 10 * white / 255, white)
    assert np.all(np.abs(new - expected)[mask][:, :color_count] <= white / 510 + 0.5)


@pytest.mark.parametrize("white", [1023, 4095, 65535])
def test_convert_to_rgb8_spans_full_range_at_any_depth(white):
    view = convert_to_rgb8(np.linspace(0, white, 256).round().astype(np.uint16)[None])
    assert np.array_equal(view[0, :, 1], np.arange(256))


@pytest.mark.parametrize(
    "pixels", [np.zeros((2, 2), "f4"), np.zeros((2, 2, 5), "u1"), np.zeros((0, 2), "u1"), [[1]], None]
)
def test_stream_rejects_unsupported_array(pixels):
    with pytest.raises(FrameError):
        Stream.from_processor(brighten_dark_pixels).process(pixels)


@pytest.mark.parametrize("shape", [(8, 8), (24, 32), (96, 128), (720, 1280)])
@pytest.mark.parametrize("position", [(0, 0), (4, 4), (5, 4), (-1, -1)])
def test_estimate_ignores_hot_pixel_before_and_after_demosaicing(shape, position):
    mosaic = make_samples(4095, shape)
    mosaic[position] = 65535
    assert estimate_bit_depth(mosaic) == 12
    assert estimate_bit_depth(cv2.cvtColor(mosaic, cv2.COLOR_BayerBG2BGR)) == 12


def test_estimate_ignores_embedded_metadata_rows():
    samples = make_samples(4095, (720, 1280))
    samples[:4] = samples[-2:] = 60000
    assert estimate_bit_depth(samples) == 12


def test_estimator_keeps_depth_while_lamp_blinks():
    dark, lit = make_samples(900), make_samples(900)
    lit[20:40, 20:40] = 4095
    assert set(estimate_sequence([lit, dark, dark, dark] * 10 + [dark] * 400)) == {12}
    assert estimate_sequence([dark, lit] * 20) == [10] * 5 + [12] * 35


def test_estimator_recovers_after_corrupt_frame():
    frames = [make_samples(4095)] * 5 + [make_samples(65535)] + [make_samples(4095)] * 5
    assert estimate_sequence(frames) == [12] * 5 + [16] + [12] * 5


def test_estimator_follows_first_exposed_frame_after_black_ones():
    assert estimate_sequence([make_samples(3)] * 5 + [make_samples(4095)] * 5)[5:] == [12] * 5


def test_bit_depth_setting_overrides_estimate():
    stream = Stream.from_processor(brighten_dark_pixels, StreamSettings(bit_depth=14))
    samples = make_samples(1023)
    result = stream.process(samples)
    assert result.bit_depth == 14
    assert np.array_equal(result.image, samples + round(10 * 16383 / 255))
    assert stream.process(np.zeros((4, 4), np.uint8)).bit_depth == 8


def test_add_residual_saturates_and_preserves_outlier():
    samples = np.array([[65535, 4090, 5, 2000]], ">u2")
    total = add_residual(samples, np.array([[0, 10, -10, 1]], np.int16), 12)
    assert total.dtype == samples.dtype
    assert total.tolist() == [[65535, 4095, 0, 2016]]


@pytest.mark.parametrize(("dtype", "bit_depth"), [(np.uint8, 8), (np.uint16, 10), (np.uint16, 16)])
def test_apply_residual_matches_clipped_sum(dtype, bit_depth):
    samples, before, after = np.random.default_rng(1).integers(0, 1 << bit_depth, (3, 9, 7))
    total = apply_residual(samples.astype(dtype), before.astype(dtype), after.astype(dtype), bit_depth)
    assert np.array_equal(total, np.clip(samples + after - before, 0, (1 << bit_depth) - 1))
