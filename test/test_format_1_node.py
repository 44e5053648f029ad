"""A parameter file of release 65d1287 configures the node as it did in that release."""

import cv2
import yaml
from ros_support import RecordingCamera, get_pixels, run_node

from derain_ros.imaging.io import read_rgb


def test_node_applies_format_1_parameter_file(format_1):
    from rcl_interfaces.srv import GetParameters
    from rclpy.parameter import parameter_value_to_python

    expected = yaml.safe_load((format_1 / "parameters.yaml").read_text())["/**"]["ros__parameters"]
    wet = read_rgb(format_1 / "wet.png")
    with run_node({}, ["--params-file", "parameters.yaml"]) as (client, _):
        output = get_pixels(
            RecordingCamera(client, "/front/image_raw").wait_until_ready(wet).send_and_wait(wet)
        )
        service = client.node.create_client(GetParameters, "/derain_node/get_parameters")
        client.wait_until(service.service_is_ready)
        response = service.call_async(GetParameters.Request(names=list(expected)))
        client.wait_until(response.done)
    assert list(map(parameter_value_to_python, response.result().values)) == list(expected.values())
    assert cv2.PSNR(output, read_rgb(format_1 / "expected/image.png")) > 60
