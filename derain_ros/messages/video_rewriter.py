"""Rewriting a stream of H.264 or H.265 packets, encoding only the part that deraining affects."""

from fractions import Fraction
from typing import Any

import av
from av.video.frame import PictureType

from derain_ros.imaging.video_encoder import VideoFormat
from derain_ros.messages.annex_b import detect_codec, inspect_packet
from derain_ros.messages.types import DecodedImage, Fields
from derain_ros.utils.arrays import Pixels

# "zerolatency" gives one packet for each frame at once, with no B-frames, as ROS transports require.
_COMMON_OPTIONS = {"crf": "16", "preset": "veryfast", "tune": "zerolatency", "forced-idr": "1"}
_ENCODERS = {
    "h264": ("libx264", _COMMON_OPTIONS),
    "hevc": (
        "libx265",
        _COMMON_OPTIONS | {"x265-params": "log-level=none:repeat-headers=1:open-gop=0:info=0"},
    ),
}
_FRAME_RATE = 30  # nominal: the messages' stamps are the timing
_HEVC_END_OF_SEQUENCE = b"\0\0\0\1\x48\x01"  # makes the next keyframe independent of what precedes it
_KEYFRAME_FLAG = 1  # of FFMPEGPacket


class VideoRewriter:
    """Copies packets until a frame changes, then encodes until the next unchanged keyframe.

    A stream with B-frames is encoded throughout, because its packets are not in the order of its frames.
    """

    def __init__(self) -> None:
        self._codec = ""
        self._parameter_sets: dict[int, bytes] = {}  # the source's latest
        self._is_copying = True
        self._encoder: Any = None
        self._format: VideoFormat | None = None
        self._frame_count = 0

    def pass_packet(self, message: Any, is_copied: bool) -> None:
        """Account for a source packet that gave no frame, and is either copied to the output or omitted."""
        self._is_copying &= is_copied  # later packets may refer to an omitted one
        self._codec = detect_codec(message.data) or self._codec
        if self._codec:
            self._parameter_sets |= inspect_packet(message.data, self._codec).parameter_sets
        self._encoder = None  # the packet may replace its parameter sets, so the next frame repeats them

    def rewrite_frame(self, decoded: DecodedImage, pixels: Pixels, is_reordered: bool) -> Fields | None:
        """Return the fields that differ in the frame's message, or None if the message is to be copied."""
        self._codec, data = decoded.codec, decoded.message.data
        info = inspect_packet(data, self._codec)
        self._parameter_sets |= info.parameter_sets
        if pixels is decoded.pixels and not is_reordered:
            if self._is_copying:
                return None
            if info.is_keyframe:
                self._is_copying, self._encoder = True, None
                prefix = [_HEVC_END_OF_SEQUENCE] if self._codec == "hevc" and self._frame_count else []
                prefix += [
                    unit for key, unit in self._parameter_sets.items() if key not in info.parameter_sets
                ]
                return {"data": b"".join([*prefix, data])} if prefix else None
        self._is_copying = False
        return self._encode_frame(decoded, pixels)

    def _encode_frame(self, decoded: DecodedImage, pixels: Pixels) -> Fields:
        source = decoded.intermediate
        video_format = self._format
        if not (
            self._encoder and video_format and (video_format.height, video_format.width) == pixels.shape[:2]
        ):
            video_format = self._format = VideoFormat.from_frame(source, _ENCODERS[self._codec][0])
            self._encoder = _open_encoder(self._codec, video_format, source)
        is_keyframe = source.key_frame
        frame = video_format.convert_frame(source)
        if pixels is not decoded.pixels:
            video_format.apply_rgb_residual(frame, decoded.pixels, pixels)
        self._frame_count += 1
        frame.pts, frame.time_base = self._frame_count, self._encoder.time_base
        frame.pict_type = PictureType.I if is_keyframe else PictureType.NONE  # seeking works as before
        (packet,) = self._encoder.encode(frame)
        return {"data": bytes(packet), "flags": _KEYFRAME_FLAG * packet.is_keyframe}


def _open_encoder(codec: str, video_format: VideoFormat, source: av.VideoFrame) -> Any:
    name, options = _ENCODERS[codec]
    encoder: Any = av.CodecContext.create(name, "w")
    encoder.width, encoder.height, encoder.pix_fmt = source.width, source.height, video_format.pixel_format
    encoder.colorspace, encoder.color_range = video_format.colorspace, video_format.color_range
    encoder.color_primaries, encoder.color_trc = source.color_primaries, source.color_trc
    encoder.time_base, encoder.framerate = Fraction(1, _FRAME_RATE), Fraction(_FRAME_RATE)
    encoder.thread_type, encoder.options = "SLICE", dict(options)
    return encoder
