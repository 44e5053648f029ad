"""Frames pass through whenever inference is unavailable, and one camera's fault affects no other."""

import signal
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
from ros_support import (
    ERROR,
    LONG_TIMEOUT_PARAMETERS,
    WARN,
    RecordingCamera,
    encode_video,
    get_faulty_node_command,
    get_pixels,
    get_stamps,
    harness,
    make_dry_frame,
    make_wet_frame,
    run_node,
    set_header,
    set_parameter,
)

# isort: split
from sensor_msgs.msg import CameraInfo, Image

TOPICS = ["/camera/image_raw", "/other/image_raw", "/dry/image_raw", "/video/image_raw/compressed"]
STOPPED_SUBSCRIBER = """
import os, signal, sys, rclpy
from sensor_msgs.msg import Image
rclpy.init()
node = rclpy.create_node("stopped")
node.create_subscription(Image, sys.argv[1], lambda _: os.kill(os.getpid(), signal.SIGSTOP), 1)
rclpy.spin(node)
"""


@pytest.fixture
def start_node(patch_model, tmp_path):
    def start_node(**parameters):
        parameters = {"model_path": patch_model, **LONG_TIMEOUT_PARAMETERS, **parameters}
        return run_node(parameters, command=get_faulty_node_command(tmp_path))

    return start_node


@pytest.fixture(scope="module")
def shared_node(patch_model, tmp_path_factory):
    directory = tmp_path_factory.mktemp("faults")
    parameters = {"model_path": patch_model, "input_topics": TOPICS, **LONG_TIMEOUT_PARAMETERS}
    with run_node(parameters, command=get_faulty_node_command(directory)) as (client, _):
        yield client, directory, RecordingCamera(client), RecordingCamera(client, TOPICS[1], width=32)


@pytest.fixture
def client(shared_node):
    return shared_node[0]


@pytest.fixture
def faults(shared_node):
    """The shared node's fault directory, which is emptied after each test."""
    yield shared_node[1]
    for path in shared_node[1].iterdir():
        path.unlink(missing_ok=True)
    set_parameter(shared_node[0], "timeout_ms", LONG_TIMEOUT_PARAMETERS["timeout_ms"])


@pytest.fixture
def camera(shared_node, faults):
    return shared_node[2].wait_until_ready()


@pytest.fixture
def other_camera(shared_node, faults):
    return shared_node[3].wait_until_ready()


def get_dropped_count(camera):
    return int(camera.client.wait_for_status(camera.topic)["dropped_frames"])


def test_node_passes_through_until_model_loads_and_compiles(start_node, tmp_path):
    for fault in ("load", "fail_load", "compile", "nvidia0"):
        (tmp_path / fault).touch()
    with start_node() as (client, _):
        masks = client.collect_messages(Image, "/camera/derained/image_raw_mask")
        camera = RecordingCamera(client).wait_until_ready(needs_inference=False)
        assert camera.is_passing_through()
        status = camera.wait_for_message("passing through: the model is loading")
        assert (status["level"], status["lens_state"], status["backend"]) == (WARN, "unknown", "none")
        (tmp_path / "load").unlink()
        assert camera.wait_for_message("the model did not load (injected)")["level"] == ERROR
        assert camera.is_passing_through()
        (tmp_path / "fail_load").unlink()
        status = camera.wait_for_message("passing through: the model is being compiled for 24×16")
        assert status["level"] == WARN
        assert ("on the CPU although there is a GPU: " in status["message"]) == (
            status["backend"] != "tensorrt"
        )
        assert camera.is_passing_through()
        assert not masks
        (tmp_path / "compile").unlink()
        assert camera.wait_until_ready().is_deraining()


def test_node_survives_truncated_model_and_loads_its_replacement(start_node, patch_model, tmp_path):
    model_path, content = tmp_path / "model.onnx", patch_model.read_bytes()
    for path in (model_path, tmp_path / "model.int8.onnx"):
        path.write_bytes(content[: len(content) // 2])
    with start_node(model_path=model_path) as (client, _):
        camera = RecordingCamera(client).wait_until_ready(needs_inference=False)
        assert camera.wait_for_message("is corrupt")["level"] == ERROR
        assert camera.is_passing_through()
        model_path.write_bytes(content)  # the INT8 variant stays truncated
        assert camera.wait_until_ready().is_deraining()


def test_failed_inference_or_compile_passes_through_one_camera(camera, other_camera, faults):
    (faults / "fail").write_text("24")
    assert camera.is_passing_through() and other_camera.is_deraining()
    assert camera.wait_for_message("passing through: inference failed (injected)")["level"] == ERROR
    (faults / "fail").rename(faults / "fail_compile")
    assert camera.wait_for_message("did not compile (injected)", make_wet_frame(0, 40))["level"] == ERROR
    assert other_camera.is_deraining()
    (faults / "fail_compile").unlink()
    assert camera.wait_until_ready().is_deraining()


@pytest.mark.parametrize("fault", ["stall", "compile"])
def test_hanging_camera_does_not_delay_another(camera, other_camera, faults, fault):
    (faults / fault).write_text("56")
    camera.send(make_wet_frame(0, 16 if fault == "stall" else 24, 56))
    camera.client.wait_until((faults / "hanging").exists)
    assert all(other_camera.is_deraining() for _ in range(5))
    assert not camera.outputs  # its frame is still waiting
    (faults / fault).unlink()
    camera.wait_for_output()


def test_stopped_subscriber_delays_no_camera(client, camera, other_camera):
    frame = make_wet_frame(0, 480, 640)
    camera.wait_until_ready(frame)
    command = [sys.executable, "-c", STOPPED_SUBSCRIBER, camera.names.image]
    with harness.NodeProcess(command=command) as subscriber:
        try:
            stat = f"/proc/{subscriber.process.pid}/stat"
            client.wait_until(lambda: ") T " in Path(stat).read_text(), repeat=lambda: camera.send(frame))
            for _ in range(60):  # more than the writer's history and the shared-memory segment hold
                camera.send_and_wait(frame)
                assert other_camera.is_deraining()
        finally:
            subscriber.process.terminate()
            subscriber.process.send_signal(signal.SIGCONT)


def test_stall_passes_through_and_discards_late_result(client, camera, faults):
    (faults / "stall").touch()
    assert set_parameter(client, "timeout_ms", 300).successful
    assert camera.is_passing_through()  # the frame whose inference hangs
    assert camera.wait_for_message("passing through: inference has stalled")["level"] == ERROR
    assert set_parameter(client, "timeout_ms", 60_000).successful
    assert camera.is_passing_through()  # at once, without a second timeout
    (faults / "stall").unlink()
    client.wait_until(lambda: camera.get_residual(camera.outputs[-1]) == {10}, repeat=camera.send)
    assert get_stamps(camera.outputs) == sorted(set(get_stamps(camera.outputs)))


def test_video_decoder_sees_dropped_packets_during_stall(client, faults):
    scene = cv2.resize(make_wet_frame(0, 8, 8), (64, 64))
    frames = [np.roll(scene, 5 * index, axis=1) for index in range(8)]
    packets = encode_video("libx264", frames)
    camera = RecordingCamera(client, TOPICS[3]).wait_until_ready(packets[0])
    dropped_count = get_dropped_count(camera)
    (faults / "stall").touch()
    camera.send(packets[0])
    client.wait_until((faults / "hanging").exists)
    for packet in packets[1:5]:
        camera.send(packet)
    client.wait_until(lambda: get_dropped_count(camera) == dropped_count + 3)
    set_parameter(client, "timeout_ms", 1)
    assert cv2.PSNR(get_pixels(camera.wait_for_output()), frames[4]) > 33
    assert cv2.PSNR(get_pixels(camera.send_and_wait(packets[5])), frames[5]) > 33


def test_enabled_parameter_switches_pass_through(client, camera):
    assert set_parameter(client, "enabled", False).successful
    try:
        assert camera.is_passing_through()
        status = camera.wait_for_message("passing through: the enabled parameter is false")
        assert (status["level"], status["lens_state"]) == (WARN, "unknown")
    finally:
        assert set_parameter(client, "enabled", True).successful
    assert camera.wait_until_ready().is_deraining()


def test_slow_inference_gets_newest_frame_and_each_image_has_its_info(client, camera, faults):
    info_publisher = client.create_publisher(CameraInfo, "/camera/camera_info")
    infos = client.collect_messages(CameraInfo, camera.names.info)

    def send_frame():
        camera.send()
        info_publisher.publish(
            set_header(CameraInfo(binning_x=camera.sent_count), camera.sent_count, nanosec=0)
        )

    client.wait_until(lambda: infos, repeat=send_frame)
    (faults / "slow").touch()
    status = client.wait_for_status(
        camera.topic, lambda status: "slower than" in status["message"], repeat=send_frame, period=1 / 30
    )
    assert int(status["dropped_frames"]) > 0
    camera.wait_for_output()

    camera.outputs.clear()
    (faults / "stall").touch()
    send_frame()
    client.wait_until((faults / "hanging").exists)
    stalled_stamp, dropped_count = camera.sent_count, get_dropped_count(camera)
    client.wait_until(lambda: camera.sent_count == stalled_stamp + 4, repeat=send_frame)
    client.wait_until(lambda: get_dropped_count(camera) == dropped_count + 3)
    (faults / "stall").unlink()
    camera.wait_for_output()
    expected_stamps = [stalled_stamp, stalled_stamp + 4]
    assert get_stamps(camera.outputs) == expected_stamps
    client.wait_until(lambda: camera.sent_count in get_stamps(infos))
    assert get_stamps(infos[-2:]) == [info.binning_x for info in infos[-2:]] == expected_stamps
    assert infos[-1].header.frame_id == camera.topic


def test_dry_camera_is_forwarded_with_few_inferences(client, faults):
    camera = RecordingCamera(client, TOPICS[2], rate=30).wait_until_ready(make_dry_frame())
    (faults / "calls").write_text("")
    for seed in range(60):
        assert np.array_equal(get_pixels(camera.send_and_wait(make_dry_frame(seed))), make_dry_frame(seed))
    assert 0 < len((faults / "calls").read_text()) <= 15
    assert any(camera.get_residual(camera.send_and_wait()) != {0} for _ in range(15))  # rain within 0.5 s


@pytest.mark.parametrize(
    ("fault", "signal_number"), [("none", signal.SIGINT), ("load", signal.SIGTERM), ("stall", signal.SIGINT)]
)
def test_signal_gives_clean_exit(start_node, tmp_path, fault, signal_number):
    (tmp_path / fault).touch()
    with start_node() as (client, node):
        camera = RecordingCamera(client)
        client.wait_until(
            lambda: "ready on" in node.output if fault == "none" else (tmp_path / "hanging").exists(),
            repeat=camera.send,
        )
        assert node.stop(signal_number) == 0
        assert "Traceback" not in node.output
