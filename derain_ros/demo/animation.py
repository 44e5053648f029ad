"""Before and after, side by side, with the lanes that the example detector finds in each."""

import io
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from derain_ros.imaging.io import write_rgb
from derain_ros.lanes import ClassicalDetector, draw_lanes
from derain_ros.utils.arrays import Pixels
from derain_ros.utils.atomic import atomic_path

PANEL_SIDE = 640
MAX_IMAGE_COUNT = 30
MAX_BYTES = 1_900_000


def write_animation(
    output_directory: Path, before: Sequence[Pixels], after: Sequence[Pixels], rate_hz: float
) -> list[Path]:
    """Write a WebP of at most `MAX_BYTES`, and its first frame at full size. Return both paths."""
    stride = -(-len(before) // MAX_IMAGE_COUNT)
    scale = PANEL_SIDE / max(before[0].shape)
    images = [
        Image.fromarray(_render_pair(wet, derained, scale))
        for wet, derained in zip(before[::stride], after[::stride], strict=True)
    ]
    for quality in (75, 55, 35, 15, 0):
        content = io.BytesIO()
        timing = {"duration": round(1000 * stride / rate_hz), "loop": 0}
        images[0].save(content, "WEBP", save_all=True, append_images=images[1:], quality=quality, **timing)
        if content.tell() <= MAX_BYTES:
            break
    animation_path, still_path = output_directory / "before-after.webp", output_directory / "before-after.jpg"
    with atomic_path(animation_path) as temporary_path:
        temporary_path.write_bytes(content.getvalue())
    write_rgb(still_path, _render_pair(before[0], after[0], max(scale, 1)))
    return [animation_path, still_path]


def _render_pair(wet: Pixels, derained: Pixels, scale: float) -> Pixels:
    left, right = _render_panel(wet, "camera", scale), _render_panel(derained, "derained", scale)
    return np.hstack([left, np.full((len(left), 4, 3), 255, np.uint8), right])


def _render_panel(rgb: Pixels, caption: str, scale: float) -> Pixels:
    annotated = draw_lanes(rgb, ClassicalDetector()(rgb))
    panel: Pixels = cv2.resize(annotated, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    font, font_scale = cv2.FONT_HERSHEY_DUPLEX, max(panel.shape) / 1000
    thickness = max(1, round(1.3 * font_scale))
    (width, height), _ = cv2.getTextSize(caption, font, font_scale, thickness)
    panel[: 2 * height + 4, : width + 2 * height] //= 3
    cv2.putText(
        panel, caption, (height, height * 3 // 2), font, font_scale, (255, 255, 255), thickness, cv2.LINE_AA
    )
    return panel
