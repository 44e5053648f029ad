"""Present a contract 1 model, which has no gate and outputs only `image` and `mask`, as contract 2."""

import cv2
import numpy as np

from derain_ros.inference.backends.base import FetchOutput
from derain_ros.inference.geometry import Geometry
from derain_ros.model import IMAGE, MASK, PRESENCE, RAIN
from derain_ros.utils.arrays import Pixels

OUTPUTS = (IMAGE, MASK, RAIN, PRESENCE)


def adapt_outputs(fetch: FetchOutput, frame: Pixels, gate: Pixels, geometry: Geometry) -> FetchOutput:
    """Wrap `fetch`: derive `rain` and `presence` from the mask, and apply `gate` to `image` and `mask`."""
    mask = fetch(MASK)
    changed = cv2.compare(mask, np.zeros_like(mask), cv2.CMP_GT)

    def fetch_adapted(name: str) -> Pixels:
        if name == RAIN:
            return cv2.resize(changed, gate.shape[::-1], interpolation=cv2.INTER_AREA)
        if name == PRESENCE:
            block_grid = [side // geometry.multiple for side in geometry.network_size[::-1]]
            fraction = cv2.resize(changed.astype(np.float32), block_grid, interpolation=cv2.INTER_AREA)
            return (fraction > 0).astype(np.float32)
        if gate.min() == 255:
            return fetch(name)
        strength = cv2.min(cv2.resize(gate, mask.shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT), changed)
        if name == MASK:
            return np.ceil(mask * (strength / 255)).astype(np.uint8)
        weights = geometry.upsample_mask(strength) / np.float32(255)
        return cv2.blendLinear(fetch(IMAGE), frame, weights, 1 - weights)

    return fetch_adapted
