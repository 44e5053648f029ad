"""ROS 1 bags, format 2.0.

rosbags' reader needs an intact index and holds an entry for every message, so reading is done here.
Its writer is used, with each connection header written back unchanged.
"""

import bz2
import io
import struct
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import lz4.frame
from rosbags import rosbag1
from rosbags.interfaces import Connection
from rosbags.rosbag1.reader import RecordType
from rosbags.rosbag1.writer import Header

from derain_ros.offline.bags.records import Channel, ChannelTable, Record, Schema, Selector
from derain_ros.offline.bags.storage import (
    CORRUPTION_ERRORS,
    MAX_SALVAGED_CHUNK_SIZE,
    ChunkSummary,
    StorageReader,
    StorageWriter,
    UnreadableFileError,
    decompress_prefix,
)
from derain_ros.utils.errors import DerainError

_MAGIC = b"#ROSBAG V2.0\n"
_UINT32, _UINT32_PAIR = struct.Struct("<I"), struct.Struct("<II")
_MAX_HEADER_SIZE = 1 << 16
_PARSE_ERRORS = (*CORRUPTION_ERRORS, struct.error)
_DECOMPRESSORS: dict[str, Any] = {"": bytes, "bz2": bz2.decompress, "lz4": lz4.frame.decompress}
# The only kind of LZ4 frame that roslz4 reads.
_compress_lz4 = partial(lz4.frame.compress, block_linked=False, content_checksum=True, store_size=False)

_Fields = dict[bytes, bytes]


class Ros1Reader(StorageReader):
    def __init__(self, path: Path, table: ChannelTable) -> None:
        super().__init__(path, table)
        with path.open("rb") as file:
            magic = file.read(len(_MAGIC))
            if magic != _MAGIC:
                raise UnreadableFileError(f"starts with {magic!r}; expected a ROS 1 bag of format 2.0")
            try:
                header, size = _read_record_header(file)
            except _PARSE_ERRORS as error:
                raise UnreadableFileError("has a truncated or corrupt bag header") from error
            if header.get(b"encryptor", b"") not in (b"", b"rosbag/NoEncryptor"):
                raise DerainError(f"{path.name} is encrypted; run `rosbag decrypt` on it first")
            self._data_offset = file.tell() + size
            has_index = self._read_index(file, header)
        if has_index:
            next(self.iterate_records(), None)  # the first chunk gives the compression
        else:
            self._count_records(self.iterate_records())
            self._warn("truncated", "has no valid index; every complete message was read")

    def iterate_records(self, select: Selector | None = None) -> Iterator[Record]:
        file_size, offset = self.path.stat().st_size, self._data_offset
        with self.path.open("rb") as file:
            while offset < file_size:
                file.seek(offset)
                try:
                    header, size = _read_record_header(file)
                    opcode, end = header[b"op"][0], file.tell() + size
                    if opcode == RecordType.CONNECTION and end <= file_size:
                        self._add_connection(header, file.read(size))
                except _PARSE_ERRORS:
                    offset = self._find_next_chunk(offset, file_size)
                    continue
                # A recorder writes a chunk's size only when it closes the chunk.
                is_open_chunk = opcode == RecordType.CHUNK and not size and not self._chunks
                is_complete = end <= file_size and not is_open_chunk
                if not is_complete:
                    end = self._find_next_chunk(offset, file_size)
                if opcode == RecordType.CHUNK and not self._can_skip_chunk(offset, select):
                    data = file.read(size if is_complete else min(end - offset, MAX_SALVAGED_CHUNK_SIZE))
                    yield from self._iterate_chunk(header, data, offset, is_complete, select)
                offset = end

    def _read_index(self, file: BinaryIO, header: _Fields) -> bool:
        """Take the connections and the counts from the index, and return whether it is consistent."""
        chunks, counts = {}, []
        try:
            index_offset = int.from_bytes(header[b"index_pos"], "little")
            if not self._data_offset <= index_offset <= self.path.stat().st_size:
                return False
            file.seek(index_offset)
            while file.tell() < self.path.stat().st_size:
                fields, size = _read_record_header(file)
                data = _read_exactly(file, size)
                if fields[b"op"][0] == RecordType.CONNECTION:
                    self._add_connection(fields, data)
                    continue
                chunk_counts = dict(_UINT32_PAIR.iter_unpack(data))
                times = _parse_time(fields[b"start_time"]), _parse_time(fields[b"end_time"])
                chunks[int.from_bytes(fields[b"chunk_pos"], "little")] = ChunkSummary(
                    (*chunk_counts,), *times
                )
                counts += [(self.channels[each], count) for each, count in chunk_counts.items()]
        except _PARSE_ERRORS:
            return False
        if len(chunks) < int.from_bytes(header.get(b"chunk_count", b""), "little"):
            return False
        if not chunks and index_offset > self._data_offset:
            return False
        for channel, count in counts:
            self._add_indexed_count(channel, count)
        self._chunks = chunks
        self.start_time = min((each.start_time for each in chunks.values() if each.channel_ids), default=None)
        return True

    def _add_connection(self, header: _Fields, data: bytes) -> None:
        fields = _parse_fields(data)
        schema = Schema(_decode_text(fields.pop(b"type")), "ros1msg", fields.pop(b"message_definition", b""))
        topic = header[b"topic"]
        if fields.get(b"topic") == topic:  # it differs where `rosbag` has remapped the topic
            del fields[b"topic"]
        metadata = {key.decode(errors="replace"): _decode_text(value) for key, value in fields.items()}
        (channel_id,) = _UINT32.unpack(header[b"conn"])
        self._add_channel(channel_id, Channel(_decode_text(topic), "ros1", schema, metadata))

    def _iterate_chunk(
        self, header: _Fields, data: bytes, offset: int, is_complete: bool, select: Selector | None
    ) -> Iterator[Record]:
        compression = _decode_text(header.get(b"compression", b"")).replace("none", "")
        if compression not in _DECOMPRESSORS:
            raise DerainError(
                f"{self.path.name} has chunks compressed with {compression[:20]!r}; expected bz2, lz4 or none"
            )
        self.compression = self.compression or compression
        try:
            data = _DECOMPRESSORS[compression](data)
        except (*CORRUPTION_ERRORS, OSError):  # bz2 raises OSError
            data = decompress_prefix(data, compression)
            if is_complete:
                self._warn_corrupt(offset)
        chunk = io.BytesIO(data)
        while chunk.tell() < len(data):
            try:
                fields, size = _read_record_header(chunk)
                body = _read_exactly(chunk, size)
                if fields[b"op"][0] == RecordType.CONNECTION:
                    self._add_connection(fields, body)
                    continue
                channel = self.channels.get(_UINT32.unpack(fields[b"conn"])[0])
                log_time = _parse_time(fields[b"time"])
            except _PARSE_ERRORS:
                if is_complete:
                    self._warn_corrupt(offset)
                return
            if channel is None:
                self._warn_unknown_channel()
            elif select is None or select(channel, log_time):
                yield Record(channel, log_time, body)


class Ros1Writer(StorageWriter):
    """Compresses with LZ4 if the source is compressed at all: BZ2 would take longer than deraining."""

    def __init__(self, path: Path, sources: Sequence[Ros1Reader]) -> None:
        self._writer = _RosbagsWriter(path)
        if sources[0].compression:
            self._writer.compression_format, self._writer.compressor = "lz4", _compress_lz4
        self._writer.open()
        self._connections: dict[Channel, Connection] = {}

    def add_channel(self, channel: Channel) -> None:
        self._connections[channel] = self._writer.add_channel(channel)

    def write_record(self, record: Record) -> None:
        self._writer.write(self._connections[record.channel], record.log_time, record.data)

    def finish(self, sources: Sequence[Ros1Reader], metadata: dict[str, Any]) -> None:
        self._writer.close()

    def close(self) -> None:
        self._writer.abort()


class _RosbagsWriter(rosbag1.Writer):
    def add_channel(self, channel: Channel) -> Connection:
        """Unlike `add_connection`, accepts equal connections and does not interpret the type."""
        connection = Connection(len(self.connections), channel.topic, *[None] * 5, owner=channel)  # type: ignore[arg-type,misc]
        self.connections.append(connection)
        self.write_connection(connection, self.chunks[-1].data)
        return connection

    @staticmethod
    def write_connection(connection: Any, bio: BinaryIO) -> None:
        channel = connection.owner
        record_header = Header(conn=_UINT32.pack(connection.id), topic=_encode_text(channel.topic))
        record_header.write(bio, RecordType.CONNECTION)
        fields = {"topic": channel.topic, "type": channel.schema.name} | channel.metadata
        header = Header({key: _encode_text(value) for key, value in fields.items()})
        header["message_definition"] = channel.schema.data
        header.write(bio)

    def write_chunk(self, chunk: Any) -> None:
        super().write_chunk(chunk)
        for connection_id, entries in chunk.connections.items():  # `close` needs only their count
            chunk.connections[connection_id] = range(len(entries))


def _read_record_header(file: BinaryIO) -> tuple[_Fields, int]:
    """Return a record's header fields and the size of its data, which `file` is left at."""
    (header_size,) = _UINT32.unpack(file.read(_UINT32.size))
    if header_size > _MAX_HEADER_SIZE:
        raise ValueError(f"header_size is {header_size}")
    header = _read_exactly(file, header_size + _UINT32.size)
    return _parse_fields(header[:header_size]), _UINT32.unpack_from(header, header_size)[0]


def _read_exactly(file: BinaryIO, size: int) -> bytes:
    data = file.read(size)
    if len(data) < size:
        raise EOFError
    return data


def _parse_fields(data: bytes) -> _Fields:
    fields, end = {}, 0
    while end < len(data):
        start = end + _UINT32.size
        end = start + _UINT32.unpack_from(data, end)[0]
        name, _, fields[name] = data[start:end].partition(b"=")
    return fields


def _parse_time(data: bytes) -> int:
    seconds, nanoseconds = _UINT32_PAIR.unpack(data)
    return seconds * 10**9 + nanoseconds


def _decode_text(data: bytes) -> str:
    return data.decode(errors="surrogateescape")


def _encode_text(text: str) -> bytes:
    return text.encode(errors="surrogateescape")
