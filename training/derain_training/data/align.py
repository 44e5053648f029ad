"""Make the dry half of a real pair match the wet half in everything but the water."""

import cv2
import numpy as np

from derain_ros.utils.arrays import Floats, Pixels

WINDOW_SIGMA = 7.0  # σ in pixels of the neighborhood in which the two halves are compared
FLOW_SIGMA = 20.0  # σ of the flow: wider than a drop, so that a drop cannot distort the flow


def align_pair(rain: Pixels, clean: Pixels) -> Pixels:
    """Warp `clean` onto `rain`. Border pixels that `clean` lacks are taken from `rain`."""
    height, width = rain.shape[:2]
    wet = cv2.cvtColor(rain, cv2.COLOR_RGB2GRAY)
    dry = cv2.cvtColor(clean, cv2.COLOR_RGB2GRAY)
    grid = np.dstack(np.meshgrid(np.arange(width), np.arange(height))).astype(np.float32)
    coordinates: Floats = grid
    optical_flow = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
    optical_flow.setFinestScale(0)
    for _ in range(2):
        flow = optical_flow.calc(wet, _warp_image(dry, coordinates), None)  # type: ignore[call-overload]
        flow += coordinates - grid
        confidence = compute_agreement(wet, _warp_image(dry, grid + flow))[..., None] ** 8 + 1e-6
        coordinates = grid + _smooth_field(flow * confidence) / _smooth_field(confidence)
    warped = _warp_image(clean, coordinates)
    gray = cv2.cvtColor(warped, cv2.COLOR_RGB2GRAY)
    if np.mean(compute_agreement(wet, gray) ** 2) <= np.mean(compute_agreement(wet, dry) ** 2):
        return clean  # the pair is already aligned
    inside = ((coordinates > -1) & (coordinates < (width, height))).all(-1, keepdims=True)
    return np.where(inside, warped, rain)


def compute_agreement(first: Pixels, second: Pixels) -> Floats:
    """Local correlation of two gray images' detail, 0 to 1; low where there is no detail to compare."""
    a, b = (gray - _blur_image(gray, 2.0) for gray in (first.astype(np.float32), second.astype(np.float32)))
    norm = np.sqrt((_blur_image(a * a, WINDOW_SIGMA) + 2) * (_blur_image(b * b, WINDOW_SIGMA) + 2))
    return np.clip(_blur_image(a * b, WINDOW_SIGMA) / norm, 0, 1)


def _warp_image(image: Pixels, coordinates: Floats) -> Pixels:
    return cv2.remap(image, coordinates, None, cv2.INTER_LANCZOS4, borderMode=cv2.BORDER_REPLICATE)  # type: ignore[call-overload]


def _smooth_field(field: Floats) -> Floats:
    """A weighted mean's numerator or denominator, with a weak wide kernel that spans large drops."""
    height, width = field.shape[:2]
    small = cv2.resize(field, (-(-width // 4), -(-height // 4)), interpolation=cv2.INTER_AREA)
    small = _blur_image(small, FLOW_SIGMA / 4) + 0.02 * _blur_image(small, FLOW_SIGMA)
    return cv2.resize(small, (width, height)).reshape(field.shape)


def _blur_image(image: Floats, sigma: float) -> Floats:
    return cv2.GaussianBlur(image, (0, 0), sigma)


def estimate_exposure_ratio(rain: Pixels, clean: Pixels) -> Floats:
    """How much brighter `rain` is in each channel, measured where the scene is least occluded."""
    confidence = compute_agreement(
        cv2.cvtColor(rain, cv2.COLOR_RGB2GRAY), cv2.cvtColor(clean, cv2.COLOR_RGB2GRAY)
    )
    wet, dry = (_blur_image(image.astype(np.float32), 2.0) for image in (rain, clean))
    usable = (confidence >= np.quantile(confidence, 0.6)) & (np.maximum(wet, dry).max(-1) < 245)
    return np.median((wet[usable] + 1) / (dry[usable] + 1), 0) if usable.any() else np.ones(3)


def expose(clean: Pixels, ratio: Floats) -> Pixels:
    """Scale each channel. Towards white the change fades out, since a clipped sky stays clipped."""
    levels = np.arange(256)[:, None]
    white = np.clip((levels - 200) / 55, 0, 1) ** 2
    table = np.clip(levels * (np.maximum(ratio, ratio + (1 - ratio) * white)) + 0.5, 0, 255)
    return cv2.LUT(clean, table.astype(np.uint8)[:, None])
