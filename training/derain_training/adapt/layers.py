"""Estimate the drops on wet frames as a layer: wet = transmission × scene + added light.

A layer is a 2×H×W×3 uint8 array: 255 × the transmission, and the added light.
"""

from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise

import cv2
import numpy as np
import torch
from tqdm import tqdm

from derain_ros.utils.arrays import Floats, Pixels
from derain_training.data.holdout import MIN_DRIVE_CORRELATION, compute_thumbnail_descriptor
from derain_training.data.store import MemmapImageStore, Record
from derain_training.data.subsampling import select_evenly
from derain_training.export import get_geometry
from derain_training.networks.base import Generator

VIDEO, PSEUDO_PAIRS = "video", "pseudo_pairs"
MIN_CLIP_LENGTH = 6
PREDICTED_FRAME_COUNT = 2  # frames of a clip on which the generator runs, besides their mean
MIN_MEAN_OPACITY = 0.004  # a layer below it is from a dry lens
DROP_RAMP = 0.3, 0.6  # probabilities between which a pixel becomes part of a drop
CONTRAST_FLOOR = 1.0  # in 8-bit values: sensor noise and compression, which drops do not attenuate


def iterate_layers(
    wet_frames: MemmapImageStore, generator: Generator, methods: Sequence[str], max_count: int
) -> Iterator[tuple[Record, Pixels]]:
    """Yield at most `max_count` layers for each method, with the `method` and the scene's `mean_level`."""
    indices = range(len(wet_frames))
    jobs: list[tuple[str, list[int]]] = []
    if VIDEO in methods:
        clips = [list(clip) for _, clip in groupby(indices, lambda index: wet_frames.records[index]["clip"])]
        clips = [clip for clip in clips if len(clip) >= MIN_CLIP_LENGTH]
        jobs += [(VIDEO, clip) for clip in select_evenly(clips, max_count)]
    if PSEUDO_PAIRS in methods:
        jobs += [(PSEUDO_PAIRS, [index]) for index in select_evenly(indices, max_count)]
    for method, clip in tqdm(jobs, "estimating drops", leave=False, disable=None):
        frames = [wet_frames[index][0] for index in clip]
        if method == VIDEO and not _is_continuous(frames):
            continue
        layer = (
            estimate_video_layer(frames, generator)
            if method == VIDEO
            else estimate_frame_layer(frames[0], generator)
        )
        if 1 - layer[0].mean() / 255 >= MIN_MEAN_OPACITY:
            yield {"method": method, "mean_level": float(frames[0].mean())}, layer


def apply_layer(
    layer: Sequence[Pixels] | Pixels, rgb: Pixels, light_gain: float = 1.0, opacity_gain: float = 1.0
) -> Pixels:
    """`opacity_gain` scales the opacity of the drops, and `light_gain` their brightness."""
    opacity = 1 - layer[0] / np.float32(255)
    gain = np.minimum(opacity_gain, 1 / (opacity + 1e-3))
    return cv2.convertScaleAbs((1 - gain * opacity) * rgb + gain * light_gain * layer[1])


def estimate_video_layer(frames: Sequence[Pixels], generator: Generator) -> Pixels:
    """A drop is stationary while the scene moves.

    It scales the temporal contrast by its transmission, and shifts the temporal mean by its light. The
    scene's contrast and mean are interpolated from around it. Only what the generator persistently takes
    for rain counts, because the hood, lane lines and a vehicle ahead are stationary too.
    """
    stack = np.stack(frames).astype(np.float32)
    mean = stack.mean(0)
    contrast = _blur_image(np.abs(stack - mean).mean((0, 3)), 2) + CONTRAST_FLOOR
    predictions = [_predict_rain(generator, frame) for frame in select_evenly(frames, PREDICTED_FRAME_COUNT)]
    derained_mean, mean_probability = _predict_rain(generator, cv2.convertScaleAbs(mean))
    probability = np.mean([probability for _, probability in predictions], 0)
    support = _compute_support((probability + mean_probability) / 2)
    confidence = (1 - probability) ** 4
    scene_mean = (_interpolate_gaps(derained_mean, confidence) + derained_mean) / 2
    transmission = contrast / _interpolate_gaps(contrast, confidence)
    return _build_layer(mean, scene_mean, transmission, support)


def estimate_frame_layer(rgb: Pixels, generator: Generator) -> Pixels:
    """Treat the generator's output as the scene behind the drops: a pseudo-pair."""
    wet = rgb.astype(np.float32)
    derained, probability = _predict_rain(generator, rgb)
    confidence = (1 - probability) ** 4
    detail = _blur_image(np.abs(wet - _blur_image(wet, 1.5)).mean(-1), 3) + CONTRAST_FLOOR
    scene = _blur_image((_interpolate_gaps(derained, confidence) + derained) / 2, 1.5)
    transmission = detail / _interpolate_gaps(detail, confidence)
    return _build_layer(_blur_image(wet, 1.5), scene, transmission, _compute_support(probability))


def _build_layer(wet: Floats, scene: Floats, transmission: Floats, support: Floats) -> Pixels:
    """Solve for the added light. A large change, or light that would be negative, lowers the transmission."""
    change = _blur_image(np.abs(wet - scene).mean(-1), 2)
    max_transmission = np.minimum(np.clip(1.1 - change / 70, 0.15, 1), ((wet + 1) / (scene + 1)).min(-1))
    opacity = (1 - np.clip(np.minimum(transmission, max_transmission), 0, 1))[..., None]
    light = wet - (1 - opacity) * scene
    planes = np.broadcast_arrays(255 * (1 - support[..., None] * opacity), support[..., None] * light)
    return np.clip(np.stack(planes) + 0.5, 0, 255).astype(np.uint8)


def _predict_rain(generator: Generator, rgb: Pixels) -> tuple[Floats, Floats]:
    """Return the derained frame and each pixel's probability of rain. `rgb` is at the working size.

    A second pass, at half the size, finds drops that are larger than those that the generator was trained on.
    """
    derained, probability = _run_generator(generator, rgb)
    halved = cv2.resize(cv2.convertScaleAbs(derained), None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    coarse, coarse_probability = _run_generator(generator, halved)
    size = rgb.shape[1::-1]
    derained = np.clip(derained + cv2.resize(coarse - halved, size), 0, 255)
    return derained, np.maximum(probability, cv2.resize(coarse_probability, size))


@torch.no_grad()
def _run_generator(generator: Generator, rgb: Pixels) -> tuple[Floats, Floats]:
    height, width = rgb.shape[:2]
    padded = get_geometry(generator, height, width).preprocess_frame(rgb)
    prediction = generator(torch.tensor(padded, device=next(generator.parameters()).device)[None])
    derained = (255 * prediction.image[0].clamp(0, 1)).cpu().numpy()
    probability = cv2.resize(prediction.mask[0].sigmoid().cpu().numpy(), padded.shape[1::-1])
    return derained[:height, :width], probability[:height, :width]


def _compute_support(probability: Floats) -> Floats:
    return _blur_image(np.clip((probability - DROP_RAMP[0]) / (DROP_RAMP[1] - DROP_RAMP[0]), 0, 1), 1.5)


def _interpolate_gaps(values: Floats, confidence: Floats) -> Floats:
    """Normalized convolution, with a weak wide kernel that spans large drops."""
    height, width = confidence.shape
    weights = confidence[..., None] + 1e-5
    planes = np.dstack([values.reshape(height, width, -1) * weights, weights])
    small = cv2.resize(planes, (-(-width // 4), -(-height // 4)), interpolation=cv2.INTER_AREA)
    small = _blur_image(small, 1) + 0.1 * _blur_image(small, 3) + 0.01 * _blur_image(small, 9)
    return cv2.resize(small[..., :-1] / small[..., -1:], (width, height)).reshape(values.shape)


def _blur_image(image: Floats, sigma: float) -> Floats:
    return cv2.GaussianBlur(image, (0, 0), sigma)


def _is_continuous(frames: Sequence[Pixels]) -> bool:
    descriptors = map(compute_thumbnail_descriptor, frames)
    return all(first @ second > MIN_DRIVE_CORRELATION for first, second in pairwise(descriptors))
