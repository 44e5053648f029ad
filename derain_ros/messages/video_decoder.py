"""Decoding one stream of H.264 or H.265 packets."""

from collections import deque
from contextlib import suppress
from typing import Any

import av
from av.video.reformatter import VideoReformatter

from derain_ros.imaging.limits import MAX_PIXELS, check_size
from derain_ros.messages.annex_b import detect_codec, inspect_packet
from derain_ros.messages.types import DecodedImage
from derain_ros.utils.errors import FrameError, summarize_exception

_MAX_PENDING_COUNT = 32  # twice the largest reordering depth that the codecs allow


class VideoDecoder:
    """Starts at the first keyframe. A stream without B-frames gives each packet's frame at once."""

    def __init__(self) -> None:
        self._codec = ""
        self._context: Any = None
        self._reformatter = VideoReformatter()
        self._parameter_sets = b""  # from messages without a slice, for the next packet
        self._packet_count = 0
        self._pending: dict[int, Any] = {}  # the messages whose frames are not out yet, by packet index
        self._ready: deque[tuple[av.VideoFrame, Any]] = deque()
        self._has_started = False

    @property
    def reorders_frames(self) -> bool:
        return bool(self._context and self._context.has_b_frames)

    def is_delayed(self, message: Any) -> bool:
        return self.reorders_frames and self._pending.get(self._packet_count) is message

    def send_packet(self, message: Any) -> None:
        data = memoryview(message.data)
        codec = detect_codec(data)
        if codec and codec != self._codec:
            self._open_context(codec)
        if not self._codec:
            return
        info = inspect_packet(data, self._codec)
        if not info.has_slice:
            self._parameter_sets = (self._parameter_sets + b"".join(info.parameter_sets.values()))[-4096:]
            return
        # H.264 may start at a recovery point, which libavcodec waits for by itself.
        if not (self._has_started or info.is_keyframe or self._codec == "h264"):
            return
        packet = av.Packet(b"".join([self._parameter_sets, data]))
        self._parameter_sets, self._has_started = b"", True
        self._packet_count += 1
        packet.pts = self._packet_count
        self._pending[self._packet_count] = message
        if len(self._pending) > _MAX_PENDING_COUNT:
            del self._pending[min(self._pending)]
        try:
            self._collect_frames(packet)
        except av.FFmpegError as error:
            self._pending.pop(self._packet_count, None)
            raise FrameError(
                f"the {self._codec} packet does not decode ({summarize_exception(error)}); it is corrupt, "
                f"or past the limit of {MAX_PIXELS // 10**6} megapixels"
            ) from error

    def receive_frame(self) -> DecodedImage | None:
        """Return the oldest frame that is ready, as RGB."""
        if not self._ready:
            return None
        frame, message = self._ready.popleft()
        check_size(frame.height, frame.width)
        rgb = self._reformatter.reformat(frame, format="rgb24", threads=1).to_ndarray()
        return DecodedImage(rgb, "rgb", "bgr8", message, self._codec, frame)

    def discard_frames(self) -> None:
        self._ready.clear()

    def flush(self) -> None:
        """Make the frames that are held for reordering ready. The next packet must be a keyframe."""
        if self._context:
            with suppress(av.FFmpegError):
                self._collect_frames(None)
            self._context.flush_buffers()
            self._pending.clear()
            self._has_started = False

    def _open_context(self, codec: str) -> None:
        self._codec, self._has_started = codec, False
        self._context = av.CodecContext.create(codec, "r")
        self._context.thread_type = "SLICE"  # frame threads would delay the output by one frame each
        self._context.options = {"max_pixels": str(MAX_PIXELS)}
        self._pending.clear()

    def _collect_frames(self, packet: av.Packet | None) -> None:
        for frame in self._context.decode(packet):
            if self.reorders_frames and self._pending:
                # Frames come out in presentation order, so each takes the earliest stamp that is left.
                index = min(self._pending, key=lambda index: self._pending[index].header[:2])
                self._ready.append((frame, self._pending.pop(index)))
            elif frame.pts in self._pending:
                self._ready.append((frame, self._pending[frame.pts]))
                self._pending = {index: each for index, each in self._pending.items() if index > frame.pts}
