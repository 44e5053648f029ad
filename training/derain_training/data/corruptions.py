"""Dry-weather conditions that a model could mistake for rain. Each maps an RGB image to another."""

from collections.abc import Callable

import cv2
import numpy as np

from derain_ros.synthetic.optics import (
    make_coordinates,
    make_disc_kernel,
    make_smooth_noise,
    sample_colors,
    sample_log_uniform,
)
from derain_ros.utils.arrays import Floats, Pixels

Corruption = Callable[[Pixels, np.random.Generator], Pixels]


def add_motion_blur(rgb: Pixels, rng: np.random.Generator) -> Pixels:
    radius, angle = int(rng.integers(2, 11)), rng.uniform(0, np.pi)
    dx, dy = round(radius * np.cos(angle)), round(radius * np.sin(angle))
    kernel = np.zeros((2 * radius + 1, 2 * radius + 1), np.float32)
    cv2.line(kernel, (radius - dx, radius - dy), (radius + dx, radius + dy), (1.0,))
    return cv2.filter2D(rgb, -1, kernel / kernel.sum())


def add_defocus(rgb: Pixels, rng: np.random.Generator) -> Pixels:
    return cv2.filter2D(rgb, -1, make_disc_kernel(rng.uniform(1.5, 6)))


def add_overexposure(rgb: Pixels, rng: np.random.Generator) -> Pixels:
    return cv2.convertScaleAbs(rgb, alpha=rng.uniform(1.3, 2.6))


def add_underexposure(rgb: Pixels, rng: np.random.Generator) -> Pixels:
    return cv2.convertScaleAbs(rgb, alpha=rng.uniform(0.15, 0.6))


def add_noise(rgb: Pixels, rng: np.random.Generator) -> Pixels:
    channel_count = 1 if rng.random() < 0.3 else 3
    noise = rng.standard_normal((*rgb.shape[:2], channel_count), np.float32) * rng.uniform(2, 16)
    return np.clip(rgb + noise + 0.5, 0, 255).astype(np.uint8)


def add_jpeg_artifacts(rgb: Pixels, rng: np.random.Generator, quality: tuple[int, int] = (8, 35)) -> Pixels:
    parameters = [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(*quality))]
    _, encoded = cv2.imencode(".jpg", cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR), parameters)
    return cv2.cvtColor(cv2.imdecode(encoded, cv2.IMREAD_COLOR), cv2.COLOR_BGR2RGB)  # type: ignore[arg-type]


def add_patchy_fog(rgb: Pixels, rng: np.random.Generator) -> Pixels:
    patches = make_smooth_noise(rng, rgb.shape, sample_log_uniform(rng, 90, 400))
    weight = np.clip(rng.uniform(0.25, 0.8) + rng.uniform(0.03, 0.16) * patches, 0, 0.95)
    airlight = np.full_like(rgb, min(255, int(cv2.mean(rgb)[1] * rng.uniform(1.1, 1.7) + 15)))
    return _blend(rgb, airlight, weight)


def add_glare(rgb: Pixels, rng: np.random.Generator) -> Pixels:
    """The glow of the sun or of a headlight."""
    glow = rng.uniform(150, 500) / (1 + (_sample_distances(rgb, rng) / sample_log_uniform(rng, 10, 90)) ** 2)
    color = np.array([1, rng.uniform(0.8, 1), rng.uniform(0.6, 1)], np.float32)
    return cv2.convertScaleAbs(rgb + glow[..., None] * color)


def add_image_circle(rgb: Pixels, rng: np.random.Generator) -> Pixels:
    """The black border of a fisheye lens."""
    outside = _sample_distances(rgb, rng) - max(rgb.shape) * rng.uniform(0.6, 1.1)
    return _blend(rgb, np.zeros_like(rgb), np.clip(outside / sample_log_uniform(rng, 1, 40) + 1, 0, 1))


def add_partial_defocus(rgb: Pixels, rng: np.random.Generator) -> Pixels:
    """A shallow depth of field, or a dashboard close to the lens."""
    weight = np.clip((_sample_distances(rgb, rng) - max(rgb.shape) * rng.uniform(0.4, 0.9)) / 40, 0, 1)
    return _blend(rgb, cv2.filter2D(rgb, -1, make_disc_kernel(rng.uniform(2, 7))), weight)


def add_bonnet_reflection(rgb: Pixels, rng: np.random.Generator) -> Pixels:
    """The scene, mirrored and distorted in the lower part of the frame."""
    height = rgb.shape[0]
    rows, columns = make_coordinates(rgb.shape)
    weight = np.clip((rows - height * rng.uniform(0.4, 0.85)) / rng.uniform(2, 30), 0, 1)
    warp = rng.uniform(0, 14) * make_smooth_noise(rng, rgb.shape, sample_log_uniform(rng, 45, 220))
    map_y = (height - rows) * rng.uniform(0.7, 2) + warp
    mirrored = cv2.remap(rgb, columns + warp, map_y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT)
    mirrored = cv2.GaussianBlur(mirrored, (0, 0), rng.uniform(0.5, 4))
    mirrored = cv2.convertScaleAbs(mirrored, alpha=rng.uniform(0.4, 1))
    return _blend(rgb, mirrored, np.repeat(weight * rng.uniform(0.3, 1), rgb.shape[1], 1))


def add_wire_fence(rgb: Pixels, rng: np.random.Generator) -> Pixels:
    """A chain-link fence or a railing."""
    height, width = rgb.shape[:2]
    fence, color = rgb.copy(), (rng.uniform(20, 240),) * 3
    shift = int(height * rng.uniform(0.3, 1.2) * rng.integers(2))
    thickness = int(rng.integers(1, 3))
    for x in np.arange(-shift, width + shift, rng.uniform(8, 45)).astype(int).tolist():
        for end in {x - shift, x + shift}:
            cv2.line(fence, (x, 0), (end, height), color, thickness, cv2.LINE_AA)
    top, opacity = int(rng.uniform(0, 0.6) * height), rng.uniform(0.4, 1)
    fence[:top] = rgb[:top]
    return cv2.addWeighted(fence, opacity, rgb, 1 - opacity, 0)


def add_foliage(rgb: Pixels, rng: np.random.Generator) -> Pixels:
    """A tree canopy over the top of the frame, with the sky showing through its gaps."""
    rows, _ = make_coordinates(rgb.shape)
    period = sample_log_uniform(rng, 3, 9)
    fine, medium, coarse = (make_smooth_noise(rng, rgb.shape, period * octave) for octave in (1, 3, 14))
    gaps = np.clip((0.7 * fine + 0.6 * medium + 0.6 * coarse - rng.uniform(0.5, 1.6)) * 3, 0, 1)
    shade = sample_log_uniform(rng, 15, 80) * np.exp(0.3 * make_smooth_noise(rng, rgb.shape, period))
    leaf_color = np.array([rng.uniform(0.7, 1.1), 1, rng.uniform(0.5, 0.95)], np.float32)
    sky = np.empty_like(rgb)
    sky[:] = np.maximum(sample_colors(rgb)[-1], np.array([0.8, 0.9, 1]) * rng.uniform(120, 255))
    canopy = _blend(cv2.convertScaleAbs(shade[..., None] * leaf_color), sky, gaps)
    extent = rng.uniform(0.3, 0.8) - rows / rgb.shape[0] + 0.12 * coarse + 0.03 * medium + 0.02 * fine
    return _blend(rgb, cv2.GaussianBlur(canopy, (0, 0), rng.uniform(0.4, 1.2)), np.clip(extent * 60, 0, 1))


def add_overlay_text(rgb: Pixels, rng: np.random.Generator) -> Pixels:
    """A dashcam's speed and time stamp."""
    origin = (rng.uniform(0, 0.8, 2) * rgb.shape[1::-1]).astype(int).tolist()
    text, color = f"{rng.integers(10**9)} km/h", (255 * int(rng.integers(2)),) * 3
    return cv2.putText(rgb.copy(), text, origin, 0, rng.uniform(0.3, 1.2), color, 1, cv2.LINE_AA)


def _sample_distances(rgb: Pixels, rng: np.random.Generator) -> Floats:
    """Each pixel's distance from a random point in or near the frame."""
    rows, columns = make_coordinates(rgb.shape)
    x, y = (rng.uniform(-0.2, 1.2, 2) * rgb.shape[1::-1]).tolist()
    return np.hypot(columns - x, rows - y)


def _blend(background: Pixels, foreground: Pixels, weight: Floats) -> Pixels:
    weight = weight.astype(np.float32, copy=False)
    return cv2.blendLinear(foreground, background, weight, 1 - weight)


# The keys are row names of `derain-train evaluate`.
CAMERA_FAULTS: dict[str, Corruption] = {
    "motion blur": add_motion_blur,
    "defocus": add_defocus,
    "overexposure": add_overexposure,
    "noise": add_noise,
    "jpeg": add_jpeg_artifacts,
}
HARD_NEGATIVES: dict[str, Corruption] = {
    "bonnet reflection": add_bonnet_reflection,
    "patchy fog": add_patchy_fog,
    "partial defocus": add_partial_defocus,
    "wire fence": add_wire_fence,
    "sky through trees": add_foliage,
    "glare": add_glare,
    "image circle": add_image_circle,
    "underexposure": add_underexposure,
    "overlay text": add_overlay_text,
}
