"""A simulated camera that times its frames through the derain node."""

import math
import time
from collections import deque
from collections.abc import Sequence
from typing import Any

from sensor_msgs.msg import CompressedImage, Image
from std_msgs.msg import Float32

from derain_ros.messages import cdr
from derain_ros.messages.topics import derive_topic_names
from derain_ros.messages.types import Fields, Header
from derain_ros.ros.rcl import publish_serialized
from derain_ros.testing.harness import Client
from derain_ros.utils.errors import DerainError

DRAIN_TIMEOUT_S = 2.0


class CameraSimulator:
    """Publishes on `topic`, and subscribes to its derained image and coverage.

    Frame n, counted from 1, has the stamp n / `rate` and the `frame_id` `topic`. `outputs` keeps the last
    `history_length` images.
    """

    def __init__(
        self,
        client: Client,
        topic: str,
        reliable: bool = True,
        *,
        rate: float = 30.0,
        subscriber_reliable: bool | None = None,
        history_length: int | None = 1,
    ) -> None:
        self.client, self.topic, self.names, self.rate = client, topic, derive_topic_names(topic), rate
        self.outputs: deque[Any] = deque(maxlen=history_length)
        self.output_times: list[float] = []  # time.monotonic()
        self.latencies: list[float] = []  # seconds, from before serialization to the subscriber's callback
        self.coverages: list[float] = []
        self._send_times: list[float] = []
        self.publisher = client.create_publisher(
            CompressedImage if "compressed" in topic else Image, topic, reliable
        )
        self._subscribe(reliable if subscriber_reliable is None else subscriber_reliable)

    @property
    def sent_count(self) -> int:
        return len(self._send_times)

    @property
    def is_drained(self) -> bool:
        """Whether the output of the last frame has arrived."""
        return bool(self.outputs) and self.get_frame_number(self.outputs[-1]) == self.sent_count

    def get_frame_number(self, output: Any) -> int:
        return round(output.header.seconds * self.rate)

    def send(self, fields: Fields) -> None:
        self._send_times.append(time.monotonic())
        header = Header(*divmod(round(self.sent_count * 1e9 / self.rate), 10**9), self.topic)
        self._publish_frame(header, fields)

    def wait_for_output(self) -> Any:
        self.client.wait_until(lambda: self.is_drained, f"frame {self.sent_count} of {self.topic}")
        return self.outputs[-1]

    def send_and_wait(self, fields: Fields) -> Any:
        self.send(fields)
        return self.wait_for_output()

    def wait_until_ready(self, fields: Fields) -> None:
        """Send this frame until the node runs inference on it, then clear the measurements."""
        self.clear_measurements()
        with self.client.collect_statuses(self.topic) as statuses:

            def is_ready() -> bool:
                if statuses and (cause := statuses[-1]["message"].partition("the model did not load")[2]):
                    raise DerainError(f"the node's model did not load{cause}")
                return bool(self.outputs and self.coverages) and not math.isnan(self.coverages[-1])

            self.client.wait_until(is_ready, f"inference on {self.topic}", lambda: self.send(fields), 0.2)
        self.send_and_wait(fields)
        self.client.spin_for(0.05)
        self.clear_measurements()

    def clear_measurements(self) -> None:
        for measurements in (self.outputs, self.output_times, self.latencies, self.coverages):
            measurements.clear()

    def _subscribe(self, reliable: bool) -> None:
        self.client.create_subscription(Image, self.names.image, self._on_image, reliable, raw=True)
        self.client.create_subscription(
            Float32, self.names.coverage, lambda each: self.coverages.append(each.data)
        )

    def _publish_frame(self, header: Header, fields: Fields) -> None:
        publish_serialized(self.publisher, *cdr.serialize_image_parts(header, fields))

    def _on_image(self, serialized: bytes | memoryview) -> None:
        now, output = time.monotonic(), cdr.deserialize_image(serialized)
        self.output_times.append(now)
        self.latencies.append(now - self._send_times[self.get_frame_number(output) - 1])
        self.outputs.append(output)


def stream_frames(cameras: Sequence[CameraSimulator], frames: Sequence[Fields], rate: float) -> float:
    """Send `frames` on every camera at `rate` Hz. Return the mean rate of one camera's outputs."""
    return stream_clips(dict.fromkeys(cameras, frames), rate)


def stream_clips(clips: dict[CameraSimulator, Sequence[Fields]], rate: float) -> float:
    """Like `stream_frames`, with each camera's own frames. All clips have the same length."""
    client = next(iter(clips)).client
    for camera in clips:
        camera.clear_measurements()
    start_time = time.monotonic()
    for number, frames in enumerate(zip(*clips.values(), strict=True), 1):
        for camera, fields in zip(clips, frames, strict=True):
            camera.send(fields)
        client.spin_for(max(0.001, start_time + number / rate - time.monotonic()))
    end_time = time.monotonic()
    client.wait_until(
        lambda: all(camera.is_drained for camera in clips) or time.monotonic() > end_time + DRAIN_TIMEOUT_S
    )
    return sum(len(camera.latencies) for camera in clips) / len(clips) / (end_time - start_time)
