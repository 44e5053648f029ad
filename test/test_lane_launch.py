"""The real lane launch file, where ROS's launch tools and a colcon build of this package are sourced."""

import os
import signal
import subprocess

import pytest
from lane_models import write_lane_model
from ros_support import harness, make_image_message

pytest.importorskip("launch_ros", reason="needs a ROS 2 install with launch_ros")
pytest.importorskip("cv_bridge", reason="needs cv_bridge")
if "derain_ros" not in os.environ.get("AMENT_PREFIX_PATH", ""):
    pytest.skip("needs `colcon build` and its install/setup.bash", allow_module_level=True)

from sensor_msgs.msg import Image
from visualization_msgs.msg import MarkerArray

from derain_ros.synthetic.scene import render


@pytest.mark.parametrize("uses_onnx_model", [False, True])
def test_lane_launch_starts_both_lane_nodes_in_namespace(tmp_path, toy_model, uses_onnx_model):
    command = ["ros2", "launch", "derain_ros", "lane_detection.launch.py", "namespace:=car"]
    command += [f"model_path:={toy_model}"]
    if uses_onnx_model:
        command += [f"lane_model:={write_lane_model(tmp_path / 'lanes.onnx')}", "lane_output:=paint"]
    frame = make_image_message(render(0, 360, 640))
    environment = {**os.environ, "ROS_LOG_DIR": str(tmp_path)}
    with harness.connect_client() as client, subprocess.Popen(command, env=environment) as launch:
        try:
            camera = client.create_publisher(Image, "/car/camera/image_raw")
            outputs = [
                client.collect_messages(MarkerArray, f"/car/lanes_{name}/lanes")
                for name in ("raw", "derained")
            ]
            client.wait_until(lambda: all(outputs), "lanes", lambda: camera.publish(frame))
        finally:
            launch.send_signal(signal.SIGINT)
    for messages in outputs:
        assert {("left", 0), ("right", 0)} <= {(marker.ns, marker.id) for marker in messages[0].markers}
