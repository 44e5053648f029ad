"""Reject pairs that would train the wrong mapping: unrelated images, or wet and dry swapped."""

from collections.abc import Sequence

import cv2
import numpy as np

from derain_ros import Derainer
from derain_ros.model import PRESENCE
from derain_ros.utils.arrays import Floats, Pixels
from derain_ros.utils.errors import DerainError
from derain_training.data.pairs import Pair

SAMPLE_COUNT = 24  # pairs of each directory
STRUCTURE_SIZE, MAX_SHIFT = 64, 6  # pixels of the thumbnail in which the two scenes are compared
MIN_STRUCTURE = 0.1  # standard deviation below which a thumbnail is too flat to compare
# The median correlation is about 0.1 for unrelated images, 0.4 under heavy drops and 0.8 under light ones.
MIN_CORRELATION, CERTAIN_CORRELATION = 0.18, 0.5
MIN_RATIO_TO_MISMATCHED = 1.3  # between those, since any two road scenes share a horizon and a road
MIN_PRESENCE_EXCESS = 0.2  # of the dry image's mean rain probability over the wet image's, in a swapped pair
MAX_SWAPPED_FRACTION = 1 / 3
_OVERRIDE_HINT = "if the pairs are right, pass --set data.check_pairs=false"


def check_pairs(samples: Sequence[tuple[Pair, Pixels]], is_order_stated: bool) -> None:
    """`samples` are pairs of one directory, with their (wet, dry) images."""
    if not samples:
        return
    first, images = samples[0][0], [pixels for _, pixels in samples]
    if _are_unrelated(images):
        raise DerainError(
            f"the wet and dry images in {first.rain.parent} show different scenes; for unpaired images use "
            f"`derain-train adapt`; {_OVERRIDE_HINT}"
        )
    is_side_by_side = first.rain == first.clean
    if (is_side_by_side and is_order_stated) or not is_rain_in_dry_images(images, MAX_SWAPPED_FRACTION):
        return
    if is_side_by_side:
        raise DerainError(
            f"the side-by-side images in {first.rain.parent} have the rain on the right, where the dry "
            "half is expected; state the order with --set data.dry_half=left (or right)"
        )
    raise DerainError(
        f"the rain is in the dry images, such as {first.clean}, and not in the wet ones; swap their names; "
        f"{_OVERRIDE_HINT}"
    )


def _are_unrelated(pairs: Sequence[Pixels]) -> bool:
    structures = [[_compute_structure(image) for image in pair] for pair in pairs]
    structures = [pair for pair in structures if min(image.std() for image in pair) > MIN_STRUCTURE]
    if not structures:
        return False
    wet, dry = np.swapaxes(structures, 0, 1)
    matched, mismatched = (
        np.median(list(map(_compute_correlation, wet, np.roll(dry, offset, 0))))
        for offset in (0, len(dry) // 2)
    )
    is_like_mismatched = len(dry) > 1 and matched < MIN_RATIO_TO_MISMATCHED * mismatched
    return bool(matched < MIN_CORRELATION or (matched < CERTAIN_CORRELATION and is_like_mismatched))


def _compute_structure(rgb: Pixels) -> Floats:
    """A band-pass thumbnail with normalized local contrast."""
    gray = cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)
    thumbnail = cv2.resize(gray, (STRUCTURE_SIZE,) * 2, interpolation=cv2.INTER_AREA).astype(np.float32)
    band = cv2.GaussianBlur(thumbnail, (0, 0), 0.7) - cv2.GaussianBlur(thumbnail, (0, 0), 3)
    return band / np.sqrt(cv2.GaussianBlur(band**2, (0, 0), 5) + 4)


def _compute_correlation(wet: Floats, dry: Floats) -> float:
    template = dry[MAX_SHIFT:-MAX_SHIFT, MAX_SHIFT:-MAX_SHIFT]
    return float(cv2.matchTemplate(wet, template, cv2.TM_CCOEFF_NORMED).max())


def is_rain_in_dry_images(pairs: Sequence[Sequence[Pixels] | Pixels], min_fraction: float) -> bool:
    """Whether the dry image has clearly more rain in over `min_fraction` of the (wet, dry) `pairs`.

    The shipped model is the judge; nothing that it computes here is trained on.
    """
    with Derainer(backend="onnxruntime") as derainer:
        session = derainer.open_session()
        presence = [
            [session.run(rgb, outputs=(PRESENCE,))[PRESENCE].mean() for rgb in pair] for pair in pairs
        ]
    return bool(np.mean(np.diff(presence) > MIN_PRESENCE_EXCESS) > min_fraction)
