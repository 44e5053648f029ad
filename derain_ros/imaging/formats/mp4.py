"""What FFmpeg does not copy from an MP4 or QuickTime file: vendor boxes, GPS blocks and data tracks."""

import mmap
import re
import struct
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

Buffer = bytes | mmap.mmap

_FIRST_BOX_TYPES = (b"ftyp", b"moov", b"mdat", b"wide", b"free", b"skip")
_MUXER_FILE_BOXES = (b"ftyp", b"moov", b"mdat", b"wide", b"moof", b"mfra", b"sidx", b"ssix", b"styp")
_MUXER_MOVIE_BOXES = (b"mvhd", b"trak", b"mvex", b"iods")
_MUXER_TRACK_BOXES = (b"tkhd", b"edts", b"mdia", b"tref", b"tapt")
_PADDING_BOXES = (b"free", b"skip")
_SAMPLE_TABLE_PATH = (b"mdia", b"minf", b"stbl")
_GPS_BLOCK_TAG = b"freeGPS "  # Novatek-based dashcams write these between the samples
_GPS_INDEX = b"gps "
_MAX_GPS_BLOCK_SIZE = 1 << 20
_BLOCK_SIZE = 1 << 20


class Box(NamedTuple):
    type: bytes
    start: int
    payload_start: int
    end: int


def map_file(path: Path) -> Buffer:
    with path.open("rb") as file:
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if path.stat().st_size else b""


def release_pages(data: Buffer) -> None:
    """Keep a pass over a mapped file from growing the resident memory to the file's size."""
    if isinstance(data, mmap.mmap):
        data.madvise(mmap.MADV_DONTNEED)


def is_mp4(data: Buffer) -> bool:
    return data[4:8] in _FIRST_BOX_TYPES


def iterate_boxes(data: Buffer, parent: Box | None = None) -> Iterator[Box]:
    """Yield the children of `parent`, or the top-level boxes. The last may end past the end of `data`."""
    offset, end = (parent.payload_start, min(parent.end, len(data))) if parent else (0, len(data))
    while offset + 8 <= end:
        size, box_type = struct.unpack_from(">I4s", data, offset)
        header_size = 16 if size == 1 else 8
        size = int.from_bytes(data[offset + 8 : offset + 16], "big") if size == 1 else size or end - offset
        if size < header_size or not re.fullmatch(rb"[ -~\xa9]{4}", box_type):
            return
        yield Box(box_type, offset, offset + header_size, offset + size)
        offset += size


def find_box(data: Buffer, *path: bytes, parent: Box | None = None) -> Box | None:
    for box_type in path:
        if (
            parent := next((box for box in iterate_boxes(data, parent) if box.type == box_type), None)
        ) is None:
            break
    return parent


class Mp4Extras:
    """What FFmpeg would drop from one file, which `append_to` adds to a file that FFmpeg wrote."""

    def __init__(self, data: Buffer) -> None:
        self._data = data
        self._movie = find_box(data, b"moov")
        boxes = list(iterate_boxes(data))
        if boxes and boxes[-1].end > len(data) and boxes[-1].type not in _MUXER_FILE_BOXES:
            boxes.pop()  # a trailer that resembles a box
        self._file_boxes = self._select_extra_boxes(boxes, _MUXER_FILE_BOXES)
        movie_boxes = list(iterate_boxes(data, self._movie)) if self._movie else []
        self._movie_boxes = self._select_extra_boxes(movie_boxes, _MUXER_MOVIE_BOXES)
        self._tracks = {_get_track_id(data, box): box for box in movie_boxes if box.type == b"trak"}
        self._gps_blocks = [
            block for box in boxes if box.type == b"mdat" for block in self._find_gps_blocks(box)
        ]
        trailer_start = boxes[-1].end if boxes and self._movie else len(data)
        self._trailer = None if self._is_zero(trailer_start, len(data)) else (trailer_start, len(data))

    @property
    def movie_timescale(self) -> int:
        header = self._movie and find_box(self._data, b"mvhd", parent=self._movie)
        return _read_field_after_times(self._data, header) if header else 1000

    def list_names(self) -> list[str]:
        """Names for a warning, if the output cannot hold these. FFmpeg converts the usual tags itself."""
        boxes = [*self._file_boxes, *self._movie_boxes]
        for box in self._movie_boxes:
            if box.type == b"udta":  # cameras add their own boxes beside the tags
                boxes += [each for each in iterate_boxes(self._data, box) if each.type[0] != 0xA9]
        is_gps = [self._data[box.start + 4 : box.start + 12] == _GPS_BLOCK_TAG for box in boxes]
        types = [box.type for box, has_gps in zip(boxes, is_gps, strict=True) if not has_gps]
        converted = (b"udta", b"meta", b"chpl", b"loci")
        names = [
            f"MP4 box {name.decode('latin-1')!r}" for name in dict.fromkeys(types) if name not in converted
        ]
        names += ["GPS blocks"] if self._gps_blocks or any(is_gps) else []
        return names + (["data after the last MP4 box"] if self._trailer else [])

    def can_copy_track(self, track_id: int) -> bool:
        """False for a fragmented or truncated track."""
        chunks = self._list_chunks(self._tracks[track_id]) if track_id in self._tracks else []
        return bool(chunks) and max(end for _, end in chunks) <= len(self._data)

    def get_sample_format(self, track_id: int) -> bytes:
        track = self._tracks.get(track_id)
        box = track and find_box(self._data, *_SAMPLE_TABLE_PATH, b"stsd", parent=track)
        return self._data[box.payload_start + 12 : box.payload_start + 16] if box else b""

    def append_to(self, path: Path, track_ids: Collection[int]) -> None:
        """Add the extras and these tracks to `path`, which ends in `moov` and has the same track IDs."""
        output = map_file(path)
        output_movie = find_box(output, b"moov")
        assert output_movie is not None
        children = [(box.type, output[box.start : box.end]) for box in iterate_boxes(output, output_movie)]
        del output  # unmapped before the file changes
        with path.open("r+b") as file:
            file.seek(output_movie.start)
            offsets = {box.start: self._copy_range(file, box.start, box.end) for box in self._file_boxes}
            chunks = [chunk for track_id in track_ids for chunk in self._list_chunks(self._tracks[track_id])]
            if ranges := sorted({*self._gps_blocks, *chunks}):
                file.write(struct.pack(">I4sQ", 1, b"mdat", 16 + sum(end - start for start, end in ranges)))
                offsets |= {start: self._copy_range(file, start, end) for start, end in ranges}
            file.write(self._make_movie(children, track_ids, offsets))
            if self._trailer:
                self._copy_range(file, *self._trailer)
            file.truncate()

    def _make_movie(
        self, children: list[tuple[bytes, bytes]], track_ids: Collection[int], offsets: dict[int, int]
    ) -> bytes:
        """`children` are the output's; `offsets` maps positions in the source to those in the output."""
        (_, header), *children = children
        next_id = int.from_bytes(header[-4:], "big")
        next_id = max([next_id, *(track_id + 1 for track_id in self._tracks)])
        parts = [header[:-4] + struct.pack(">I", next_id + len(track_ids))]
        replaced_types = {box.type for box in self._movie_boxes}
        for box_type, box in children:
            if box_type not in replaced_types:
                parts.append(self._add_track_extras(box) if box_type == b"trak" else box)
        for new_id, track_id in enumerate(track_ids, next_id):
            parts.append(self._relocate_track(self._tracks[track_id], new_id, offsets))
        for each in self._movie_boxes:
            payload = self._data[each.payload_start : each.end]
            parts.append(
                _make_box(
                    each.type, _relocate_gps_index(payload, offsets) if each.type == _GPS_INDEX else payload
                )
            )
        return _make_box(b"moov", b"".join(parts))

    def _add_track_extras(self, track: bytes) -> bytes:
        box = next(iterate_boxes(track))
        if (source_track := self._tracks.get(_get_track_id(track, box))) is None:
            return track
        extras = self._select_extra_boxes(list(iterate_boxes(self._data, source_track)), _MUXER_TRACK_BOXES)
        replaced_types = {each.type for each in extras}
        parts = [
            track[each.start : each.end]
            for each in iterate_boxes(track, box)
            if each.type not in replaced_types
        ]
        return _make_box(b"trak", b"".join(parts + [self._data[each.start : each.end] for each in extras]))

    def _relocate_track(self, track: Box, new_id: int, offsets: dict[int, int]) -> bytes:
        def rebuild_box(box: Box) -> bytes:
            if box.type in (b"trak", *_SAMPLE_TABLE_PATH):
                return _make_box(box.type, b"".join(map(rebuild_box, iterate_boxes(self._data, box))))
            if box.type in (b"stco", b"co64"):
                starts = [offsets[start] for start, _ in self._list_chunks(track)]
                return _make_box(b"co64", struct.pack(f">II{len(starts)}Q", 0, len(starts), *starts))
            content = bytearray(self._data[box.start : box.end])
            if box.type == b"tkhd":
                struct.pack_into(">I", content, _get_offset_after_times(self._data, box) - box.start, new_id)
            return bytes(content)

        return rebuild_box(track)

    def _list_chunks(self, track: Box) -> list[tuple[int, int]]:
        """The start and end offset of each run of samples; empty if the sample table is unusable."""
        table = find_box(self._data, *_SAMPLE_TABLE_PATH, parent=track)
        payloads = {
            box.type: self._data[box.payload_start : box.end] for box in iterate_boxes(self._data, table)
        }
        try:
            offset_box, offset_type = (b"co64", ">u8") if b"co64" in payloads else (b"stco", ">u4")
            starts = np.frombuffer(payloads[offset_box][8:], offset_type)
            runs = np.frombuffer(payloads[b"stsc"][8:], ">u4").reshape(-1, 3).astype(np.int64)
            sample_counts = runs[np.searchsorted(runs[:, 0], np.arange(len(starts)) + 1, "right") - 1, 1]
            size_fields = np.frombuffer(payloads[b"stsz"], ">u4").astype(np.int64)
            if size_fields[1] == 1:  # old QuickTime audio, whose sizes only its codec defines
                return []
            sizes = sample_counts * size_fields[1]
            if not size_fields[1]:  # each sample has its own size
                sizes = np.add.reduceat(size_fields[3:], np.cumsum(sample_counts) - sample_counts)
        except (KeyError, IndexError, ValueError):
            return []
        return [(start, start + size) for start, size in zip(starts.tolist(), sizes.tolist(), strict=True)]

    def _find_gps_blocks(self, media: Box) -> Iterator[tuple[int, int]]:
        for offset in range(media.payload_start + 4, min(media.end, len(self._data)), _BLOCK_SIZE):
            window = self._data[offset : min(media.end, offset + _BLOCK_SIZE + len(_GPS_BLOCK_TAG) - 1)]
            release_pages(self._data)
            for match in re.finditer(_GPS_BLOCK_TAG, window):
                start = offset + match.start() - 4
                size = int.from_bytes(self._data[start : start + 4], "big")
                if len(_GPS_BLOCK_TAG) < size <= min(_MAX_GPS_BLOCK_SIZE, len(self._data) - start):
                    yield start, start + size

    def _select_extra_boxes(self, boxes: list[Box], muxer_types: tuple[bytes, ...]) -> list[Box]:
        return [
            box
            for box in boxes
            if box.type not in muxer_types
            and box.end <= len(self._data)
            and not (box.type in _PADDING_BOXES and self._is_zero(box.payload_start, box.end))
        ]

    def _is_zero(self, start: int, end: int) -> bool:
        return start >= end or not np.frombuffer(self._data, np.uint8, end - start, start).any()

    def _copy_range(self, file: BinaryIO, start: int, end: int) -> int:
        """Return the offset in `file` of the copy."""
        offset = file.tell()
        for position in range(start, end, _BLOCK_SIZE):
            file.write(self._data[position : min(end, position + _BLOCK_SIZE)])
            release_pages(self._data)
        return offset


def _relocate_gps_index(payload: bytes, offsets: dict[int, int]) -> bytes:
    """After 8 bytes come 32-bit pairs of offset and size. A block that it cannot address gets zeros."""
    index = bytearray(payload)
    for position in range(8, len(index) - 7, 8):
        offset, size = struct.unpack_from(">II", index, position)
        is_addressable = offsets.get(offset, 1 << 32) < 1 << 32
        struct.pack_into(">II", index, position, *((offsets[offset], size) if is_addressable else (0, 0)))
    return bytes(index)


def _make_box(box_type: bytes, payload: bytes) -> bytes:
    return struct.pack(">I4s", 8 + len(payload), box_type) + payload


def _get_track_id(data: Buffer, track: Box) -> int:
    header = find_box(data, b"tkhd", parent=track)
    return _read_field_after_times(data, header) if header else 0


def _get_offset_after_times(data: Buffer, header: Box) -> int:
    """`mvhd` and `tkhd` start with a version and two times, which have 64 bits in version 1."""
    return header.payload_start + (20 if data[header.payload_start] else 12)


def _read_field_after_times(data: Buffer, header: Box) -> int:
    return struct.unpack_from(">I", data, _get_offset_after_times(data, header))[0]
