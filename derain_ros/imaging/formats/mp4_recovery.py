"""Recovering the H.264 or H.265 stream of an MP4 whose recorder lost power before it wrote the index.

The samples are found by their NAL unit headers. The parameter sets were in the index too, so unless the
camera repeats them in the stream, they come from a neighboring recording that decodes the first frame.
"""

import io
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any

import av
import numpy as np

from derain_ros.imaging.formats.mp4 import Buffer, find_box, is_mp4, map_file, release_pages
from derain_ros.imaging.video_encoder import view_plane
from derain_ros.utils.arrays import Pixels
from derain_ros.utils.errors import DerainError

_START_CODE = b"\0\0\0\1"
_START_CODE_PREFIX = re.compile(rb"\x00\x00[\x00-\x02]")  # never occurs inside a NAL unit
# The headers of the NAL units that can start a sample, and of any that can continue one.
_FIRST_HEADERS = {
    "h264": rb"(?:[\x01\x21\x41\x61\x25\x45\x65][\x80-\xff]|\x06[\x00\x01\x04\x05]|\x09[\x10\x30\xf0]"
    rb"|[\x27\x67][\x42\x4d\x64\x6e\x7a])",
    "hevc": rb"(?:[\x00\x02\x04\x06\x10\x12\x26\x28\x2a][\x01-\x03][\x80-\xff]|[\x40\x46\x4e]\x01)",
}
_ANY_HEADERS = {
    "h264": rb"[\x01\x21\x41\x61\x25\x45\x65\x06\x09\x0c\x27\x47\x67\x28\x48\x68]",
    "hevc": rb"[\x00\x02\x04\x06\x10\x12\x26\x28\x2a\x40\x42\x44\x46\x4c\x4e\x50][\x01-\x03]",
}
_PARAMETER_SET_HEADERS = {"h264": b"\x27\x47\x67\x28\x48\x68", "hevc": b"\x40\x42\x44"}
_PROBE_UNIT_COUNT = 40
_PROBE_SIZE = 32 << 20
_MAX_NEIGHBOR_COUNT = 16


@dataclass(frozen=True)
class RecoveredStream:
    file: io.BufferedReader  # an Annex B elementary stream
    codec: str
    frame_rate: str  # the neighbor's, or empty
    description: str


def lacks_index(data: Buffer) -> bool:
    if not (is_mp4(data) and find_box(data, b"mdat")):
        return False
    movie = find_box(data, b"moov")
    return movie is None or movie.end > len(data)


def recover_stream(path: Path, data: Buffer, open_container: Callable[[Path], Any]) -> RecoveredStream:
    in_band = [(codec, b"", "", None) for codec in _FIRST_HEADERS]
    for codec, parameter_sets, frame_rate, neighbor in chain(in_band, _read_neighbors(path, open_container)):
        first_units = islice(_iterate_nal_units(data, codec, _PROBE_SIZE), _PROBE_UNIT_COUNT)
        if _decodes_first_frame(codec, parameter_sets + b"".join(first_units)):
            file = _IteratorFile(chain([parameter_sets], _iterate_nal_units(data, codec, len(data))))
            origin = f" with the codec parameters of {neighbor.name}" if neighbor else ""
            description = (
                f"the recording was cut before its index was written; its video was recovered{origin}, "
                "at a constant frame rate, but no audio or other track"
            )
            return RecoveredStream(io.BufferedReader(file), codec, frame_rate, description)
    raise DerainError(
        f"{path} was cut before its index (moov) was written; to recover its H.264 or H.265 video, put a "
        "complete recording from the same camera in the same directory"
    )


def _iterate_nal_units(data: Buffer, codec: str, max_size: int) -> Iterator[bytes]:
    """Each NAL unit has a 32-bit length before it. Runs of them alternate with audio and other samples."""
    sample_start = re.compile(rb"\x00[\x00-\x3f].." + _FIRST_HEADERS[codec], re.DOTALL)
    small_sample_start = re.compile(rb"\x00[\x00\x01].." + _FIRST_HEADERS[codec], re.DOTALL)
    unit_start = re.compile(rb"\x00..." + _ANY_HEADERS[codec], re.DOTALL)
    media = find_box(data, b"mdat")
    offset = media.payload_start if media else len(data)
    while match := unit_start.match(data, offset, max_size) or sample_start.search(data, offset, max_size):
        start = match.start() + 4
        end = start + int.from_bytes(data[match.start() : start], "big")
        is_valid = start + 1 < end <= len(data) and not _START_CODE_PREFIX.search(data, start, end)
        if is_valid and not unit_start.match(data, end):  # a chance match in audio spans real samples
            is_valid = len(small_sample_start.findall(data, start, end)) < 2
        if is_valid:
            yield _START_CODE + data[start:end]
            release_pages(data)
            offset = end
        elif match := sample_start.search(data, match.start() + 1, max_size):
            offset = match.start()
        else:
            return


def _read_neighbors(
    path: Path, open_container: Callable[[Path], Any]
) -> Iterator[tuple[str, bytes, str, Path | None]]:
    """Yield the codec, parameter sets, frame rate and path of the files nearest to `path` by name."""
    paths = sorted(each for each in path.parent.iterdir() if each.suffix == path.suffix and each.is_file())
    position = paths.index(path)
    nearest = sorted(range(len(paths)), key=lambda index: abs(index - position))[1 : 1 + _MAX_NEIGHBOR_COUNT]
    for neighbor in (paths[index] for index in nearest):
        try:
            if lacks_index(map_file(neighbor)):
                continue
            with open_container(neighbor) as container:
                stream = container.streams.video[0]
                codec = stream.codec_context.name
                headers = _PARAMETER_SET_HEADERS[codec]
                packet = av.BitStreamFilterContext(f"{codec}_mp4toannexb", stream).filter(
                    next(container.demux(stream))
                )[0]
                units = [
                    unit for unit in re.split(rb"\x00{2,3}\x01", bytes(packet)) if unit and unit[0] in headers
                ]
                frame_rate = f"{stream.guessed_rate.numerator}/{stream.guessed_rate.denominator}"
        except (av.FFmpegError, OSError, LookupError, AttributeError, StopIteration):
            continue
        yield codec, b"".join(_START_CODE + unit for unit in units), frame_rate, neighbor


def _decodes_first_frame(codec: str, stream: bytes) -> bool:
    """With another camera's parameter sets, a decoder may silently leave part of the frame or data unused."""
    parser: Any = av.CodecContext.create(codec, "r")
    packets = [*parser.parse(stream), *parser.parse(None)] if stream else []
    planes = _decode_planes(codec, bytes(packets[0])) if packets else None
    if planes is None or not planes[-1][-1, -4:].any():  # chroma that was never written is 0
        return False
    altered_planes = _decode_planes(codec, bytes(packets[0])[:-16] + b"\x55" * 16)
    return altered_planes is None or not all(map(np.array_equal, altered_planes, planes))


def _decode_planes(codec: str, packet: bytes) -> list[Pixels] | None:
    """Returns None if `packet` does not decode without error."""
    decoder: Any = av.CodecContext.create(codec, "r")
    decoder.options, decoder.thread_count = {"err_detect": "explode"}, 1
    try:
        frame = (decoder.decode(av.Packet(packet)) + decoder.decode(None))[0]
    except (av.FFmpegError, IndexError):
        return None
    sample_type = "u1" if frame.format.components[0].bits <= 8 else "<u2"
    return None if frame.is_corrupt else [view_plane(plane, sample_type).copy() for plane in frame.planes]


class _IteratorFile(io.RawIOBase):
    def __init__(self, blocks: Iterator[bytes]) -> None:
        self._blocks, self._pending = filter(None, blocks), memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._pending = self._pending or memoryview(next(self._blocks, b""))
        size = min(len(buffer), len(self._pending))
        buffer[:size], self._pending = self._pending[:size], self._pending[size:]
        return size
