"""What the readers and the writers of the three storage formats have in common."""

import bz2
import io
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import lz4.frame
import zstandard

from derain_ros.offline.bags.records import Channel, ChannelTable, Record, Selector

MAX_SALVAGED_CHUNK_SIZE = 1 << 30  # a longer incomplete chunk has a corrupt length field
_DECOMPRESSORS: dict[str, Any] = {
    "zstd": lambda: zstandard.ZstdDecompressor().decompressobj(read_across_frames=True),
    "lz4": lz4.frame.LZ4FrameDecompressor,
    "bz2": bz2.BZ2Decompressor,
}
_READ_SIZE = 1 << 14
# What parsers and decompressors raise on corrupt bytes. OSError is left out: it may come from the disk.
CORRUPTION_ERRORS = (ValueError, LookupError, RuntimeError, EOFError, OverflowError, MemoryError)


class UnreadableFileError(Exception):
    """A storage file is empty, or lacks its format's signature."""


class ChunkSummary(NamedTuple):
    channel_ids: tuple[int, ...]  # empty if the index does not list them
    start_time: int
    end_time: int


class StorageReader(ABC):
    """Reads one storage file in file order, with memory independent of its size.

    The constructor finds the channels, from the file's index or else by reading all of it. A reader keeps
    no file open between iterations. It skips what is corrupt or truncated, and says so in `warnings`.
    """

    def __init__(self, path: Path, table: ChannelTable) -> None:
        self.path = path
        self.channels: dict[int, Channel] = {}
        self.start_time: int | None = None
        self.compression = ""  # of chunks
        self.warnings: dict[str, str] = {}  # the first of each kind
        self._table = table
        self._indexed_count = 0
        self._chunks: dict[int, ChunkSummary] = {}  # by offset

    @abstractmethod
    def iterate_records(self, select: Selector | None = None) -> Iterator[Record]:
        """Yield the messages that `select` accepts, or all."""

    def iterate_all_records(self) -> Iterator[Record]:
        """Yield every message, and compare their number with the index's."""
        count = 0
        for record in self.iterate_records():
            count += 1
            yield record
        if count < self._indexed_count:
            self._warn("count", f"has {count} readable messages of the {self._indexed_count} in its index")

    def _add_indexed_count(self, channel: Channel, count: int) -> None:
        channel.message_count += count
        self._indexed_count += count

    def _add_channel(self, channel_id: int, channel: Channel) -> None:
        if channel_id not in self.channels:
            self.channels[channel_id] = self._table.intern_channel(channel, self.path)

    def _count_records(self, records: Iterable[Record]) -> None:
        for record in records:
            record.channel.message_count += 1
            if self.start_time is None or record.log_time < self.start_time:
                self.start_time = record.log_time

    def _can_skip_chunk(self, offset: int, select: Selector | None) -> bool:
        chunk = self._chunks.get(offset)
        if not (select and chunk and chunk.channel_ids):
            return False
        channels = [self.channels[each] for each in chunk.channel_ids if each in self.channels]
        return not any(select(each, chunk.start_time) or select(each, chunk.end_time) for each in channels)

    def _find_next_chunk(self, offset: int, file_size: int) -> int:
        """Report the unreadable record at `offset`, and return the offset at which reading can resume."""
        next_offset = min((each for each in self._chunks if offset < each < file_size), default=file_size)
        if next_offset < file_size:
            self._warn_corrupt(offset)
        else:
            self._warn_truncated(offset, file_size)
        return next_offset

    def _warn_corrupt(self, offset: int) -> None:
        self._warn("corrupt", f"has a corrupt record at byte {offset}; the messages that it held are lost")

    def _warn_truncated(self, offset: int, file_size: int) -> None:
        self._warn(
            "truncated",
            f"is truncated: its last {file_size - offset} of {file_size} bytes are an incomplete record; "
            "every complete message was read",
        )

    def _warn_unknown_channel(self) -> None:
        self._warn("channel", "has messages whose topic record is unreadable; those messages are lost")

    def _warn(self, kind: str, text: str) -> None:
        self.warnings.setdefault(kind, f"{self.path.name} {text}")


class StorageWriter(ABC):
    """Writes one storage file of the same format as the files that it was given as `sources`."""

    @abstractmethod
    def add_channel(self, channel: Channel) -> None: ...

    @abstractmethod
    def write_record(self, record: Record) -> None: ...

    @abstractmethod
    def finish(self, sources: Sequence[Any], metadata: dict[str, Any]) -> None:
        """Copy what `sources` hold besides messages, and write the index. `metadata` is rosbag2's."""

    @abstractmethod
    def close(self) -> None: ...


def iterate_decompressed(file: io.BufferedIOBase, compression: str) -> Iterator[bytes]:
    """Yield the decompressed data up to the point where `file` ends or is corrupt."""
    decompressor = _DECOMPRESSORS[compression]()
    for block in iter(lambda: file.read(_READ_SIZE), b""):
        data = None
        with suppress(*CORRUPTION_ERRORS, OSError, zstandard.ZstdError):  # bz2 raises OSError
            data = decompressor.decompress(block)
        if data is None:
            return
        yield data


def decompress_prefix(data: bytes, compression: str) -> bytes:
    """Return as much of a truncated or corrupt chunk as can be decompressed."""
    return b"".join(iterate_decompressed(io.BytesIO(data), compression)) if compression else data
