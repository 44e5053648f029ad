"""Writing a bag of the same kind as another, with everything that the other holds besides messages."""

import json
import shutil
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import yaml
import zstandard
from rosbags.rosbag2 import ReaderError
from rosbags.rosbag2.metadata import dump_qos_v8, parse_qos

from derain_ros.offline.bags.directory import METADATA_FILE, METADATA_KEY
from derain_ros.offline.bags.mcap_storage import McapWriter
from derain_ros.offline.bags.reader import Bag
from derain_ros.offline.bags.records import QOS_KEY, TYPE_HASH_KEY, Channel, Record
from derain_ros.offline.bags.ros1_storage import Ros1Writer
from derain_ros.offline.bags.sqlite_storage import SqliteWriter
from derain_ros.offline.bags.storage import StorageWriter
from derain_ros.utils.errors import DerainError

_WRITERS: dict[str, Any] = {".bag": Ros1Writer, ".db3": SqliteWriter, ".mcap": McapWriter}
_STORAGE_IDENTIFIERS = {".db3": "sqlite3", ".mcap": "mcap"}
_METADATA_VERSION = 8  # Humble cannot read the QoS profiles of version 9


class BagWriter:
    """Takes records of any channel; `create_bag` creates one."""

    def __init__(self, storage: StorageWriter, source: Bag, compression_mode: str) -> None:
        self.warnings: list[str] = []
        self._storage, self._source, self._compression_mode = storage, source, compression_mode
        self._compressor = zstandard.ZstdCompressor() if compression_mode == "message" else None
        self._message_counts: dict[Channel, int] = {}
        self._start_time, self._end_time = 2**64, 0
        for channel in source.channels:
            self.add_channel(channel)

    def add_channel(self, channel: Channel) -> None:
        if channel not in self._message_counts:
            self._message_counts[channel] = 0
            self._storage.add_channel(channel)

    def write_record(self, record: Record) -> None:
        self.add_channel(record.channel)
        self._message_counts[record.channel] += 1
        self._start_time = min(self._start_time, record.log_time)
        self._end_time = max(self._end_time, record.log_time)
        if self._compressor:
            record = record._replace(data=self._compressor.compress(record.data))
        self._storage.write_record(record)

    def finish(self, file_name: str) -> dict[str, Any]:
        """Complete the storage file, and return the contents of its metadata.yaml."""
        for channel in self._source.channels:  # those that an index did not list
            self.add_channel(channel)
        metadata = self._build_metadata(file_name)
        self._storage.finish(self._source.readers, metadata)
        return metadata

    def _build_metadata(self, file_name: str) -> dict[str, Any]:
        source_metadata = self._source.files.metadata
        listed_topics = {}  # by type for a new topic's hash, and by name
        with suppress(KeyError, TypeError):
            for entry in source_metadata["topics_with_message_count"]:
                topic = entry["topic_metadata"]
                listed_topics[topic["type"]] = topic | {QOS_KEY: ""}
                listed_topics[topic["name"]] = topic
        start_time, custom_data = min(self._start_time, self._end_time), source_metadata.get("custom_data")

        def describe_extent() -> dict[str, Any]:  # new objects each time, or YAML would write aliases
            return {
                "starting_time": {"nanoseconds_since_epoch": start_time},
                "duration": {"nanoseconds": self._end_time - start_time},
                "message_count": sum(self._message_counts.values()),
            }

        return source_metadata | {
            "version": _METADATA_VERSION,
            "storage_identifier": _STORAGE_IDENTIFIERS.get(self._source.storage_suffix),
            **describe_extent(),
            "topics_with_message_count": [
                {"topic_metadata": _describe_topic(channel, listed_topics), "message_count": count}
                for channel, count in self._message_counts.items()
            ],
            "compression_format": "zstd" if self._compression_mode else "",
            "compression_mode": self._compression_mode,
            "relative_file_paths": [file_name],
            "files": [{"path": file_name, **describe_extent()}],
            "custom_data": custom_data if isinstance(custom_data, dict) else {},
            "ros_distro": source_metadata.get("ros_distro") or "",
        }


@contextmanager
def create_bag(path: Path, source: Bag) -> Iterator[BagWriter]:
    """A ROS 2 bag is a directory, or one bare file if `path` ends in .db3 or .mcap."""
    suffix = source.storage_suffix
    keeps_directory_name = source.path.is_dir() and path.name == source.path.name
    has_storage_suffix = path.suffix.lower() in _STORAGE_IDENTIFIERS and not keeps_directory_name
    is_bare = suffix == ".bag" or has_storage_suffix
    if has_storage_suffix and path.suffix.lower() != suffix:
        raise DerainError(f"the bag is stored as {suffix}; end the output in {suffix}, or name a directory")
    file = path if is_bare else path / f"{path.name}{suffix}"
    file.parent.mkdir(exist_ok=True)
    compression_mode = "" if is_bare else source.compression_mode  # only metadata.yaml can declare one
    final_file = file.with_name(f"{file.name}.zstd") if compression_mode == "file" else file
    with closing(_WRITERS[suffix](file, source.readers)) as storage:
        writer = BagWriter(storage, source, compression_mode)
        yield writer
        metadata = writer.finish(final_file.name)
    if final_file != file:
        with file.open("rb") as plain, final_file.open("wb") as compressed:
            zstandard.ZstdCompressor().copy_stream(plain, compressed, size=file.stat().st_size)
        file.unlink()
    if not is_bare:
        document = yaml.safe_dump({METADATA_KEY: metadata}, sort_keys=False, allow_unicode=True)
        (path / METADATA_FILE).write_text(document, encoding="utf-8")
    for sidecar in source.files.sidecar_files:
        if is_bare:
            writer.warnings.append(f"{sidecar.name} is not copied; name a directory as the output to keep it")
        else:
            _copy_sidecar(sidecar, path / sidecar.name)


def _describe_topic(channel: Channel, listed_topics: dict[str, Any]) -> dict[str, str]:
    """Some recorders store the QoS profiles or the hash only in metadata.yaml, as `listed_topics`."""
    listed_topic = listed_topics.get(channel.topic) or listed_topics.get(channel.type_name, {})
    qos = channel.metadata.get(QOS_KEY) or listed_topic.get(QOS_KEY) or ""
    if not isinstance(qos, str):  # version 9 has a list, whose scalars were loaded as text
        qos = json.dumps(qos).replace('"', "")
    with suppress(ReaderError, LookupError, TypeError, AttributeError):  # another format is kept as it is
        qos = dump_qos_v8(parse_qos(qos))
    return {
        "name": channel.topic,
        "type": channel.schema.name if channel.schema else "",
        "serialization_format": channel.message_encoding,
        QOS_KEY: qos,
        "type_description_hash": channel.metadata.get(TYPE_HASH_KEY)
        or listed_topic.get("type_description_hash", ""),
    }


def _copy_sidecar(source: Path, target: Path) -> None:
    """Copy contents without permissions: a read-only copy could not be replaced by a later run."""
    if source.is_symlink() and not source.is_file():
        target.symlink_to(source.resolve())
    elif source.is_dir():
        target.mkdir()
        for entry in source.iterdir():
            _copy_sidecar(entry, target / entry.name)
    elif source.is_file():
        shutil.copyfile(source, target)
