"""Six cameras: three healthy ones, one 8K PNG, one that changes size and one whose inference stalls."""

import itertools
import sys
import time

import cv2
import numpy as np
from ros_support import harness

from derain_ros.messages import cdr
from derain_ros.messages.encoder import encode_image
from derain_ros.messages.types import Header
from derain_ros.testing.camera_simulator import CameraSimulator

# isort: split
from sensor_msgs.msg import CompressedImage

HEALTHY_TOPICS = ["/front/image_raw", "/left/image_raw", "/rear/image_raw/compressed"]
RESIZING_TOPIC, STALLED_TOPIC = "/resizing/image_raw", "/stalled/image_raw"
LARGE_TOPIC = "/large/image_raw/compressed"
TOPICS = [*HEALTHY_TOPICS, RESIZING_TOPIC, STALLED_TOPIC, LARGE_TOPIC]
RATE = 10
LARGE_SIZE = (7680, 4320)
# Its own process, because taking a 100 MB message would pause the other cameras' simulators.
LARGE_SUBSCRIBER = """
import time, rclpy
from sensor_msgs.msg import Image
rclpy.init()
node = rclpy.create_node("large_subscriber")
report = lambda _: print("arrived", time.monotonic(), flush=True)
node.create_subscription(Image, "/large/derained/image_raw", report, 2, raw=True)
rclpy.spin(node)
"""


class IsolationScenario:
    """`rgb` is a wet frame. The node must be the faulty one, on `fault_directory`. A context manager."""

    def __init__(self, client, fault_directory, rgb, large_period_s):
        self.client, self.fault_directory = client, fault_directory
        self.cameras = {topic: CameraSimulator(client, topic, rate=RATE) for topic in TOPICS[:-1]}
        self._rgb, self._stalled_rgb = rgb, rgb[:, :-3]
        self._jpeg = {"format": "jpeg", "data": cv2.imencode(".jpg", rgb[..., ::-1])[1].ravel()}
        self._size_offsets = itertools.cycle(range(0, 1000, 5))
        large_bgr = cv2.resize(rgb[..., ::-1], LARGE_SIZE, interpolation=cv2.INTER_NEAREST)
        png = cv2.imencode(".png", large_bgr, [cv2.IMWRITE_PNG_COMPRESSION, 1])[1].ravel()
        self._png, self._large_period_s = {"format": "png", "data": png}, large_period_s
        self._large_publisher = client.create_publisher(CompressedImage, LARGE_TOPIC)
        self._large_subscriber = harness.NodeProcess(command=[sys.executable, "-c", LARGE_SUBSCRIBER])
        self._start_time = 0.0

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self._large_subscriber.__exit__()

    def wait_until_ready(self):
        for topic, camera in self.cameras.items():
            camera.wait_until_ready(self.make_fields(topic))
        self.client.wait_for_status(LARGE_TOPIC, lambda status: status["listeners"] == "1")

    def make_fields(self, topic):
        if topic == RESIZING_TOPIC:
            offset = next(self._size_offsets)
            return encode_image(cv2.resize(self._rgb, (100 + offset, 60 + offset % 47)), "rgb8")
        if topic.endswith("/compressed"):
            return self._jpeg
        return encode_image(self._stalled_rgb if topic == STALLED_TOPIC else self._rgb, "rgb8")

    def run(self, duration_s, stall_interval_s, on_tick=lambda tick: None):
        """Stream on every camera. The stalled one's inference hangs during `stall_interval_s`."""
        for camera in self.cameras.values():
            camera.clear_measurements()
        self._start_time = time.monotonic()
        for tick in range(round(duration_s * RATE)):
            if tick == round(stall_interval_s[0] * RATE):
                (self.fault_directory / "next_stall").write_text(str(self._stalled_rgb.shape[1]))
                (self.fault_directory / "next_stall").rename(self.fault_directory / "stall")
            elif tick == round(stall_interval_s[1] * RATE):
                (self.fault_directory / "stall").unlink()
            on_tick(tick)
            for topic, camera in self.cameras.items():
                camera.send(self.make_fields(topic))
            if tick % round(self._large_period_s * RATE) == 0:
                header = Header(*divmod(time.monotonic_ns(), 10**9), LARGE_TOPIC)
                self._large_publisher.publish(cdr.serialize_image(header, self._png))
            self.client.spin_for(max(0.001, self._start_time + (tick + 1) / RATE - time.monotonic()))
        for camera in self.cameras.values():
            camera.wait_for_output()
        self.client.wait_until(lambda: len(self._get_large_output_times()) > 1, f"frames of {LARGE_TOPIC}")

    def get_excess_gaps(self):
        """Return each camera's longest interval between two outputs, less its frame period, in seconds."""
        gaps = {topic: np.diff(each.output_times).max() - 1 / RATE for topic, each in self.cameras.items()}
        return gaps | {LARGE_TOPIC: np.diff(self._get_large_output_times()).max() - self._large_period_s}

    def count_passed_through(self, topic):
        return int(np.isnan(self.cameras[topic].coverages).sum())

    def _get_large_output_times(self):
        lines = self._large_subscriber.output.splitlines()
        times = [float(line.split()[1]) for line in lines if line.startswith("arrived ")]
        return [each for each in times if each > self._start_time]
