"""Image messages to arrays, for the node and for bags. A message comes from `cdr` or from rclpy."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from derain_ros.messages.annex_b import is_video
from derain_ros.messages.compressed import decode_still_image
from derain_ros.messages.encodings import decode_raw
from derain_ros.messages.types import DecodedImage, is_compressed
from derain_ros.messages.zstd_transport import decompress_image, is_zstd_transport, read_zstd_fields
from derain_ros.utils.errors import FrameError

if TYPE_CHECKING:
    from derain_ros.messages.video_decoder import VideoDecoder

_DEPTH_LABEL = re.compile(r"^(16[US]C1|32[FS]C1|64FC1)|compressedDepth")
# A name such as depth, Depth_0, depth_image, image_depth or aligned_depth_to_color, but not depth_camera.
_DEPTH_TOPIC = re.compile(r"(^|[/_])depth(?!_?cam)([/_\d]|$)", re.IGNORECASE)


class MessageDecoder:
    """One stream's decoder. It must see every message in order, from one thread at a time."""

    def __init__(self) -> None:
        self._video: VideoDecoder | None = None

    @property
    def reorders_frames(self) -> bool:
        """Whether the stream is video with B-frames, whose frames come out later than their packets."""
        return bool(self._video and self._video.reorders_frames)

    def is_delayed(self, message: Any) -> bool:
        """Whether `message`, for which `decode` has just returned None, will give a frame later."""
        return bool(self._video and self._video.is_delayed(message))

    def decode(self, message: Any) -> DecodedImage | None:
        """Return the next frame, or None if a video has none yet. A malformed message raises FrameError."""
        if not is_video(message):
            return decode_image(message)
        video = self._get_video_decoder()
        video.send_packet(message)
        return video.receive_frame()

    def feed(self, message: Any) -> None:
        """Advance past a message whose frame is dropped. Only a video packet costs anything."""
        if is_video(message):
            video = self._get_video_decoder()
            with suppress(FrameError):
                video.send_packet(message)
            video.discard_frames()

    def flush(self) -> Iterator[DecodedImage]:
        """Yield the frames that a video with B-frames still holds at its end."""
        if self._video:
            self._video.flush()
            yield from iter(self._video.receive_frame, None)

    def _get_video_decoder(self) -> "VideoDecoder":
        if self._video is None:
            from derain_ros.messages.video_decoder import VideoDecoder  # PyAV is slow to import

            self._video = VideoDecoder()
        return self._video


def decode_image(message: Any) -> DecodedImage:
    """Decode a message that is not video, or raise a FrameError that names the cause."""
    if is_depth(message):
        raise FrameError(f"{_get_label(message)!r} is depth, not an image; give a color or mono camera topic")
    if not is_compressed(message):
        return decode_raw(message)
    if is_zstd_transport(message):
        image = decompress_image(message)
        return replace(decode_raw(image), message=message, codec="zstd", intermediate=image)
    return decode_still_image(message)


def is_depth(message: Any, topic: str = "") -> bool:
    """Whether the message holds distances. Some drivers label them mono16, and only `topic` tells."""
    label = _get_label(message)
    return bool(_DEPTH_LABEL.search(label) or (label.startswith("mono16") and _DEPTH_TOPIC.search(topic)))


def _get_label(message: Any) -> str:
    if not is_compressed(message):
        return message.encoding
    return read_zstd_fields(message).encoding if is_zstd_transport(message) else message.format
