"""Full-reference image metrics by their textbook definitions, on H×W×3 uint8 RGB.

They are written out here because the libraries that have them scale RASE wrongly, need PyTorch, or are
many times slower than OpenCV's filters. The tests check each against an independent value.
"""

import math
from typing import NamedTuple

import cv2
import numpy as np

from derain_ros.utils.arrays import Floats, Pixels
from derain_ros.utils.errors import FrameError

PEAK = 255
PSNR_CAP = 100.0  # dB for identical images: infinity would dominate a mean, and JSON cannot hold it
STUDIO_PEAK = PEAK * 255 / 219  # studio luma spans 219 values, so its errors are smaller by that ratio
SSIM_WINDOW = 11
UQI_WINDOW = 8
CODEC_BLOCK_SIZE = 8
PATCH_SIZE = 16

_LUMA = np.array([[0.299, 0.587, 0.114]], np.float32)
_LAPLACIAN = np.array([[-1, -1, -1], [-1, 8, -1], [-1, -1, -1]], np.float32)


class Metric(NamedTuple):
    label: str
    color_space: str
    better_direction: str
    decimals: int


METRICS = {
    "psnr_y": Metric("PSNR, dB", "full-range luma", "higher", 2),
    "ssim_y": Metric("SSIM", "full-range luma", "higher", 4),
    "psnr_y_studio": Metric("PSNR, dB", "studio-range luma", "higher", 2),
    "psnr": Metric("PSNR, dB", "RGB", "higher", 2),
    "psnr_b": Metric("PSNR-B, dB", "RGB", "higher", 2),
    "uqi": Metric("UQI", "RGB", "higher", 4),
    "scc": Metric("SCC", "RGB", "higher", 4),
    "mse": Metric("MSE", "RGB", "lower", 1),
    "rmse": Metric("RMSE", "RGB", "lower", 2),
    "ergas": Metric("ERGAS", "RGB", "lower", 2),
    "rase": Metric("RASE", "RGB", "lower", 2),
    "sam": Metric("SAM, radians", "RGB", "lower", 4),
}


def compute_metrics(reference: Pixels, image: Pixels) -> dict[str, float]:
    """Every metric in `METRICS`."""
    height, width = reference.shape[:2]
    if min(height, width) < SSIM_WINDOW:
        raise FrameError(f"the image is {width}×{height}; scoring needs {SSIM_WINDOW} pixels per side")
    band_errors = np.array(cv2.mean(_compute_squared_errors(reference, image))[:3])
    band_means = np.maximum(cv2.mean(reference)[:3], 1)  # a black band would divide by zero
    mse = float(band_errors.mean())
    reference_luma, image_luma = compute_luma(reference), compute_luma(image)
    luma_mse = _compute_mse(reference_luma, image_luma)
    return {
        "psnr_y": _convert_to_decibels(luma_mse),
        "ssim_y": _compute_ssim(reference_luma, image_luma),
        "psnr_y_studio": _convert_to_decibels(luma_mse, STUDIO_PEAK),
        "psnr": _convert_to_decibels(mse),
        "psnr_b": _convert_to_decibels(mse + _compute_blocking_effect(image)),
        "uqi": _compute_uqi(reference, image),
        "scc": _compute_scc(reference, image),
        "mse": mse,
        "rmse": math.sqrt(mse),
        "ergas": 100 * math.sqrt((band_errors / band_means**2).mean()),
        "rase": 100 * math.sqrt(mse) / float(band_means.mean()),
        "sam": _compute_sam(reference, image),
    }


def compute_luma(rgb: Pixels) -> Floats:
    """Full-range BT.601 luma, 0 to 255, not rounded."""
    return cv2.transform(rgb.astype(np.float32), _LUMA)


def match_exposure(image: Pixels, reference: Pixels) -> Pixels:
    """Scale each channel of `image` to the mean of that channel of `reference`."""
    gains = np.divide(cv2.mean(reference)[:3], np.maximum(cv2.mean(image)[:3], 1e-6))
    return cv2.transform(image, np.diag(gains))


def compute_psnr(reference: Pixels, image: Pixels) -> float:
    return _convert_to_decibels(_compute_mse(reference, image))


def compute_psnr_y(reference: Pixels, image: Pixels) -> float:
    return _convert_to_decibels(_compute_mse(compute_luma(reference), compute_luma(image)))


def compute_worst_patch_psnr(reference: Pixels, image: Pixels) -> float:
    """RGB PSNR of the worst 16×16 window, at any offset."""
    height, width = (min(PATCH_SIZE, side) for side in reference.shape[:2])
    errors = _sum_windows(_compute_squared_errors(reference, image), height, width)
    return _convert_to_decibels(float(_sum_bands(errors).max()) / (3 * height * width))


def _convert_to_decibels(mse: float, peak: float = PEAK) -> float:
    return min(PSNR_CAP, 10 * math.log10(peak**2 / mse)) if mse else PSNR_CAP


def _compute_mse(first: Pixels, second: Pixels) -> float:
    return cv2.norm(first, second, cv2.NORM_L2SQR) / first.size


def _multiply_samples(first: Pixels, second: Pixels) -> Pixels:
    return np.multiply(first, second, dtype=np.uint16)


def _compute_squared_errors(reference: Pixels, image: Pixels) -> Pixels:
    error = cv2.absdiff(reference, image)
    return _multiply_samples(error, error)


def _sum_bands(values: Pixels) -> Floats:
    return cv2.transform(values.astype(np.float32), np.ones((1, 3), np.float32))


def _sum_windows(values: Pixels, height: int = UQI_WINDOW, width: int = UQI_WINDOW) -> Pixels:
    """Exact int32 sums over every window that lies entirely inside the image."""
    sums = cv2.boxFilter(values, cv2.CV_32S, (width, height), anchor=(0, 0), normalize=False)
    return sums[: values.shape[0] - height + 1, : values.shape[1] - width + 1]


def _compute_ssim(x: Floats, y: Floats) -> float:
    """Wang et al. 2004: an 11×11 Gaussian window with σ 1.5."""
    margin = SSIM_WINDOW // 2

    def compute_local_mean(values: Floats) -> Floats:
        return cv2.GaussianBlur(values, (SSIM_WINDOW, SSIM_WINDOW), 1.5)[margin:-margin, margin:-margin]

    mean_x, mean_y = compute_local_mean(x), compute_local_mean(y)
    cross, power = mean_x * mean_y, mean_x * mean_x + mean_y * mean_y
    covariance, variances = compute_local_mean(x * y) - cross, compute_local_mean(x * x + y * y) - power
    c1, c2 = (0.01 * PEAK) ** 2, (0.03 * PEAK) ** 2
    index = (2 * cross + c1) * (2 * covariance + c2) / ((power + c1) * (variances + c2))
    return float(index.mean(dtype=np.float64))


def _compute_uqi(x: Pixels, y: Pixels) -> float:
    """Wang and Bovik 2002: 8×8 windows. In integers, so that a flat window has exactly no variance."""
    sample_count = UQI_WINDOW**2
    sum_x, sum_y = _sum_windows(x), _sum_windows(y)
    cross, power = sum_x * sum_y, sum_x * sum_x + sum_y * sum_y
    covariance = sample_count * _sum_windows(_multiply_samples(x, y)) - cross
    variances = (
        sample_count * (_sum_windows(_multiply_samples(x, x)) + _sum_windows(_multiply_samples(y, y))) - power
    )

    def compute_similarity(cross_term: Pixels, total: Pixels) -> Floats:
        """2 cross_term / total, or 1 where total is 0."""
        ones = np.ones(total.shape, np.float32)
        return np.divide(2 * cross_term, total, out=ones, where=total > 0, dtype=np.float32)

    return float(
        (compute_similarity(cross, power) * compute_similarity(covariance, variances)).mean(dtype=np.float64)
    )


def _compute_scc(reference: Pixels, image: Pixels) -> float:
    """Zhou et al. 1998: the correlation of the two Laplacians, as a mean over the bands."""
    correlations = []
    for bands in zip(cv2.split(reference), cv2.split(image), strict=True):
        x, y = (cv2.filter2D(band, cv2.CV_32F, _LAPLACIAN)[1:-1, 1:-1] for band in bands)
        std_x, std_y, std_difference = (cv2.meanStdDev(values)[1].item() for values in (x, y, x - y))
        if std_x and std_y:
            correlations.append((std_x**2 + std_y**2 - std_difference**2) / (2 * std_x * std_y))
        else:
            correlations.append(float(std_x == std_y))
    return float(np.mean(correlations))


def _compute_sam(x: Pixels, y: Pixels) -> float:
    """The mean angle between the two colors of a pixel. Black has no direction and is excluded."""
    dot = _sum_bands(_multiply_samples(x, y)).astype(np.float64)
    squared_lengths = _sum_bands(_multiply_samples(x, x)).astype(np.float64) * _sum_bands(
        _multiply_samples(y, y)
    )
    cross_norm = np.sqrt(squared_lengths - dot * dot)  # exact under the root, unlike an arc cosine near 1
    angles = np.arctan2(cross_norm, dot, dtype=np.float32)
    return float(angles.sum(dtype=np.float64)) / max(1, int(np.count_nonzero(squared_lengths)))


def _compute_blocking_effect(image: Pixels) -> float:
    """Yim and Bovik 2011: how much larger the steps are across 8×8 block borders than elsewhere."""
    rows = _compute_squared_errors(image[1:], image[:-1])
    columns = _compute_squared_errors(image[:, 1:], image[:, :-1])
    borders = (
        rows[CODEC_BLOCK_SIZE - 1 :: CODEC_BLOCK_SIZE],
        columns[:, CODEC_BLOCK_SIZE - 1 :: CODEC_BLOCK_SIZE],
    )
    border_sum, border_count = sum(sum(cv2.sumElems(b)) for b in borders), sum(b.size for b in borders)
    inner_sum = sum(cv2.sumElems(rows)) + sum(cv2.sumElems(columns)) - border_sum
    excess = border_sum / border_count - inner_sum / (rows.size + columns.size - border_count)
    return max(0.0, excess) * math.log2(CODEC_BLOCK_SIZE) / math.log2(min(image.shape[:2]))
