"""Random geometric and photometric augmentation. Both images of a pair get the same transform."""

from collections.abc import Sequence

import cv2
import numpy as np

from derain_ros.synthetic.optics import make_smooth_noise, sample_log_uniform
from derain_ros.utils.arrays import Floats, Pixels
from derain_training.data import corruptions

_ROTATIONS = (None, cv2.ROTATE_90_CLOCKWISE, cv2.ROTATE_180, cv2.ROTATE_90_COUNTERCLOCKWISE)


def crop_randomly(
    images: Pixels,
    size: int,
    rng: np.random.Generator,
    zoom: float = 1.0,
    near: Sequence[float] | None = None,
) -> list[Pixels]:
    """The same random square of each image, mirrored half of the time, magnified by `zoom` or enough to fit.

    With `near`, the square contains that (row, column).
    """
    extent = np.array(images.shape[1:3])
    side = min(round(size / zoom), *extent.tolist())
    if near is None:  # offsets past the edge are clipped, so the border is sampled as often as the middle
        offsets = rng.integers(-side // 4, extent - side + side // 4 + 1)
    else:
        offsets = np.subtract(near, side * rng.uniform(0.15, 0.85, 2))
    top, left = np.clip(offsets, 0, extent - side).astype(int)
    method = cv2.INTER_AREA if side > 1.5 * size else cv2.INTER_CUBIC
    squares = [
        cv2.resize(image[top : top + side, left : left + side], (size, size), interpolation=method)
        for image in images
    ]
    return [cv2.flip(square, 1) for square in squares] if rng.random() < 0.5 else squares


def crop_affine(images: Pixels, size: int, rng: np.random.Generator, zoom: float) -> list[Pixels]:
    """A rotated and stretched crop, which reflects the images where it extends past them."""
    extent = np.array(images.shape[2:0:-1])
    margin = np.minimum(0.35 * size / zoom, extent / 2)
    angle, stretch = rng.normal(0, 0.3), sample_log_uniform(rng, 0.85, 1.18)
    rotation = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    linear = rotation * (rng.choice((-1, 1)) * stretch / zoom, 1 / (stretch * zoom))
    matrix = np.column_stack([linear, rng.uniform(margin, extent - margin) - linear.sum(1) * size / 2])
    flags = cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP
    return [cv2.warpAffine(image, matrix, (size, size), None, flags, cv2.BORDER_REFLECT) for image in images]


def resize_and_crop(images: Pixels, resize: int | None, size: int, rng: np.random.Generator) -> list[Pixels]:
    """pix2pix's own augmentation: resize to a square, crop, mirror."""
    if resize:
        images = np.stack(
            [cv2.resize(image, (resize, resize), interpolation=cv2.INTER_AREA) for image in images]
        )
    return crop_randomly(images, size, rng)


def rotate_randomly(images: Sequence[Pixels], rng: np.random.Generator) -> list[Pixels]:
    """Rotate by a random multiple of 90°."""
    rotation = _ROTATIONS[rng.integers(4)]
    return [image if rotation is None else cv2.rotate(image, rotation) for image in images]


def jitter_color(images: Sequence[Pixels], rng: np.random.Generator) -> list[Pixels]:
    """Another camera's tone curve, white balance and saturation; sometimes gray, or with swapped channels."""
    gain = sample_log_uniform(rng, 0.8, 1.2) * np.exp(rng.normal(0, 0.035, 3))
    curve = 255 * (np.arange(256)[:, None] / 255) ** sample_log_uniform(rng, 0.75, 1.35) * gain
    table = np.clip(curve + 0.5, 0, 255).astype(np.uint8)[:, None]
    saturation = 0.0 if rng.random() < 0.05 else rng.uniform(0.7, 1.35)
    matrix = saturation * np.eye(3) + (1 - saturation) * np.array([0.299, 0.587, 0.114])
    if rng.random() < 0.1:
        matrix = matrix[rng.permutation(3)]
    return [cv2.transform(cv2.LUT(image, table), matrix) for image in images]


def apply_rainy_light(rgb: Pixels, rng: np.random.Generator) -> Pixels:
    """The dim, hazy, tinted light of a rainy day or dusk."""
    tint = rng.uniform(0.45, 1.0) * np.exp(rng.uniform(-0.1, 0.28) * np.array([-1.0, 0.2, 0.8]))
    haze = rng.uniform(0, 0.35)
    matrix = np.column_stack([np.diag(tint * (1 - haze)), tint * haze * cv2.mean(rgb)[1]])
    return cv2.transform(cv2.GaussianBlur(rgb, (0, 0), rng.uniform(0.3, 1.1)), matrix)


def sample_rain_weights(size: int, rng: np.random.Generator) -> Floats:
    """The weight of the rain at each pixel: parts of the lens are wiped, and the rest may be fainter."""
    field = rng.uniform(-0.3, 1.2) + 1.5 * make_smooth_noise(rng, (size, size), size / 2)
    return np.clip(field, 0, 1) * min(1.0, rng.uniform(0.55, 1.5))


def degrade_scene(rgb: Pixels, rng: np.random.Generator, probability: float) -> Pixels:
    """Corruptions that act on the scene before its light reaches the drops."""
    for corrupt in (corruptions.add_motion_blur, corruptions.add_defocus, corruptions.add_overexposure):
        if rng.random() < probability:
            rgb = corrupt(rgb, rng)
    if rng.random() < 2 * probability:
        # A fence is the most like rain, so it is sampled three times as often as each of the others.
        hard_negatives = [*corruptions.HARD_NEGATIVES.values(), *[corruptions.add_wire_fence] * 2]
        rgb = hard_negatives[rng.integers(len(hard_negatives))](rgb, rng)
    return rgb


def degrade_sensor(images: Sequence[Pixels], rng: np.random.Generator, probability: float) -> list[Pixels]:
    """Sharpening, noise and compression, the same on each image, so that undoing them is never rewarded."""
    if rng.random() < 2 * probability:
        sigma, amount = rng.uniform(0.7, 1.8), rng.uniform(-1, 1.2)  # a negative amount blurs
        images = [
            cv2.addWeighted(i, 1 + amount, cv2.GaussianBlur(i, (0, 0), sigma), -amount, 0) for i in images
        ]
    seed = rng.integers(2**32)
    if rng.random() < probability:
        images = [corruptions.add_noise(image, np.random.default_rng(seed)) for image in images]
    if rng.random() < 4 * probability:
        quality = (8, 50) if rng.random() < 3 * probability else (55, 96)
        images = [corruptions.add_jpeg_artifacts(i, np.random.default_rng(seed), quality) for i in images]
    return list(images)
