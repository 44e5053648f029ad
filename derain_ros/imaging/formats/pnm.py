"""PGM and PPM files whose `maxval` is over 255, and header comments."""

import re

import numpy as np

from derain_ros.utils.arrays import Pixels

_SEPARATOR = rb"(?:\s|#[^\r\n]*[\r\n])+"
_HEADER = re.compile(rb"P([2356])%s(\d+)%s(\d+)%s(\d+)\s" % (_SEPARATOR, _SEPARATOR, _SEPARATOR))
_COMMENT = re.compile(rb"#[^\r\n]*")


def get_max_value(content: bytes) -> int:
    """The sample value of white, or 0 if `content` is not a PGM or PPM."""
    header = _HEADER.match(content)
    return int(header[4]) if header else 0


def decode_16_bit_pnm(content: bytes) -> Pixels:
    """The samples as stored: white is `get_max_value(content)`."""
    if not (header := _HEADER.match(content)):
        raise ValueError("the PNM header is malformed")
    kind, width, height, _ = map(int, header.groups())
    shape = (height, width, 3) if kind in (3, 6) else (height, width)
    sample_count = int(np.prod(shape))
    if kind in (2, 3):
        samples = np.array(_COMMENT.sub(b"", content[header.end() :]).split()[:sample_count]).astype(
            np.uint16
        )
    else:
        samples = np.frombuffer(
            content, ">u2", min(sample_count, (len(content) - header.end()) // 2), header.end()
        )
    if samples.size < sample_count:
        raise ValueError("the file is truncated")
    return samples.astype(np.uint16).reshape(shape)


def encode_pnm(pixels: Pixels, template: bytes = b"") -> bytes:
    """The comments of the PNM `template` are copied, and so is its `maxval` if the samples are 16-bit."""
    header = _HEADER.match(template)
    comments = b"".join(comment + b"\n" for comment in _COMMENT.findall(header[0] if header else b""))
    max_value = 255 if pixels.itemsize == 1 else get_max_value(template) or 65535
    fields = (5 if pixels.ndim == 2 else 6, comments, pixels.shape[1], pixels.shape[0], max_value)
    return (
        b"P%d\n%s%d %d\n%d\n" % fields
        + np.minimum(pixels, max_value).astype(f">u{pixels.itemsize}").tobytes()
    )
