"""Encoding a video stream: the codec for each container, and pixel formats that preserve color and depth."""

import threading
from collections.abc import Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cached_property
from typing import Any

import av
import cv2
import numpy as np
from av.video.reformatter import ColorRange, Colorspace, VideoReformatter

from derain_ros.imaging.residual import apply_residual
from derain_ros.utils.arrays import Pixels
from derain_ros.utils.errors import DerainError

# Without B-frames, decoding times equal presentation times, which every container keeps at a variable rate.
# Without the macroblock tree, a frame that few others refer to is encoded as faithfully as the rest.
# With a slower preset, x264 takes more time than inference, for a smaller file of the same fidelity.
CODEC_OPTIONS = {
    "libx264": {"crf": "16", "preset": "superfast", "bf": "0", "mbtree": "0"},
    "libx265": {"crf": "16", "preset": "veryfast", "x265-params": "bframes=0:cutree=0:log-level=none"},
    "libvpx-vp9": {"crf": "18", "b": "0", "deadline": "realtime", "cpu-used": "6", "row-mt": "1"},
    "ffv1": {"level": "3"},
    "png": {"compression_level": "1"},
    "mjpeg": {"qmin": "1", "qmax": "1"},
    "mpeg4": {"qmin": "1", "qmax": "1"},
}
_CODECS_BY_SUFFIX = {".webm": "libvpx-vp9", ".h265": "libx265", ".265": "libx265", ".hevc": "libx265"}
_LOSSLESS_CODECS = ("ffv1", "rawvideo", "huffyuv", "ffvhuff", "utvideo", "png")
_LOSSLESS_CODECS_BY_SUFFIX = {".mkv": "ffv1", ".avi": "ffv1", ".mp4": "ffv1", ".mov": "png"}
_PNG_PIXEL_FORMATS = {"bgra": "rgba", "gray16le": "gray16be", "rgb48le": "rgb48be", "rgba64le": "rgba64be"}
# FFmpeg's numbers for the matrices that its scaler supports; an untagged stream is treated as BT.601.
_SCALER_MATRICES = (1, 4, 5, 6, 7, 9)
_BT601 = 6
_MID_GRAY = 128


def choose_codec(suffix: str, source_codec: str = "", source_format: Any = None) -> str:
    """The encoder for a file with this suffix. It holds the bit depth and alpha of `source_format`."""
    suffix = suffix.lower()
    if suffix == ".avi" and not source_codec:
        raise DerainError("AVI cannot hold a bag's timestamps; write an .mp4 or .mkv")
    codec = _CODECS_BY_SUFFIX.get(suffix, "libx264")
    if source_codec in _LOSSLESS_CODECS and suffix in (".mkv", ".avi"):
        codec = "ffv1"
    elif suffix == ".avi" and source_codec != "h264":  # FFmpeg reads H.264 in AVI one frame late
        codec = "mjpeg" if source_codec == "mjpeg" else "mpeg4"
    if source_format is None:
        return codec
    bit_depth, has_alpha = _get_bit_depth(source_format), _has_alpha(source_format)
    if bit_depth > 16 or source_format.name.endswith(("f16le", "f16be")) or source_format.is_bayer:
        raise DerainError(f"the pixel format {source_format.name} is unsupported; convert it to RGB or YUV")
    is_lossy_h264 = codec == "libx264" and source_codec not in _LOSSLESS_CODECS and suffix != ".avi"
    for candidate in (codec, "libx265") if is_lossy_h264 else (codec,):
        if not has_alpha and bit_depth <= max(
            map(_get_bit_depth, av.Codec(candidate, "w").video_formats or ())
        ):
            return candidate
    if suffix in _LOSSLESS_CODECS_BY_SUFFIX:
        return _LOSSLESS_CODECS_BY_SUFFIX[suffix]
    raise DerainError(f"{suffix} cannot hold the pixel format {source_format.name}; write an .mkv")


@dataclass
class VideoFormat:
    """The size, pixel format and color encoding of an output stream's frames. Any thread may convert."""

    width: int
    height: int
    pixel_format: str = "yuv420p"
    colorspace: int = Colorspace.ITU709
    color_range: int = ColorRange.MPEG
    _scalers: threading.local = field(default_factory=threading.local)

    @classmethod
    def from_frame(cls, frame: av.VideoFrame, codec: str) -> "VideoFormat":
        """The frame's own format, or the nearest one that `codec` supports."""
        source, colorspace, color_range = frame.format, frame.colorspace, frame.color_range
        is_rgb = source.is_rgb or source.has_palette
        is_gray = len(source.components) < 3 and not is_rgb
        if source.name.startswith("yuvj") or (is_gray and color_range != ColorRange.MPEG):
            color_range = ColorRange.JPEG
        # H.264 and H.265 subsample chroma only at even sizes.
        is_odd = codec in ("libx264", "libx265") and bool(frame.width % 2 or frame.height % 2)
        pixel_format = _choose_pixel_format(source, codec, is_odd)
        if is_rgb or (codec == "png" and not is_gray):
            is_yuv = pixel_format.startswith("yuv")
            colorspace, color_range = (Colorspace.ITU709, ColorRange.MPEG) if is_yuv else (0, ColorRange.JPEG)
        return cls(frame.width, frame.height, pixel_format, colorspace, color_range)

    def convert_frame(self, frame: av.VideoFrame) -> av.VideoFrame:
        if (frame.width, frame.height, frame.format.name) == (self.width, self.height, self.pixel_format):
            return frame
        return self._get_scaler("convert_frame").reformat(frame, **self._get_scaler_options())

    def from_rgb(self, rgb: Pixels) -> av.VideoFrame:
        frame = av.VideoFrame.from_numpy_buffer(np.ascontiguousarray(rgb), format="rgb24")
        scaler = self._get_scaler("from_rgb")
        return scaler.reformat(frame, src_color_range=ColorRange.JPEG, **self._get_scaler_options())

    def to_rgb(self, frame: av.VideoFrame) -> Pixels:
        return self._get_scaler("to_rgb").reformat(frame, format="rgb24", threads=1).to_ndarray()

    def apply_rgb_residual(self, frame: av.VideoFrame, before: Pixels, after: Pixels) -> None:
        """Change the planar `frame` in place as its RGB view changed. Other samples keep every bit."""
        if cv2.norm(after, before, cv2.NORM_INF) < _MID_GRAY:  # no clipping, and one conversion less
            old_frame = self._mid_gray_frame
            new_frame = self.from_rgb(cv2.addWeighted(after, 1, before, -1, _MID_GRAY))
        else:
            old_frame, new_frame = self.from_rgb(before), self.from_rgb(after)
        frame.make_writable()  # the decoder may still hold it as a reference frame
        bit_depth = _get_bit_depth(frame.format)
        for planes in zip(frame.planes, old_frame.planes, new_frame.planes, strict=True):
            samples, old, new = (view_plane(plane, "u1" if bit_depth <= 8 else "<u2") for plane in planes)
            samples[:] = apply_residual(samples, old, new, bit_depth)

    @cached_property
    def _mid_gray_frame(self) -> av.VideoFrame:
        return self.from_rgb(np.full((self.height, self.width, 3), _MID_GRAY, np.uint8))

    def _get_scaler_options(self) -> dict[str, Any]:
        return {
            "width": self.width,
            "height": self.height,
            "format": self.pixel_format,
            "dst_colorspace": self.colorspace if self.colorspace in _SCALER_MATRICES else _BT601,
            "dst_color_range": self.color_range,
            "threads": 1,
        }

    def _get_scaler(self, purpose: str) -> VideoReformatter:
        """A scaler is slow to initialize, and is not thread-safe."""
        return vars(self._scalers).setdefault(purpose, VideoReformatter())


class VideoEncoder:
    """One video stream of an output container."""

    def __init__(
        self,
        container: Any,
        codec: str,
        video_format: VideoFormat,
        time_base: Any,
        rate: Any,
        options: Mapping[str, str] | None = None,
    ) -> None:
        """`options` add to or replace `CODEC_OPTIONS[codec]`."""
        options = {**CODEC_OPTIONS[codec], **(options or {})}
        self.stream = container.add_stream(codec, rate=rate or Fraction(30), options=options)
        context = self.stream.codec_context
        context.width, context.height = video_format.width, video_format.height
        pixel_format = video_format.pixel_format
        context.pix_fmt = _PNG_PIXEL_FORMATS[pixel_format] if codec == "png" else pixel_format
        context.colorspace, context.color_range = video_format.colorspace, video_format.color_range
        context.thread_type = "AUTO"
        self.stream.time_base = context.time_base = self._time_base = time_base
        self._container = container
        self._durations: dict[int, int] = {}

    def write(self, frame: av.VideoFrame, pts: int, duration: int) -> None:
        """`pts` must increase from frame to frame."""
        frame.pts, frame.time_base, frame.pict_type = pts, self._time_base, 0
        self._durations[pts] = duration
        self._mux_packets(self.stream.codec_context.encode(frame))

    def finish(self) -> None:
        self._mux_packets(self.stream.codec_context.encode(None))

    def _mux_packets(self, packets: list[Any]) -> None:
        for packet in packets:
            packet.stream, packet.duration = self.stream, self._durations.pop(packet.pts, 0)
            self._container.mux(packet)


def view_plane(plane: Any, sample_type: str, channel_count: int = 1) -> Pixels:
    """The samples of one plane of a frame, without the padding of its rows."""
    return np.frombuffer(plane, sample_type).reshape(plane.height, -1)[:, : plane.width * channel_count]


def _choose_pixel_format(source: Any, codec: str, is_odd: bool) -> str:
    supported = [each.name for each in av.Codec(codec, "w").video_formats or ()]
    bit_depth, has_alpha = _get_bit_depth(source), _has_alpha(source)
    is_rgb, is_gray = source.is_rgb or source.has_palette, len(source.components) == 1
    if codec == "png":  # only for alpha or more than 10 bits
        return "bgra" if bit_depth <= 8 else "rgba64le" if has_alpha else "gray16le" if is_gray else "rgb48le"
    if codec == "ffv1":
        if is_rgb or source.name.startswith("ya"):
            if bit_depth <= 8:
                return "bgra" if has_alpha or source.has_palette else "bgr0"
            if bit_depth == 16 or source.name not in supported:
                return "rgba64le" if has_alpha else "rgb48le"
        little_endian_name = source.name.replace("yuvj", "yuv").replace("be", "le")
        if little_endian_name in supported:
            return little_endian_name
        if is_gray:
            return "gray"
    elif source.name in supported and source.name.startswith("yuv") and not is_odd:
        return source.name
    subsampling = "444" if is_odd else "420"
    if codec == "ffv1" and source.chroma_height(2) == 2:  # packed or semi-planar YUV keeps its samples
        subsampling = "444" if source.chroma_width(2) == 2 else "422"
    name = "yuva444p" if has_alpha else f"yuv{subsampling}p"
    deep_names = [f"{name}{bits}le" for bits in (10, 12, 16) if 8 < bit_depth <= bits]
    return next((each for each in deep_names if each in supported), name)


def _get_bit_depth(pixel_format: Any) -> int:
    return pixel_format.components[0].bits


def _has_alpha(pixel_format: Any) -> bool:
    return len(pixel_format.components) in (2, 4) and not pixel_format.has_palette
