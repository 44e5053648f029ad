"""The timestamps of a video's packets and frames: repairing them, and sampling by them."""

import math
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import av

_DEFAULT_FRAME_RATE = 25  # FFmpeg's, for an elementary stream that declares none


@dataclass
class _StreamPosition:
    segment_index: int = 0
    dts: int | None = None
    next_dts: int = 0


class Timeline:
    """Gives every packet a decoding time, and joins concatenated MPEG-TS segments whose clock restarts."""

    def __init__(self, container: Any) -> None:
        self.can_restart = bool(container.format.flags & av.format.Flags.ts_discont.value)
        self.end_s = 0.0
        self.restart_times_s: list[float] = []
        self._has_timestamps = not container.format.flags & av.format.Flags.no_timestamps.value
        self._segment_offsets_s = [Fraction(0)]  # shared by all streams, which keeps them synchronized
        self._positions: dict[int, _StreamPosition] = {}

    def adjust(self, packet: Any) -> None:
        position = self._positions.setdefault(packet.stream.index, _StreamPosition())
        time_base = Fraction(packet.time_base.numerator, packet.time_base.denominator)
        if not self._has_timestamps:
            packet.duration = packet.duration or round(1 / (_DEFAULT_FRAME_RATE * time_base))
            packet.pts = packet.dts = position.next_dts
            position.next_dts += packet.duration
        elif self.can_restart and packet.dts is not None:
            self._join_segments(packet, position, time_base)
        if packet.pts is not None:
            self.end_s = max(self.end_s, float((packet.pts + (packet.duration or 0)) * time_base))

    def _join_segments(self, packet: Any, position: _StreamPosition, time_base: Fraction) -> None:
        if position.dts is None:
            position.segment_index = len(self._segment_offsets_s) - 1
        elif packet.dts < position.dts:
            position.segment_index += 1
            if position.segment_index == len(self._segment_offsets_s):
                self._segment_offsets_s.append(Fraction(self.end_s) - packet.dts * time_base)
                self.restart_times_s.append(self.end_s)
        position.dts = packet.dts
        offset = round(self._segment_offsets_s[position.segment_index] / time_base)
        packet.dts += offset
        if packet.pts is not None:
            packet.pts += offset


class FrameClock:
    """Makes the presentation times of one stream's decoded frames strictly increasing."""

    def __init__(self, has_presentation_times: bool) -> None:
        self._has_presentation_times = has_presentation_times
        self._decoder_delay: int | None = None
        self._previous: tuple[int, int] | None = None  # pts and duration

    def set_pts(self, frame: av.VideoFrame) -> None:
        pts = frame.pts
        if not self._has_presentation_times:  # FFmpeg's guesses can be out of order; decoding times are not
            if self._decoder_delay is None:
                self._decoder_delay = frame.dts or 0
            pts = None if frame.dts is None else frame.dts - self._decoder_delay
        if self._previous:
            previous_pts, previous_duration = self._previous
            pts = previous_pts + max(1, previous_duration) if pts is None else max(pts, previous_pts + 1)
        frame.pts = pts or 0
        self._previous = (frame.pts, frame.duration)


class SampleSelector:
    """Selects packets between half of `interval` and about `interval` apart, preferring keyframes."""

    def __init__(self, interval: float) -> None:
        """`interval` is in units of the stream's time base."""
        self._interval = interval
        self._sample_pts = self._keyframe_pts = -math.inf

    def select(self, packet: Any) -> bool:
        """Call it for each packet, in decoding order."""
        if packet.pts is None or packet.is_discard:
            return False
        elapsed, tolerance = packet.pts - self._sample_pts, (packet.duration or 0) / 2
        is_sample = elapsed > 0 and elapsed >= self._interval - tolerance
        if packet.is_keyframe:
            elapsed_at_next_keyframe = elapsed + packet.pts - self._keyframe_pts
            is_sample |= (
                self._interval / 2 <= elapsed and elapsed_at_next_keyframe > self._interval + tolerance
            )
            self._keyframe_pts = packet.pts
        if is_sample:
            self._sample_pts = packet.pts
        return is_sample
