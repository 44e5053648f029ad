"""One camera's output topics: their names, their publishers, and what is published for each frame."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict

from diagnostic_msgs.msg import DiagnosticArray
from rclpy.exceptions import InvalidTopicNameException
from rclpy.node import Node
from rclpy.validate_topic_name import validate_topic_name
from sensor_msgs.msg import CompressedImage, Image
from std_msgs.msg import Float32

from derain_ros.inference.result import LensReport
from derain_ros.messages import cdr
from derain_ros.messages.topics import TopicNames, derive_camera_topics
from derain_ros.messages.types import Header
from derain_ros.ros.camera_info import CameraInfoRelay
from derain_ros.ros.publisher import SerializedPublisher
from derain_ros.streaming.pipeline import Output
from derain_ros.utils.errors import DerainError, summarize_exception


def plan_topics(node: Node, input_topics: Sequence[str]) -> dict[str, TopicNames]:
    """Return each input's topics, after its namespace and remapping. Reject inputs that conflict."""
    sources = {name: _resolve_input_topic(node, name) for name in input_topics}
    topics_by_source = derive_camera_topics(dict.fromkeys(sources.values()))
    sources_by_output: dict[str, str] = {}
    for source in sources.values():
        for output in _resolve_output_topics(node, topics_by_source[source]):
            if output == source:
                raise DerainError(f"{source} is both an input and its own output; change the remapping")
            if output in sources_by_output:
                raise DerainError(
                    f"{sources_by_output[output]} and {source} would both publish {output}; "
                    "remove one from input_topics"
                )
            sources_by_output[output] = source
    return {name: topics_by_source[source] for name, source in sources.items()}


def _resolve_input_topic(node: Node, name: str) -> str:
    try:
        validate_topic_name(name)
    except InvalidTopicNameException as error:
        raise DerainError(f"input_topics has {name!r}: {summarize_exception(error).rstrip(':')}") from error
    source = node.resolve_topic_name(name)
    if source.endswith("/compressedDepth"):
        raise DerainError(f"{source} is depth, not an image; give a color or mono camera topic")
    return source


def _resolve_output_topics(node: Node, topics: TopicNames) -> Iterator[str]:
    """Omit camera_info, which the cameras of one namespace share."""
    return (node.resolve_topic_name(name) for key, name in asdict(topics).items() if not key.endswith("info"))


class CameraOutputs:
    def __init__(self, node: Node, input_topic: str, topics: TopicNames, depth: int, queue_size: int) -> None:
        self._input_topic = input_topic
        self.images = {  # in the order of publication
            Output.IMAGE: SerializedPublisher(node, Image, topics.image, depth),
            Output.COMPRESSED: SerializedPublisher(node, CompressedImage, topics.compressed, depth),
            Output.MASK: SerializedPublisher(node, Image, topics.mask, depth),
            Output.RAIN: SerializedPublisher(node, Image, topics.rain, depth),
            Output.OVERLAY: SerializedPublisher(node, Image, topics.overlay, depth),
        }
        self.coverage = SerializedPublisher(node, Float32, topics.coverage, depth)
        self.lens_state = SerializedPublisher(node, DiagnosticArray, topics.lens_state, depth)
        self.info_relay = CameraInfoRelay(node, topics, depth, queue_size)

    @property
    def subscriber_count(self) -> int:
        """Subscriptions to every output but camera_info."""
        return sum(each.subscriber_count for each in (*self.images.values(), self.coverage, self.lens_state))

    def get_requested_outputs(self) -> list[Output]:
        return [output for output, publisher in self.images.items() if publisher.subscriber_count]

    def publish_coverage(self, report: LensReport) -> None:
        if self.coverage.subscriber_count:
            self.coverage.publish(cdr.serialize_coverage(report.coverage))

    def publish_lens_state(self, header: Header, report: LensReport) -> None:
        if self.lens_state.subscriber_count:
            self.lens_state.publish(
                cdr.serialize_lens_state(
                    header,
                    self._input_topic,
                    report.lens_state,
                    report.coverage,
                    report.region_coverage,
                    report.blocked_fraction,
                )
            )
