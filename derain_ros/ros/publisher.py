"""A publisher of serialized messages that releases the GIL."""

from collections.abc import Callable
from typing import Any

from rclpy.node import Node
from rclpy.publisher import PublisherEventCallbacks

from derain_ros.ros.rcl import publish_serialized


class SerializedPublisher:
    """Reliable, which matches both reliable and best-effort subscribers."""

    def __init__(self, node: Node, message_type: type, topic: str, depth: int) -> None:
        # Each default event callback is one more entity in the executor's wait set, on every frame.
        events = PublisherEventCallbacks(use_default_callbacks=False)
        self._publisher = node.create_publisher(message_type, topic, depth, event_callbacks=events)
        self.message_type = message_type
        self.observer: Callable[[bytes], None] | None = None  # a subscriber within this process
        self.topic: str = self._publisher.topic_name

    @property
    def subscriber_count(self) -> int:
        return self._publisher.get_subscription_count() + bool(self.observer)

    def publish(self, *parts: Any) -> None:
        """Publish the concatenation of these byte buffers. A single one is not copied."""
        if self.observer:
            self.observer(b"".join(parts))
        publish_serialized(self._publisher, *parts)
