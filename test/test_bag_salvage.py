"""Bags that a power loss or a bad disk has damaged."""

import shutil
import sqlite3
import struct
from contextlib import closing

import numpy as np
import pytest
from bag_support import (
    BAG_NAMES,
    ROS1,
    STRING,
    assert_derained_drive,
    edit_metadata,
    make_drive_rows,
    read_bag,
    read_mcap,
    select_source_rows,
    write_bag,
    write_mcap,
)
from file_support import read_files
from mcap.writer import CompressionType

from derain_ros.offline.bags.reader import open_bag
from derain_ros.utils.errors import DerainError


def make_random_rows(count, size):
    rng = np.random.default_rng(0)
    return [(f"/t{time % 2}", STRING, time, b"\0\1" + rng.bytes(size)) for time in range(count)]


def write_storage_file(directory, rows, storage, compression="NONE"):
    bag = write_bag(directory / BAG_NAMES[storage], rows, storage, compression)
    return next(bag.glob("a.*"), bag)


def read_rows(path):
    """Return what the reader under test recovers, and its warnings."""
    with open_bag(path) as bag:
        records = list(bag.iterate_records())
        return [(each.channel.topic, each.channel.type_name, *each[1:3]) for each in records], bag.warnings


@pytest.mark.parametrize("fill_byte", [b"", b"\0"], ids=["cut", "zero-filled"])
@pytest.mark.parametrize("storage", ["ros1", "mcap"])
def test_open_bag_recovers_every_complete_message(tmp_path, storage, fill_byte):
    rows = make_random_rows(100, 30_000)
    path = write_storage_file(tmp_path, rows, storage)
    data = path.read_bytes()
    ends = [data.index(row[3]) + len(row[3]) for row in rows]
    sizes = [ends[0], ends[40], len(data) - 3, *np.random.default_rng(0).integers(ends[0], len(data), 12)]
    for size in sizes:
        path.write_bytes(data[:size] + fill_byte * (len(data) - size))
        recovered_rows, warnings = read_rows(path)
        complete_count = sum(end <= size for end in ends)
        assert recovered_rows[:complete_count] == rows[:complete_count]
        # Without a CRC, a message that ends in a zero-filled region looks complete.
        assert len(recovered_rows) - complete_count <= len(fill_byte)
        assert warnings or (fill_byte and complete_count == len(rows))


@pytest.mark.parametrize(
    ("storage", "compression"), [("ros1", "LZ4"), ("ros1", "BZ2"), ("mcap", "STORAGE"), ("mcap", "FILE")]
)
def test_open_bag_recovers_start_of_truncated_compressed_chunk(tmp_path, storage, compression):
    rows = make_random_rows(48, 20_000) if compression != "BZ2" else make_random_rows(35, 30_000)
    path = write_storage_file(tmp_path, rows, storage, compression)
    path.write_bytes(path.read_bytes()[:-100_000])
    recovered_rows, warnings = read_rows(path)
    assert recovered_rows == rows[: len(recovered_rows)] and len(recovered_rows) > 0.7 * len(rows)
    assert "truncated" in warnings[0]


@pytest.mark.parametrize(("count", "size"), [(3000, 900), (60, 30_000)])
def test_open_bag_recovers_rows_of_truncated_sqlite(tmp_path, count, size):
    rows = make_random_rows(count, size)
    path = write_storage_file(tmp_path, rows, "sqlite3")
    data = path.read_bytes()
    for fraction in (0.3, 0.71, 0.97):
        path.write_bytes(data[: int(len(data) * fraction)])
        recovered_rows, warnings = read_rows(path)
        assert set(recovered_rows) <= set(rows) and recovered_rows == sorted(
            recovered_rows, key=lambda row: row[2]
        )
        assert len(recovered_rows) > (fraction - 0.04) * count and "truncated" in warnings[0]


def test_open_bag_recovers_sqlite_rows_after_a_lost_page(tmp_path):
    rows = make_random_rows(300, 900)
    path = write_storage_file(tmp_path, rows, "sqlite3")
    data = bytearray(path.read_bytes())
    offset = data.index(rows[100][3]) // 4096 * 4096
    data[offset : offset + 4096] = bytes(4096)
    path.write_bytes(data)
    recovered_rows, warnings = read_rows(path)
    assert recovered_rows == [row for row in rows if row[3] in data] and "corrupt" in warnings[0]


@pytest.mark.parametrize("storage", ["ros1", "mcap"])
def test_open_bag_resumes_after_corrupt_chunk(tmp_path, storage):
    rows = make_random_rows(120, 30_000)
    path = write_storage_file(tmp_path, rows, storage)
    data = bytearray(path.read_bytes())
    start, end = data.index(rows[30][3]), data.index(rows[40][3])  # across the header of the second chunk
    data[start:end] = bytes(end - start)
    path.write_bytes(data)
    recovered_rows, warnings = read_rows(path)
    assert recovered_rows[:30] == rows[:30] and recovered_rows[-45:] == rows[-45:]
    assert "corrupt record at byte" in warnings[0]


def test_open_bag_warns_of_crc_mismatch(tmp_path):
    path = write_mcap(tmp_path / "a.mcap", [("/log", STRING, 1, b"intact")])
    path.write_bytes(path.read_bytes().replace(b"intact", b"broken"))
    rows, warnings = read_rows(path)
    assert rows == [("/log", STRING, 1, b"broken")] and "fails its CRC" in warnings[0]


@pytest.mark.parametrize("storage", ["ros1", "sqlite3", "mcap", "lz4 mcap"])
def test_open_bag_survives_random_corruption(tmp_path, storage):
    rows, rng = make_random_rows(12, 40), np.random.default_rng(0)
    if storage == "lz4 mcap":
        path = write_mcap(tmp_path / "a.mcap", rows, chunk_size=200, compression=CompressionType.LZ4)
    else:
        path = write_storage_file(tmp_path, rows, storage)
    data = path.read_bytes()
    offsets = [offset for offset in range(len(data)) if data[offset : offset + 8].strip(b"\0 ")]
    recovered_count = 0
    for offset in rng.choice(offsets, 150):
        path.write_bytes(data[:offset] + rng.bytes(2) + data[offset + 2 :])
        try:
            recovered_count += len(read_rows(path)[0])
        except DerainError as error:
            assert "\n" not in str(error)
    assert recovered_count > 0.8 * 150 * len(rows)


@pytest.mark.parametrize("storage", BAG_NAMES)
def test_derain_bag_salvages_truncated_bag(tmp_path, derain, storage):
    rows = list(make_drive_rows(20, *[ROS1] * (storage == "ros1")))
    path = write_storage_file(tmp_path, rows, storage)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 4])
    summary = derain(tmp_path / BAG_NAMES[storage], "-o", f"{tmp_path}/out/")
    assert derain.stderr.count("\n") == 1 and f"{path.name} is truncated" in derain.stderr
    output_rows = select_source_rows(read_bag(tmp_path / "out" / BAG_NAMES[storage])[0])
    assert output_rows[:36] == rows[:36] and set(output_rows) < set(rows) and summary["frames"] >= 12


@pytest.mark.parametrize("kept_size", [0, 20, 200])
@pytest.mark.parametrize("storage", ["sqlite3", "mcap"])
def test_derain_bag_salvages_split_bag_with_unusable_last_file(tmp_path, derain, storage, kept_size):
    bag = write_bag(tmp_path / "a_0", make_drive_rows(), storage).rename(tmp_path / "a")
    first_file = next(bag.glob("a_0.*"))
    last_file = first_file.with_stem("a_1")
    last_file.write_bytes(first_file.read_bytes()[:kept_size])
    edit_metadata(bag, lambda metadata: metadata["relative_file_paths"].append(last_file.name))
    if kept_size == 20:
        (bag / "metadata.yaml").write_bytes(b"")
    derain(bag, "-o", tmp_path / "b")
    assert_derained_drive(read_bag(tmp_path / "b")[0])
    assert last_file.name in derain.stderr


def test_derain_bag_reads_ros1_with_zero_chunk_count(tmp_path, derain):
    path = write_bag(tmp_path / "a.bag", make_drive_rows(4, ROS1), "ros1")
    path.write_bytes(path.read_bytes().replace(b"chunk_count=\1", b"chunk_count=\0"))
    derain(path, "-o", tmp_path / "b.bag")
    assert_derained_drive(read_bag(tmp_path / "b.bag")[0], store=ROS1)


@pytest.mark.parametrize("compression", ["NONE", "LZ4"])
def test_derain_bag_reads_active_ros1_with_open_chunk(tmp_path, derain, compression):
    data = write_bag(tmp_path / "a.bag", make_drive_rows(4, ROS1), "ros1", compression).read_bytes()
    offset = data.index(b"size=") + len(b"size=")  # then the uncompressed and the stored size
    (stored_size,) = struct.unpack_from("<I", data, offset + 4)
    data = bytearray(data[:offset] + bytes(8) + data[offset + 8 : offset + 8 + stored_size])
    struct.pack_into("<Q", data, data.index(b"index_pos=") + len(b"index_pos="), 0)
    (tmp_path / "b.bag.active").write_bytes(data)
    derain(tmp_path / "b.bag.active", "-o", tmp_path / "c.bag")
    assert_derained_drive(read_bag(tmp_path / "c.bag")[0], store=ROS1)


def test_derain_bag_reads_sqlite_write_ahead_log(tmp_path, derain):
    bag = write_bag(tmp_path / "live", make_drive_rows(1))
    with closing(sqlite3.connect(bag / "live.db3")) as database:
        database.execute("PRAGMA journal_mode=WAL")
        rows = [(index % 3 + 1, *row[2:]) for index, row in enumerate(make_drive_rows(3, start=1))]
        database.executemany("INSERT INTO messages (topic_id, timestamp, data) VALUES (?, ?, ?)", rows)
        database.commit()
        shutil.copytree(bag, tmp_path / "a")
    source_contents = read_files(tmp_path / "a")
    derain(tmp_path / "a", "-o", tmp_path / "b")
    assert_derained_drive(read_bag(tmp_path / "b")[0])
    assert read_files(tmp_path / "a") == source_contents and len(read_files(tmp_path / "b")) == 2


def test_derain_bag_indexes_salvaged_mcap(tmp_path, derain):
    path = write_mcap(
        tmp_path / "a.mcap", make_drive_rows(), extend=lambda writer: writer.add_metadata("a", {})
    )
    data = path.read_bytes()
    path.write_bytes(data[: struct.unpack_from("<Q", data, len(data) - 28)[0]])  # without summary and footer
    derain(path, "-o", tmp_path / "b.mcap")
    assert_derained_drive(read_mcap(tmp_path / "b.mcap"))
    assert "has no footer" in derain.stderr


@pytest.mark.parametrize("data", [b"", b"<html>Not found</html>"], ids=["empty", "text"])
@pytest.mark.parametrize("name", ["a.bag", "a.db3", "a.mcap"])
def test_derain_bag_rejects_file_that_is_no_bag(tmp_path, derain, name, data):
    (tmp_path / name).write_bytes(data)
    derain(tmp_path / name, "-o", f"{tmp_path}/out/", status=1)
    assert derain.stderr.count("\n") == 1 and name in derain.stderr and not read_files(tmp_path / "out")
