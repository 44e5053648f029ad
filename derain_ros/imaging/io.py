"""Reading and writing images: Pillow decodes 8-bit samples and metadata, and OpenCV 16-bit samples."""

import os
import warnings
from dataclasses import dataclass, field
from io import BytesIO
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from derain_ros.imaging.bit_depth import convert_to_rgb8
from derain_ros.imaging.color import convert_color
from derain_ros.imaging.formats import jpeg, png, pnm, tiff
from derain_ros.imaging.formats.metadata import ImageMetadata
from derain_ros.imaging.limits import check_size
from derain_ros.utils.arrays import Pixels
from derain_ros.utils.atomic import atomic_path
from derain_ros.utils.errors import DerainError, FrameError, summarize_exception

FORMATS = {
    **{".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG", ".bmp": "BMP", ".webp": "WEBP"},
    **{".tif": "TIFF", ".tiff": "TIFF", ".ppm": "PPM", ".pgm": "PPM", ".pnm": "PPM"},
}
_SAVE_OPTIONS: dict[str, dict[str, Any]] = {
    "JPEG": {"quality": jpeg.JPEG_QUALITY, "subsampling": 0},
    "WEBP": {"lossless": True, "exact": True, "method": 0},
}
_FORMATS_WITH_ALPHA = ("PNG", "TIFF", "WEBP")
_FORMATS_WITH_16_BITS = ("PNG", "TIFF", "PPM")
_INVERSE_ORIENTATIONS = {6: 8, 8: 6}  # every other EXIF orientation is its own inverse

warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)  # `check_size` has a lower limit


@dataclass(frozen=True)
class ImageFile:
    pixels: Pixels  # upright; gray or RGB, with or without alpha; uint8 or uint16
    format: str = ""
    orientation: int = 1  # the EXIF orientation with which the file stores the pixels
    content: bytes = field(default=b"", repr=False)  # the file that was read, which supplies the metadata

    @property
    def declared_bit_depth(self) -> int:
        """The significant bits of 16-bit samples if the file states fewer than 16, else 0."""
        max_value = pnm.get_max_value(self.content)
        return max_value.bit_length() if 255 < max_value < 65535 else 0


def find_images(directory: str | os.PathLike[str]) -> list[Path]:
    """The images in and below `directory`, sorted, without hidden ones."""
    if not os.path.isdir(directory):
        raise DerainError(f"{directory} is not a directory")
    return sorted(
        path
        for path in Path(directory).rglob("*")
        if path.suffix.lower() in FORMATS
        and not any(map(is_hidden, path.relative_to(directory).parts))
        and not path.is_dir()
    )


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"


def get_image_format(path: Path) -> str:
    if path.suffix.lower() not in FORMATS:
        raise DerainError(f"{path.name} has no image suffix; end it in one of {' '.join(FORMATS)}")
    return FORMATS[path.suffix.lower()]


def read_rgb(path: str | os.PathLike[str], bit_depth: int = 0) -> Pixels:
    """The image as upright H×W×3 uint8 RGB. `bit_depth` is that of 16-bit samples; 0 estimates it."""
    image = read_image(Path(path))
    return convert_to_rgb8(image.pixels, bit_depth=bit_depth or image.declared_bit_depth)


def write_rgb(path: str | os.PathLike[str], rgb: Pixels) -> None:
    """Save atomically, in the format that the suffix of `path` names."""
    with atomic_path(path) as temporary_path:
        write_image(temporary_path, ImageFile(rgb))


def read_image(path: Path) -> ImageFile:
    try:
        with path.open("rb") as file, Image.open(file, formats=sorted(set(FORMATS.values()))) as image:
            check_size(image.height, image.width)
            file.seek(0)
            return _decode_image(image, file.read())
    except UnidentifiedImageError as error:
        raise DerainError(f"cannot read {path}: not an image in a supported format, or damaged") from error
    except (OSError, ValueError, SyntaxError, cv2.error, Image.DecompressionBombError) as error:
        cause = getattr(error, "strerror", None) or summarize_exception(error)
        raise DerainError(f"cannot read {path}: {cause}") from error


def write_image(path: Path, image: ImageFile) -> list[str]:
    """Save in the format that the suffix of `path` names. Return the names of the metadata left out."""
    pixels, image_format = image.pixels, get_image_format(path)
    if pixels.itemsize == 2 and image_format not in _FORMATS_WITH_16_BITS:
        raise DerainError(f"{path.name} cannot hold 16 bits; write a .png")
    if pixels.ndim == 3 and pixels.shape[2] != 3 and image_format not in _FORMATS_WITH_ALPHA:
        raise DerainError(f"{path.name} cannot hold alpha; write a .png")
    if image_format == image.format and image_format in ("PNG", "JPEG", "PPM"):
        path.write_bytes(_encode_like_source(image))
        return []
    metadata = (
        ImageMetadata.from_image(Image.open(BytesIO(image.content))) if image.content else ImageMetadata()
    )
    if image.declared_bit_depth:  # only PNM can state where white is
        pixels = cv2.addWeighted(pixels, 65535 / pnm.get_max_value(image.content), pixels, 0, 0)
    path.write_bytes(_encode_with_metadata(pixels, image_format, metadata))
    return metadata.list_unsupported(image_format)


def _encode_like_source(image: ImageFile) -> bytes:
    """Copy the source's metadata byte for byte, so store the pixels in the orientation that it states."""
    pixels = _apply_exif_orientation(
        image.pixels, _INVERSE_ORIENTATIONS.get(image.orientation, image.orientation)
    )
    if image.format == "PNG":
        return png.encode_png(pixels, image.content)
    if image.format == "PPM":
        return pnm.encode_pnm(pixels, image.content)
    return jpeg.copy_jpeg_metadata(
        jpeg.encode_jpeg(pixels), image.content, Image.open(BytesIO(image.content))
    )


def _encode_with_metadata(pixels: Pixels, image_format: str, metadata: ImageMetadata) -> bytes:
    if image_format == "TIFF":
        return tiff.encode_tiff(pixels, metadata.get_tiff_tags(), metadata.tag_types)
    if image_format == "PPM":
        return pnm.encode_pnm(pixels)
    if image_format == "PNG":
        template = _save_with_pillow(np.zeros((1, 1), np.uint8), "PNG", **metadata.get_save_options())
        return png.encode_png(pixels, template)
    return _save_with_pillow(pixels, image_format, **metadata.get_save_options())


def _save_with_pillow(pixels: Pixels, image_format: str, **options: Any) -> bytes:
    buffer = BytesIO()
    Image.fromarray(pixels).save(buffer, image_format, **_SAVE_OPTIONS.get(image_format, {}), **options)
    return buffer.getvalue()


def _decode_image(image: Any, content: bytes) -> ImageFile:
    image_format = "JPEG" if image.format == "MPO" else image.format  # a JPEG followed by previews
    if image_format != "JPEG" and getattr(image, "n_frames", 1) > 1:
        raise FrameError(f"the file has {image.n_frames} frames; split it into images, or make it a video")
    pixels = None
    if _is_16_bit(image, content):
        pixels = _decode_16_bit(image, content)
    elif image_format == "JPEG" and image.mode == "RGB":
        pixels = jpeg.decode_rgb_jpeg(content)
    if pixels is None:
        image.load()  # NumPy would suppress its errors
        mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
        mode += "A" if "A" in image.mode or "transparency" in image.info else ""
        pixels = np.array(image if image.mode == mode else image.convert(mode))
    # A TIFF is already upright after decoding.
    orientation = 1 if image_format == "TIFF" else image.getexif().get(ExifTags.Base.Orientation, 1)
    return ImageFile(_apply_exif_orientation(pixels, orientation), image_format, orientation, content)


def _is_16_bit(image: Any, content: bytes) -> bool:
    """Pillow's mode for 16-bit color is the 8-bit one."""
    if image.format == "TIFF":
        return max(image.tag_v2.get(ExifTags.Base.BitsPerSample, (1,))) > 8
    if image.format == "PNG":
        return ";16" in str(image.tile[0][3])
    return image.mode[0] in "IF" or pnm.get_max_value(content) > 255


def _decode_16_bit(image: Any, content: bytes) -> Pixels:
    is_tiff = image.format == "TIFF"
    if pnm.get_max_value(content):
        return pnm.decode_16_bit_pnm(content)
    if image.mode == "CMYK":
        raise FrameError("16-bit CMYK is unsupported; convert it to RGB")
    if is_tiff and not tiff.is_unsigned(image):  # OpenCV 4.5 would read signed samples as unsigned
        raise FrameError("the samples are not 8- or 16-bit unsigned integers")
    if is_tiff and tiff.is_planar(image):
        pixels = tiff.decode_planar_tiff(content, "A" in image.mode)
        return _apply_exif_orientation(pixels, image.tag_v2.get(ExifTags.Base.Orientation, 1))
    decoded: Any = cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_UNCHANGED)
    if decoded is None or decoded.dtype != np.uint16:
        raise FrameError("the file is damaged, or its samples are not 8- or 16-bit unsigned integers")
    if decoded.ndim == 2:
        return ~decoded if is_tiff and tiff.is_white_zero(image) else decoded
    if png.is_gray_with_alpha(content):
        return decoded[..., [0, 3]]
    return convert_color(decoded, cv2.COLOR_BGR2RGB if decoded.shape[2] == 3 else cv2.COLOR_BGRA2RGBA)


def _apply_exif_orientation(pixels: Pixels, orientation: int) -> Pixels:
    """Return the upright form of `pixels` that are stored with this EXIF `orientation`."""
    if orientation in (5, 6, 7, 8):
        pixels = pixels.swapaxes(0, 1)
    if orientation in (2, 3, 6, 7):
        pixels = pixels[:, ::-1]
    if orientation in (3, 4, 7, 8):
        pixels = pixels[::-1]
    return np.ascontiguousarray(pixels)
