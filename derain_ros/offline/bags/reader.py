"""One reader for ROS 1 bags and ROS 2 bags, in any state that a recorder leaves them in."""

import shutil
import sqlite3
import tempfile
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import zstandard

from derain_ros.offline.bags.directory import JOURNAL_SUFFIXES, list_bag_files
from derain_ros.offline.bags.mcap_storage import McapReader
from derain_ros.offline.bags.records import Channel, ChannelTable, Record, Selector
from derain_ros.offline.bags.ros1_storage import Ros1Reader
from derain_ros.offline.bags.sqlite_storage import SqliteReader
from derain_ros.offline.bags.storage import StorageReader, UnreadableFileError, iterate_decompressed
from derain_ros.offline.inputs import STORAGE_SUFFIXES, get_storage_suffix
from derain_ros.utils.errors import DerainError

_READERS: dict[str, type[StorageReader]] = {".bag": Ros1Reader, ".db3": SqliteReader, ".mcap": McapReader}


class Bag:
    """A bag's channels and messages; `open_bag` creates one.

    metadata.yaml only names the storage files. Their own contents count, because it may be stale.
    """

    def __init__(self, path: Path, scratch_directory: Path) -> None:
        self.path = path
        self.files = list_bag_files(path)
        suffix = get_storage_suffix(self.files.storage_files[0])
        self.storage_suffix = suffix if suffix in STORAGE_SUFFIXES else ".bag"  # also for .bag.active
        self.readers: list[StorageReader] = []
        self._table = ChannelTable()
        self._warnings: dict[str, None] = {}
        for file in self.files.storage_files:
            try:
                if not file.stat().st_size:
                    raise UnreadableFileError("is empty")
                readable_file = _make_readable(file, scratch_directory)
                self.readers.append(_READERS[self.storage_suffix](readable_file, self._table))
            except UnreadableFileError as error:
                self._warnings[f"{file.name} {error}"] = None
        if not self.readers:
            raise DerainError(next(iter(self._warnings)))
        is_truncated = any("truncated" in reader.warnings for reader in self.readers)
        if is_truncated and not any(channel.message_count for channel in self.channels):
            raise DerainError(f"{self.readers[0].path.name} is truncated before its first complete message")
        self.start_time = min(
            (each.start_time for each in self.readers if each.start_time is not None), default=0
        )
        self.compression_mode = self._detect_compression_mode()  # rosbag2's: "", "file" or "message"

    @property
    def channels(self) -> list[Channel]:
        return self._table.channels

    @property
    def warnings(self) -> list[str]:
        """What was unreadable so far."""
        reader_warnings = [text for reader in self.readers for text in reader.warnings.values()]
        return [*self.files.warnings, *self._warnings, *reader_warnings]

    def iterate_records(self, select: Selector | None = None) -> Generator[Record, None, None]:
        """Yield the messages that `select` accepts, or all, decompressed and in the order of recording."""
        for reader in self.readers:
            records = reader.iterate_records(select) if select else reader.iterate_all_records()
            if self.compression_mode != "message":
                yield from records
                continue
            decompressor = zstandard.ZstdDecompressor()
            for record in records:
                if record.data.startswith(zstandard.FRAME_HEADER):
                    try:
                        record = record._replace(data=decompressor.decompressobj().decompress(record.data))
                    except zstandard.ZstdError:
                        self._warnings[f"{reader.path.name} has corrupt zstd messages, which are lost"] = None
                        continue
                yield record

    def _detect_compression_mode(self) -> str:
        if self.files.storage_files[0].suffix == ".zstd":
            return "file"
        first_record = next((record for reader in self.readers for record in reader.iterate_records()), None)
        is_cdr = first_record and first_record.channel.message_encoding == "cdr"
        # No CDR message starts with zstd's signature.
        return (
            "message" if first_record and is_cdr and first_record.data[:4] == zstandard.FRAME_HEADER else ""
        )


@contextmanager
def open_bag(path: Path, scratch_parent: Path | None = None) -> Iterator[Bag]:
    """Open a bag. Storage files that need a temporary copy get it under `scratch_parent`."""
    with tempfile.TemporaryDirectory(dir=scratch_parent) as scratch_directory:
        yield Bag(path, Path(scratch_directory))


def _make_readable(file: Path, scratch_directory: Path) -> Path:
    """Return `file`, or a copy that is decompressed or has its SQLite journal applied."""
    copy = scratch_directory / file.name.removesuffix(".zstd")
    if file.suffix == ".zstd":
        with file.open("rb") as compressed, copy.open("wb") as decompressed:
            decompressed.writelines(iterate_decompressed(compressed, "zstd"))
        return copy
    journals = [file.with_name(file.name + suffix) for suffix in JOURNAL_SUFFIXES]
    journals = [journal for journal in journals if journal.exists() and journal.stat().st_size]
    if not journals:
        return file
    for source in (file, *journals):  # a killed recorder's last messages are only in the journal
        shutil.copyfile(source, scratch_directory / source.name)
    with closing(sqlite3.connect(copy)) as database, suppress(sqlite3.DatabaseError):
        database.execute("PRAGMA journal_mode=DELETE")
    return copy
