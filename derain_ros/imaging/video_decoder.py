"""Decoding one video stream's packets, of which some may be damaged."""

from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any

import av

from derain_ros.imaging.limits import check_size
from derain_ros.imaging.video_timeline import SampleSelector
from derain_ros.utils.errors import DerainError

_FRAME_THREADED_CODECS = ("h264", "hevc")
_MAX_DECODER_DELAY = 32  # packets: 16 threads and 16 reordered frames
_MAX_BUFFERED_BYTES = 64 << 20
_DECODING_ERRORS = (av.InvalidDataError, av.PatchWelcomeError, av.ArgumentError, av.PermissionError)


class VideoDecoder:
    """Use either `decode` or `sample_frames`. A packet that does not decode sets `is_damaged`."""

    def __init__(self, stream: Any) -> None:
        self.is_damaged = False
        self._context, self._time_base = stream.codec_context, stream.time_base
        if self._context is None:
            raise DerainError(f"this build of PyAV has no decoder for video stream {stream.index}")
        if self._context.width:
            check_size(self._context.height, self._context.width)
        self._has_frame_threads = self._context.name in _FRAME_THREADED_CODECS
        self._context.thread_type = "AUTO" if self._has_frame_threads else "SLICE"
        self._recent_gops: deque[list[Any]] = deque([[]])
        self._recent_byte_count = 0
        self._pending_pts: set[int] = set()  # of the recent packets whose frames have not been returned

    def decode(self, packet: Any) -> Iterator[av.VideoFrame]:
        """Yield the frames that `packet` completes. A `packet` of None drains the decoder.

        With frame threads an error surfaces late, and PyAV then discards intact frames. So after the first
        error, the recent packets are decoded again without frame threads.
        """
        if not self._has_frame_threads:
            yield from self._decode_packet(packet) or ()
            return
        if packet is not None:
            self._remember_packet(packet)
        frames = self._decode_packet(packet)
        for frame in frames or ():
            self._pending_pts.discard(frame.pts)  # type: ignore[arg-type]
            yield frame
        if (frames is None or packet is None) and self._pending_pts:
            yield from self._replay_recent_packets(is_drained=packet is None)

    def sample_frames(self, packets: Iterable[Any], interval_s: float) -> Iterator[av.VideoFrame]:
        """Decode a packet only if it is a sample, or is a reference frame before one within its GOP."""
        selector = SampleSelector(interval_s / self._time_base)
        sample_times: set[int] = set()
        deferred: list[Any] = []
        deferred_byte_count, is_flushed = 0, True

        def decode_samples(packet: Any) -> Iterator[av.VideoFrame]:
            if packet is not None:
                self._context.skip_frame = "DEFAULT" if packet.pts in sample_times else "NONREF"
            for frame in self._decode_packet(packet) or ():
                if frame.pts in sample_times:
                    sample_times.remove(frame.pts)
                    yield frame

        for packet in packets:
            if packet.is_keyframe and deferred:  # nothing from here on depends on the deferred packets
                if not is_flushed:
                    yield from decode_samples(None)
                    self._context.flush_buffers()
                deferred, deferred_byte_count, is_flushed = [], 0, True
            deferred.append(packet)
            deferred_byte_count += packet.size
            if selector.select(packet):
                sample_times.add(packet.pts)
            elif deferred_byte_count < _MAX_BUFFERED_BYTES:
                continue
            for deferred_packet in deferred:
                yield from decode_samples(deferred_packet)
            deferred, deferred_byte_count, is_flushed = [], 0, False
        yield from decode_samples(None)

    def _decode_packet(self, packet: Any) -> list[av.VideoFrame] | None:
        try:
            frames = self._context.decode(packet)
        except _DECODING_ERRORS:
            self.is_damaged = True
            return None
        for frame in frames:
            check_size(frame.height, frame.width)
            self.is_damaged |= frame.is_corrupt
            frame.time_base = self._time_base
        return frames

    def _remember_packet(self, packet: Any) -> None:
        """Keep the packets from the last keyframe that precedes every frame still inside the decoder."""
        gops = self._recent_gops
        if packet.is_keyframe:
            gops.append([])
        gops[-1].append(packet)
        self._recent_byte_count += packet.size
        if not packet.is_discard:
            self._pending_pts.add(packet.pts)
        while (
            sum(map(len, gops)) - len(gops[0]) > _MAX_DECODER_DELAY
            or self._recent_byte_count > _MAX_BUFFERED_BYTES
        ):
            for old_packet in gops.popleft():
                self._recent_byte_count -= old_packet.size
                self._pending_pts.discard(old_packet.pts)
            if not gops:
                gops.append([])

    def _replay_recent_packets(self, is_drained: bool) -> Iterator[av.VideoFrame]:
        packets = [packet for gop in self._recent_gops for packet in gop]
        if not any(packet.is_keyframe for packet in packets):
            return
        returned_pts = {packet.pts for packet in packets} - self._pending_pts
        extradata, self._context = self._context.extradata, av.CodecContext.create(self._context.name, "r")
        self._context.extradata, self._context.thread_type = extradata, "SLICE"
        self._has_frame_threads = False
        for packet in [*packets, None] if is_drained else packets:
            yield from (frame for frame in self._decode_packet(packet) or () if frame.pts not in returned_pts)
        self._recent_gops.clear()
