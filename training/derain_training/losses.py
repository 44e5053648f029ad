"""The reconstruction and classification losses of a generator. Images are N×H×W×3, from 0 to 1."""

import torch
from torch import Tensor
from torch.nn import functional as F

from derain_ros.model import PATCH_SIZE
from derain_training.networks.base import Prediction
from derain_training.recipe import Losses

BRIGHT_LEVEL, DARK_LEVEL = 0.75, 0.33
FALSE_ALARM_COST = 3.0
UNCHANGED_TOLERANCE = 0.012
SIGNAL_CHROMA = 0.3
MIN_OBJECT_CONTRAST, MIN_RETAINED_CONTRAST = 0.025, 0.8
REFERENCE_CONTRAST = 0.12  # a loss of contrast is scaled as if its object had this contrast
MAX_DETAIL_GAIN = 3.0  # restores the scene behind a drop that transmits a third of its contrast
MIN_REGION_PIXELS = 100  # damps the loss of a crop with very few selected pixels


def compute_losses(
    weights: Losses, prediction: Prediction, source: Tensor, target: Tensor, labels: Tensor
) -> dict[str, Tensor]:
    """The unweighted terms, by recipe key. `source` and `target` are uint8; `labels` are a `Sample`'s."""
    losses = _compute_image_losses(weights, prediction.image, source[..., :3] / 255, target / 255)
    if prediction.gain is not None and not weights.downscaled:  # the optimizers need a gradient for this head
        losses["downscaled"] = prediction.gain.mean()
    return losses | _compute_label_losses(prediction, labels)


def downscale_source(source: Tensor) -> Tensor:
    """Halve uint8 crops as `Geometry` halves a frame."""
    return (F.avg_pool2d(source.permute(0, 3, 1, 2).float(), 2) + 0.5).to(torch.uint8).permute(0, 2, 3, 1)


def compute_downscaled_loss(
    weights: Losses, prediction: Prediction, halved: Tensor, source: Tensor, target: Tensor, labels: Tensor
) -> Tensor:
    """The weighted loss of a prediction on `halved`, applied to `source` as inference applies it."""
    given = source / 255
    gain = 1 if prediction.gain is None else _upsample(prediction.gain)
    image = _upsample(prediction.image) + gain * (given - _upsample(halved / 255))
    losses = _compute_image_losses(weights, image, given, target / 255)
    # A patch is changed if any of its quarters is; opacities are means.
    labels = torch.cat([F.max_pool2d(labels[:, :1], 2), F.avg_pool2d(labels[:, 1:], 2)], 1)
    return sum_losses(weights, losses | _compute_label_losses(prediction, labels))


def sum_losses(weights: Losses, losses: dict[str, Tensor]) -> Tensor:
    return torch.stack([getattr(weights, name) * loss for name, loss in losses.items()]).sum()


def _compute_image_losses(
    weights: Losses, image: Tensor, source: Tensor, target: Tensor
) -> dict[str, Tensor]:
    error = image - target
    distance, squared = error.abs().mean(-1), error.square().mean(-1)
    losses = {"l1": distance.mean()}
    if weights.rmse:  # for each crop, so that light rain counts as much as heavy rain
        losses["rmse"] = _compute_crop_rms(squared, 1e-5)
    if weights.chroma:
        losses["chroma"] = (error - _compute_luma(error)[..., None]).abs().mean()
    if weights.preservation:
        unchanged = (source - target).abs().amax(-1) < UNCHANGED_TOLERANCE
        losses["preservation"] = _compute_crop_rms(squared * unchanged, 1e-6)
    if weights.lights:  # lamps in dark crops; a daylit sky does not count
        dark = target.mean((1, 2, 3))[:, None, None] < DARK_LEVEL
        bright = torch.minimum(source, target).amax(-1) > BRIGHT_LEVEL
        losses["lights"] = _compute_region_mean(distance, bright & dark)
    if weights.signals:  # saturated red, amber and green, by day too
        chroma = torch.minimum(source.amax(-1) - source.amin(-1), target.amax(-1) - target.amin(-1))
        not_blue = target[..., 2] < target[..., :2].amax(-1)
        losses["signals"] = _compute_region_mean(distance, (chroma > SIGNAL_CHROMA) & not_blue)
    if weights.erasure:
        losses["erasure"] = _compute_erasure_loss(image, source, target)
    if weights.invention:
        losses["invention"] = _compute_invention_loss(image, source)
    return losses


def _compute_erasure_loss(image: Tensor, source: Tensor, target: Tensor) -> Tensor:
    """Local contrast that both `source` and `target` have, and `image` has lost.

    It is relative to the object's own contrast, so that lane paint at dusk counts as much as in sunlight.
    """
    kept, given, expected = map(_compute_local_contrast, (image, source, target))
    sign = expected.sign()
    visible = torch.minimum(sign * given, sign * expected)
    lost = F.relu(MIN_RETAINED_CONTRAST * visible - sign * kept) * (visible > MIN_OBJECT_CONTRAST)
    scale = (REFERENCE_CONTRAST + MIN_OBJECT_CONTRAST) / (visible.clamp(min=0) + MIN_OBJECT_CONTRAST)
    return _compute_crop_rms((scale * lost).square(), 1e-7)


def _compute_invention_loss(image: Tensor, source: Tensor) -> Tensor:
    """Pixel-scale detail that `image` has and `source` does not, such as a grid at the patch boundaries."""
    luma, source_luma = _compute_luma(image), _compute_luma(source)
    excesses = [
        F.relu(luma.diff(2, axis).abs() - MAX_DETAIL_GAIN * source_luma.diff(2, axis).abs()).mean()
        for axis in (1, 2)
    ]
    return torch.stack(excesses).mean()


def _compute_label_losses(prediction: Prediction, labels: Tensor) -> dict[str, Tensor]:
    """Every head gets a term, even at weight 0: data-parallel training needs a gradient for every layer."""
    changed, water, blocked = labels.unbind(1)
    losses = {}
    if prediction.mask is not None:
        losses["mask"] = F.binary_cross_entropy_with_logits(prediction.mask, changed)
    if prediction.presence is not None:
        losses["presence"] = _compute_presence_loss(prediction.presence, changed)
    if prediction.water is not None:
        losses["water"] = F.binary_cross_entropy_with_logits(prediction.water, water)
    if prediction.blocked is not None:
        fraction = _pool_to_grid(blocked, prediction.blocked)[:, 0]
        losses["blocked"] = F.binary_cross_entropy_with_logits(prediction.blocked, fraction)
    return losses


def _compute_presence_loss(logits: Tensor, changed: Tensor) -> Tensor:
    """Rain is present if it changed part of the surrounding 3×3 blocks. Errors on dry crops cost most."""
    fraction = F.avg_pool2d(_pool_to_grid(changed, logits), 3, 1, 1, count_include_pad=False)[:, 0]
    cost = torch.where(changed.amax((1, 2), keepdim=True) > 0, 1.0, FALSE_ALARM_COST)
    return F.binary_cross_entropy_with_logits(logits, ((fraction - 0.015) / 0.05).clamp(0, 1), cost)


def _pool_to_grid(label: Tensor, logits: Tensor) -> Tensor:
    return F.avg_pool2d(label[:, None], label.shape[1] // logits.shape[1])


def _compute_crop_rms(squared: Tensor, epsilon: float) -> Tensor:
    return (squared.mean((1, 2)) + epsilon).sqrt().mean()


def _compute_region_mean(values: Tensor, region: Tensor) -> Tensor:
    """Each crop's region counts equally, however few its pixels."""
    return ((values * region).sum((1, 2)) / (region.sum((1, 2)) + MIN_REGION_PIXELS)).mean()


def _compute_luma(image: Tensor) -> Tensor:
    return 0.299 * image[..., 0] + 0.587 * image[..., 1] + 0.114 * image[..., 2]


def _compute_local_contrast(image: Tensor) -> Tensor:
    """Luma minus its mean over the surrounding 3×3 patches."""
    luma = _compute_luma(image)[:, None]
    mean = F.avg_pool2d(F.avg_pool2d(luma, PATCH_SIZE), 3, 1, 1, count_include_pad=False)
    return (luma - F.interpolate(mean, scale_factor=float(PATCH_SIZE)))[:, 0]


def _upsample(image: Tensor) -> Tensor:
    return F.interpolate(image.permute(0, 3, 1, 2), scale_factor=2.0, mode="bilinear").permute(0, 2, 3, 1)
