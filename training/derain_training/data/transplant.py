"""Move a real pair's drops onto another image."""

import cv2
import numpy as np

from derain_ros.utils.arrays import Floats, Pixels

_PRIOR_VARIANCE = 15.0  # in squared 8-bit values; scene detail below it barely constrains the transmission


def transplant_drops(rain: Pixels, clean: Pixels, background: Pixels, daylight: float = 1.0) -> Pixels:
    """Fit rain ≈ A·clean + B around each pixel, and apply A and B to `background`; `daylight` scales B."""
    wet, dry = rain.astype(np.float32), clean.astype(np.float32)
    smooth_wet, smooth_dry = _blur_image(wet, 1.5), _blur_image(dry, 1.5)
    change = _blur_image(_convert_to_gray(cv2.absdiff(smooth_wet, smooth_dry)), 2.0)
    wet_detail, dry_detail = _convert_to_gray(wet - smooth_wet), _convert_to_gray(dry - smooth_dry)

    prior = np.clip(1 - change / 70, 0.15, 1)  # for a flat scene: a larger change means less transmission
    slope = (_blur_image(wet_detail * dry_detail, 3.0) + _PRIOR_VARIANCE * prior) / (
        _blur_image(dry_detail**2, 3.0) + _PRIOR_VARIANCE
    )
    transmission = cv2.merge([np.clip(np.minimum(slope, prior + 0.15), 0, 1)] * 3)
    added_light = np.maximum(smooth_wet - transmission * smooth_dry, 0) * daylight
    weight = np.clip((change - 4) / 10, 0, 1)
    return cv2.blendLinear(
        cv2.convertScaleAbs(transmission * background + added_light), background, weight, 1 - weight
    )


def _convert_to_gray(rgb: Floats) -> Floats:
    return cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)


def _blur_image(image: Floats, sigma: float) -> Floats:
    side = 2 * round(2.5 * sigma) + 1
    return cv2.GaussianBlur(image, (side, side), sigma)
