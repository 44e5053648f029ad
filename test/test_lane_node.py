"""The lane node, alone and behind the derain node, over real DDS."""

import sys
from contextlib import ExitStack

import cv2
import numpy as np
import pytest
import yaml
from lane_models import write_lane_model
from ros_support import get_pixels, make_image_message, make_message, run_node, set_header
from toy_models import compute_toy_output

pytest.importorskip("cv_bridge", reason="needs cv_bridge")

from rclpy.serialization import serialize_message
from rosbags.rosbag2 import Reader, Writer
from rosbags.typesys import Stores, get_typestore
from sensor_msgs.msg import CompressedImage, Image
from visualization_msgs.msg import Marker, MarkerArray

from derain_ros.lanes import ClassicalDetector, OnnxDetector, draw_lanes
from derain_ros.messages.types import IMAGE_TYPE
from derain_ros.ros.dds_profile import find_config_file
from derain_ros.ros.launch_topics import describe_lane_nodes
from derain_ros.ros.parameters import EXIT_CONFIG_ERROR
from derain_ros.synthetic import add_drops
from derain_ros.synthetic.scene import drive, render
from derain_ros.testing.harness import WAIT_TIMEOUT_S, NodeProcess

LANE_NODE = (sys.executable, "-m", "derain_ros.ros.lane_node")
HEIGHT, WIDTH = 360, 640
FRAME = render(0, HEIGHT, WIDTH)


def get_lines(message):
    """Pixels by side and rank, by the formula in the docs."""
    clear, *markers = message.markers
    assert clear.action == Marker.DELETEALL
    return {
        (marker.ns, marker.id): np.array([(p.x, p.y) for p in marker.points]) * WIDTH
        + (WIDTH / 2, HEIGHT / 2)
        for marker in markers
    }


def assert_same_lines(message, lanes):
    lines = get_lines(message)
    assert lanes.lines
    assert list(lines) == [(side, rank) for side, rank, _ in lanes.list_ranked_lines()]
    for side, rank, line in lanes.list_ranked_lines():
        assert lines[side, rank] == pytest.approx(line)


def find_by_stamp(messages, sec):
    headers = (m.markers[0].header if isinstance(m, MarkerArray) else m.header for m in messages)
    return next((m for m, header in zip(messages, headers, strict=True) if header.stamp.sec == sec), None)


def send_and_wait(client, camera, message, outputs):
    sec = message.header.stamp.sec
    return client.wait_until(lambda: find_by_stamp(outputs, sec), "lanes", lambda: camera.publish(message))


def test_lane_nodes_follow_raw_and_derained_topics_of_replayed_bag(tmp_path, toy_model):
    frames = [add_drops(dry, np.random.default_rng(0))[0] for dry in drive(4, HEIGHT, WIDTH, fps=5)]
    with Writer(tmp_path / "bag", version=8) as bag:
        topic = bag.add_connection("/front/image_raw", IMAGE_TYPE, typestore=get_typestore(Stores.ROS2_JAZZY))
        for sec, frame in enumerate(frames):
            bag.write(topic, sec * 10**9, serialize_message(make_image_message(frame, sec=sec)))
    displays = yaml.safe_load(find_config_file("lanes.rviz").read_text())["Visualization Manager"]["Displays"]
    types = {"Image": Image, "MarkerArray": MarkerArray}

    parameters = {"input_topics": ["/front/image_raw"], "model_path": toy_model, "timeout_ms": 600_000}
    with run_node(parameters) as (client, _), ExitStack() as nodes, Reader(tmp_path / "bag") as bag:
        for node in describe_lane_nodes({"input_topics": "/front/image_raw,/rear/image_raw"}):
            rules = [("__node", node["name"]), *node["remappings"]]
            arguments = [word for rule in rules for word in ("-r", ":=".join(rule))]
            client.monitored_processes.append(
                nodes.enter_context(NodeProcess(*node["parameters"], arguments, LANE_NODE))
            )
        displayed = {
            d["Name"]: client.collect_messages(types[d["Class"].split("/")[1]], d["Topic"]["Value"])
            for d in displays
        }
        camera = client.create_publisher(Image, "/front/image_raw")
        masks = client.collect_messages(
            Image, "/front/derained/image_raw_mask"
        )  # none until the model has loaded
        client.wait_until(
            lambda: masks, "the model", lambda: camera.publish(make_image_message(FRAME, sec=99))
        )
        for sec, (_, _, data) in enumerate(bag.messages()):
            client.wait_until(
                lambda sec=sec: all(find_by_stamp(messages, sec) for messages in displayed.values()),
                f"frame {sec}",
                lambda data=data: camera.publish(bytes(data)),
            )

    for sec, wet in enumerate(frames):
        for name, rgb in (("Raw", wet), ("Derained", compute_toy_output(wet))):
            lanes = ClassicalDetector()(rgb)
            assert_same_lines(find_by_stamp(displayed[f"{name} lanes"], sec), lanes)
            overlay = find_by_stamp(displayed[name], sec)
            assert np.array_equal(get_pixels(overlay), draw_lanes(rgb, lanes))
            assert overlay.header == set_header(Image(), sec).header


def test_lane_node_accepts_each_encoding_and_skips_malformed_frame():
    gray = cv2.cvtColor(FRAME, cv2.COLOR_RGB2GRAY)
    frames_by_encoding = {
        "bgr8": FRAME[..., ::-1],
        "mono8": gray,
        "mono16": gray * np.uint16(257),
        "bayer_rggb8": gray,
        "yuv422": np.dstack([np.full_like(gray, 128), gray]),
    }
    expected = ClassicalDetector()(FRAME)
    with run_node(command=LANE_NODE) as (client, node):
        outputs = client.collect_messages(MarkerArray, "/lane_node/lanes")
        camera = client.create_publisher(Image, "/image", reliable=False)
        for malformed in (Image(encoding="rgb8"), Image(height=9, width=9, step=27, encoding="rgb8")):
            client.wait_until(
                lambda: "skipping a frame" in node.output,
                repeat=lambda malformed=malformed: camera.publish(malformed),
            )
            camera.publish(malformed)
        for sec, (encoding, pixels) in enumerate(frames_by_encoding.items()):
            lines = get_lines(
                send_and_wait(client, camera, make_image_message(pixels, encoding, sec), outputs)
            )
            assert lines["left", 0] == pytest.approx(expected.left[0], abs=6), encoding
            assert lines["right", 0] == pytest.approx(expected.right[0], abs=6), encoding
        assert node.stop() == 0


def test_lane_node_runs_onnx_model_on_compressed_topic(tmp_path):
    model = write_lane_model(tmp_path / "lanes.onnx")
    png = cv2.imencode(".png", FRAME[..., ::-1])[1]
    with run_node({"model_path": model, "model_output": "paint"}, command=LANE_NODE) as (client, _):
        outputs = client.collect_messages(MarkerArray, "/lane_node/lanes")
        message = make_message(CompressedImage, {"format": "png", "data": png})
        output = send_and_wait(client, client.create_publisher(CompressedImage, "/image"), message, outputs)
    assert_same_lines(output, OnnxDetector(model, "paint")(FRAME))


def test_lane_node_exits_with_one_line_for_missing_model():
    with NodeProcess({"model_path": "absent.onnx"}, command=LANE_NODE) as node:
        assert node.process.wait(WAIT_TIMEOUT_S) == EXIT_CONFIG_ERROR
        assert node.output.splitlines() == [
            "lane_node: cannot read the lane model absent.onnx: No such file or directory"
        ]


def test_describe_lane_nodes_passes_topics_and_model_to_both_nodes():
    raw, derained = describe_lane_nodes({"input_topics": "cam/image/compressed", "lane_model": "m.onnx"})
    assert raw["remappings"] == [("image", "cam/image/compressed")]
    assert derained["remappings"] == [("image", "cam/derained/image")]
    assert raw["parameters"][0]["model_path"] == derained["parameters"][0]["model_path"] == "m.onnx"
