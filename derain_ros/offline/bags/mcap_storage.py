"""MCAP files, through the `mcap` library's records and writer.

The library's readers raise at the first incomplete record, so the loop over records is here.
"""

import io
import struct
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO

import yaml
import zstandard
from mcap import records as mcap_records
from mcap.data_stream import ReadDataStream
from mcap.exceptions import McapError
from mcap.opcode import Opcode
from mcap.reader import SeekingReader
from mcap.stream_reader import CRCValidationError, breakup_chunk
from mcap.writer import MCAP0_MAGIC, CompressionType, Writer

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

_RECORD_PREFIX = struct.Struct("<BQ")  # opcode, length
_FIRST_PRIVATE_OPCODE = 0x80
_COMPRESSION_TYPES = {"": CompressionType.NONE, "lz4": CompressionType.LZ4, "zstd": CompressionType.ZSTD}
_PARSE_ERRORS = (*CORRUPTION_ERRORS, McapError, struct.error, zstandard.ZstdError)
_RECORD_CLASSES: dict[int, Any] = {
    Opcode.HEADER: mcap_records.Header,
    Opcode.SCHEMA: mcap_records.Schema,
    Opcode.CHANNEL: mcap_records.Channel,
    Opcode.MESSAGE: mcap_records.Message,
    Opcode.CHUNK: mcap_records.Chunk,
    Opcode.ATTACHMENT: mcap_records.Attachment,
    Opcode.METADATA: mcap_records.Metadata,
}
_AUXILIARY_OPCODES = (Opcode.ATTACHMENT, Opcode.METADATA)
_ROSBAG2_RECORD, _ROSBAG2_KEY = "rosbag2", "serialized_metadata"


class McapReader(StorageReader):
    def __init__(self, path: Path, table: ChannelTable) -> None:
        super().__init__(path, table)
        self.profile = ""
        self.has_crcs = False
        self.schemas: dict[int, Schema] = {}
        self._auxiliary_offsets: set[int] = set()
        with path.open("rb") as file:
            if file.read(len(MCAP0_MAGIC)) != MCAP0_MAGIC:
                raise UnreadableFileError("does not start with the MCAP signature")
            has_summary = self._read_summary(file)
        if has_summary:
            next(self.iterate_records(), None)  # the header and the first chunk give the remaining attributes
        else:
            self._count_records(self.iterate_records())

    def iterate_records(self, select: Selector | None = None) -> Iterator[Record]:
        for item in self._iterate_items(select):
            if isinstance(item, mcap_records.Message):
                channel = self.channels.get(item.channel_id)
                if channel is None:
                    self._warn_unknown_channel()
                elif select is None or select(channel, item.log_time):
                    yield Record(channel, item.log_time, item.data, item.publish_time, item.sequence)
            else:
                self._register(item)

    def iterate_auxiliary_records(self) -> Iterator[mcap_records.Attachment | mcap_records.Metadata]:
        """Yield the attachments and the metadata records that `iterate_records` has passed."""
        with self.path.open("rb") as file:
            for offset in sorted(self._auxiliary_offsets):
                file.seek(offset)
                opcode, length = _RECORD_PREFIX.unpack(file.read(_RECORD_PREFIX.size))
                try:
                    yield _parse_record(opcode, file.read(length))
                except _PARSE_ERRORS:
                    self._warn("auxiliary", f"has a corrupt attachment or metadata record at byte {offset}")

    def _read_summary(self, file: BinaryIO) -> bool:
        """Take the channels from the summary section, and return whether it lists and counts them all."""
        try:
            file.seek(-len(MCAP0_MAGIC), io.SEEK_END)
            if file.read() != MCAP0_MAGIC:
                return False
            file.seek(0)
            summary = SeekingReader(file).get_summary()
        except (*_PARSE_ERRORS, OSError):  # OSError: a seek to a corrupt offset
            return False
        if summary is None:
            return False
        for index in summary.chunk_indexes:
            self._chunks[index.chunk_start_offset] = ChunkSummary(
                tuple(index.message_index_offsets), index.message_start_time, index.message_end_time
            )
            self.compression = self.compression or index.compression
        if any(each.schema_id not in (0, *summary.schemas) for each in summary.channels.values()):
            return False
        for item in (*summary.schemas.values(), *summary.channels.values()):
            self._register(item)
        statistics = summary.statistics
        if not statistics or not statistics.message_count:
            return False
        counts = statistics.channel_message_counts
        if statistics.message_count != sum(counts.get(channel_id, 0) for channel_id in self.channels):
            return False
        for channel_id, channel in self.channels.items():
            self._add_indexed_count(channel, counts.get(channel_id, 0))
        self.start_time = statistics.message_start_time
        return True

    def _register(self, item: mcap_records.McapRecord) -> None:
        if isinstance(item, mcap_records.Header):
            self.profile = item.profile
        elif isinstance(item, mcap_records.Schema):
            self.schemas.setdefault(item.id, Schema(item.name, item.encoding, item.data))
        elif isinstance(item, mcap_records.Channel):
            schema = self.schemas.get(item.schema_id)
            self._add_channel(item.id, Channel(item.topic, item.message_encoding, schema, item.metadata))

    def _iterate_items(self, select: Selector | None) -> Iterator[mcap_records.McapRecord]:
        """Yield the header, the schemas, the channels and the messages, from inside chunks too."""
        file_size, offset = self.path.stat().st_size, len(MCAP0_MAGIC)
        with self.path.open("rb") as file:
            while offset < file_size:
                file.seek(offset)
                opcode, length = _RECORD_PREFIX.unpack(file.read(_RECORD_PREFIX.size).ljust(9, b"\xff"))
                end = offset + _RECORD_PREFIX.size + length
                if opcode == Opcode.FOOTER and end + len(MCAP0_MAGIC) == file_size:
                    return
                if not opcode or end > file_size:
                    resume_offset = self._find_next_chunk(offset, file_size)
                    if opcode == Opcode.CHUNK and resume_offset - offset < MAX_SALVAGED_CHUNK_SIZE:
                        yield from self._salvage_chunk(file.read(resume_offset - offset))
                    offset = resume_offset
                    continue
                if opcode in _AUXILIARY_OPCODES:
                    self._auxiliary_offsets.add(offset)
                elif opcode >= _FIRST_PRIVATE_OPCODE:
                    self._warn("private", f"has private records (opcode {opcode:#x}), which are not copied")
                elif opcode in _RECORD_CLASSES and not self._can_skip_chunk(offset, select):
                    yield from self._parse_items(opcode, file.read(length), offset)
                offset = end
        self._warn("truncated", "is truncated: it has no footer; every complete message was read")

    def _parse_items(self, opcode: int, body: bytes, offset: int) -> list[mcap_records.McapRecord]:
        try:
            item = _parse_record(opcode, body)
            if opcode != Opcode.CHUNK:
                return [item]
            if item.compression not in _COMPRESSION_TYPES:
                raise DerainError(
                    f"{self.path.name} has chunks compressed with {item.compression[:20]!r}; "
                    "expected zstd, lz4 or none"
                )
            self.compression = self.compression or item.compression
            self.has_crcs |= bool(item.uncompressed_crc)
            try:
                return breakup_chunk(item, validate_crc=True)
            except CRCValidationError:
                self._warn("crc", f"has a chunk at byte {offset} that fails its CRC; it is read as it is")
                return breakup_chunk(item)
        except _PARSE_ERRORS:
            self._warn_corrupt(offset)
            return self._salvage_chunk(body) if opcode == Opcode.CHUNK else []

    def _salvage_chunk(self, body: bytes) -> list[mcap_records.McapRecord]:
        """Return the complete records at the start of a truncated or corrupt chunk."""
        try:
            chunk = _parse_record(Opcode.CHUNK, body)
            data, size = decompress_prefix(chunk.data, chunk.compression), 0
            while size + _RECORD_PREFIX.size <= len(data):
                opcode, length = _RECORD_PREFIX.unpack_from(data, size)
                if not opcode or size + _RECORD_PREFIX.size + length > len(data):
                    break
                size += _RECORD_PREFIX.size + length
            self.compression = self.compression or chunk.compression
            return breakup_chunk(replace(chunk, compression="", data=data[:size]))
        except _PARSE_ERRORS:
            return []


class McapWriter(StorageWriter):
    """Always chunked and indexed, with the source's profile, compression and use of CRCs."""

    def __init__(self, path: Path, sources: Sequence[McapReader]) -> None:
        compression = next((source.compression for source in sources if source.compression), "")
        self._file = path.open("wb")
        self._writer = Writer(
            self._file,
            compression=_COMPRESSION_TYPES[compression],
            enable_crcs=any(source.has_crcs for source in sources),
        )
        self._writer.start(sources[0].profile)
        self._schema_ids: dict[Schema, int] = {}
        self._channel_ids: dict[Channel, int] = {}

    def add_channel(self, channel: Channel) -> None:
        schema_id = self._add_schema(channel.schema) if channel.schema else 0
        self._channel_ids[channel] = self._writer.register_channel(
            channel.topic, channel.message_encoding, schema_id, channel.metadata
        )

    def write_record(self, record: Record) -> None:
        channel, log_time, data, publish_time, sequence = record
        self._writer.add_message(self._channel_ids[channel], log_time, data, publish_time, sequence)

    def finish(self, sources: Sequence[McapReader], metadata: dict[str, Any]) -> None:
        needs_metadata = bool(metadata["custom_data"])
        for source in sources:
            for schema in source.schemas.values():  # also those of no channel, such as a service's
                self._add_schema(schema)
            for item in source.iterate_auxiliary_records():
                if isinstance(item, mcap_records.Attachment):
                    self._writer.add_attachment(**vars(item))
                else:
                    self._writer.add_metadata(item.name, item.metadata)
                    needs_metadata |= item.name == _ROSBAG2_RECORD and _ROSBAG2_KEY in item.metadata
        if needs_metadata:  # rosbag2 uses the last such record, which must describe this file
            self._writer.add_metadata(_ROSBAG2_RECORD, {_ROSBAG2_KEY: yaml.safe_dump(metadata)})
        self._writer.finish()

    def close(self) -> None:
        self._file.close()

    def _add_schema(self, schema: Schema) -> int:
        if schema not in self._schema_ids:
            self._schema_ids[schema] = self._writer.register_schema(*schema)
        return self._schema_ids[schema]


def _parse_record(opcode: int, body: bytes) -> Any:
    stream = ReadDataStream(io.BytesIO(body))
    if opcode == Opcode.MESSAGE:
        return mcap_records.Message.read(stream, len(body))
    return _RECORD_CLASSES[opcode].read(stream)
