"""`derain run` on intact bags: storage formats, cameras, and the topics that it adds."""

import math
import shutil
import sqlite3
from contextlib import closing

import cv2
import numpy as np
import pytest
from bag_support import (
    BAG_NAMES,
    COMPRESSED,
    IMAGE,
    ROS1,
    ROS2,
    STRING,
    assert_derained_drive,
    deserialize_row,
    edit_metadata,
    make_drive_rows,
    read_bag,
    read_mcap,
    select_source_rows,
    select_topic,
    serialize_compressed,
    serialize_image,
    serialize_jpeg,
    write_bag,
    write_mcap,
)
from file_support import make_scene, read_files, read_video
from mcap.writer import IndexType
from rosbags.highlevel import AnyReader
from toy_models import compute_patch_output, compute_toy_output


def list_derained_images(path):
    rows = read_bag(path)[0]
    return [row for row in rows if "derained" in row[0] and row[1] in (IMAGE, COMPRESSED)]


def make_fleet_rows(wet=True):
    rgb = make_scene(wet=wet)
    mosaic = rgb[..., 1].copy()
    mosaic[::2, ::2], mosaic[1::2, 1::2] = rgb[::2, ::2, 0], rgb[1::2, 1::2, 2]
    return [
        ("/front/image/compressed", COMPRESSED, 1, serialize_jpeg(rgb)),
        ("/left/image", IMAGE, 2, serialize_image(mosaic, "bayer_rggb8")),
        ("/rear/image", IMAGE, 3, serialize_image(rgb[..., 0].astype("<u2") * 16, "mono16")),
        ("/stereo/depth", IMAGE, 4, serialize_image(np.zeros((4, 4), "<u2"), "16UC1")),
        ("/stereo/flow", IMAGE, 5, serialize_image(np.zeros((4, 4, 2), "<f4"), "32FC2")),
    ]


@pytest.mark.parametrize(
    ("storage", "compression"),
    [("ros1", "NONE"), ("ros1", "BZ2"), ("sqlite3", "NONE"), ("mcap", "NONE"), ("mcap", "STORAGE")],
)
def test_derain_bag_copies_source_and_adds_topics(tmp_path, derain, storage, compression):
    store, suffix = (ROS1, ".bag") if storage == "ros1" else (ROS2, "")
    source = write_bag(tmp_path / f"a{suffix}", make_drive_rows(4, store), storage, compression)
    target = tmp_path / f"b{suffix}"
    summary = derain(source, "-o", target)
    assert (summary["frames"], summary["wet_frames"], summary["undecoded_frames"]) == (4, 3, 0)
    assert not derain.stderr

    rows, topics = read_bag(target)
    assert_derained_drive(rows, store=store)
    expected_topics = read_bag(source)[1]
    for name in ("image_raw", "camera_info"):
        expected_topics[f"/cam/derained/{name}"] = expected_topics[f"/cam/{name}"]
    assert {topic: topics.pop(topic) for topic in expected_topics} == expected_topics
    assert sorted(topics) == ["/cam/derained/lens_state", "/cam/derained/rain_coverage"]
    size = sum(file.stat().st_size for file in [target, *target.glob("*")] if file.is_file())
    assert (size < 8 * make_scene().size) == (compression != "NONE")
    with AnyReader([target]) as reader:  # checks the definitions against their hashes
        assert reader.message_count == 28


def test_derain_bag_writes_lz4_frames_that_roslz4_accepts(tmp_path, derain):
    derain(write_bag(tmp_path / "a.bag", make_drive_rows(1, ROS1), "ros1", "LZ4"), "-o", tmp_path / "b.bag")
    flags = (tmp_path / "b.bag").read_bytes().partition(b"\x04\x22\x4d\x18")[2][0]
    assert flags == 0b01100100  # version 1, independent blocks, a content checksum, and nothing else


@pytest.mark.parametrize("storage", BAG_NAMES)
def test_derain_bag_reports_lens_state_coverage_and_mask(tmp_path, derain, storage):
    store = ROS1 if storage == "ros1" else ROS2
    source = write_bag(tmp_path / BAG_NAMES[storage], make_drive_rows(2, store), storage)
    derain(source, "-o", f"{tmp_path}/out/", "--write-mask")
    messages = {}
    with AnyReader([tmp_path / "out" / source.name]) as reader:  # decodes with the bag's own definitions
        for connection, time, data in reader.messages():
            if "derained" in connection.topic and "info" not in connection.topic:
                name = connection.topic.removeprefix("/cam/derained/")
                messages[name, time] = reader.deserialize(data, connection.msgtype)
    assert [messages["rain_coverage", time].data for time in (0, 10**8)] == [0.25, 0]
    for time in (0, 10**8):
        header = messages["image_raw", time].header
        assert messages["lens_state", time].header == messages["image_raw_mask", time].header == header
    (status,) = messages["lens_state", 0].status
    values = {pair.key: float(pair.value) for pair in status.values}
    assert (status.name, status.message, status.level) == ("/cam/image_raw", "wet", 1)
    assert (values["coverage"], values["coverage_top_left"], values["coverage_bottom_right"]) == (0.25, 1, 0)
    mask = messages["image_raw_mask", 0].data.reshape(48, 64)
    assert (
        np.array_equal(mask > 0, make_scene()[..., 0] < 128)
        and not messages["image_raw_mask", 10**8].data.any()
    )


def test_derain_bag_keeps_a_stream_for_each_camera(tmp_path, derain, patch_model):
    noise = np.random.default_rng(0).integers(0, 20, (12, 48, 64, 3), np.uint8)
    noise[..., 1] += 60  # the model takes a patch that is much more red than green as blocked
    frames = {"/wet/image": make_scene() + noise, "/dry/image": make_scene(wet=False) + noise}
    rows = [
        (topic, IMAGE, index * 10**7, serialize_image(frames[topic][index], stamp=1 + index / 30))
        for index in range(12)
        for topic in frames
    ]
    summary = derain(write_bag(tmp_path / "a", rows), "-o", tmp_path / "b", "--model", patch_model)
    assert (summary["frames"], summary["wet_frames"]) == (24, 12)
    output_rows = read_bag(tmp_path / "b")[0]
    for name, state in (("wet", "wet"), ("dry", "clear")):
        images = [deserialize_row(row).data for row in select_topic(output_rows, f"/{name}/derained/image")]
        expected_images = [compute_patch_output(rgb).ravel() for rgb in frames[f"/{name}/image"]]
        assert np.array_equal(images, expected_images)
        reports = map(deserialize_row, select_topic(output_rows, f"/{name}/derained/lens_state"))
        assert [report.status[0].message for report in reports] == [state] * 12


def test_derain_bag_monitor_mode_changes_no_frame(tmp_path, derain):
    derain(write_bag(tmp_path / "a", make_drive_rows()), "-o", tmp_path / "b", "--mode", "monitor")
    rows = read_bag(tmp_path / "b")[0]
    frames, outputs = (select_topic(rows, topic) for topic in ("/cam/image_raw", "/cam/derained/image_raw"))
    assert [row[2:] for row in outputs] == [row[2:] for row in frames]
    assert deserialize_row(select_topic(rows, "/cam/derained/lens_state")[0]).status[0].message == "wet"


def test_derain_bag_keeps_brightness_of_16_bit_bayer_stable(tmp_path, derain):
    mosaics = np.full((8, 48, 64), 200 * 16, "<u2")
    mosaics[4, 20, 20] = 65535
    mosaics[6] //= 8
    rows = [
        ("/image", IMAGE, time, serialize_image(each, "bayer_rggb16")) for time, each in enumerate(mosaics)
    ]
    derain(write_bag(tmp_path / "a", rows), "-o", tmp_path / "b", "--mode", "monitor")
    levels = [np.median(deserialize_row(row).data) for row in list_derained_images(tmp_path / "b")]
    assert levels == [199] * 6 + [25, 199]


@pytest.mark.parametrize("compression", ["NONE", "FILE", "MESSAGE"])
@pytest.mark.parametrize("storage", ["sqlite3", "mcap"])
def test_derain_bag_joins_split_files_in_order(tmp_path, derain, storage, compression):
    bag, names = tmp_path / "a", []
    bag.mkdir()
    for index in range(11):
        split = write_bag(tmp_path / f"a_{index}", make_drive_rows(1, start=index), storage, compression)
        names += [file.name for file in split.glob("a_*")]
        shutil.copytree(split, bag, dirs_exist_ok=True)
    edit_metadata(bag, lambda metadata: metadata.update(relative_file_paths=names))
    source_contents = read_files(bag)
    derain(bag, "-o", tmp_path / "b")
    assert_derained_drive(read_bag(tmp_path / "b")[0], 11)
    assert read_files(bag) == source_contents
    assert len(read_files(tmp_path / "b")) == 2
    mode = "''" if compression == "NONE" else compression.lower()
    assert f"compression_mode: {mode}" in (tmp_path / "b" / "metadata.yaml").read_text()

    (bag / names[3]).unlink()
    derain(bag, "-o", tmp_path / "c", status=1)
    assert "a_3" in derain.stderr and "missing" in derain.stderr


def test_derain_bag_reads_humble_bag_with_custom_type(tmp_path, derain):
    bag = write_bag(tmp_path / "a", make_drive_rows())
    with closing(sqlite3.connect(bag / "a.db3")) as database:
        database.executescript(
            "DROP TABLE message_definitions; DROP TABLE metadata; UPDATE schema SET schema_version = 3;"
            "ALTER TABLE topics DROP COLUMN type_description_hash;"
            "UPDATE topics SET type = 'fleet/msg/Wiper' WHERE name = '/log';"
        )

    def convert_to_humble(metadata):
        metadata["version"] = 5
        for entry in metadata["topics_with_message_count"]:
            del entry["topic_metadata"]["type_description_hash"]
            if entry["topic_metadata"]["name"] == "/log":
                entry["topic_metadata"]["type"] = "fleet/msg/Wiper"

    edit_metadata(bag, convert_to_humble)
    derain(bag, "-o", tmp_path / "b")
    (source_rows, source_topics), (rows, topics) = read_bag(bag), read_bag(tmp_path / "b")
    assert select_source_rows(rows) == source_rows
    assert [row[1] for row in select_topic(rows, "/log")] == ["fleet/msg/Wiper"] * 4
    assert topics["/log"] == source_topics["/log"]
    assert select_topic(rows, "/cam/derained/image_raw")[0][3] == serialize_image(
        compute_toy_output(make_scene())
    )
    with AnyReader([tmp_path / "b"], default_typestore=ROS2) as reader:
        assert IMAGE in reader.typestore.types


@pytest.mark.parametrize(("storage", "suffix"), [("sqlite3", ".db3"), ("mcap", ".mcap")])
def test_derain_bag_reads_storage_file_without_metadata(tmp_path, derain, storage, suffix):
    bag = write_bag(tmp_path / "a_0", make_drive_rows(), storage, "MESSAGE").rename(tmp_path / "a")
    (bag / "metadata.yaml").unlink()
    for source, target in [(bag, "b"), (bag / f"a_0{suffix}", "c"), (bag / f"a_0{suffix}", f"d{suffix}")]:
        derain(source, "-o", tmp_path / target)
        assert_derained_drive(read_bag(tmp_path / target)[0])
    assert (tmp_path / f"d{suffix}").is_file()


def test_derain_bag_reads_only_listed_storage_files(tmp_path, derain):
    bag = write_bag(tmp_path / "a", make_drive_rows(), "mcap")
    shutil.copy(bag / "a.mcap", bag / "a_backup.mcap")
    derain(bag, "-o", tmp_path / "b")
    assert_derained_drive(read_bag(tmp_path / "b")[0])
    assert sorted(read_files(tmp_path / "b")) == ["b.mcap", "metadata.yaml"]
    assert "a_backup.mcap is not one of the bag's storage files" in derain.stderr


def test_derain_bag_accepts_uri_characters_in_paths(tmp_path, derain):
    source = write_bag(tmp_path / "a", make_drive_rows()).rename(tmp_path / "run #1 100%41?")
    derain(source, "-o", tmp_path / "out #2" / "b")
    assert_derained_drive(read_bag((tmp_path / "out #2" / "b").rename(tmp_path / "b"))[0])
    assert len(read_files(tmp_path)) == 4


@pytest.mark.parametrize(
    "options",
    [
        {"profile": ""},
        {"profile": "ros1", "message_encoding": "ros1"},
        {"use_chunking": False, "use_statistics": False, "index_types": IndexType.NONE},
        {"index_types": IndexType.CHUNK, "chunk_size": 1},
        {"repeat_channels": False, "repeat_schemas": False},
    ],
    ids=["empty profile", "ros1 profile", "fastwrite", "no message index", "no channels in summary"],
)
def test_derain_bag_reads_mcap_variants(tmp_path, derain, options):
    store = ROS1 if options.get("profile") == "ros1" else ROS2
    rows = list(make_drive_rows(4, store))
    rows.insert(0, rows.pop())  # out of order
    derain(write_mcap(tmp_path / "a.mcap", rows, **options), "-o", tmp_path / "b.mcap")
    assert_derained_drive(read_mcap(tmp_path / "b.mcap"), store=store)
    assert not derain.stderr


def test_derain_bag_accepts_short_type_names(tmp_path, derain):
    rows = [(topic, type_name.replace("/msg", ""), *rest) for topic, type_name, *rest in make_drive_rows(1)]
    derain(write_mcap(tmp_path / "a.mcap", rows), "-o", tmp_path / "b.mcap")
    rows = read_mcap(tmp_path / "b.mcap")
    assert select_topic(rows, "/cam/derained/camera_info")
    expected = "sensor_msgs/Image", 0, serialize_image(compute_toy_output(make_scene()))
    assert select_topic(rows, "/cam/derained/image_raw")[0][1:] == expected


def test_derain_bag_handles_realsense_trailer_and_mono16_depth(tmp_path, derain):
    color, depth = (f"/device_0/{name}_0/image/data" for name in ("sensor_1/Color", "sensor_0/Depth"))
    rows = [
        (depth, IMAGE, 1, serialize_image(np.full((8, 8), 900, "<u2"), "mono16", store=ROS1) + b"unit"),
        (color, IMAGE, 2, serialize_image(make_scene(), store=ROS1) + b"unit"),
    ]
    derain(write_bag(tmp_path / "a.bag", rows, "ros1"), "-o", tmp_path / "b.bag", "--replace")
    expected = serialize_image(compute_toy_output(make_scene()), store=ROS1) + b"unit"
    assert read_bag(tmp_path / "b.bag")[0] == [rows[0], (color, IMAGE, 2, expected)]


def test_derain_bag_finds_cameras_and_skips_numeric_images(tmp_path, derain):
    assert derain(write_bag(tmp_path / "a", make_fleet_rows()), "-o", tmp_path / "b")["frames"] == 3
    outputs = {row[0]: deserialize_row(row) for row in list_derained_images(tmp_path / "b")}
    assert list(outputs) == [
        "/front/derained/image/compressed",
        "/left/derained/image",
        "/rear/derained/image",
    ]
    front, left, rear = outputs.values()
    assert (left.encoding, rear.encoding) == ("bgr8", "mono16")
    for bgr in (cv2.imdecode(front.data, cv2.IMREAD_COLOR), left.data.reshape(48, 64, 3)):
        assert (
            np.median(np.abs(bgr[:20, :28, ::-1].astype(int) - compute_toy_output(make_scene())[:20, :28]))
            <= 1
        )


def test_derain_bag_gives_each_camera_of_a_namespace_its_own_topics(tmp_path, derain):
    rows = [
        ("/cam/left", IMAGE, 1, serialize_image(make_scene())),
        ("/cam/right", IMAGE, 1, serialize_image(make_scene())),
        ("/cam/right/compressed", COMPRESSED, 1, serialize_jpeg(make_scene())),
        ("/cam/right/compressedDepth", COMPRESSED, 1, serialize_compressed(b"", "")),
        ("/cam/depth", IMAGE, 1, serialize_image(np.zeros((4, 4), "<u2"), "16UC1")),
        ("/cam/depth/theora", "theora_image_transport/msg/Packet", 1, b"\0\1\0\0"),
        ("/cam/right/theora", "theora_image_transport/msg/Packet", 1, b"\0\1\0\0"),
    ]
    derain(write_mcap(tmp_path / "a.mcap", rows), "-o", tmp_path / "b.mcap", "--write-mask")
    names = [row[0].removeprefix("/cam/derained/") for row in read_mcap(tmp_path / "b.mcap")]
    suffixes = ("", "_mask", "_rain_coverage", "_lens_state")
    assert sorted(name for name in names if not name.startswith("/")) == sorted(
        ["left", "left_mask", "rain_coverage", "lens_state"]
        + [camera + suffix for camera in ("right", "right/compressed") for suffix in suffixes]
    )
    assert "theora" in derain.stderr


def test_derain_bag_topics_option_selects_cameras(tmp_path, derain):
    bag = write_bag(tmp_path / "a", make_fleet_rows())
    derain(bag, "-o", tmp_path / "b", "--topics", "left/image,/rear/image")
    topics = [row[0] for row in list_derained_images(tmp_path / "b")]
    assert topics == ["/left/derained/image", "/rear/derained/image"]
    derain(bag, "-o", tmp_path / "c", "--topics", "/left/image", "/lfet/image", status=1)
    assert "no camera /lfet/image" in derain.stderr and "/rear/image" in derain.stderr


def test_derain_bag_replace_keeps_topics_and_encodings(tmp_path, derain):
    source_rows = make_fleet_rows()
    derain(write_bag(tmp_path / "a", source_rows), "-o", tmp_path / "b", "--replace")
    rows, topics = read_bag(tmp_path / "b")
    assert topics == read_bag(tmp_path / "a")[1]
    assert [row[:3] for row in rows] == [row[:3] for row in source_rows]
    assert [row in source_rows for row in rows] == [False, False, False, True, True]
    before, after = deserialize_row(source_rows[1]), deserialize_row(rows[1])
    residual = (after.data.astype(int) - before.data).reshape(48, 64)
    assert after.encoding == "bayer_rggb8" and np.all(residual[:20, :28] == 10) and not residual[28:].any()

    derain(write_bag(tmp_path / "dry", make_fleet_rows(wet=False)), "-o", tmp_path / "c", "--replace")
    assert read_bag(tmp_path / "c")[0] == make_fleet_rows(wet=False)


def test_derain_bag_copies_and_counts_undecodable_frames(tmp_path, derain):
    frames = [
        serialize_image(make_scene())[:-99],
        serialize_image(make_scene(), "hsv8"),
        b"",
        serialize_image(make_scene()),
    ]
    bag = write_bag(tmp_path / "a", [("/image", IMAGE, time, data) for time, data in enumerate(frames)])
    summary = derain(bag, "-o", tmp_path / "b")
    assert (summary["frames"], summary["undecoded_frames"]) == (1, 3)
    assert "/image has frames that could not be decoded" in derain.stderr
    rows = read_bag(tmp_path / "b")[0]
    outputs = [row[3] for row in select_topic(rows, "/derained/image")]
    assert outputs == [*frames[:3], serialize_image(compute_toy_output(make_scene()))]
    states = [deserialize_row(row).status[0].message for row in select_topic(rows, "/derained/lens_state")]
    assert states == ["unknown", "unknown", "unknown", "wet"]
    assert math.isnan(deserialize_row(select_topic(rows, "/derained/rain_coverage")[0]).data)


@pytest.mark.parametrize(
    ("type_name", "data", "cause"),
    [
        (IMAGE, serialize_image(make_scene(), "hsv8"), "unknown encoding 'hsv8'"),
        (COMPRESSED, serialize_compressed(b"\x12\0\x0a\x0b", "av1"), "'av1' is corrupt, or its codec"),
        (COMPRESSED, serialize_compressed(b"\0\0\1\x41\x9a", "h264"), "no keyframe"),
        ("theora_image_transport/msg/Packet", b"\0\1\0\0", "theora_image_transport/msg/Packet serialized as"),
    ],
    ids=["encoding", "codec", "keyframe", "type"],
)
def test_derain_bag_fails_for_undecodable_camera(tmp_path, derain, type_name, data, cause):
    rows = [("/rear/image", type_name, time, data) for time in range(40)]
    derain(write_mcap(tmp_path / "a.mcap", rows), "-o", tmp_path / "b.mcap", status=1)
    assert "/rear/image has no frame" in derain.stderr and cause in derain.stderr
    assert not (tmp_path / "b.mcap").exists()

    source = write_mcap(tmp_path / "c.mcap", [*rows, *make_drive_rows()])
    assert cause in derain(source, "-o", tmp_path / "d.mcap", status=1)["failures"][0]["error"]
    output_rows = read_mcap(tmp_path / "d.mcap")
    assert [row for row in output_rows if row[0].startswith("/rear")] == rows
    assert_derained_drive([row for row in output_rows if not row[0].startswith("/rear")])


def test_derain_bag_rejects_existing_derained_topic(tmp_path, derain):
    derain(write_bag(tmp_path / "a", make_drive_rows()), "-o", tmp_path / "b")
    derain(tmp_path / "b", "-o", tmp_path / "c", status=1)
    assert "has /cam/derained/image_raw already" in derain.stderr


def test_render_comparison_video_has_a_row_for_each_camera(tmp_path, derain):
    rows = []
    for time in (0, 100, 350):
        rows.append(("/a/image", IMAGE, time * 10**6, serialize_image(make_scene())))
        rows.append(
            ("/b/image/compressed", COMPRESSED, (time + 7) * 10**6, serialize_jpeg(make_scene(21, 33)))
        )
    derain(write_bag(tmp_path / "a", rows), "-o", f"{tmp_path}/out/", "--compare")
    frames = read_video(tmp_path / "out" / "a.mp4")
    assert [frame.time for frame in frames] == pytest.approx([0, 0.1, 0.35])
    canvas = frames[0].to_ndarray(format="rgb24").astype(int)
    assert canvas.shape == (70, 192, 3)
    assert np.abs(canvas[:48, :128] - np.hstack([make_scene(), compute_toy_output(make_scene())])).mean() < 4
    assert canvas[:20, 130:156].mean() > 245 and canvas[28:44, 130:].mean() < 10
    assert np.abs(canvas[48:69, :33] - make_scene(21, 33)).mean() < 8


@pytest.mark.parametrize("storage", BAG_NAMES)
def test_derain_bag_indexes_unordered_messages(tmp_path, derain, storage):
    rng = np.random.default_rng(0)
    times = (np.arange(200) * 1001 + rng.integers(0, 80, 200) * 1000).tolist()
    rows = [(f"/t{rng.integers(3)}", STRING, time, b"\0\1" + rng.bytes(30_000)) for time in times]
    source = write_bag(tmp_path / BAG_NAMES[storage], rows, storage)
    derain(source, "-o", f"{tmp_path}/out/")
    assert read_bag(tmp_path / "out" / source.name)[0] == sorted(rows, key=lambda row: row[2])


@pytest.mark.parametrize("storage", BAG_NAMES)
def test_derain_bag_copies_empty_bag(tmp_path, derain, storage):
    source = write_bag(tmp_path / BAG_NAMES[storage], [], storage)
    assert derain(source, "-o", f"{tmp_path}/out/")["files"] == 1
    assert read_bag(tmp_path / "out" / source.name) == ([], {})
