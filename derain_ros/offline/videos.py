"""Deraining a video. Only a video stream in which a frame changes is encoded again; the rest is copied.

Each video stream is first derained, with no output, up to its first changed frame. If there is none in the
whole file, the file is copied. Otherwise a second pass writes it, and inference resumes after that frame.
"""

import shutil
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import av

from derain_ros.imaging.video import VideoReader
from derain_ros.imaging.video_encoder import CODEC_OPTIONS, VideoEncoder, choose_codec
from derain_ros.imaging.video_metadata import copy_stream_properties, get_encoder_options
from derain_ros.imaging.video_writer import VideoWriter
from derain_ros.inference.stream import Stream
from derain_ros.offline.options import JobOptions
from derain_ros.offline.prefetch import map_with_prefetch
from derain_ros.offline.summary import JobResult
from derain_ros.offline.video_frames import FrameDerainer, ProcessedFrame
from derain_ros.utils.errors import DerainError


@dataclass
class _Track:
    """A video stream of the input, as the first pass leaves it."""

    first_frame: av.VideoFrame
    codec: str
    derainer: FrameDerainer
    first_change: ProcessedFrame | None = None
    first_change_pts: int = 0
    sizes: set[tuple[int, int]] = field(default_factory=set)


def derain_video(source: Path, target: Path, options: JobOptions, result: JobResult) -> None:
    with VideoReader(source) as reader:
        stream_indices = [stream.index for stream in reader.video_streams]
        result.start_progress(sum(stream.frames for stream in reader.video_streams))
        is_intact = reader.recovery is None
    if not stream_indices:
        raise DerainError(f"{source} has no video stream")

    with ExitStack() as stack:
        tracks, empty_indices = {}, []
        for index in stream_indices:
            stream = stack.enter_context(options.open_stream())
            with VideoReader(source) as reader:
                if track := _find_first_change(reader, index, stream, target.suffix, options.compare, result):
                    tracks[index], warnings = track, reader.get_warnings()
                elif reader.packet_counts[index]:
                    result.error = f"no frame of video stream {index} can be decoded"
                else:
                    empty_indices.append(index)
        if not tracks:
            raise DerainError(result.error or f"{source} has no frames")
        is_dry = not any(track.first_change for track in tracks.values())
        if is_dry and is_intact and not result.error and source.suffix.lower() == target.suffix.lower():
            shutil.copyfile(source, target)
            result.warnings += warnings
            return
        result.warnings += [f"video stream {index} has no frames and is left out" for index in empty_indices]
        with VideoReader(source) as reader, VideoWriter(source, reader, target) as writer:
            _write_video(reader, writer, tracks, options.compare, result)
            result.warnings += reader.get_warnings()
    if writer.omitted and not options.compare:
        result.warnings.append(f"left out, because the output cannot hold it: {', '.join(writer.omitted)}")


def _find_first_change(
    reader: VideoReader, index: int, stream: Stream, suffix: str, compare: bool, result: JobResult
) -> _Track | None:
    """Returns None if the video stream `index` has no frame."""
    video_stream, track = reader.container.streams[index], None
    for frame in reader.iterate_frames(video_stream):
        if track is None:
            source_codec = video_stream.codec_context.name
            codec = choose_codec(suffix, source_codec, None if compare else frame.format)
            track = _Track(frame, codec, FrameDerainer(stream, frame, codec, compare))
        processed = track.derainer.process(frame)
        result.count_frame(processed.is_wet)
        if processed.is_changed or compare:
            track.first_change, track.first_change_pts = processed, frame.pts or 0
            break
    return track


def _write_video(
    reader: VideoReader, writer: VideoWriter, tracks: dict[int, _Track], compare: bool, result: JobResult
) -> None:
    encoders = {}
    for stream in reader.container.streams:
        track = tracks.get(stream.index)
        if track and (track.first_change or not writer.can_copy(stream)):
            encoders[stream.index] = _add_encoder(writer, stream, track, compare)
        elif track or stream not in reader.video_streams:
            writer.copy_stream(stream)
    writer.start()

    def iterate_frames() -> Iterator[tuple[int, av.VideoFrame]]:
        for packet in reader.iterate_packets():
            if (index := packet.stream.index) in encoders:
                yield from ((index, frame) for frame in reader.decode(packet.stream, packet))
            else:
                writer.copy_packet(packet)
        for index in encoders:
            yield from ((index, frame) for frame in reader.decode(reader.container.streams[index], None))

    def process_frame(item: tuple[int, Any]) -> tuple[int, Any, ProcessedFrame]:
        index, frame = item
        track = tracks[index]
        track.sizes.add((frame.width, frame.height))
        if track.first_change is None or frame.pts < track.first_change_pts:
            convert = partial(track.derainer.output_format.convert_frame, frame)
            return index, frame, ProcessedFrame(False, False, convert)
        if frame.pts == track.first_change_pts:
            return index, frame, track.first_change
        processed = track.derainer.process(frame)
        result.count_frame(processed.is_wet)
        return index, frame, processed

    with map_with_prefetch(process_frame, iterate_frames(), thread_count=1) as processed_frames:
        for index, frame, processed in processed_frames:
            encoders[index].write(processed.render(), frame.pts, frame.duration)
    for index, encoder in encoders.items():
        encoder.finish()
        if len(tracks[index].sizes) > 1:
            result.warnings.append(
                f"the frame size changes; video stream {index} is scaled to its first size"
            )


def _add_encoder(writer: VideoWriter, stream: Any, track: _Track, compare: bool) -> VideoEncoder:
    options, omitted = get_encoder_options(track.first_frame, track.codec, CODEC_OPTIONS[track.codec])
    rate = stream.average_rate or stream.guessed_rate
    video_format = track.derainer.output_format
    encoder = VideoEncoder(
        writer.container, track.codec, video_format, stream.time_base, rate, {} if compare else options
    )
    writer.copy_stream_tags(stream, encoder.stream)
    encoder.stream.metadata.pop("encoder", None)
    if not compare:
        copy_stream_properties(stream, track.first_frame, encoder.stream)
        writer.omitted += omitted
    return encoder
