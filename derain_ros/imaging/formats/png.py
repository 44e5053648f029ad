"""Encoding a PNG with the ancillary chunks of another."""

import struct
import zlib
from collections.abc import Iterator

import numpy as np

from derain_ros.utils.arrays import Pixels

_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_COLOR_TYPES = {1: 0, 2: 4, 3: 2, 4: 6}  # by channel count
_UP_FILTER = 2
_ENCODING_CHUNKS = (b"IHDR", b"IDAT", b"IEND", b"iDOT", b"acTL", b"fcTL", b"fdAT")
_LAYOUT_CHUNKS = (b"PLTE", b"tRNS", b"bKGD", b"hIST", b"sBIT")  # valid for one bit depth and color type


def encode_png(pixels: Pixels, template: bytes = b"") -> bytes:
    """Every chunk of the PNG `template` that does not describe its encoding is copied."""
    from isal import isal_zlib  # with one fixed filter, several times as fast as libpng at a similar size

    height, width, channel_count = np.atleast_3d(pixels).shape
    rows = np.ascontiguousarray(pixels, f">u{pixels.itemsize}").reshape(height, -1).view(np.uint8)
    filtered = np.empty((height, 1 + rows.shape[1]), np.uint8)
    filtered[:, 0], filtered[0, 1:] = _UP_FILTER, rows[0]
    np.subtract(rows[1:], rows[:-1], out=filtered[1:, 1:])

    layout = bytes([8 * pixels.itemsize, _COLOR_TYPES[channel_count]])
    omitted = _ENCODING_CHUNKS + (() if template[24:26] == layout else _LAYOUT_CHUNKS)
    parts = [_SIGNATURE, _make_chunk(b"IHDR", struct.pack(">II2s3x", width, height, layout))]
    parts += [bytes(chunk) for name, chunk in _iterate_chunks(template) if name not in omitted]
    parts += [_make_chunk(b"IDAT", isal_zlib.compress(filtered.data, 1)), _make_chunk(b"IEND", b"")]
    trailer_offset = len(_SIGNATURE) + sum(len(chunk) for _, chunk in _iterate_chunks(template))
    return b"".join([*parts, template[trailer_offset:]])


def is_gray_with_alpha(content: bytes) -> bool:
    return content.startswith(_SIGNATURE) and content[25] == _COLOR_TYPES[2]


def _iterate_chunks(content: bytes) -> Iterator[tuple[bytes, memoryview]]:
    offset, name = len(_SIGNATURE), b""
    while name != b"IEND" and offset + 12 <= len(content):
        length, name = struct.unpack_from(">I4s", content, offset)
        if offset + length + 12 > len(content):
            return
        yield name, memoryview(content)[offset : offset + length + 12]
        offset += length + 12


def _make_chunk(name: bytes, data: bytes) -> bytes:
    checksum = zlib.crc32(data, zlib.crc32(name))
    return b"".join([struct.pack(">I4s", len(data), name), data, struct.pack(">I", checksum)])
