"""Still images in a CompressedImage: JPEG, PNG, TIFF, WebP and BMP, identified by their payload."""

import io
from typing import Any

import cv2
import numpy as np
import simplejpeg
from PIL.BmpImagePlugin import BmpImageFile
from PIL.Image import DecompressionBombError
from PIL.JpegImagePlugin import JpegImageFile
from PIL.PngImagePlugin import PngImageFile
from PIL.TiffImagePlugin import TiffImageFile
from PIL.WebPImagePlugin import WebPImageFile

from derain_ros.imaging.color import convert_color
from derain_ros.imaging.limits import MAX_PIXELS, check_size
from derain_ros.messages.encodings import demosaic, get_bayer_pattern
from derain_ros.messages.types import DecodedImage
from derain_ros.utils.arrays import Pixels
from derain_ros.utils.errors import FrameError

JPEG_QUALITY = 95
_JPEG_START, _JPEG_END = b"\xff\xd8", b"\xff\xd9"
_SIGNATURES = (_JPEG_START, b"\x89PNG", b"II*\0", b"MM\0*", b"RIFF", b"BM")


def is_still_image(message: Any) -> bool:
    """Whether the payload starts with the signature of one of the still-image codecs."""
    return bytes(message.data[:4]).startswith(_SIGNATURES)


def decode_still_image(message: Any) -> DecodedImage:
    """Decode without applying an EXIF orientation, which the camera's calibration does not follow."""
    data = memoryview(message.data)
    codec, samples = "jpeg", _decode_jpeg(data) if data[:2] == _JPEG_START else None
    if samples is None:
        codec = _identify_codec(data, message.format)
        samples = _decode_jpeg_with_pillow(data) if codec == "jpeg" else _decode_with_opencv(data, codec)
    pattern = get_bayer_pattern(message.format)
    if pattern and samples.ndim == 2:  # image_transport also compresses bare mosaics
        return DecodedImage(demosaic(samples, pattern), "bgr", "bgr8", message, codec, samples)
    return DecodedImage(samples, _get_channel_order(message.format), "bgr8", message, codec)


def encode_still_image(samples: Pixels, codec: str) -> Pixels:
    parameters = [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY] if codec == "jpeg" else []
    return cv2.imencode(f".{codec}", samples, parameters)[1].reshape(-1)


def _get_channel_order(label: str) -> str:
    """Return the order of OpenCV's decoded channels, by the rule of compressed_image_transport."""
    encoding, separator, description = label.partition(";")
    is_color = encoding.startswith(("rgb", "bgr"))
    return "rgb" if separator and is_color and "compressed bgr" not in description else "bgr"


def _decode_jpeg(data: memoryview) -> Pixels | None:
    """Decode with TurboJPEG, which prints no warnings. Return None for a file that it does not support."""
    try:
        height, width, colorspace, _ = simplejpeg.decode_jpeg_header(data, strict=False)
    except (ValueError, KeyError):
        return None
    check_size(height, width)
    is_mono = colorspace == "Gray"
    output_colorspace = "gray" if is_mono else "bgr"
    samples = None
    if data[-2:] != _JPEG_END:  # some cameras omit the marker; only decoding tells that from truncation
        data = memoryview(b"".join([data, _JPEG_END]))
        try:
            samples = simplejpeg.decode_jpeg(data, output_colorspace)
        except ValueError as error:
            if "premature end" in str(error).lower():
                raise FrameError("the jpeg frame is truncated; fix the publisher") from error
    if samples is None:
        try:
            samples = simplejpeg.decode_jpeg(data, output_colorspace, strict=False)
        except ValueError:
            return None
    return samples[..., 0] if is_mono else samples


def _identify_codec(data: memoryview, label: str) -> str:
    """Return the codec from the header alone, and reject a header that declares too many pixels."""
    for reader in (JpegImageFile, PngImageFile, TiffImageFile, WebPImageFile, BmpImageFile):
        try:
            header = reader(io.BytesIO(data))
            header.verify()  # OpenCV would allocate whatever length a corrupt PNG chunk declares
        except DecompressionBombError as error:  # Pillow's limit is higher than MAX_PIXELS
            raise FrameError(
                f"the frame is past the limit of {MAX_PIXELS // 10**6} megapixels; scale it down"
            ) from error
        except (SyntaxError, OSError, ValueError, EOFError, IndexError):
            continue
        check_size(header.height, header.width)
        return str(header.format).lower()
    raise FrameError(
        f"the frame with format {label[:40]!r} is corrupt, or its codec is unsupported; "
        "expected JPEG, PNG, TIFF, WebP, BMP, zstd, H.264 or H.265"
    )


def _decode_jpeg_with_pillow(data: memoryview) -> Pixels:
    """Slower than TurboJPEG, but accepts stray bytes in the header. OpenCV would print for each frame."""
    try:
        image = JpegImageFile(io.BytesIO(b"".join([data, _JPEG_END])))
        if image.mode == "L":
            return np.asarray(image)
        return convert_color(np.asarray(image.convert("RGB")), cv2.COLOR_RGB2BGR)
    except (OSError, ValueError) as error:
        raise FrameError("the jpeg frame is corrupt or is not 8-bit; fix the publisher") from error


def _decode_with_opencv(data: memoryview, codec: str) -> Pixels:
    try:
        samples = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)
    except cv2.error:
        samples = None
    if samples is None or samples.dtype not in (np.uint8, np.uint16):
        raise FrameError(f"the {codec} frame is corrupt or is not 8- or 16-bit; fix the publisher")
    return samples
