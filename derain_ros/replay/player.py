"""Publishes a bag's messages and /clock, at the bag's pace."""

import re
import threading
import time
from importlib import import_module

from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile
from rclpy.time import Time
from rosgraph_msgs.msg import Clock

from derain_ros.offline.bags.reader import Bag
from derain_ros.offline.bags.records import QOS_KEY, Channel, Record

CLOCK_PERIOD_S = 0.025
HISTORY_DEPTH = 10
_TRANSIENT_LOCAL = re.compile(r"durability: (1|transient_local)\b")


class BagPlayer:
    """When the caller falls behind, the bag's time slows down: no message is skipped or sent in a burst."""

    def __init__(self, node: Node, bag: Bag, rate: float, stop_event: threading.Event) -> None:
        self._rate, self._stop_event = rate, stop_event
        self._clock_publisher = node.create_publisher(Clock, "/clock", HISTORY_DEPTH)
        self._bag_time = bag.start_time  # nanoseconds
        self._steady_time = 0.0  # when the replay reached `_bag_time`
        self.publishers = {}
        for channel in bag.channels:
            if channel.topic == "/clock" or not channel.message_count:
                continue
            try:
                self.publishers[channel] = node.create_publisher(
                    _import_message_type(channel), channel.topic, _make_qos(channel)
                )
            except Exception:  # rclpy raises several classes for an unusable type or topic name
                node.get_logger().warning(
                    f"not playing {channel.topic}: cannot publish {channel.type_name} "
                    f"as {channel.message_encoding}"
                )

    def play_record(self, record: Record) -> None:
        while self._bag_time < record.log_time and not self._stop_event.is_set():
            step = min(record.log_time - self._bag_time, max(1, round(CLOCK_PERIOD_S * self._rate * 1e9)))
            self._bag_time += step
            now = time.monotonic()
            self._steady_time = max(self._steady_time + step / self._rate / 1e9, now - CLOCK_PERIOD_S)
            self._stop_event.wait(self._steady_time - now)
            self._clock_publisher.publish(Clock(clock=Time(nanoseconds=self._bag_time).to_msg()))
        if publisher := self.publishers.get(record.channel):
            publisher.publish(bytes(record.data))


def _import_message_type(channel: Channel) -> type:
    if channel.message_encoding != "cdr":
        raise TypeError(f"{channel.topic} is serialized as {channel.message_encoding}")
    module_name, _, class_name = channel.type_name.replace("/", ".").rpartition(".")
    return getattr(import_module(module_name), class_name)


def _make_qos(channel: Channel) -> QoSProfile:
    is_latched = _TRANSIENT_LOCAL.search(channel.metadata.get(QOS_KEY, ""))
    durability = DurabilityPolicy.TRANSIENT_LOCAL if is_latched else DurabilityPolicy.VOLATILE
    return QoSProfile(depth=HISTORY_DEPTH, durability=durability)
