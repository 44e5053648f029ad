"""An output container that mirrors an input video: its other streams, tags, chapters and vendor data."""

import io
from pathlib import Path
from typing import Any

import av

from derain_ros.imaging.formats.mp4 import Mp4Extras, is_mp4, map_file
from derain_ros.imaging.video import VideoReader, open_container
from derain_ros.utils.errors import DerainError

_MP4_MUXERS = ("mp4", "mov", "ipod")
_ELEMENTARY_MUXERS = ("h264", "hevc")
# The MPEG-TS muxer accepts any codec, but labels the others as private data, which no reader plays.
_MPEGTS_CODECS = {
    "video": ("h264", "hevc", "mpeg1video", "mpeg2video", "mpeg4"),
    "audio": ("aac", "aac_latm", "ac3", "eac3", "mp2", "mp3", "opus", "dts", "truehd", "s302m", "pcm_bluray"),
    "subtitle": ("dvb_subtitle", "dvb_teletext", "hdmv_pgs_subtitle"),
}
_PCM_MUXERS = ("matroska", "mov", "mp4", "avi")
_PCM_CODECS = {"s16": "pcm_s16le", "s32": "pcm_s32le"}  # by decoded sample format; else floating point


class VideoWriter:
    """The caller adds each stream of `reader` in order, and then calls `start`."""

    def __init__(self, source_path: Path, reader: VideoReader, path: Path) -> None:
        self.omitted: list[str] = []  # the names of what this container cannot hold
        self._reader, self._path = reader, path
        self._copies: dict[int, Any] = {}
        self._pcm_streams: dict[int, Any] = {}
        self._last_dts: dict[int, int] = {}
        self._raw_track_ids: list[int] = []  # MP4 tracks that are copied without FFmpeg
        self._muxer = _choose_muxer(path, reader)
        data = map_file(source_path)
        self._extras = Mp4Extras(data) if is_mp4(data) else None
        self._keeps_extras = self._extras is not None and self._muxer in _MP4_MUXERS
        if self._extras and not self._keeps_extras:
            self.omitted += self._extras.list_names()
        self.container = open_container(path, "w", format=self._muxer, container_options=self._get_options())

    def can_copy(self, stream: Any) -> bool:
        is_untimed_video = stream.type == "video" and not self._reader.has_presentation_times
        return (not is_untimed_video or self._muxer == self._reader.format_name) and _can_mux(
            stream, self._muxer
        )

    def copy_stream(self, stream: Any) -> None:
        """Copy `stream` without decoding it, or else name it in `omitted`. Audio falls back to PCM."""
        if self._is_regenerated(stream):
            return
        can_copy = self.can_copy(stream)
        prefers_raw_copy = self._keeps_extras and (stream.type == "data" or not can_copy)
        if prefers_raw_copy and self._extras and self._extras.can_copy_track(stream.id):
            self._raw_track_ids.append(stream.id)
        elif can_copy:
            self._copies[stream.index] = self.container.add_stream_from_template(stream, opaque=True)
            self.copy_stream_tags(stream, self._copies[stream.index])
        elif stream.type == "audio" and stream.codec_context:
            self._add_pcm_stream(stream)
        else:
            self.omitted.append(f"{stream.type} stream {stream.index}")

    def copy_stream_tags(self, source: Any, target: Any) -> None:
        target.metadata.update(source.metadata)
        target.disposition = source.disposition
        if self._keeps_extras and not self._reader.recovery:
            target.id = source.id

    def start(self) -> None:
        source = self._reader.container
        self.container.metadata.update(source.metadata)
        if "creation_time" in source.metadata:  # FFmpeg joins the header's value and a tag's with ";"
            self.container.metadata["creation_time"] = source.metadata["creation_time"].partition(";")[0]
        holds_tags = self._muxer in (*_MP4_MUXERS, "matroska", "webm")
        if (chapters := source.chapters()) and holds_tags:
            self.container.set_chapters(chapters)
        elif chapters:
            self.omitted.append("chapters")
        technical_tags = ("encoder", "software", "major_brand", "minor_version", "compatible_brands")
        tags = [key for key in source.metadata if key.lower() not in technical_tags]
        if tags and not holds_tags and self._muxer != self._reader.format_name:
            self.omitted.append(f"tags ({', '.join(tags)})")
        self.container.start_encoding()

    def copy_packet(self, packet: Any) -> None:
        """Does nothing for a packet of a stream that is not copied."""
        index = packet.stream.index
        if index in self._pcm_streams:
            self._convert_to_pcm(packet, self._pcm_streams[index])
        if index not in self._copies:
            return
        if packet.dts is not None and packet.stream.type in ("audio", "video"):
            shift = max(
                0, self._last_dts.get(index, packet.dts - 1) + 1 - packet.dts
            )  # muxers require an increase
            packet.dts += shift
            packet.pts = None if packet.pts is None else packet.pts + shift
            self._last_dts[index] = packet.dts
        packet.stream = self._copies[index]
        self.container.mux(packet)

    def __enter__(self) -> "VideoWriter":
        return self

    def __exit__(self, exception_type: type | None, *exception: object) -> None:
        self.container.close()
        if exception_type is None and self._extras and self._keeps_extras:
            self._extras.append_to(self._path, self._raw_track_ids)

    def _add_pcm_stream(self, stream: Any) -> None:
        """PCM holds the decoded samples exactly."""
        if self._muxer not in _PCM_MUXERS:
            raise DerainError(
                f"{self._path.suffix} cannot hold audio stream {stream.index} ({_get_codec_name(stream)}); "
                "end the output in .mkv"
            )
        context = stream.codec_context
        codec = _PCM_CODECS.get(context.format.packed.name, "pcm_f32le")
        self._pcm_streams[stream.index] = self.container.add_stream(
            codec, context.sample_rate, layout=context.layout
        )
        self.copy_stream_tags(stream, self._pcm_streams[stream.index])

    def _convert_to_pcm(self, packet: Any, target: Any) -> None:
        try:
            frames = packet.decode()
        except av.InvalidDataError:  # a damaged packet leaves a gap
            return
        for frame in frames:
            self.container.mux(target.encode(frame))

    def _get_options(self) -> dict[str, str]:
        options = {"brand": "mp42"} if self._muxer == "mov" and self._path.suffix.lower() != ".mov" else {}
        if self._extras and self._keeps_extras and not self._reader.recovery:
            timescale = str(self._extras.movie_timescale)
            options |= {"movie_timescale": timescale, "use_stream_ids_as_track_ids": "1"}
        elif self._muxer in _MP4_MUXERS:
            options["movflags"] = "use_metadata_tags"
        return options

    def _is_regenerated(self, stream: Any) -> bool:
        """Whether `stream` is a QuickTime timecode or chapter track, which become a tag and chapters."""
        if stream.type != "data" or self._extras is None:
            return False
        sample_format = self._extras.get_sample_format(stream.id)
        return sample_format == b"tmcd" or (
            sample_format == b"text" and bool(self._reader.container.chapters())
        )


def _choose_muxer(path: Path, reader: VideoReader) -> str:
    with open_container(path, "w") as container:  # writes nothing
        muxer = container.format.name
    if muxer == "avi" != reader.format_name:
        raise DerainError("AVI cannot hold this video's timestamps; write an .mp4 or .mkv")
    if muxer in _ELEMENTARY_MUXERS and reader.format_name not in _ELEMENTARY_MUXERS:
        raise DerainError(f"{path.suffix} cannot hold this video's timestamps; write an .mp4 or .mkv")
    # IP cameras write G.711 and ADPCM into .mp4 with QuickTime's sample entries.
    audio_streams = reader.container.streams.audio
    if muxer in _MP4_MUXERS and any(
        not _can_mux(each, muxer) and _can_mux(each, "mov") for each in audio_streams
    ):
        return "mov"
    return muxer


def _can_mux(stream: Any, muxer: str) -> bool:
    """Some muxers reject a stream only when they write their header."""
    mpegts_codecs = _MPEGTS_CODECS.get(stream.type)
    if muxer == "mpegts" and mpegts_codecs and _get_codec_name(stream) not in mpegts_codecs:
        return False
    try:
        with open_container(io.BytesIO(), "w", format=muxer) as container:
            container.add_stream_from_template(stream, opaque=True)
            container.start_encoding()
    except (ValueError, av.FFmpegError):
        return False
    return True


def _get_codec_name(stream: Any) -> str:
    return stream.codec_context.codec.canonical_name if stream.codec_context else "unknown codec"
