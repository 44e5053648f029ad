"""TIFF: the 16-bit layouts that OpenCV misreads, and encoding at any depth with every descriptive tag."""

import struct
from typing import Any

import numpy as np
from PIL import ExifTags, Image, TiffTags
from PIL.ExifTags import Base as Tag
from PIL.TiffImagePlugin import ImageFileDirectory_v2

from derain_ros.utils.arrays import Pixels

# Tags that describe how the source's samples are stored, or that point to other data in that file.
_ENCODING_TAGS = {
    *range(Tag.NewSubfileType, Tag.FillOrder + 1),
    *(Tag.StripOffsets, Tag.Orientation, Tag.SamplesPerPixel, Tag.RowsPerStrip, Tag.StripByteCounts),
    *(Tag.PlanarConfiguration, Tag.FreeOffsets, Tag.FreeByteCounts, Tag.T4Options, Tag.T6Options),
    Tag.Predictor,
    *range(Tag.ColorMap, Tag.SampleFormat + 1),
    *(Tag.JPEGTables, *range(Tag.JPEGProc, Tag.ReferenceBlackWhite + 1)),
}
_SUB_DIRECTORY_TAGS = (ExifTags.IFD.Exif, ExifTags.IFD.GPSInfo)
_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB = 0, 1, 2
_DEFLATE, _HORIZONTAL_DIFFERENCING, _SEPARATE_PLANES, _UNASSOCIATED_ALPHA = 8, 2, 2, 2


def is_planar(image: Any) -> bool:
    return image.tag_v2.get(Tag.PlanarConfiguration) == _SEPARATE_PLANES and len(image.getbands()) > 1


def is_unsigned(image: Any) -> bool:
    return max(image.tag_v2.get(Tag.SampleFormat, (1,))) == 1


def is_white_zero(image: Any) -> bool:
    return image.tag_v2.get(Tag.PhotometricInterpretation) == _WHITE_IS_ZERO


def decode_planar_tiff(content: bytes, has_alpha: bool) -> Pixels:
    """Decode 16-bit RGB with one plane for each channel, as stored: the orientation tag is not applied."""
    import av

    try:
        (frame,) = av.CodecContext.create("tiff", "r").decode(av.Packet(content))  # type: ignore[attr-defined]
    except (av.FFmpegError, ValueError) as error:
        raise ValueError("this layout of 16-bit planar TIFF is unsupported; save it interleaved") from error
    return frame.to_ndarray(format="rgba64le" if has_alpha else "rgb48le")


def get_descriptive_tags(exif: Image.Exif) -> dict[int, Any]:
    """The tags of a TIFF or an EXIF block that stay true of upright pixels in another encoding."""
    tags = {tag: value for tag, value in exif.items() if tag not in _ENCODING_TAGS}
    for tag in tags.keys() & _SUB_DIRECTORY_TAGS:
        tags[tag] = dict(exif.get_ifd(tag))
        if ExifTags.IFD.Interop in tags[tag]:
            tags[tag][ExifTags.IFD.Interop] = exif.get_ifd(ExifTags.IFD.Interop)
    return tags


def encode_tiff(pixels: Pixels, tags: dict[int, Any], tag_types: dict[int, int]) -> bytes:
    """Pillow cannot write 16-bit color, nor sub-directories with compression, but it can write the tags."""
    from isal import isal_zlib

    samples = np.atleast_3d(pixels).astype(f"<u{pixels.itemsize}")
    height, width, channel_count = samples.shape
    samples[:, 1:] -= np.atleast_3d(pixels)[:, :-1]
    strip = isal_zlib.compress(samples.tobytes(), 1)

    directory = ImageFileDirectory_v2(prefix=b"II")
    for tag, value in tags.items():
        if tag in tag_types:
            directory.tagtype[tag] = TiffTags.LONG if isinstance(value, dict) else tag_types[tag]
        directory[tag] = (
            value.encode("latin-1", "replace") if isinstance(value, str) and tag in tag_types else value
        )
    directory.update(
        {
            Tag.ImageWidth: width,
            Tag.ImageLength: height,
            Tag.BitsPerSample: (8 * pixels.itemsize,) * channel_count,
            Tag.Compression: _DEFLATE,
            Tag.Predictor: _HORIZONTAL_DIFFERENCING,
            Tag.PhotometricInterpretation: _RGB if channel_count > 2 else _BLACK_IS_ZERO,
            Tag.Orientation: 1,
            Tag.SamplesPerPixel: channel_count,
            Tag.RowsPerStrip: height,
            Tag.StripOffsets: 0,  # Pillow adds the offset of the directory's end
            Tag.StripByteCounts: len(strip),
        }
    )
    if channel_count % 2 == 0:
        directory[Tag.ExtraSamples] = _UNASSOCIATED_ALPHA
    header = struct.pack("<2sHI", b"II", 42, 8)
    return header + directory.tobytes(len(header)) + strip
