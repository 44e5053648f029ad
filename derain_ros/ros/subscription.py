"""A subscription whose type and QoS follow the topic's publishers, also when they restart."""

from collections.abc import Callable
from functools import partial
from typing import Any

from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy

from derain_ros.ros.receiver import Receiver, make_event_callbacks


def get_type_name(message_type: type) -> str:
    return f"{message_type.__module__.partition('.')[0]}/msg/{message_type.__name__}"


class MatchedSubscription:
    """Reliable while every publisher is, and otherwise best effort. Call `refresh` several times a second.

    `message_types` are the types that the topic may have, the likeliest first. With `latched`, the last
    message of transient-local publishers is received too.

    With `raw`, `callback` gets the serialized message and its type's name, and `on_lost` the middleware's
    loss events, both on the subscription's own thread. Call `close` to end that thread.
    """

    def __init__(
        self,
        node: Node,
        topic: str,
        message_types: tuple[type, ...],
        callback: Callable[..., None],
        *,
        depth: int,
        reliability: str = "auto",
        raw: bool = False,
        latched: bool = False,
        on_lost: Callable[[Any], None] | None = None,
    ) -> None:
        self.topic = node.resolve_topic_name(topic)
        self.publishers: list[Any] = []  # of any type, as of the last refresh
        self.message_type = message_types[0]
        # Until a publisher is discovered, assume a reliable one: only it expects its first frame to arrive.
        self.is_reliable = reliability != "best_effort"
        self._is_durable = False
        self._node, self._message_types = node, message_types
        self._is_automatic, self._is_latched = reliability == "auto", latched
        self._callback, self._depth, self._is_raw, self._on_lost = callback, depth, raw, on_lost
        self._requested_topic = topic
        self._close_subscription: Callable[[], object] | None = None
        self.refresh()

    @property
    def is_matched(self) -> bool:
        """Whether the last refresh found a publisher of the subscription's type."""
        return any(each.topic_type == get_type_name(self.message_type) for each in self.publishers)

    def refresh(self) -> None:
        self.publishers = self._node.get_publishers_info_by_topic(self.topic)
        previous = (self.message_type, self.is_reliable, self._is_durable)
        for message_type in self._message_types:
            type_name = get_type_name(message_type)
            if profiles := [each.qos_profile for each in self.publishers if each.topic_type == type_name]:
                self.message_type = message_type
                if self._is_automatic:
                    self.is_reliable = all(qos.reliability == ReliabilityPolicy.RELIABLE for qos in profiles)
                is_durable = all(qos.durability == DurabilityPolicy.TRANSIENT_LOCAL for qos in profiles)
                self._is_durable = self._is_latched and is_durable
                break
        if previous != (self.message_type, self.is_reliable, self._is_durable):
            self.close()
        self._close_subscription = self._close_subscription or self._subscribe()

    def close(self) -> None:
        if self._close_subscription:
            self._close_subscription()
            self._close_subscription = None

    def _subscribe(self) -> Callable[[], object]:
        """Create the subscription, and return the function that destroys it."""
        node, topic, type_name = self._node, self._requested_topic, get_type_name(self.message_type)
        qos = QoSProfile(
            depth=self._depth,
            reliability=ReliabilityPolicy.RELIABLE if self.is_reliable else ReliabilityPolicy.BEST_EFFORT,
            durability=DurabilityPolicy.TRANSIENT_LOCAL if self._is_durable else DurabilityPolicy.VOLATILE,
        )
        if self._is_raw:
            on_message = partial(self._callback, type_name=type_name)
            return Receiver(node, self.message_type, topic, qos, on_message, self._on_lost).close
        subscription = node.create_subscription(
            self.message_type, topic, self._callback, qos, event_callbacks=make_event_callbacks()
        )
        return partial(node.destroy_subscription, subscription)
