"""Everything in a bag is in its output, as readers other than ours see it; and memory stays bounded."""

import json
import sqlite3
import tracemalloc
from collections import Counter
from contextlib import closing

import numpy as np
import pytest
import yaml
from bag_support import (
    IMAGE,
    ROS1,
    ROS2,
    STRING,
    edit_metadata,
    make_drive_rows,
    serialize_image,
    write_bag,
    write_mcap,
)
from file_support import make_scene, read_files
from mcap import records
from mcap.reader import make_reader
from mcap.stream_reader import StreamReader
from mcap.writer import CompressionType, IndexType, Writer
from rosbags import rosbag1
from rosbags.rosbag2.storage_sqlite3 import Sqlite3Writer

SEEDS = range(8)


def pick(rng, *values):
    return values[rng.integers(len(values))]


def make_text(rng):
    return "".join(pick(rng, *"ab_ 雨é:\n'") for _ in range(rng.integers(8)))


def make_map(rng):
    return {make_text(rng): make_text(rng) for _ in range(rng.integers(3))}


def make_messages(rng, channel_count, store=ROS2):
    """Yield (channel index, log time, data) with unordered and equal times. Channel 0 is a camera."""
    yield 0, int(rng.integers(50)) * 10**8, serialize_image(make_scene(16, 16), store=store)
    for _ in range(rng.integers(60)):
        index = int(rng.integers(channel_count))
        data = rng.bytes(pick(rng, 0, 1, 40, 900, 5000, 70_000))
        data = data if index else serialize_image(make_scene(16, 16, wet=rng.random() < 0.5), store=store)
        yield index, int(rng.integers(50)) * 10**8, data


def write_random_mcap(path, rng):
    with path.open("wb") as file:
        writer = Writer(
            file,
            chunk_size=pick(rng, 1, 3000, 1 << 20),
            compression=pick(rng, *CompressionType),
            index_types=pick(rng, IndexType.ALL, IndexType.CHUNK, IndexType.NONE),
            **{name: rng.random() < 0.7 for name in ("repeat_channels", "repeat_schemas", "use_chunking")},
            **{name: rng.random() < 0.7 for name in ("use_statistics", "use_summary_offsets", "enable_crcs")},
        )
        writer.start(pick(rng, "ros2", "", "fleet"))
        camera_schema = writer.register_schema(IMAGE, "ros2msg", ROS2.generate_msgdef(IMAGE)[0].encode())
        channel_ids = [writer.register_channel("/cam/image", "cdr", camera_schema, make_map(rng))]
        for index in range(rng.integers(1, 8)):
            encoding = pick(rng, "unknown", "", "ros2idl", "jsonschema", "protobuf")
            schema_id = writer.register_schema(f"fleet/srv/Type{index}", encoding, rng.bytes(len(encoding)))
            for _ in range(rng.integers(3)):  # none, as for a service's definition; or two on one topic
                encoding = pick(rng, "cdr", "json", "protobuf", "")
                channel_ids.append(
                    writer.register_channel(f"/t{index}", encoding, pick(rng, schema_id, 0), make_map(rng))
                )
        for index, log_time, data in make_messages(rng, len(channel_ids)):
            writer.add_message(channel_ids[index], log_time, data, *rng.integers(2**32, size=2).tolist())
            if rng.random() < 0.1:
                writer.add_attachment(log_time + 1, log_time, make_text(rng), make_text(rng), data)
                writer.add_metadata(make_text(rng), make_map(rng))
        writer.finish()
    return path


def list_mcap_contents(path):
    """Return every record in file order, by value instead of by id, but none of a derained topic."""
    schemas, channels, messages, others = {0: None}, {}, [], []
    with path.open("rb") as file:
        for record in StreamReader(file, validate_crcs=True).records:
            if isinstance(record, records.Schema):
                schemas[record.id] = record.name, record.encoding, record.data
            elif isinstance(record, records.Channel) and "derained" not in record.topic:
                fields = record.topic, record.message_encoding, json.dumps(record.metadata)
                channels[record.id] = *fields, schemas[record.schema_id]
            elif isinstance(record, records.Message) and record.channel_id in channels:
                times = record.log_time, record.publish_time, record.sequence
                messages.append((channels[record.channel_id], *times, record.data))
            elif isinstance(record, records.Attachment | records.Metadata):
                others.append(record)
            elif isinstance(record, records.Header):
                others.append(record.profile)
    source_schemas = {each for each in schemas.values() if each and each[0].startswith(("fleet", IMAGE))}
    return source_schemas, Counter(channels.values()), messages, others


@pytest.mark.parametrize("seed", range(3 * len(SEEDS)))
def test_derain_bag_preserves_random_mcap(tmp_path, derain, seed):
    source, target = write_random_mcap(tmp_path / "a.mcap", np.random.default_rng(seed)), tmp_path / "b.mcap"
    summary = derain(source, "-o", target)
    expected = list_mcap_contents(source)
    assert list_mcap_contents(target) == expected and not derain.stderr
    assert summary["frames"] == sum(message[0][0] == "/cam/image" for message in expected[2])
    with target.open("rb") as file:  # the index leads to everything too
        reader = make_reader(file)
        assert len(list(reader.iter_messages())) == len(expected[2]) + 3 * summary["frames"]
        assert len([*reader.iter_attachments(), *reader.iter_metadata()]) == len(expected[3]) - 1


def list_sqlite_contents(path):
    source_topics = "name NOT LIKE '%derained%'"
    topic = "name, type, serialization_format, offered_qos_profiles, type_description_hash"
    queries = [
        f"SELECT {topic} FROM topics WHERE {source_topics} ORDER BY id",
        f"SELECT {topic}, timestamp, data FROM messages JOIN topics ON topic_id = topics.id "
        f"WHERE {source_topics} ORDER BY messages.id",
        "SELECT topic_type, encoding, encoded_message_definition, type_description_hash "
        "FROM message_definitions WHERE topic_type LIKE 'fleet%'",
        "SELECT metadata_version, metadata FROM metadata WHERE id = 1",
        "SELECT * FROM schema",
        'SELECT * FROM "driver notes"',
        "PRAGMA integrity_check",
    ]
    with closing(sqlite3.connect(path)) as database:
        return [database.execute(query).fetchall() for query in queries]


@pytest.mark.parametrize("seed", SEEDS)
def test_derain_bag_preserves_random_sqlite(tmp_path, derain, seed):
    rng, source, target = np.random.default_rng(seed), tmp_path / "a.db3", tmp_path / "b.db3"
    with closing(sqlite3.connect(source)) as database, database:
        database.executescript(f'{Sqlite3Writer.SQLITE_SCHEMA}; CREATE TABLE "driver notes" (time, note)')
        topics = [(10, "/cam/image", IMAGE, "cdr", "", "")]
        for index in range(1, rng.integers(2, 8)):
            name, text = f"fleet/srv/Type{index}", make_text(rng)
            definition = name, pick(rng, "ros2msg", "ros2idl", "unknown", ""), text, make_text(rng)
            database.execute("INSERT INTO message_definitions VALUES (NULL, ?, ?, ?, ?)", definition)
            type_name = name + pick(rng, "", "_Event")
            topics.append(
                (10 + index, f"/t{index}", type_name, pick(rng, "cdr", "json"), text, definition[3])
            )
        database.executemany("INSERT INTO topics VALUES (?, ?, ?, ?, ?, ?)", topics)
        database.executemany(
            "INSERT INTO messages VALUES (NULL, 10 + ?, ?, ?)", make_messages(rng, len(topics))
        )
        database.execute("INSERT INTO metadata VALUES (1, 9, ?)", (make_text(rng),))
        database.executemany('INSERT INTO "driver notes" VALUES (?, ?)', make_map(rng).items())
    derain(source, "-o", target)
    assert list_sqlite_contents(target) == list_sqlite_contents(source) and not derain.stderr


def list_ros1_contents(path):
    with rosbag1.Reader(path) as reader:
        connections = [each[:-1] for each in reader.connections if "derained" not in each.topic]
        messages = [
            (each.id, time, data) for each, time, data in reader.messages() if "derained" not in each.topic
        ]
    return connections, sorted(messages)


@pytest.mark.parametrize("seed", SEEDS)
def test_derain_bag_preserves_random_ros1(tmp_path, derain, seed):
    rng, source, target = np.random.default_rng(seed), tmp_path / "a.bag", tmp_path / "b.bag"
    writer = rosbag1.Writer(source)
    writer.chunk_threshold = pick(rng, 1, 3000, 1 << 20)
    if compression := pick(rng, None, *writer.CompressionFormat):
        writer.set_compression(compression)
    with writer:
        connections = [writer.add_connection("/cam/image", IMAGE, typestore=ROS1)]
        for index in range(rng.integers(1, 8)):
            options = {"md5sum": "*", "callerid": f"/node{index}", "latching": pick(rng, None, 0, 1)}
            topic, type_name = f"/t{rng.integers(3)}", f"fleet/msg/Type{rng.integers(3)}"
            connections.append(writer.add_connection(topic, type_name, msgdef=make_text(rng), **options))
        for index, log_time, data in make_messages(rng, len(connections), ROS1):
            writer.write(connections[index], log_time, data)
    derain(source, "-o", target)
    assert list_ros1_contents(target) == list_ros1_contents(source) and not derain.stderr


@pytest.mark.parametrize("storage", ["sqlite3", "mcap"])
def test_derain_bag_preserves_sidecar_files_and_custom_data(tmp_path, derain, storage):
    bag = write_bag(tmp_path / "a", make_drive_rows(1), storage)
    edit_metadata(bag, lambda metadata: metadata.update(custom_data={"vin": "007"}, ros_distro="jazzy"))
    (bag / "metadata.yaml").write_text((bag / "metadata.yaml").read_text().replace("'007'", "007"))
    sidecars = {"calibration.yaml": b"fx: 700", "logs/can/0.txt": b"0x1f", ".operator": b"night shift"}
    for name, data in sidecars.items():
        (bag / name).parent.mkdir(parents=True, exist_ok=True)
        (bag / name).write_bytes(data)
    derain(bag, "-o", tmp_path / "b")
    assert sidecars.items() <= read_files(tmp_path / "b").items() and not derain.stderr
    metadata = yaml.safe_load((tmp_path / "b" / "metadata.yaml").read_text())["rosbag2_bagfile_information"]
    assert (metadata["custom_data"], metadata["ros_distro"]) == ({"vin": "007"}, "jazzy")
    qos = yaml.safe_load(metadata["topics_with_message_count"][0]["topic_metadata"]["offered_qos_profiles"])
    assert (metadata["version"], qos[0]["reliability"]) == (8, 2)  # the form that Humble reads

    bare_file = tmp_path / ("c.mcap" if storage == "mcap" else "c.db3")
    derain(bag, "-o", bare_file)
    assert "calibration.yaml is not copied" in derain.stderr and b"vin: '007'" in bare_file.read_bytes()


@pytest.mark.parametrize("storage", ["ros1", "sqlite3", "mcap", "unindexed mcap"])
def test_derain_bag_memory_is_independent_of_length(tmp_path, derain, storage):
    """Each bag has a message from time 0 in every chunk, which a reader that sorts would have to hold."""
    store, peak_sizes = ROS1 if storage == "ros1" else ROS2, []
    frame = serialize_image(make_scene(32, 32), store=store)
    for index, frame_count in enumerate((1, 20, 200)):
        rows = [("/image", IMAGE, 10**9 + time, frame) for time in range(frame_count)]
        rows = [each for row in rows for each in (row, ("/can", STRING, 0, bytes(100_000)))]
        if storage == "unindexed mcap":
            options = {"use_chunking": False, "use_statistics": False, "index_types": IndexType.NONE}
            source = write_mcap(tmp_path / f"{index}.mcap", rows, **options)
        else:
            source = write_bag(tmp_path / f"{index}{'.bag' * (store is ROS1)}", rows, storage)
        tracemalloc.start()
        try:
            assert derain(source, "-o", f"{tmp_path}/out/")["frames"] == frame_count
            peak_sizes.append(tracemalloc.get_traced_memory()[1])
        finally:
            tracemalloc.stop()
    assert peak_sizes[2] - peak_sizes[1] < 3e6  # the longer bag has 18 MB more
