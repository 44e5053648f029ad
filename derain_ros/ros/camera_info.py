"""Publishes a camera_info for every output image, with that image's header."""

import threading
import time
from collections import deque

from rclpy.node import Node
from rclpy.serialization import deserialize_message, serialize_message
from sensor_msgs.msg import CameraInfo

from derain_ros.messages.topics import TopicNames
from derain_ros.messages.types import Header
from derain_ros.ros.publisher import SerializedPublisher
from derain_ros.ros.subscription import MatchedSubscription

CAMERA_INFO_TIMEOUT_S = 0.1  # how long after an image the info with its stamp may arrive


class CameraInfoRelay:
    """Publishes the info that has the image's stamp, or else the latest one, which may be latched."""

    def __init__(self, node: Node, topics: TopicNames, depth: int, queue_size: int) -> None:
        self.publisher = SerializedPublisher(node, CameraInfo, topics.info, depth)
        self._recent_infos: deque[tuple[tuple[int, int], CameraInfo]] = deque(maxlen=queue_size + 100)
        self._pending_headers: deque[tuple[Header, float]] = deque(maxlen=depth)  # with their deadlines
        self._stamps_match = True  # the last image had an info with its stamp, so the next waits for one
        self._source_topic = node.resolve_topic_name(topics.source_info)
        self._logger = node.get_logger()
        self._lock = threading.Lock()
        self._subscription = MatchedSubscription(
            node, topics.source_info, (CameraInfo,), self._on_info, depth=depth, raw=True, latched=True
        )

    def publish_for(self, header: Header) -> None:
        with self._lock:
            self._pending_headers.append((header, time.monotonic() + CAMERA_INFO_TIMEOUT_S))
            self._publish_pending()

    def refresh(self) -> None:
        self._subscription.refresh()
        with self._lock:
            self._publish_pending()

    def close(self) -> None:
        self._subscription.close()

    def _on_info(self, serialized: memoryview, type_name: str) -> None:
        try:
            info = deserialize_message(bytes(serialized), CameraInfo)
        except RuntimeError:  # in a typed subscription, the executor would raise this and end the node
            message = f"{self._source_topic}: skipping a malformed CameraInfo; fix the publisher"
            self._logger.warning(message, throttle_duration_sec=5)
            return
        with self._lock:
            self._recent_infos.appendleft(((info.header.stamp.sec, info.header.stamp.nanosec), info))
            self._publish_pending()

    def _publish_pending(self) -> None:
        while self._pending_headers and self._recent_infos:
            header, deadline = self._pending_headers[0]
            matching_info = next((info for stamp, info in self._recent_infos if stamp == header[:2]), None)
            if matching_info is None and self._stamps_match and time.monotonic() < deadline:
                return
            self._pending_headers.popleft()
            self._stamps_match = matching_info is not None
            if self.publisher.subscriber_count:
                info = matching_info or self._recent_infos[0][1]
                info.header.stamp.sec, info.header.stamp.nanosec, info.header.frame_id = header[:3]
                self.publisher.publish(serialize_message(info))
