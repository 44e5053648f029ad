"""Arrays to the fields of image messages, for `cdr.serialize_image`.

`pixels` has the layout of `decoded.pixels`, and is that very array if the frame is unchanged.
`bit_depth` is the number of significant bits of 16-bit samples; 0 estimates it from this frame.
"""

from typing import Any

import cv2
import numpy as np

from derain_ros.imaging.bit_depth import convert_to_8_bits, estimate_bit_depth
from derain_ros.imaging.color import convert_color, extract_color_planes
from derain_ros.messages.compressed import encode_still_image, is_still_image
from derain_ros.messages.decoder import is_depth
from derain_ros.messages.encodings import get_bayer_pattern, is_packed, update_mosaic, update_raw_data
from derain_ros.messages.types import DecodedImage, Fields, is_compressed
from derain_ros.messages.zstd_transport import compress_image
from derain_ros.utils.arrays import Pixels

_IMAGE_FIELDS = ("height", "width", "encoding", "is_bigendian", "step", "data")
_STILL_CODECS = ("jpeg", "png", "tiff", "webp", "bmp")


def encode_image(pixels: Pixels, encoding: str) -> Fields:
    """Return the fields of an Image that holds `pixels`, little-endian and without padding."""
    height, width = pixels.shape[:2]
    data = np.ascontiguousarray(pixels, f"<u{pixels.itemsize}").reshape(-1).view(np.uint8)
    return dict(zip(_IMAGE_FIELDS, (height, width, encoding, 0, data.size // height, data), strict=True))


def encode_raw(decoded: DecodedImage, pixels: Pixels, bit_depth: int = 0) -> Fields:
    """Return the fields of an Image in `decoded.encoding`."""
    if decoded.encoding == "bgr8":
        pixels = _convert_to_8_bit_planes(pixels, decoded.order, bit_depth)
        if pixels.ndim == 2:
            pixels = convert_color(pixels, cv2.COLOR_GRAY2BGR)
    return encode_image(pixels, decoded.encoding)


def encode_compressed(decoded: DecodedImage, pixels: Pixels, bit_depth: int = 0) -> Fields:
    """Return the fields of a CompressedImage: in the source's still-image codec, or else JPEG."""
    if decoded.codec in _STILL_CODECS:
        return encode_in_source_format(decoded, pixels, bit_depth)
    planes = _convert_to_8_bit_planes(pixels, decoded.order, bit_depth)
    encoding = "mono8" if planes.ndim == 2 else "bgr8"
    return {"format": f"{encoding}; jpeg compressed {encoding}", "data": encode_still_image(planes, "jpeg")}


def encode_in_source_format(decoded: DecodedImage, pixels: Pixels, bit_depth: int = 0) -> Fields:
    """Return the fields of the source message, in its own encoding or codec. Video has its own encoder.

    The residual is applied to the camera's own samples, so the others keep their values. An unchanged
    frame keeps its bytes.
    """
    message, is_changed = decoded.message, pixels is not decoded.pixels
    data = np.frombuffer(message.data, np.uint8)
    bit_depth = bit_depth or estimate_bit_depth(extract_color_planes(decoded.pixels))
    if decoded.codec == "raw":
        if is_changed:
            data = update_raw_data(message, decoded.pixels, pixels, bit_depth)
        return {name: getattr(message, name) for name in _IMAGE_FIELDS} | {"data": data}
    if is_changed and decoded.codec == "zstd":
        raw_data = update_raw_data(decoded.intermediate, decoded.pixels, pixels, bit_depth)
        data = np.frombuffer(compress_image(message, raw_data), np.uint8)
    elif is_changed:
        samples = pixels
        if decoded.intermediate is not None and (pattern := get_bayer_pattern(message.format)):
            samples = decoded.intermediate.copy()
            update_mosaic(samples, pattern, decoded.pixels, pixels, bit_depth)
        data = encode_still_image(samples, decoded.codec)
    is_label_usable = decoded.codec in message.format or ";" in message.format
    return {"format": message.format if is_label_usable else decoded.codec, "data": data}


def can_forward(message: Any, compressed: bool) -> bool:
    """Whether `message` itself can be the compressed, or the raw, output for an unchanged frame."""
    if is_compressed(message) != compressed or is_depth(message):
        return False
    return is_still_image(message) if compressed else is_packed(message)


def _convert_to_8_bit_planes(pixels: Pixels, order: str, bit_depth: int) -> Pixels:
    """Return uint8 mono or BGR."""
    planes = extract_color_planes(pixels)
    planes = convert_to_8_bits(planes, bit_depth or estimate_bit_depth(planes))
    return convert_color(planes, cv2.COLOR_RGB2BGR) if order == "rgb" and planes.ndim == 3 else planes
