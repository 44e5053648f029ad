"""A simulated camera that takes about as little CPU time from the node as a C++ driver and consumer would."""

import struct
from typing import Any

import numpy as np
from rclpy.qos import QoSProfile
from sensor_msgs.msg import Image
from std_msgs.msg import Float32

from derain_ros.messages import cdr
from derain_ros.messages.types import Fields, Header
from derain_ros.ros.rcl import publish_serialized
from derain_ros.ros.receiver import Receiver
from derain_ros.testing.camera_simulator import CameraSimulator
from derain_ros.testing.harness import HISTORY_DEPTH
from derain_ros.utils.arrays import Pixels

_BODY_OFFSET = 4  # of a CDR message, after its encapsulation header


class LoadCamera(CameraSimulator):
    """Serializes each distinct frame once, and receives on its own threads. Call `close` to end them."""

    def __init__(self, *args: Any, **options: Any) -> None:
        self._serialized_frames: dict[int, tuple[Fields, Pixels]] = {}  # by the id of the fields
        super().__init__(*args, **options)

    def close(self) -> None:
        for receiver in self._receivers:
            receiver.close()

    def _subscribe(self, reliable: bool) -> None:
        node, qos = self.client.node, QoSProfile(depth=HISTORY_DEPTH)
        self._receivers = [
            Receiver(node, Image, self.names.image, qos, self._on_image),
            Receiver(node, Float32, self.names.coverage, qos, self._on_coverage),
        ]

    def _publish_frame(self, header: Header, fields: Fields) -> None:
        if id(fields) not in self._serialized_frames:
            serialized = np.frombuffer(cdr.serialize_image(header, fields), np.uint8).copy()
            self._serialized_frames[id(fields)] = fields, serialized
        _, serialized = self._serialized_frames[id(fields)]
        struct.pack_into("<iI", serialized.data, _BODY_OFFSET, header.sec, header.nanosec)
        publish_serialized(self.publisher, serialized)

    def _on_coverage(self, serialized: memoryview) -> None:
        self.coverages.append(struct.unpack_from("<f", serialized, _BODY_OFFSET)[0])
