"""The payload of image_transport's `zstd` plugin: an Image's fields, then its compressed data.

Despite its name the plugin writes gzip, so both compressors are accepted.
"""

import io
import struct
import zlib
from dataclasses import replace
from typing import Any

import zstandard

from derain_ros.imaging.limits import MAX_PIXELS, check_size
from derain_ros.messages.encodings import get_expected_size
from derain_ros.messages.types import Header, RawImage
from derain_ros.utils.errors import FrameError

_PREFIX = struct.Struct("<IIBII")  # height, width, is_bigendian, step, length of the encoding
_MAX_ENCODING_LENGTH = 32
_MAX_DATA_SIZE = 8 * MAX_PIXELS
_GZIP_WINDOW_BITS = 16 + zlib.MAX_WBITS
_AUTO_WINDOW_BITS = 32 + zlib.MAX_WBITS  # gzip or zlib


def is_zstd_transport(message: Any) -> bool:
    """Whether the payload starts with the plugin's fields. Every other codec's signature is a huge height."""
    if len(message.data) < _PREFIX.size:
        return False
    height, *_, encoding_length = _PREFIX.unpack_from(message.data)
    return height < 1 << 16 and 0 < encoding_length <= _MAX_ENCODING_LENGTH and "zstd" in message.format


def read_zstd_fields(message: Any) -> RawImage:
    """Return the wrapped Image with its `data` still compressed."""
    height, width, is_bigendian, step, encoding_length = _PREFIX.unpack_from(message.data)
    rest = memoryview(message.data)[_PREFIX.size :]
    encoding = str(rest[:encoding_length], errors="replace")
    return RawImage(Header(0, 0, ""), height, width, encoding, is_bigendian, step, rest[encoding_length:])


def decompress_image(message: Any) -> RawImage:
    """Return the wrapped Image. No more is decompressed than its fields describe."""
    image = read_zstd_fields(message)
    check_size(image.height, image.width)
    max_size = min(get_expected_size(image.encoding, image.height, image.step) + 1, _MAX_DATA_SIZE)
    try:
        if image.data[:4] == zstandard.FRAME_HEADER:
            data = zstandard.ZstdDecompressor().stream_reader(io.BytesIO(image.data)).read(max_size)
        else:
            data = zlib.decompressobj(_AUTO_WINDOW_BITS).decompress(image.data, max_size)
    except (zlib.error, zstandard.ZstdError) as error:
        raise FrameError("the zstd frame is corrupt; fix the publisher") from error
    return replace(image, data=memoryview(data))


def compress_image(message: Any, data: Any) -> bytes:
    """Return the payload of `message` with `data` as the wrapped Image's, from the same compressor."""
    old_data = read_zstd_fields(message).data
    prefix = bytes(message.data[: len(message.data) - len(old_data)])
    if old_data[:4] == zstandard.FRAME_HEADER:
        return prefix + zstandard.compress(data)
    compressor = zlib.compressobj(1, wbits=_GZIP_WINDOW_BITS)
    return b"".join([prefix, compressor.compress(data), compressor.flush()])
