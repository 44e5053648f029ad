"""Frames arrive whatever the QoS and the discovery settings, and the diagnostic says why when they do not."""

import os
import re
import socket
import sys
from pathlib import Path
from types import SimpleNamespace
from xml.etree import ElementTree

import pytest
from ros_support import (
    ERROR,
    LONG_TIMEOUT_PARAMETERS,
    RecordingCamera,
    get_pixels,
    get_stamps,
    harness,
    make_wet_frame,
    run_node,
    set_header,
)

from derain_ros.ros import dds_profile

# isort: split
from rclpy.qos import DurabilityPolicy, QoSProfile
from sensor_msgs.msg import CameraInfo, Image
from std_msgs.msg import String

NAMESPACES = ["pair00", "pair01", "pair10", "pair11", "restart", "big0", "big1", "stock0", "stock1"]
NAMESPACES += ["typo", "text", "latch"]
WITHOUT_PROFILE = ["env", *(f"--unset={name}" for name in dds_profile.PROFILE_VARIABLES)]
# The 1×1 frames always arrive, and reveal the gaps in the sequence numbers.
CAMERA_DRIVER = """
import array, sys, time, rclpy.qos
from sensor_msgs.msg import Image
rclpy.init()
qos = 10 if sys.argv[2] == "reliable" else rclpy.qos.qos_profile_sensor_data
publisher = rclpy.create_node("driver").create_publisher(Image, sys.argv[1], qos)
frame = Image(height=1080, width=1920, encoding="rgb8", step=5760, data=array.array("B", bytes(1080 * 5760)))
while True:
    publisher.publish(frame)
    time.sleep(0.3)
    publisher.publish(Image(height=1, width=1, encoding="mono8", step=1, data=b"0"))
    time.sleep(0.1)
"""
SUBSCRIBING_DRIVER = """
import sys, rclpy
from sensor_msgs.msg import Image
rclpy.init()
node = rclpy.create_node("driver")
publisher = node.create_publisher(Image, "/camera/image_raw", 10)
frame = Image(height=1, width=1, encoding="mono8", step=1, data=b"0")
node.create_timer(0.1, lambda: publisher.publish(frame))
node.create_subscription(Image, "/camera/derained/image_raw", lambda _: sys.exit(0), 10)
rclpy.spin(node)
"""


@pytest.fixture(scope="module")
def client(patch_model):
    parameters = {"input_topics": [f"/{name}/image_raw" for name in NAMESPACES], "model_path": patch_model}
    with run_node(parameters | LONG_TIMEOUT_PARAMETERS) as (client, _):
        yield client


def start_driver(topic, reliability, *variables):
    return harness.NodeProcess(
        command=[*WITHOUT_PROFILE, *variables, sys.executable, "-c", CAMERA_DRIVER, topic, reliability]
    )


def count_full_hd(frames):
    return sum(frame.height == 1080 for frame in frames)


@pytest.mark.parametrize("camera_reliable", [False, True])
@pytest.mark.parametrize("subscriber_reliable", [False, True])
def test_frames_flow_in_each_reliability_pairing(client, camera_reliable, subscriber_reliable):
    topic = f"/pair{camera_reliable:d}{subscriber_reliable:d}/image_raw"
    camera = RecordingCamera(client, topic, camera_reliable, subscriber_reliable=subscriber_reliable)
    assert camera.wait_until_ready().is_deraining()


def test_subscription_follows_restarted_publisher(client):
    camera = RecordingCamera(client, "/restart/image_raw")
    for reliable, expected in [(False, "best_effort"), (True, "reliable")]:
        client.node.destroy_publisher(camera.publisher)
        camera.publisher = client.create_publisher(Image, camera.topic, reliable)
        client.wait_for_status(
            camera.topic, lambda status, name=expected: status["input_reliability"] == name
        )
        assert camera.wait_until_ready().is_deraining()


def test_explicit_reliability_overrides_matching(patch_model):
    with run_node({"model_path": patch_model, "input_reliability": "reliable"}) as (client, _):
        camera = RecordingCamera(client, reliable=False)
        assert camera.wait_for_message("set input_reliability to auto")["input_reliability"] == "reliable"
        assert not camera.outputs


@pytest.mark.parametrize("reliable", [False, True])
def test_profile_delivers_every_full_hd_frame(client, reliable):
    frame = make_wet_frame(0, 1080, 1920)
    camera = RecordingCamera(client, f"/big{reliable:d}/image_raw", reliable, rate=30)
    camera.wait_until_ready(frame)
    for _ in range(8):
        assert (get_pixels(camera.send_and_wait(frame)) == frame + 10).all()
    assert len(camera.outputs) == 8


def test_reliable_full_hd_frames_arrive_without_profile(client):
    frames = client.collect_messages(Image, "/stock1/derained/image_raw")
    with start_driver("/stock1/image_raw", "reliable"):
        assert client.wait_until(lambda: count_full_hd(frames) > 1)


def test_diagnostic_advice_fixes_loss_of_best_effort_frames(client):
    topic, frames = "/stock0/image_raw", client.collect_messages(Image, "/stock0/derained/image_raw")
    with start_driver(topic, "best_effort"):
        status = client.wait_for_status(topic, lambda status: "frames lost on the way" in status["message"])
    assert status["input_reliability"] == "best_effort"
    variable = re.search(r"FAST\w+=\S+", status["message"])[0]
    is_fast_dds_3 = "libfastdds" in Path("/proc/self/maps").read_text()
    assert variable.startswith("FASTDDS_" if is_fast_dds_3 else "FASTRTPS_")
    with start_driver(topic, "best_effort", variable):
        client.wait_until(lambda: count_full_hd(frames[-8:]) == 4)  # every second frame, as sent


@pytest.mark.parametrize(
    ("rmw", "expected"),
    [("rmw_cyclonedds_cpp", "CYCLONEDDS_URI"), ("rmw_zenoh_cpp", "rmw_zenohd"), ("x", "x")],
)
def test_transport_advice_names_middleware_in_use(rmw, expected):
    advice = dds_profile.get_transport_advice(rmw)
    assert expected in advice and "PROFILES_FILE" not in advice


def test_no_publisher_diagnostic_lists_image_topics(client):
    client.create_publisher(Image, "/elsewhere/image_raw")
    status = client.wait_for_status("/typo/image_raw", lambda status: "/elsewhere/" in status["message"])
    assert status["level"] == ERROR and status["message"].startswith("no publisher")
    assert "derained" not in status["message"] and "/typo" not in status["message"]
    assert status["lens_state"] == "unknown"


def test_diagnostic_names_silent_publisher_and_wrong_type(client):
    topic = "/text/image_raw"
    silent_publisher = client.create_publisher(Image, topic, reliable=False)
    status = client.wait_for_status(topic, lambda status: "no frames" in status["message"])
    assert "stock DDS" in status["message"]
    client.node.destroy_publisher(silent_publisher)
    client.create_publisher(String, topic)
    status = client.wait_for_status(topic, lambda status: "std_msgs/msg/String" in status["message"])
    assert status["level"] == ERROR


def test_latched_camera_info_is_published_with_every_image(client):
    latched = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
    info_publisher = client.node.create_publisher(CameraInfo, "/latch/camera_info", latched)
    info_publisher.publish(CameraInfo(width=12))
    infos = client.collect_messages(CameraInfo, "/latch/derained/camera_info")
    camera = RecordingCamera(client, "/latch/image_raw").wait_until_ready(other_outputs=[infos])
    info_publisher.publish(b"\0\1\0\0truncated")  # ignored
    stamps = [camera.send_and_wait().header.sec for _ in range(3)]
    client.wait_until(lambda: camera.sent_count in get_stamps(infos))
    assert infos[-3:] == [set_header(CameraInfo(width=12), sec, camera.topic, 0) for sec in stamps]


def test_profile_environment_yields_to_user_profile(monkeypatch):
    monkeypatch.setattr(os, "environ", {})
    assert {Path(path).name for path in dds_profile.get_profile_environment().values()} == {"fastdds.xml"}
    os.environ["FASTDDS_DEFAULT_PROFILES_FILE"] = "custom.xml"
    dds_profile.configure_process()
    dds_profile.enlarge_segment()
    assert os.environ == {"FASTDDS_DEFAULT_PROFILES_FILE": "custom.xml"}


@pytest.mark.parametrize(("free_mib", "expected"), [(64, "fastdds.xml"), (4096, "fastdds_large.xml")])
def test_enlarge_segment_needs_free_shared_memory(monkeypatch, free_mib, expected):
    monkeypatch.setattr(os, "environ", {})
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=free_mib << 20))
    dds_profile.configure_process()
    dds_profile.enlarge_segment()
    assert {Path(path).name for path in os.environ.values()} == {expected}


@pytest.mark.skipif(
    [name for _, name in socket.if_nameindex()] != ["lo"],
    reason="some distributions ignore these variables, so this needs a network namespace with only loopback",
)
@pytest.mark.parametrize("variable", ["ROS_LOCALHOST_ONLY=1", "ROS_AUTOMATIC_DISCOVERY_RANGE=LOCALHOST"])
def test_stock_driver_discovers_node_whether_or_not_ros_honors_localhost_variable(patch_model, variable):
    prefix = [
        *WITHOUT_PROFILE,
        "--unset=ROS_AUTOMATIC_DISCOVERY_RANGE",
        "--unset=ROS_LOCALHOST_ONLY",
        variable,
    ]
    with (
        harness.NodeProcess({"model_path": patch_model}, command=[*prefix, *harness.DERAIN_NODE]),
        harness.NodeProcess(command=[*prefix, sys.executable, "-c", SUBSCRIBING_DRIVER]) as driver,
    ):
        assert driver.process.wait(harness.WAIT_TIMEOUT_S) == 0


@pytest.mark.parametrize("name", ["fastdds.xml", "fastdds_localhost.xml", "fastdds_large.xml"])
def test_profile_adds_no_network_transport_and_removes_none(name):
    profile = ElementTree.parse(dds_profile.find_config_file(name))
    assert [element.text for element in profile.iterfind(".//{*}transport_descriptor/{*}type")] == ["SHM"]
    assert profile.findtext(".//{*}useBuiltinTransports") == "true"
