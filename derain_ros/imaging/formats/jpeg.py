"""JPEG pixels without Pillow's copies, and copying one JPEG's metadata and trailing data to another."""

import re
import struct
from collections.abc import Iterator

import numpy as np
import simplejpeg
from PIL import Image

from derain_ros.utils.arrays import Pixels

JPEG_QUALITY = 95

_MARKER = re.compile(rb"\xff[^\x00\x01\xd0-\xd8\xff]")  # one that ends entropy-coded data
_END_OF_IMAGE = 0xD9
_METADATA_MARKERS = (*range(0xE0, 0xF0), 0xFE)  # APP0 to APP15, and COM
_MULTI_PICTURE_ENTRIES = 0xB002
_MULTI_PICTURE_HEADER_LENGTH = 8


def decode_rgb_jpeg(content: bytes) -> Pixels | None:
    """Returns None if libjpeg has any warning or error."""
    try:
        return simplejpeg.decode_jpeg(content)
    except ValueError:
        return None


def encode_jpeg(pixels: Pixels) -> bytes:
    """Encode gray or RGB without chroma subsampling."""
    colorspace, subsampling = ("GRAY", "Gray") if pixels.ndim == 2 else ("RGB", "444")
    samples = np.ascontiguousarray(np.atleast_3d(pixels))
    return simplejpeg.encode_jpeg(samples, JPEG_QUALITY, colorspace, subsampling, fastdct=False)


def copy_jpeg_metadata(content: bytes, template: bytes, template_image: Image.Image) -> bytes:
    """Return the JPEG `content` with the metadata of `template`, which `template_image` has opened."""
    omitted = (b"Adobe", b"ICC_PROFILE") if template_image.mode == "CMYK" else (b"Adobe",)  # color encoding
    header, template_end, index_shift = bytearray(content[:2]), len(template), 0
    index_slice = slice(0)
    for marker, start, end in _iterate_segments(template):
        if marker == _END_OF_IMAGE:
            template_end = end
        elif marker in _METADATA_MARKERS and not template.startswith(omitted, start + 4):
            if template.startswith(b"MPF\0", start + 4):
                index_slice, index_shift = slice(len(header), len(header) + end - start), len(header) - start
            header += template[start:end]
    body_start = next(
        start for marker, start, _ in _iterate_segments(content) if marker not in _METADATA_MARKERS
    )
    growth = len(header) + len(content) - body_start - template_end
    entries = getattr(template_image, "mpinfo", {}).get(_MULTI_PICTURE_ENTRIES, ())
    header[index_slice] = _update_multi_picture_index(header[index_slice], entries, growth, index_shift)
    return b"".join([header, content[body_start:], template[template_end:]])


def _update_multi_picture_index(
    segment: bytearray, entries: list[dict], growth: int, shift: int
) -> bytearray:
    """The index holds the size of the first image, and the offset of each other from the index itself."""
    layout = "<II" if segment.startswith(b"II", _MULTI_PICTURE_HEADER_LENGTH) else ">II"
    for entry in entries:
        size, offset = entry["Size"], entry["DataOffset"]
        updated = (size, offset + growth - shift) if offset else (max(0, size + growth), 0)
        if size:
            segment = segment.replace(struct.pack(layout, size, offset), struct.pack(layout, *updated), 1)
    return segment


def _iterate_segments(content: bytes) -> Iterator[tuple[int, int, int]]:
    """Yield each segment's marker, start offset and end offset, up to the end of the first image."""
    end = 2
    while match := _MARKER.search(content, end):
        marker, end = match[0][1], match.end()
        if marker == _END_OF_IMAGE:
            yield marker, match.start(), end
            return
        end += int.from_bytes(content[end : end + 2], "big")
        yield marker, match.start(), end
