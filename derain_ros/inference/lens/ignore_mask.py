"""The image at `ignore_mask_path`, whose non-zero pixels are never changed or counted."""

from pathlib import Path

import cv2
import numpy as np

from derain_ros.utils.arrays import Pixels
from derain_ros.utils.errors import DerainError, SettingsError

_MAX_CODEC_NOISE = 64  # ringing around the edges of a mask saved as JPEG or lossy WebP stays below this value


def load_ignore_mask(path: str) -> Pixels | None:
    """Return an H×W uint8 array that is 255 on ignored pixels, or None if `path` or the mask is empty."""
    if not path:
        return None
    from derain_ros.imaging.io import read_image  # the image codecs would slow every start-up

    try:
        file = read_image(Path(path).expanduser())
    except DerainError as error:
        raise SettingsError(f"ignore_mask_path: {error}") from error
    samples = np.atleast_3d(file.pixels)
    has_alpha = samples.shape[2] in (2, 4)
    colors = samples[..., :-1] if has_alpha else samples
    is_lossy = file.format == "JPEG" or (file.format == "WEBP" and b"VP8L" not in file.content)
    is_ignored = colors.max(axis=2) > (min(_MAX_CODEC_NOISE, colors.max() // 2) if is_lossy else 0)
    if has_alpha:
        is_visible = samples[..., -1] > 0
        if (is_ignored & is_visible).any():
            is_ignored &= is_visible
        elif not is_visible.all():  # black, painted on a transparent layer
            is_ignored = is_visible
    if is_ignored.all():
        raise SettingsError(
            f"ignore_mask_path: {path} has no zero pixel, so it would ignore the whole frame; "
            "paint the region to ignore white and the rest black"
        )
    return is_ignored * np.uint8(255) if is_ignored.any() else None


def resize_ignore_mask(mask: Pixels, height: int, width: int) -> Pixels:
    """Stretch `mask` over a frame. A pixel that overlaps an ignored one is ignored."""
    if mask.shape == (height, width):
        return mask
    return (cv2.resize(mask, (width, height), interpolation=cv2.INTER_AREA) > 0) * np.uint8(255)
