"""Real nodes over real DDS. Importing this skips the test module where ROS 2 is missing.

with run_node({"model_path": patch_model}) as (client, node):
    camera = RecordingCamera(client).wait_until_ready()
    assert camera.is_deraining()
"""

import array
import math
import sys
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import av
import numpy as np
import pytest

pytest.importorskip("rclpy", reason="needs ROS 2: source it, or pip install -r requirements-ros.txt")

from rcl_interfaces.srv import GetParameters, SetParameters
from rclpy.parameter import Parameter, parameter_value_to_python
from sensor_msgs.msg import Image

from derain_ros.messages.decoder import decode_image
from derain_ros.messages.encoder import encode_image
from derain_ros.testing import harness
from derain_ros.testing.camera_simulator import CameraSimulator

harness.isolate_dds_domain()

OK, WARN, ERROR = range(3)
LONG_TIMEOUT_PARAMETERS = {"timeout_ms": 60_000}  # a loaded machine must not trigger the watchdog


def make_wet_frame(seed=0, height=16, width=24):
    """Return RGB noise to which both toy models add 10 everywhere."""
    return np.random.default_rng(seed).integers(40, 120, (height, width, 3), np.uint8)


def make_dry_frame(seed=0, height=16, width=24):
    return make_wet_frame(seed, height, width) + 110


def encode_video(codec, frames, has_b_frames=False):
    """Return one CompressedImage for each BGR frame; only every eighth is a keyframe."""
    context = av.CodecContext.create(codec, "w")
    context.height, context.width = frames[0].shape[:2]
    context.pix_fmt, context.time_base, context.gop_size = "yuv420p", 1, 8
    context.options = {"qp": "10", f"{codec[3:]}-params": "scenecut=0"}
    context.options |= {} if has_b_frames else {"tune": "zerolatency"}
    packets = [
        packet for bgr in frames for packet in context.encode(av.VideoFrame.from_ndarray(bgr, "bgr24"))
    ]
    return [SimpleNamespace(format="h264", data=bytes(packet)) for packet in [*packets, *context.encode()]]


@contextmanager
def run_node(*args, **options):
    """Yield a client and a node in its own process, whose output is shown if the test fails."""
    with harness.run_node(*args, **options) as (client, node):
        try:
            yield client, node
        finally:
            print(node.output)


def get_faulty_node_command(fault_directory):
    return sys.executable, str(Path(__file__).with_name("faulty_node.py")), str(fault_directory)


def set_header(message, sec=0, frame_id="camera", nanosec=123):
    message.header.stamp.sec, message.header.stamp.nanosec, message.header.frame_id = sec, nanosec, frame_id
    return message


def make_message(message_type, fields, sec=0, frame_id="camera"):
    message = message_type(**{**fields, "data": array.array("B", bytes(fields["data"]))})
    return set_header(message, sec, frame_id)


def make_image_message(pixels, encoding="rgb8", sec=0, frame_id="camera"):
    return make_message(Image, encode_image(pixels, encoding), sec, frame_id)


def get_pixels(message):
    return decode_image(message).pixels


def get_stamps(messages):
    """Return the whole seconds of rclpy messages, or of those that `cdr` deserialized."""
    return [getattr(message.header, "stamp", message.header).sec for message in messages]


def call_service(client, service_type, name, request):
    service, calls = client.node.create_client(service_type, f"/derain_node/{name}"), []
    client.wait_until(service.service_is_ready)
    # A reply is lost if it is sent before discovery has finished, so the request is repeated.
    call = client.wait_until(
        lambda: [call for call in calls if call.done()],
        name,
        lambda: calls.append(service.call_async(request)),
        period=1,
    )[0]
    client.node.destroy_client(service)
    return call.result()


def set_parameter(client, name, value):
    request = SetParameters.Request(parameters=[Parameter(name, value=value).to_parameter_msg()])
    return call_service(client, SetParameters, "set_parameters", request).results[0]


def get_parameters(client, *names):
    response = call_service(client, GetParameters, "get_parameters", GetParameters.Request(names=names))
    return [parameter_value_to_python(value) for value in response.values]


class RecordingCamera(CameraSimulator):
    """Keeps every output. At the default rate, a frame's number is its stamp in seconds.

    A frame is RGB pixels, an object with a message's fields, or by default a new wet frame of `width`.
    """

    def __init__(self, client, topic="/camera/image_raw", reliable=True, rate=1, width=24, **options):
        super().__init__(client, topic, reliable, rate=rate, history_length=None, **options)
        self.width = width

    def send(self, frame=None):
        if frame is None:
            frame = make_wet_frame(self.sent_count + 1, width=self.width)
        super().send(encode_image(frame, "rgb8") if isinstance(frame, np.ndarray) else vars(frame))

    def send_and_wait(self, frame=None):
        return super().send_and_wait(frame)

    def skip_frames(self, count):
        """Advance the stamps by `count` frames without publishing them."""
        self._send_times += [math.nan] * count

    def wait_until_ready(self, frame=None, needs_inference=True, other_outputs=()):
        """Send frames until the outputs arrive, including one for each list in `other_outputs`."""
        self.client.spin_for(0.05)  # the coverage of an earlier frame may still be in the queue
        self.clear_measurements()
        self.client.wait_until(
            lambda: (
                all([self.outputs, self.coverages, *other_outputs])
                and not (needs_inference and math.isnan(self.coverages[-1]))
            ),
            f"frames of {self.topic}",
            lambda: self.send(frame),
        )
        self.send_and_wait(frame)
        self.client.spin_for(0.1)
        self.clear_measurements()
        for messages in other_outputs:
            messages.clear()
        return self

    def get_residual(self, output):
        """Return the set of differences between a default frame's output and that frame."""
        frame = make_wet_frame(self.get_frame_number(output), width=self.width)
        return set(np.unique(get_pixels(output).astype(int) - frame))

    def is_deraining(self):
        return self.get_residual(self.send_and_wait()) == {10}

    def is_passing_through(self):
        """Whether the next frame is unchanged; if so, also wait for its coverage to be NaN."""
        self.coverages.clear()
        is_unchanged = self.get_residual(self.send_and_wait()) == {0}
        return is_unchanged and self.client.wait_until(lambda: math.isnan((self.coverages or [0])[-1]))

    def wait_for_message(self, text, frame=None, period=0.1):
        """Keep sending `frame` until the camera's diagnostic contains `text`, and return that status."""
        return self.client.wait_for_status(
            self.topic,
            lambda status: text in status["message"],
            repeat=lambda: self.send(frame),
            period=period,
        )
