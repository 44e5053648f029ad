"""rosbag2's sqlite3 files, of any schema version."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import yaml
from rosbags.rosbag2.storage_sqlite3 import Sqlite3Writer

from derain_ros.offline.bags.records import (
    QOS_KEY,
    TYPE_HASH_KEY,
    Channel,
    ChannelTable,
    Record,
    Schema,
    Selector,
)
from derain_ros.offline.bags.sqlite_recovery import has_declared_size, recover_rows
from derain_ros.offline.bags.storage import StorageReader, StorageWriter, UnreadableFileError
from derain_ros.utils.errors import summarize_exception

# UnicodeDecodeError comes from an error message that quotes a corrupt schema.
_DATABASE_ERRORS = (sqlite3.DatabaseError, UnicodeDecodeError)
_STANDARD_TABLES = ("schema", "metadata", "topics", "message_definitions", "messages")
_DEFINITION_COLUMNS = "topic_type, encoding, encoded_message_definition, type_description_hash"


class SqliteReader(StorageReader):
    def __init__(self, path: Path, table: ChannelTable) -> None:
        super().__init__(path, table)
        try:
            with closing(self.connect()) as database:
                database.execute("SELECT id, name, type, serialization_format FROM topics LIMIT 0")
                cursor = database.execute("SELECT * FROM topics LIMIT 0")
                self._topic_columns = [description[0] for description in cursor.description]
                self._is_damaged = not has_declared_size(path)
                self.definitions = self.query_optional(
                    f"SELECT {_DEFINITION_COLUMNS} FROM message_definitions"
                )
                if not self._is_damaged:
                    self._read_index(database)
        except _DATABASE_ERRORS as error:
            raise UnreadableFileError(f"is not a rosbag2 database ({summarize_exception(error)})") from error
        if self._is_damaged:
            self._recover_topics()
            self._count_records(self.iterate_records())

    def connect(self) -> sqlite3.Connection:
        database = sqlite3.connect(
            f"{self.path.resolve().as_uri()}?immutable=1", uri=True, check_same_thread=False
        )
        database.execute("PRAGMA writable_schema=ON")  # tolerates a file that is shorter than its header says
        return database

    def query_optional(self, query: str) -> list[Any]:
        """Return the rows of a table that this file may lack, as far as they are readable."""
        rows: list[Any] = []
        with closing(self.connect()) as database, suppress(*_DATABASE_ERRORS):
            rows.extend(database.execute(query))
        return rows

    def iterate_records(self, select: Selector | None = None) -> Iterator[Record]:
        for topic_id, log_time, data in self._iterate_rows(select):
            channel = self.channels.get(topic_id)
            if not (isinstance(log_time, int) and isinstance(data, bytes)):
                self._warn("corrupt", "has rows without a timestamp or data; those messages are lost")
            elif channel is None:
                self._warn_unknown_channel()
            elif select is None or select(channel, log_time):
                yield Record(channel, log_time, data)

    def _iterate_rows(self, select: Selector | None) -> Iterator[tuple[int, int, bytes]]:
        last_id = -1
        if not self._is_damaged:
            with closing(self.connect()) as database, suppress(*_DATABASE_ERRORS):
                if select is None:
                    query = "SELECT id, topic_id, timestamp, data FROM messages ORDER BY id"
                    for last_id, topic_id, log_time, data in database.execute(query):  # noqa: B007
                        yield topic_id, log_time, data
                    return
                query = "SELECT id, topic_id, timestamp FROM messages ORDER BY id"
                for row_id, topic_id, log_time in database.execute(query):
                    if topic_id in self.channels and select(self.channels[topic_id], log_time):
                        cursor = database.execute("SELECT data FROM messages WHERE id = ?", (row_id,))
                        yield topic_id, log_time, cursor.fetchone()[0]
                    last_id = row_id
                return
        self._warn("truncated", "is truncated or corrupt; every complete message was read from its pages")
        for row_id, values in recover_rows(self.path):
            if row_id > last_id and list(map(type, values[1:])) == [int, int, bytes]:
                last_id = row_id
                yield values[1], values[2], values[3]

    def _read_index(self, database: sqlite3.Connection) -> None:
        try:
            topics = database.execute("SELECT * FROM topics ORDER BY id").fetchall()
            query = "SELECT topic_id, COUNT(*), MIN(timestamp) FROM messages GROUP BY topic_id"
            counts = [(topic_id, count, int(time)) for topic_id, count, time in database.execute(query)]
        except (*_DATABASE_ERRORS, TypeError, ValueError):
            self._is_damaged = True
            return
        for row in topics:
            self._add_topic(row)
        for topic_id, count, _ in counts:
            if topic_id in self.channels:
                self._add_indexed_count(self.channels[topic_id], count)
        self.start_time = min((start_time for *_, start_time in counts), default=None)

    def _recover_topics(self) -> None:
        """Tell the tables apart by their column counts, which differ in every schema version."""
        rows = [
            (row_id, *values[1:])
            for row_id, values in recover_rows(self.path)
            if values[:1] == [None] and all(isinstance(value, str) for value in values[1:])
        ]
        topics = [row for row in rows if len(row) == len(self._topic_columns)]
        if "type_description_hash" in self._topic_columns:
            self.definitions = [row[1:] for row in rows if len(row) == 5]
        for row in topics:
            self._add_topic(row)

    def _add_topic(self, row: Sequence[Any]) -> None:
        topic = dict(zip(self._topic_columns, row, strict=True))
        schemas = (
            Schema(name, encoding, text.encode())
            for name, encoding, text, _ in self.definitions
            if name == topic["type"]
        )
        metadata = {QOS_KEY: topic.get(QOS_KEY, ""), TYPE_HASH_KEY: topic.get("type_description_hash", "")}
        schema = next(schemas, Schema(topic["type"]))
        self._add_channel(
            topic["id"], Channel(topic["name"], topic["serialization_format"], schema, metadata)
        )


class SqliteWriter(StorageWriter):
    """Writes schema version 4, which every distribution since Foxy reads."""

    def __init__(self, path: Path, sources: Sequence[SqliteReader]) -> None:
        self._database = sqlite3.connect(path)
        # Large pages suit frames. A failed output is discarded, so it needs no journal.
        self._database.executescript(
            f"PRAGMA page_size=65536; PRAGMA journal_mode=OFF; {Sqlite3Writer.SQLITE_SCHEMA}"
        )
        self._topic_ids: dict[Channel, int] = {}

    def add_channel(self, channel: Channel) -> None:
        assert channel.schema
        topic_id = self._topic_ids[channel] = len(self._topic_ids) + 1
        row = topic_id, channel.topic, channel.schema.name, channel.message_encoding
        qos, type_hash = channel.metadata.get(QOS_KEY, ""), channel.metadata.get(TYPE_HASH_KEY, "")
        self._database.execute("INSERT INTO topics VALUES (?, ?, ?, ?, ?, ?)", (*row, qos, type_hash))

    def write_record(self, record: Record) -> None:
        self._database.execute(
            "INSERT INTO messages (topic_id, timestamp, data) VALUES (?, ?, ?)",
            (self._topic_ids[record.channel], record.log_time, record.data),
        )

    def finish(self, sources: Sequence[SqliteReader], metadata: dict[str, Any]) -> None:
        definitions = dict.fromkeys(row for source in sources for row in source.definitions)
        for channel in self._topic_ids:
            assert channel.schema
            name, encoding, data = channel.schema
            if encoding and all(name != row[0] for row in definitions):
                definitions[name, encoding, data.decode(), channel.metadata.get(TYPE_HASH_KEY, "")] = None
        self._database.executemany(
            f"INSERT INTO message_definitions ({_DEFINITION_COLUMNS}) VALUES (?, ?, ?, ?)", definitions
        )
        query = "SELECT metadata_version, metadata FROM metadata ORDER BY id"
        rows = [row for source in sources for row in source.query_optional(query)]
        rows.append((metadata["version"], yaml.safe_dump(metadata)))  # rosbag2 uses the last row
        self._database.executemany("INSERT INTO metadata (metadata_version, metadata) VALUES (?, ?)", rows)
        distro_rows = sources[0].query_optional("SELECT ros_distro FROM schema") or [("",)]
        self._database.execute("UPDATE schema SET ros_distro = ?", distro_rows[0])
        self._copy_custom_tables(sources)
        self._database.commit()

    def close(self) -> None:
        self._database.close()

    def _copy_custom_tables(self, sources: Sequence[SqliteReader]) -> None:
        created_tables = set()
        for source in sources:
            for name, statement in source.query_optional(
                "SELECT name, sql FROM sqlite_master WHERE type = 'table' AND name NOT LIKE 'sqlite_%'"
            ):
                if name in _STANDARD_TABLES:
                    continue
                table = '"' + name.replace('"', '""') + '"'
                try:
                    if name not in created_tables:
                        self._database.execute(statement)
                        created_tables.add(name)
                    with closing(source.connect()) as database:
                        rows = database.execute(f"SELECT * FROM {table}")
                        placeholders = ", ".join("?" * len(rows.description))
                        self._database.executemany(f"INSERT INTO {table} VALUES ({placeholders})", rows)
                except _DATABASE_ERRORS as error:
                    source.warnings[table] = (
                        f"the table {table} of {source.path.name} is not copied in full "
                        f"({summarize_exception(error)})"
                    )
