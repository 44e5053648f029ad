"""Bags played through the node by `replay_node`, and the node's agreement with `derain run`."""

import signal
from collections import defaultdict

import cv2
import numpy as np
import pytest
from camera_frames import make_compressed_frame, make_raw_frame
from ros_support import (
    LONG_TIMEOUT_PARAMETERS,
    RecordingCamera,
    encode_video,
    get_faulty_node_command,
    get_pixels,
    harness,
    make_dry_frame,
    make_image_message,
    make_message,
    make_wet_frame,
    run_node,
    set_header,
)
from rosbags.highlevel import AnyReader
from rosbags.rosbag2 import StoragePlugin, Writer
from rosbags.typesys import Stores, get_typestore

from derain_ros import Derainer
from derain_ros.imaging.io import read_rgb
from derain_ros.messages.decoder import decode_image, is_depth
from derain_ros.messages.encoder import encode_raw
from derain_ros.messages.topics import derive_topic_names
from derain_ros.ros.subscription import get_type_name

# isort: split
from rclpy.serialization import serialize_message
from rosgraph_msgs.msg import Clock
from sensor_msgs.msg import CameraInfo, CompressedImage, Image
from std_msgs.msg import String

TYPESTORE = get_typestore(Stores.ROS2_JAZZY)
START_TIME, FRAME_PERIOD = 1_700_000_000 * 10**9, 10**8  # nanoseconds


def write_bag(path, records, storage=StoragePlugin.MCAP):
    """A record is a topic, a type name, a log time and CDR bytes."""
    with Writer(path, version=9, storage_plugin=storage) as bag:
        type_names = {topic: type_name for topic, type_name, _, _ in records}
        connections = {
            topic: bag.add_connection(topic, name, typestore=TYPESTORE) for topic, name in type_names.items()
        }
        for topic, _, log_time, serialized in records:
            bag.write(connections[topic], log_time, serialized)
    return path


def make_records(messages_by_topic):
    """Stamp each topic's messages at 10 Hz, and interleave the topics."""
    records = []
    for topic, messages in messages_by_topic.items():
        for index, message in enumerate(messages):
            log_time = START_TIME + index * FRAME_PERIOD
            if hasattr(message, "header"):
                set_header(message, log_time // 10**9, topic, log_time % 10**9)
            records.append((topic, get_type_name(type(message)), log_time, serialize_message(message)))
    return sorted(records, key=lambda record: record[2])


def read_records(path):
    with AnyReader([path], default_typestore=TYPESTORE) as bag:
        return [
            (
                each.topic,
                each.msgtype,
                log_time,
                bytes(data if bag.is2 else TYPESTORE.ros1_to_cdr(data, each.msgtype)),
            )
            for each, log_time, data in bag.messages()
        ]


def read_messages(path):
    messages = defaultdict(list)
    for topic, type_name, _, serialized in read_records(path):
        messages[topic].append(TYPESTORE.deserialize_cdr(serialized, type_name))
    return messages


@pytest.fixture
def start_replay(patch_model, tmp_path):
    """Replay into tmp_path/recording, with tmp_path as the fault directory."""

    def start_replay(bag, topics, *arguments):
        command = [*get_faulty_node_command(tmp_path), str(bag), f"--record={tmp_path / 'recording'}"]
        return harness.NodeProcess(
            {"input_topics": topics, "model_path": patch_model, **LONG_TIMEOUT_PARAMETERS},
            command=[*command, "--delay=0", "--rate=1e12", *arguments],
            env={"NODE_MODULE": "derain_ros.replay.replay_node"},
        )

    return start_replay


def wait_for_exit(node):
    with node:
        return node.process.wait(harness.WAIT_TIMEOUT_S), node.output


@pytest.mark.parametrize("storage", [StoragePlugin.SQLITE3, StoragePlugin.MCAP])
def test_replay_records_every_frame_at_bag_time_despite_slow_inference(start_replay, tmp_path, storage):
    frames = [make_wet_frame(seed, 48, 64) for seed in range(8)]
    jpegs = [
        make_message(CompressedImage, vars(make_compressed_frame(rgb[:, :48], ".jpg", "jpeg")))
        for rgb in frames
    ]
    packets = encode_video(
        "libx264", [np.roll(frames[0][:32, :32], n, 1) for n in range(8)], has_b_frames=True
    )
    cameras = {
        "/front/image_raw": [make_image_message(rgb) for rgb in frames],
        "/rear/image/compressed": jpegs,
        "/roof/image/compressed": [make_message(CompressedImage, vars(packet)) for packet in packets],
    }
    infos = {"/front/camera_info": [CameraInfo(binning_x=index) for index in range(8)]}
    bag = write_bag(tmp_path / "bag", make_records(cameras | infos), storage)
    (tmp_path / "slow").write_text("64")
    exit_status, output = wait_for_exit(start_replay(bag, list(cameras)))
    assert exit_status == 0, output

    inputs, outputs = read_messages(bag), read_messages(tmp_path / "recording")
    for topic in cameras:
        names = derive_topic_names(topic)
        for name in (names.image, names.mask, names.lens_state):
            assert [each.header for each in outputs[name]] == [each.header for each in inputs[topic]], name
    for topic in list(cameras)[:2]:
        for wet, derained in zip(inputs[topic], outputs[derive_topic_names(topic).image], strict=True):
            assert np.array_equal(get_pixels(derained), get_pixels(wet) + 10)
    assert [(info.header, info.binning_x) for info in outputs["/front/derained/camera_info"]] == [
        (each.header, index) for index, each in enumerate(inputs["/front/image_raw"])
    ]
    assert [
        record[2]
        for record in read_records(tmp_path / "recording")
        if record[0] == "/front/derained/image_raw"
    ] == [START_TIME + index * FRAME_PERIOD for index in range(8)]


def test_replay_publishes_clock_and_other_topics_and_completes_recording_on_signal(start_replay, tmp_path):
    messages = {"/cam/image": [make_image_message(make_wet_frame()) for _ in range(2000)]}
    bag = write_bag(tmp_path / "bag", make_records(messages | {"/note": [String(data="a")] * 2000}))
    with harness.connect_client() as client, start_replay(bag, ["/cam/image"], "--rate=1") as node:
        client.monitored_processes.append(node)
        clocks, notes = client.collect_messages(Clock, "/clock"), client.collect_messages(String, "/note")
        client.wait_until(lambda: clocks and len(notes) > 3)
        assert node.stop(signal.SIGTERM) == 0
    assert 0 <= clocks[-1].clock.sec - START_TIME // 10**9 < 200
    assert 2 <= len(read_messages(tmp_path / "recording")["/cam/derained/image"]) < 2000


@pytest.mark.parametrize(
    ("bag_name", "topic", "fault", "cause"),
    [
        ("missing", "/cam/image", "none", "no bag at"),
        ("bag", "/typo/image", "none", "image topics are: /cam/image"),
        ("bag", "/cam/image", "fail_load", "the model did not load (injected)"),
        ("bag", "/cam/image", "fail", "1 of 1 frames of /cam/image were not derained"),
    ],
)
def test_replay_failure_gives_non_zero_status_and_cause(
    start_replay, tmp_path, bag_name, topic, fault, cause
):
    write_bag(tmp_path / "bag", make_records({"/cam/image": [make_image_message(make_wet_frame())]}))
    (tmp_path / fault).touch()
    exit_status, output = wait_for_exit(start_replay(tmp_path / bag_name, [topic]))
    assert exit_status > 0 and cause in output and "Traceback" not in output


def test_16_bit_stream_has_same_pixels_through_node_and_derain_run(
    start_replay, derain, patch_model, tmp_path
):
    def make_frame(index):
        """12-bit samples: dark at first, then a shower, with a hot pixel in one frame."""
        rgb = make_dry_frame(index, 48, 64).astype(np.uint16) * (4 if index < 3 else 16)
        if 8 <= index < 24:
            rgb[:24] //= 3
        if index == 15:
            rgb[30, 30] = 65535
        return rgb

    layouts = {"rgb16": np.s_[:], "mono16": np.s_[..., 0], "bayer_rggb16": np.s_[..., 0]}
    cameras = {
        f"/{encoding}/image": [
            make_message(Image, vars(make_raw_frame(make_frame(index)[planes], encoding)))
            for index in range(50)
        ]
        for encoding, planes in layouts.items()
    }
    bag = write_bag(tmp_path / "bag", make_records(cameras))
    assert wait_for_exit(start_replay(bag, list(cameras)))[0] == 0
    derain(bag, "-o", tmp_path / "offline", "--model", patch_model)
    from_node, from_run = read_messages(tmp_path / "recording"), read_messages(tmp_path / "offline")
    for topic in cameras:
        names = derive_topic_names(topic)
        assert {bool(mask.data.any()) for mask in from_node[names.mask]} == {False, True}
        for index, (a, b) in enumerate(zip(from_node[names.image], from_run[names.image], strict=True)):
            assert a.encoding == b.encoding and np.array_equal(get_pixels(a), get_pixels(b)), (topic, index)


def test_replay_derains_real_recordings(data, start_replay, patch_model, tmp_path):
    paths = [
        data / "bags/ros1/raw.bag",
        data / "bags/ros1/compressed.bag",
        *data.glob("bags/ros2/images.bag/*.db3"),
    ]
    records = [
        (f"/bag{index}/{topic.lstrip('/')}", type_name, number, serialized)
        for index, path in enumerate(paths)
        for number, (topic, type_name, _, serialized) in enumerate(read_records(path))
    ]
    bag = write_bag(tmp_path / "bag", records)
    inputs = {topic: each for topic, each in read_messages(bag).items() if not is_depth(each[0])}
    exit_status, output = wait_for_exit(start_replay(bag, list(inputs)))
    assert exit_status == 0 and len(inputs) >= 3, output
    outputs, derainer = read_messages(tmp_path / "recording"), Derainer(patch_model)
    for topic, messages in inputs.items():
        stream = derainer.open_stream()
        for wet, derained in zip(messages, outputs[derive_topic_names(topic).image], strict=True):
            decoded, stamp = decode_image(wet), wet.header.stamp
            result = stream.process(decoded.pixels, stamp.sec + stamp.nanosec / 1e9, order=decoded.order)
            assert (derained.header, derained.encoding) == (wet.header, decoded.encoding)
            assert np.array_equal(derained.data, encode_raw(decoded, result.image, result.bit_depth)["data"])


def test_node_improves_real_rain_by_3_db(data):
    def compute_luma_psnr(rgb, ground_truth):
        return cv2.PSNR(*(cv2.cvtColor(each, cv2.COLOR_RGB2GRAY) for each in (rgb, ground_truth)))

    scores = []
    with run_node(LONG_TIMEOUT_PARAMETERS) as (client, _):
        camera = RecordingCamera(client, rate=0.1).wait_until_ready()  # each frame is judged alone
        for path in sorted((data / "raindrop" / "test_a" / "rain").iterdir()):
            wet, ground_truth = read_rgb(path), read_rgb(path.parents[1] / "clean" / path.name)
            derained = get_pixels(camera.send_and_wait(wet))
            scores.append([compute_luma_psnr(rgb, ground_truth) for rgb in (wet, derained)])
    before, after = np.mean(scores, axis=0)
    print(f"{len(scores)} frames: {before:.2f} dB in, {after:.2f} dB out")
    assert after >= before + 3
