"""Round drops on a lens. Each is a small fisheye: it shows the wider scene upside down, inside a dark rim."""

from dataclasses import dataclass

import cv2
import numpy as np

from derain_ros.synthetic.optics import Range, make_disc_kernel, sample_log_uniform, to_linear
from derain_ros.utils.arrays import Floats, Pixels

_VIEW_SIZE = 48  # side of the image that a drop refracts
_LOCAL_LIGHT_STRIDE = 8  # pixels
_VERTEX_ANGLES = np.linspace(0, 2 * np.pi, 20, endpoint=False)


@dataclass(frozen=True)
class LensDrops:
    radius: Range  # of a frame's typical drop, in pixels at scale 1
    defocus: Range  # the blur disc's radius, as a fraction of `radius`
    rim: Range  # the fraction of light lost at the rim
    glint: Range = (0.0, 0.0)  # linear brightness of a lamp's reflection
    density: float = 1.0  # scales `amount`: small drops never cover as much glass
    local_light: Range = (0.0, 0.0)  # the fraction of a drop's light that comes from the scene around it

    def __call__(
        self, rgb: Pixels, rng: np.random.Generator, amount: float, scale: float, surroundings: Pixels
    ) -> Floats:
        height, width = rgb.shape[:2]
        radius = sample_log_uniform(rng, *self.radius) * scale
        defocus = max(radius * rng.uniform(*self.defocus), 0.8)

        # Blur hides detail, so the layer is drawn only as finely as its blur needs.
        step = max(1, int(defocus / 2.5))
        size = -(-height // step), -(-width // step)
        view = _compute_view(surroundings, rng)
        layer = _draw_drops(size, radius / step, amount * self.density, self, view, rng)
        layer = cv2.filter2D(layer, -1, make_disc_kernel(defocus / step))
        if self.local_light[1]:
            light = _compute_local_light(rgb, size, scale, rng) * layer[..., 3:]
            layer[..., :3] += rng.uniform(*self.local_light) * (light - layer[..., :3])
        return cv2.resize(layer, None, fx=step, fy=step)[:height, :width] if step > 1 else layer


def _compute_view(rgb: Pixels, rng: np.random.Generator) -> Floats:
    """The field of view of a drop, in linear light: the scene, and the sky above the top of the frame."""
    stride = max(1, min(rgb.shape[:2]) // (2 * _VIEW_SIZE))
    sparse = cv2.resize(rgb, None, fx=1 / stride, fy=1 / stride, interpolation=cv2.INTER_NEAREST)
    thumbnail = cv2.resize(sparse.copy(), (_VIEW_SIZE, _VIEW_SIZE), interpolation=cv2.INTER_AREA)
    view = _boost_highlights(to_linear(thumbnail), rng.uniform(0, 1.2))
    daylight = min(float(view.mean()) * rng.uniform(1.5, 5), 255**2 * 1.3)
    blueness = rng.uniform(-0.06, 0.22)
    sky = np.array([1 - blueness, 1, 1 + blueness], np.float32) * np.float32(daylight)
    rows = np.linspace(0, 1, _VIEW_SIZE, dtype=np.float32)[:, None, None]
    sky_weight = np.clip((rng.uniform(0.15, 0.7) - rows) * 5, 0, 1) * rng.uniform(0, 1) + rng.uniform(0, 0.15)
    return view + np.minimum(sky_weight, 1) * (sky - view)


def _compute_local_light(
    rgb: Pixels, size: tuple[int, int], scale: float, rng: np.random.Generator
) -> Floats:
    """A wide blur of the scene in linear light, at `size`. A flat drop deflects rays only slightly."""
    coarse_size = [-(-side // _LOCAL_LIGHT_STRIDE) for side in rgb.shape[1::-1]]
    light = cv2.resize(to_linear(rgb), coarse_size, interpolation=cv2.INTER_AREA)
    light = _boost_highlights(light, rng.uniform(0, 1.5))
    sigma = sample_log_uniform(rng, 15, 70) * scale / _LOCAL_LIGHT_STRIDE
    return cv2.resize(cv2.GaussianBlur(light, (0, 0), sigma), size[::-1])


def _boost_highlights(light: Floats, gain: float) -> Floats:
    """A clipped highlight is brighter than it looks: white gains the fraction `gain` of its linear light."""
    return light * (1 + gain * (light / 255**2) ** 3)


def _draw_drops(
    size: tuple[int, int],
    radius: float,
    amount: float,
    style: LensDrops,
    view: Floats,
    rng: np.random.Generator,
) -> Floats:
    """The drops in focus: H×W×4, their light and their opacity."""
    height, width = size
    margin = 1.5 * radius
    drop_count = rng.poisson(amount * (height + 2 * margin) * (width + 2 * margin) / (4.2 * radius**2))
    centers = rng.uniform(-margin, (width + margin, height + margin), (drop_count, 2))
    radii = radius * np.exp(np.clip(rng.normal(-0.1, rng.uniform(0.2, 0.5), (drop_count, 1)), -1.2, 0.8))
    stretch = np.exp(rng.normal(rng.uniform(0, 0.3), 0.15, drop_count))
    stretch *= np.where(
        rng.random(drop_count) < 0.03, rng.uniform(1.5, 3.5, drop_count), 1
    )  # a few have run down
    axes = radii * np.stack([np.ones(drop_count), stretch], 1)
    waves = np.arange(2, 5)[:, None]
    harmonics = rng.normal(0, rng.uniform(0.03, 0.2), (drop_count, 3, 1)) / waves * 1.5
    outline = 1 + (
        harmonics * np.cos(waves * _VERTEX_ANGLES + rng.uniform(0, 2 * np.pi, (drop_count, 3, 1)))
    ).sum(1)
    vertices = centers[:, None] + axes[:, None] * outline[..., None] * np.stack(
        [np.cos(_VERTEX_ANGLES), np.sin(_VERTEX_ANGLES)], 1
    )

    labels = np.zeros(size, np.int32)
    for label, polygon in enumerate((vertices * 16).astype(np.int32), 1):
        cv2.fillPoly(labels, [polygon], (label,), shift=4)
    inside = np.flatnonzero(labels)
    drop = labels.ravel()[inside] - 1
    rows, columns = np.divmod(inside, width)
    position = (np.stack([columns, rows], 1) - centers[drop]) / axes[drop]  # -1 to 1 over a drop
    depth = cv2.distanceTransform((labels > 0).astype(np.uint8), cv2.DIST_L2, 3).ravel()[inside] - 0.5
    edge = np.clip(1.4 - depth / (radii[drop, 0] * rng.uniform(0.15, 0.4)), 0, 1)

    view_center = 0.5 + rng.normal(0, 0.08, (drop_count, 2)) + 0.25 * (centers / (width, height) - 0.5)
    view_index = (
        np.clip(view_center[drop] - position * rng.uniform(0.3, 0.8), 0, 1) * (_VIEW_SIZE - 1)
    ).astype(int)
    shade = rng.uniform(0.75, 1.15, drop_count)[drop] * (1 - rng.uniform(*style.rim) * edge)
    light = view[view_index[:, 1], view_index[:, 0]] * shade[:, None]
    if style.glint[1]:
        bearing, warmth = rng.uniform(0, 2 * np.pi), rng.uniform(-0.2, 0.6)
        lamp = 0.7 * np.array([np.cos(bearing), np.sin(bearing)]) + rng.normal(0, 0.15, (drop_count, 2))
        spot = np.exp(-((position - lamp[drop]) ** 2).sum(1) / rng.uniform(0.04, 0.3)) + rng.uniform(0, 0.12)
        power = 255**2 * rng.uniform(*style.glint) * rng.random(drop_count) ** 2
        light += (spot * power[drop])[:, None] * (1, 1 - warmth / 2, 1 - warmth)

    layer = np.zeros((height * width, 4), np.float32)
    layer[inside, :3], layer[inside, 3] = light, 1
    return layer.reshape(height, width, 4)
