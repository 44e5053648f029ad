"""An image's metadata in a form that does not depend on its file format, for writing another format."""

from dataclasses import dataclass, field
from typing import Any

from PIL import Image
from PIL.ExifTags import Base as Tag
from PIL.PngImagePlugin import PngInfo

from derain_ros.imaging.formats.tiff import get_descriptive_tags

_XMP_KEYWORD = "XML:com.adobe.xmp"
_STANDARD_SEGMENTS = (b"JFIF", b"Exif", b"ICC_PROFILE", b"Adobe", b"http://ns.adobe.com/xap/")  # of a JPEG
_NAMES = {"tags": "EXIF", "icc_profile": "ICC profile", "xmp": "XMP", "text": "text"}
_SUPPORTED_FIELDS = {"PNG": _NAMES, "JPEG": _NAMES, "TIFF": _NAMES, "WEBP": ("tags", "icc_profile", "xmp")}


@dataclass(frozen=True)
class ImageMetadata:
    """It describes upright pixels."""

    tags: dict[int, Any] = field(default_factory=dict)  # EXIF and TIFF tags
    tag_types: dict[int, int] = field(default_factory=dict)
    icc_profile: bytes = b""
    xmp: bytes = b""
    text: dict[str, str] = field(default_factory=dict)
    dpi: tuple[float, float] | None = None
    has_vendor_data: bool = False  # which only the source's own format can hold

    @classmethod
    def from_image(cls, image: Any) -> "ImageMetadata":
        text = {key: value for key, value in getattr(image, "text", {}).items() if key != _XMP_KEYWORD}
        if comment := image.info.get("comment"):
            text.setdefault(
                "comment", comment.decode(errors="replace") if isinstance(comment, bytes) else comment
            )
        tags = get_descriptive_tags(image.getexif())
        for tag in (Tag.InterColorProfile, Tag.XMLPacket):
            tags.pop(tag, None)
        xmp = image.info.get("xmp") or b""
        return cls(
            tags,
            dict(image.tag_v2.tagtype) if image.format == "TIFF" else {},
            b"" if image.mode == "CMYK" else image.info.get("icc_profile") or b"",
            xmp.encode("latin-1") if isinstance(xmp, str) else xmp,
            text,
            image.info.get("dpi") if image.format != "TIFF" or Tag.XResolution in tags else None,
            bool(getattr(image, "private_chunks", ()))
            or any(
                not data.startswith(_STANDARD_SEGMENTS)
                for name, data in getattr(image, "applist", ())
                if name != "COM"
            ),
        )

    def list_unsupported(self, image_format: str) -> list[str]:
        """The names of the metadata that is present and that `image_format` cannot hold."""
        supported = _SUPPORTED_FIELDS.get(image_format, ())
        names = [name for key, name in _NAMES.items() if getattr(self, key) and key not in supported]
        return [*names, "vendor data"] if self.has_vendor_data else names

    def get_tiff_tags(self) -> dict[int, Any]:
        extra_tags = {
            Tag.InterColorProfile: self.icc_profile,
            Tag.XMLPacket: self.xmp,
            Tag.ImageDescription: self._join_text(),
        }
        if self.dpi:
            extra_tags |= {Tag.XResolution: self.dpi[0], Tag.YResolution: self.dpi[1]}  # type: ignore[dict-item]
        return {int(tag): value for tag, value in extra_tags.items() if value} | self.tags

    def get_save_options(self) -> dict[str, Any]:
        """Keywords for `PIL.Image.save`. Each format ignores those that it does not support."""
        exif, png_info = Image.Exif(), PngInfo()
        exif.update(self.tags)
        if b"tiff:Orientation" in self.xmp:  # EXIF takes precedence
            exif[Tag.Orientation] = 1
        for key, value in self.text.items():
            png_info.add_text(key, value)
        if self.xmp:
            png_info.add_itxt(_XMP_KEYWORD, self.xmp)
        options = {
            "exif": exif.tobytes() if exif else None,
            "icc_profile": self.icc_profile,
            "xmp": self.xmp,
            "dpi": self.dpi,
            "comment": self._join_text(),
            "pnginfo": png_info,
        }
        return {key: value for key, value in options.items() if value}

    def _join_text(self) -> bytes:
        lines = [value if key == "comment" else f"{key}: {value}" for key, value in self.text.items()]
        return "\n".join(lines).encode()
