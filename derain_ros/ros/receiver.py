"""A subscription whose serialized messages are taken on its own thread, not by the node's executor."""

import threading
from collections.abc import Callable
from typing import Any

from rclpy.callback_groups import ReentrantCallbackGroup
from rclpy.guard_condition import GuardCondition
from rclpy.impl.implementation_singleton import rclpy_implementation
from rclpy.node import Node
from rclpy.qos import QoSProfile
from rclpy.subscription import SubscriptionEventCallbacks

from derain_ros.ros.rcl import take_serialized
from derain_ros.utils.errors import summarize_exception

RETRY_DELAY_S = 1.0


class _UnscheduledGroup(ReentrantCallbackGroup):
    """An executor leaves the entities of this group out of its wait set."""

    def can_execute(self, entity: Any) -> bool:
        return False


class Receiver:
    """Calls `on_message` with each serialized message, and `on_lost` with the middleware's loss events.

    The executor rebuilds its whole wait set in Python for each message, and takes one message at a time.
    """

    def __init__(
        self,
        node: Node,
        message_type: type,
        topic: str,
        qos: QoSProfile,
        on_message: Callable[[memoryview], None],
        on_lost: Callable[[Any], None] | None = None,
    ) -> None:
        self._node, self._on_message = node, on_message
        arguments, group = (message_type, topic, lambda _: None, qos), _UnscheduledGroup()
        try:
            self._subscription = node.create_subscription(
                *arguments, callback_group=group, event_callbacks=make_event_callbacks(on_lost)
            )
        except rclpy_implementation.UnsupportedEventTypeError:  # not every middleware counts losses
            self._subscription = node.create_subscription(
                *arguments, callback_group=group, event_callbacks=make_event_callbacks()
            )
        self._stop_event = threading.Event()
        self._stop_condition = GuardCondition(None, None, node.context)
        self._thread = threading.Thread(target=self._run, name="receiver", daemon=True)
        self._thread.start()

    def close(self) -> None:
        """Destroy the subscription. No callback runs after this returns."""
        self._stop_event.set()
        self._stop_condition.trigger()
        self._thread.join()
        self._stop_condition.destroy()
        self._node.destroy_subscription(self._subscription)

    def _run(self) -> None:
        while not self._stop_event.is_set() and self._node.context.ok():
            try:
                self._receive_messages()
            except Exception as error:  # the camera would otherwise stay silent for good
                cause = summarize_exception(error)
                self._node.get_logger().error(f"{self._subscription.topic_name}: receiving failed: {cause}")
                self._stop_event.wait(RETRY_DELAY_S)

    def _receive_messages(self) -> None:
        subscription: Any = self._subscription
        event_handlers = subscription.event_handlers
        # The counts of subscriptions, guard conditions, timers, clients, services and events.
        wait_set = rclpy_implementation.WaitSet(1, 1, 0, 0, 0, len(event_handlers), self._node.context.handle)
        while not self._stop_event.is_set():
            wait_set.clear_entities()
            wait_set.add_subscription(subscription.handle)
            wait_set.add_guard_condition(self._stop_condition.handle)
            for handler in event_handlers:
                handler.add_to_wait_set(wait_set)
            wait_set.wait(-1)
            for handler in event_handlers:
                if handler.is_ready(wait_set) and (event := handler.take_data()):
                    handler.callback(event)
            if (serialized := take_serialized(subscription)) is not None:
                self._on_message(serialized)


def make_event_callbacks(on_lost: Callable[[Any], None] | None = None) -> SubscriptionEventCallbacks:
    """Omit rclpy's default callbacks, which warn of a QoS mismatch that the node resolves by itself."""
    return SubscriptionEventCallbacks(message_lost=on_lost, use_default_callbacks=False)
