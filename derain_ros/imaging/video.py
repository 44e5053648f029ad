"""Reading a video: every frame that decodes, in order, on a timeline that never goes back."""

import os
import re
from collections import Counter
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from itertools import groupby, islice
from pathlib import Path
from typing import Any

import av
import cv2
import numpy as np
from av.stream import Disposition
from av.video.reformatter import VideoReformatter

from derain_ros.imaging.bit_depth import BitDepthEstimator, convert_to_rgb8
from derain_ros.imaging.formats.mp4 import map_file
from derain_ros.imaging.formats.mp4_recovery import lacks_index, recover_stream
from derain_ros.imaging.video_decoder import VideoDecoder
from derain_ros.imaging.video_timeline import FrameClock, Timeline
from derain_ros.utils.arrays import Pixels
from derain_ros.utils.errors import DerainError

ELEMENTARY_STREAM_FORMATS = ("h264", "hevc")
_MPEGTS_START = re.compile(rb"(?:G.{187}){4}|(?:.{4}G.{187}){4}", re.DOTALL)  # the sync bytes of TS, or M2TS
_DURATION_TOLERANCE_S = 0.5
_ROTATE_CODES = {1: cv2.ROTATE_90_COUNTERCLOCKWISE, 2: cv2.ROTATE_180, 3: cv2.ROTATE_90_CLOCKWISE}
# Older releases of PyAV raise on a tag that is not UTF-8 unless they get this option; newer ones lack it.
_METADATA_OPTIONS = (
    {"metadata_errors": "surrogateescape"} if "metadata_errors" in str(av.open.__doc__) else {}
)


def open_container(file: Any, mode: str = "r", **options: Any) -> Any:
    """`av.open`, restricted to local files: a playlist with a video's suffix must not open a URL."""
    name = os.path.abspath(file) if isinstance(file, str | os.PathLike) else file
    container_options = {"protocol_whitelist": "file", **options.pop("container_options", {})}
    return av.open(name, mode, container_options=container_options, **_METADATA_OPTIONS, **options)  # type: ignore[call-overload]


class VideoReader:
    """One pass over a video file. Packets that do not decode are skipped and reported in `get_warnings`."""

    def __init__(self, path: Path) -> None:
        self.recovery = None
        try:
            if lacks_index(data := map_file(path)):
                self.recovery = recover_stream(path, data, open_container)
                options = {"framerate": self.recovery.frame_rate or "25"}
                self.container = open_container(
                    self.recovery.file, format=self.recovery.codec, container_options=options
                )
            else:  # concatenated MPEG-TS segments may carry the same streams under other PIDs
                options = {"merge_pmt_versions": "1"} if _MPEGTS_START.match(data) else {}
                self.container = open_container(path, container_options=options)
        except OSError:
            raise
        except av.FFmpegError as error:
            raise DerainError(f"{path} is not a video, or its header is damaged") from error
        self.format_name: str = self.container.format.name.partition(",")[0]
        self.video_streams = [
            stream
            for stream in self.container.streams.video
            if not stream.disposition & Disposition.attached_pic
        ]
        self.packet_counts: Counter[int] = Counter()  # by stream index
        self._has_corrupt_packets = False
        self._decoders: dict[int, VideoDecoder] = {}
        self._timeline = Timeline(self.container)
        self._is_truncated = False
        self._frame_clocks: dict[int, FrameClock] = {}

    @property
    def has_presentation_times(self) -> bool:
        """AVI stores only decoding times, and an elementary stream no times at all."""
        return self.format_name not in ("avi", *ELEMENTARY_STREAM_FORMATS)

    def iterate_packets(self) -> Iterator[Any]:
        """Yield the complete packets of every stream, in file order."""
        held: dict[int, Any] = {}  # a corrupt packet that is the last of its stream was cut off
        try:
            for packet in self.container.demux():
                if not packet.size:
                    continue
                self._timeline.adjust(packet)
                if self.format_name == "avi" and packet.stream.type == "video":
                    packet.pts = packet.dts  # identifies its frame
                self.packet_counts[packet.stream.index] += 1
                if packet.stream.index in held:
                    self._has_corrupt_packets = True
                    yield held.pop(packet.stream.index)
                if packet.is_corrupt:
                    held[packet.stream.index] = packet
                else:
                    yield packet
        except (av.InvalidDataError, av.EOFError):
            self._is_truncated = True
        self._is_truncated |= bool(held)

    def decode(self, stream: Any, packet: Any) -> Iterator[av.VideoFrame]:
        """Yield the frames that `packet` completes, with `pts` set. A `packet` of None drains the decoder."""
        clock = self._frame_clocks.setdefault(stream.index, FrameClock(self.has_presentation_times))
        for frame in self._get_decoder(stream).decode(packet):
            clock.set_pts(frame)
            yield frame

    def iterate_frames(self, stream: Any, interval_s: float = 0.0) -> Iterator[av.VideoFrame]:
        """Yield the frames of one stream: all of them, or samples at most about `interval_s` apart."""
        packets = (packet for packet in self.iterate_packets() if packet.stream.index == stream.index)
        if interval_s > 0:
            yield from self._get_decoder(stream).sample_frames(packets, interval_s)
            return
        for packet in packets:
            yield from self.decode(stream, packet)
        yield from self.decode(stream, None)

    def get_warnings(self) -> list[str]:
        """Describe the damage that this pass found. Call it after the last packet."""
        warnings = [self.recovery.description] if self.recovery else []
        declared_s, end_s = (self.container.duration or 0) / av.time_base, self._timeline.end_s
        if self.format_name == "avi":  # FFmpeg shortens a truncated AVI's duration, but not its frame count
            declared_s = max(float(stream.frames * stream.time_base) for stream in self.video_streams)
        if declared_s > end_s + _DURATION_TOLERANCE_S and not self._timeline.can_restart:
            warnings.append(f"the file is truncated at {end_s:.1f} s of the declared {declared_s:.1f} s")
        elif self._is_truncated:
            warnings.append(f"the file is truncated at {end_s:.1f} s; its last packet is incomplete")
        if self._has_corrupt_packets or any(decoder.is_damaged for decoder in self._decoders.values()):
            warnings.append("some packets are missing or damaged; their frames are concealed or dropped")
        warnings += [
            f"the timestamps restart at {time_s:.1f} s; later packets are shifted to follow on"
            for time_s in self._timeline.restart_times_s[:1]
        ]
        return warnings

    def __enter__(self) -> "VideoReader":
        return self

    def __exit__(self, *exception: object) -> None:
        self.container.close()

    def _get_decoder(self, stream: Any) -> VideoDecoder:
        if stream.index not in self._decoders:
            self._decoders[stream.index] = VideoDecoder(stream)
        return self._decoders[stream.index]


def iterate_video_frames(
    path: str | os.PathLike[str], interval_s: float = 0.0
) -> Generator[tuple[float, Pixels], None, None]:
    """Yield (seconds from the start, upright 8-bit RGB) for the first video stream that has frames."""
    with closing(iterate_video_streams(Path(path), interval_s, [])) as frames:
        for _, stream_frames in islice(groupby(frames, key=lambda frame: frame[0]), 1):
            yield from (frame[1:] for frame in stream_frames)


def iterate_video_streams(
    path: Path, interval_s: float, warnings: list[str], bit_depth: int = 0
) -> Generator[tuple[int, float, Pixels], None, None]:
    """Yield (video stream's index, seconds from its start, upright 8-bit RGB), one stream after another."""
    has_frames, video_index, video_count = False, 0, 1
    while video_index < video_count:
        with VideoReader(path) as reader:
            if not (video_count := len(reader.video_streams)):
                raise DerainError(f"{path} has no video stream")
            convert, start_s = None, 0.0
            for frame in reader.iterate_frames(reader.video_streams[video_index], interval_s):
                if convert is None:
                    convert, start_s, has_frames = (
                        _make_rgb_converter(frame, bit_depth),
                        frame.time or 0.0,
                        True,
                    )
                yield video_index, (frame.time or 0.0) - start_s, convert(frame)
            if convert:
                warnings += [warning for warning in reader.get_warnings() if warning not in warnings]
        video_index += 1
    if not has_frames:
        raise DerainError(f"{path} has no frame that can be decoded")


def get_quarter_turns(frame: av.VideoFrame) -> int:
    """The number of counterclockwise 90° rotations that make `frame` upright."""
    return round(frame.rotation / 90) % 4


def rotate_pixels(pixels: Pixels, quarter_turns: int) -> Pixels:
    """Rotate counterclockwise. The result is contiguous."""
    if quarter_turns % 4:
        return cv2.rotate(pixels, _ROTATE_CODES[quarter_turns % 4])
    return np.ascontiguousarray(pixels)


def _make_rgb_converter(first_frame: av.VideoFrame, bit_depth: int) -> Callable[[av.VideoFrame], Pixels]:
    """16-bit gray and RGB often hold fewer significant bits, which a `bit_depth` of 0 estimates."""
    quarter_turns, scaler, estimator = get_quarter_turns(first_frame), VideoReformatter(), BitDepthEstimator()
    pixel_format = "rgb24"
    if first_frame.format.components[0].bits == 16 and not first_frame.format.name.startswith("yuv"):
        pixel_format = "rgb48le" if first_frame.format.is_rgb else "gray16le"

    def convert(frame: av.VideoFrame) -> Pixels:
        pixels = scaler.reformat(frame, format=pixel_format, threads=1).to_ndarray()
        rgb = convert_to_rgb8(pixels, bit_depth=bit_depth or estimator.update(pixels))
        return rotate_pixels(rgb, quarter_turns)

    return convert
