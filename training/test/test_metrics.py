"""Each metric against a value that shares no code with it."""

import math

import cv2
import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage, stats
from skimage import color, metrics

from derain_ros.utils.errors import FrameError
from derain_training.evaluation.metrics import (
    METRICS,
    PSNR_CAP,
    compute_metrics,
    compute_psnr,
    compute_psnr_y,
    compute_worst_patch_psnr,
    match_exposure,
)


@pytest.fixture(params=range(3))
def pair(request):
    """A smooth image of an odd size, and the same after noise and heavy JPEG."""
    rng = np.random.default_rng(request.param)
    size = rng.integers(30, 70, 2).tolist()
    reference = cv2.resize(rng.integers(30, 256, (7, 7, 3), np.uint8), size, interpolation=cv2.INTER_CUBIC)
    noisy = np.clip(reference + rng.normal(0, 9, reference.shape), 1, 255).astype(np.uint8)
    return reference, cv2.imdecode(cv2.imencode(".jpg", noisy, [cv2.IMWRITE_JPEG_QUALITY, 12])[1], 1)


def make_uniform_image(pixel_value, size=(16, 16)):
    return np.full((*size, 3), pixel_value, np.uint8)


def test_compute_metrics_matches_scikit_image(pair):
    full = [color.rgb2yiq(image)[..., 0] * 255 for image in pair]
    studio = [color.rgb2ycbcr(image)[..., 0] for image in pair]
    expected = {
        "mse": metrics.mean_squared_error(*pair),
        "rmse": math.sqrt(metrics.mean_squared_error(*pair)),
        "psnr": metrics.peak_signal_noise_ratio(*pair),
        "psnr_y": metrics.peak_signal_noise_ratio(*full, data_range=255),
        "psnr_y_studio": metrics.peak_signal_noise_ratio(*studio, data_range=255),
        "ssim_y": metrics.structural_similarity(
            *full, data_range=255, gaussian_weights=True, sigma=1.5, use_sample_covariance=False
        ),
    }
    scores = compute_metrics(*pair)
    assert {name: scores[name] for name in expected} == pytest.approx(expected, rel=1e-4)
    assert (compute_psnr(*pair), compute_psnr_y(*pair)) == pytest.approx((scores["psnr"], scores["psnr_y"]))


def test_ergas_and_rase_match_closed_form():
    scores = compute_metrics(
        make_uniform_image((100, 50, 150)), make_uniform_image((110, 60, 120))
    )  # errors of 10%, 20% and 20%
    assert scores["ergas"] == pytest.approx(100 * math.sqrt((0.1**2 + 0.2**2 + 0.2**2) / 3))
    assert scores["rase"] == pytest.approx(100 / 100 * math.sqrt((10**2 + 10**2 + 30**2) / 3))


def test_sam_measures_color_angle_and_excludes_black():
    reference, image = make_uniform_image((200, 0, 0)), make_uniform_image((90, 90, 0))
    reference[:5] = 0
    assert compute_metrics(reference, image)["sam"] == pytest.approx(math.pi / 4)
    assert compute_metrics(make_uniform_image((20, 40, 60)), make_uniform_image((40, 80, 120)))["sam"] == 0


def test_uqi_matches_per_window_formula(pair):
    x, y = (sliding_window_view(p.astype(float), (8, 8), (0, 1)).reshape(-1, 64) for p in pair)
    mean_x, mean_y = x.mean(1), y.mean(1)
    covariance = (x * y).mean(1) - mean_x * mean_y
    index = 4 * covariance * mean_x * mean_y / ((x.var(1) + y.var(1)) * (mean_x**2 + mean_y**2))
    assert compute_metrics(*pair)["uqi"] == pytest.approx(index.mean(), rel=1e-5)


def test_uqi_of_uniform_images_compares_brightness():
    assert compute_metrics(make_uniform_image(100), make_uniform_image(200))["uqi"] == pytest.approx(0.8)


def test_scc_matches_scipy(pair):
    kernel = -np.ones((3, 3, 1))
    kernel[1, 1] = 8
    x, y = (ndimage.convolve(p.astype(float), kernel)[1:-1, 1:-1].reshape(-1, 3).T for p in pair)
    expected = np.mean([stats.pearsonr(*bands)[0] for bands in zip(x, y, strict=True)])
    assert compute_metrics(*pair)["scc"] == pytest.approx(expected, abs=1e-6)


def test_psnr_b_matches_closed_form():
    image = make_uniform_image(100)
    image[:, 8:] = 110  # MSE 50; half of the border pairs step by 10; η = log 8 / log 16
    assert compute_metrics(make_uniform_image(100), image)["psnr_b"] == pytest.approx(
        10 * math.log10(255**2 / (50 + 0.75 * 50))
    )
    image[:, 7] = 110  # now the step is off the grid
    scores = compute_metrics(make_uniform_image(100), image)
    assert scores["psnr_b"] == scores["psnr"]


def test_compute_worst_patch_psnr_finds_unaligned_patch():
    image = make_uniform_image(100, (64, 80))
    image[21:37, 64:] = 151
    assert compute_worst_patch_psnr(make_uniform_image(100, (64, 80)), image) == pytest.approx(
        20 * math.log10(5)
    )
    assert compute_worst_patch_psnr(
        make_uniform_image(100, (1, 3)), make_uniform_image(151, (1, 3))
    ) == pytest.approx(20 * math.log10(5))


@pytest.mark.parametrize("pixel_value", [0, 255])
def test_compute_metrics_is_optimal_for_identical_images(pixel_value):
    scores = compute_metrics(make_uniform_image(pixel_value), make_uniform_image(pixel_value))
    assert list(scores) == list(METRICS)
    for name, metric in METRICS.items():
        best = PSNR_CAP if "psnr" in name else float(metric.better_direction == "higher")
        assert scores[name] == pytest.approx(best), name


def test_compute_metrics_rejects_image_smaller_than_window():
    with pytest.raises(FrameError, match="40×10"):
        compute_metrics(make_uniform_image(0, (10, 40)), make_uniform_image(0, (10, 40)))


def test_match_exposure_removes_channel_gains(pair):
    reference = pair[0]
    underexposed = np.rint(reference * [0.5, 0.7, 0.9]).astype(np.uint8)
    assert cv2.absdiff(match_exposure(underexposed, reference), reference).max() <= 1
    assert not match_exposure(np.zeros_like(reference), reference).any()
