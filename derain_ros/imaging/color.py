"""Channel layouts: mono, RGB or BGR, with or without alpha."""

import cv2

from derain_ros.imaging.limits import check_size
from derain_ros.utils.arrays import Pixels
from derain_ros.utils.errors import FrameError


def convert_color(pixels: Pixels, code: int) -> Pixels:
    """`cv2.cvtColor`, also for a 1×1 color image, on which Humble's OpenCV 4.5.4 fails."""
    if pixels.shape[:2] == (1, 1):
        return cv2.cvtColor(pixels.repeat(2, axis=1), code)[:, :1].copy()
    return cv2.cvtColor(pixels, code)


def check_pixels(pixels: Pixels) -> None:
    """Reject anything but an 8- or 16-bit unsigned array of 1 to 4 channels and a supported size."""
    if not hasattr(pixels, "dtype"):
        raise FrameError(f"the frame is a {type(pixels).__name__}; pass a uint8 or uint16 NumPy array")
    channel_count = pixels.shape[2] if pixels.ndim == 3 else int(pixels.ndim == 2)
    if pixels.dtype.kind != "u" or pixels.itemsize > 2 or not 1 <= channel_count <= 4:
        raise FrameError(
            f"the frame is {pixels.dtype} with shape {pixels.shape}; "
            "convert it to uint8 or uint16, H×W or H×W×C with 1 to 4 channels"
        )
    check_size(*pixels.shape[:2])


def extract_color_planes(pixels: Pixels) -> Pixels:
    """Return `pixels` without alpha and in native byte order: H×W for mono, else H×W×3."""
    check_pixels(pixels)
    pixels = pixels.astype(pixels.dtype.newbyteorder("="), copy=False)
    if pixels.ndim == 2 or pixels.shape[2] == 3:
        return pixels
    return convert_color(pixels, cv2.COLOR_RGBA2RGB) if pixels.shape[2] == 4 else pixels[..., 0]


def convert_to_rgb(planes: Pixels, order: str) -> Pixels:
    """Convert mono planes, or color planes in channel `order` ("rgb" or "bgr"), to H×W×3 RGB."""
    if planes.ndim == 2:
        return convert_color(planes, cv2.COLOR_GRAY2RGB)
    return convert_color(planes, cv2.COLOR_BGR2RGB) if order == "bgr" else planes
