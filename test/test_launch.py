"""The real launch files, where ROS's launch tools and a colcon build of this package are sourced."""

import contextlib
import os
import re
import shutil
import signal
import subprocess

import pytest
from bag_support import make_drive_rows, read_bag, write_bag
from ros_support import RecordingCamera, get_parameters, harness, set_parameter

pytest.importorskip("launch_ros", reason="needs a ROS 2 install with launch_ros")
if (
    not shutil.which("ros2")
    or subprocess.run(["ros2", "pkg", "prefix", "derain_ros"], capture_output=True).returncode
):
    pytest.skip("needs `colcon build` and its install/setup.bash", allow_module_level=True)


@pytest.fixture
def launch(patch_model, tmp_path):
    log = tmp_path / "log"

    @contextlib.contextmanager
    def launch(*arguments, file="derain.launch.py"):
        command = ["ros2", "launch", "derain_ros", file, f"model_path:={patch_model}", *arguments]
        command.append("timeout_ms:=60000")
        environment = {**os.environ, "PYTHONUNBUFFERED": "1", "ROS_LOG_DIR": str(tmp_path)}
        with log.open("w") as output, harness.connect_client() as client:
            process = subprocess.Popen(command, stdout=output, stderr=output, env=environment)
            try:
                yield client, process, log
            finally:
                process.send_signal(signal.SIGINT)
                process.wait(harness.WAIT_TIMEOUT_S)
                print(log.read_text())

    return launch


def kill_node(log):
    os.kill(int(re.findall(r"process started with pid \[(\d+)\]", log.read_text())[-1]), signal.SIGKILL)


@pytest.mark.parametrize("topics", [["/front/image_raw"], ["/front/image_raw", "/rear/image_raw"]])
def test_launch_arguments_override_parameter_file(launch, tmp_path, topics):
    file = tmp_path / "custom.yaml"
    file.write_text("derain_node: {ros__parameters: {input_topics: [/unused], backend: onnxruntime}}")
    with launch(f"params_file:={file}", f"input_topics:={','.join(topics)}") as (client, _, _):
        for topic in topics:
            assert RecordingCamera(client, topic).wait_until_ready().is_deraining()
            assert client.wait_for_status(topic)["backend"] == "onnxruntime"


def test_launch_respawns_crashed_node_in_its_namespace(launch):
    with launch("namespace:=car") as (client, _, log):
        camera = RecordingCamera(client, "/car/camera/image_raw").wait_until_ready()
        for _ in range(2):
            kill_node(log)
            assert camera.wait_until_ready().is_deraining()


def test_launch_does_not_respawn_after_invalid_parameter(launch):
    with launch("model_path:=/no/such.onnx") as (_, process, log):
        process.wait(harness.WAIT_TIMEOUT_S)
        assert log.read_text().count("cannot read the model") == 1


def test_launch_respawn_keeps_run_time_parameters(launch):
    with launch("cameras.camera.sensitivity:=0.25") as (client, _, log):
        camera = RecordingCamera(client).wait_until_ready()
        assert set_parameter(client, "enabled", False).successful
        kill_node(log)
        client.wait_until(lambda: log.read_text().count("ready on") == 2)
        assert camera.wait_until_ready(needs_inference=False).is_passing_through()
        assert get_parameters(client, "cameras.camera.sensitivity") == [0.25]


def test_replay_launch_exits_with_status_of_replay(launch, tmp_path):
    bag, recording = write_bag(tmp_path / "drive", make_drive_rows(4)), tmp_path / "recording"
    for path, is_success in [(tmp_path / "missing", False), (bag, True)]:
        arguments = [f"bag:={path}", "input_topics:=/cam/image_raw", f"record:={recording}"]
        with launch(*arguments, file="replay.launch.py") as (_, process, _):
            assert (process.wait(harness.WAIT_TIMEOUT_S) == 0) == is_success
    log_times = [row[2] for row in read_bag(recording)[0] if row[0] == "/cam/derained/image_raw"]
    assert log_times == [index * 10**8 for index in range(4)]
