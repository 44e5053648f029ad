"""A subscription that takes serialized messages on its own thread."""

import threading

from ros_support import harness

from derain_ros.ros import receiver
from derain_ros.ros.rcl import publish_serialized

# isort: split
from rclpy.qos import QoSProfile
from rclpy.serialization import deserialize_message, serialize_message
from std_msgs.msg import String


def test_receiver_delivers_without_executor_and_survives_failed_callback(monkeypatch):
    monkeypatch.setattr(receiver, "RETRY_DELAY_S", 0)
    texts, messages, is_complete = ["fail", "", "x" * 3_000_000, "last"], [], threading.Event()

    def on_message(serialized):
        messages.append(serialized)
        if len(messages) == 1:
            raise RuntimeError("injected")
        if len(messages) == len(texts):
            is_complete.set()

    with harness.connect_client() as client:
        subscription = receiver.Receiver(client.node, String, "/texts", QoSProfile(depth=10), on_message)
        publisher = client.create_publisher(String, "/texts")
        client.wait_until(publisher.get_subscription_count)
        for text in texts:
            publish_serialized(publisher, serialize_message(String(data=text)))
        assert is_complete.wait(harness.WAIT_TIMEOUT_S)
        subscription.close()
        client.wait_until(lambda: not publisher.get_subscription_count())
    assert all(thread.name != "receiver" for thread in threading.enumerate())
    # Each message owns its buffer, which outlives the subscription.
    assert [deserialize_message(bytes(each), String).data for each in messages] == texts
