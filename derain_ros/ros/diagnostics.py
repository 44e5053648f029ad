"""One diagnostic status for each camera, whose message names each error condition and its fix."""

from collections.abc import Iterator
from typing import NamedTuple

from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus, KeyValue
from rclpy.node import Node
from rclpy.qos import ReliabilityPolicy
from rclpy.utilities import get_rmw_implementation_identifier

from derain_ros.inference.backends.tensorrt.device import is_gpu_present
from derain_ros.inference.result import LensReport
from derain_ros.messages.topics import is_derained
from derain_ros.messages.types import COMPRESSED_TYPE, IMAGE_TYPE
from derain_ros.ros import dds_profile
from derain_ros.ros.camera import CameraStream
from derain_ros.ros.subscription import MatchedSubscription
from derain_ros.streaming.statistics import Event, StatisticsSnapshot
from derain_ros.streaming.watchdog import BypassReason

OK, WARN, ERROR = DiagnosticStatus.OK, DiagnosticStatus.WARN, DiagnosticStatus.ERROR
MAX_LOSS_FRACTION = 0.1  # of the received frames; more lost or dropped ones give a warning

_COUNTER_KEYS = {
    "lost_frames": Event.LOST,
    "dropped_frames": Event.DROPPED,
    "malformed_frames": Event.MALFORMED,
    "passed_through_frames": Event.PASSED_THROUGH,
}


class Condition(NamedTuple):
    level: bytes
    summary: str
    detail: str


_LENS_CONDITIONS = {
    "blocked": Condition(ERROR, "lens blocked", "mud or a cover hides part of the view; clean the lens"),
    "frozen": Condition(ERROR, "camera frozen", "consecutive frames are identical; restart the camera"),
    "dark": Condition(WARN, "camera dark", "the frames show no scene; check the lens cap and the exposure"),
}


class DiagnosticsPublisher:
    def __init__(self, node: Node, cameras: list[CameraStream]) -> None:
        self._node, self._cameras = node, cameras
        self._publisher = node.create_publisher(DiagnosticArray, "/diagnostics", 10)
        self._logged_summaries: dict[CameraStream, list[str]] = {}

    def publish(self, max_coverage: float) -> None:
        message = DiagnosticArray(
            status=[self._make_status(camera, max_coverage) for camera in self._cameras]
        )
        message.header.stamp = self._node.get_clock().now().to_msg()
        self._publisher.publish(message)

    def _make_status(self, camera: CameraStream, max_coverage: float) -> DiagnosticStatus:
        snapshot, subscriber_count = camera.statistics.take_snapshot(), camera.outputs.subscriber_count
        is_current = snapshot.recent_counts[Event.RECEIVED] and not camera.stream.bypass_reason
        report = camera.report if is_current else LensReport()
        conditions = [
            *self._collect_input_conditions(camera, snapshot),
            *self._collect_inference_conditions(camera, snapshot),
            *_collect_lens_conditions(report, max_coverage),
        ]
        conditions.sort(key=lambda condition: condition.level != ERROR)
        message = " | ".join(f"{condition.summary}: {condition.detail}" for condition in conditions)
        if not conditions:
            activity = "monitoring" if camera.stream.settings.mode == "monitor" else "cleaning"
            message = activity if subscriber_count else "idle: no output has a subscriber"
        self._log_change(camera, conditions, message)
        values = {
            "lens_state": report.lens_state,
            "coverage": f"{report.coverage:.3f}",
            "input_rate_hz": f"{snapshot.get_rate(Event.RECEIVED):.1f}",
            "output_rate_hz": f"{snapshot.get_rate(Event.PUBLISHED):.1f}",
            **{key: snapshot.total_counts[event] for key, event in _COUNTER_KEYS.items()},
            "latency_median_ms": f"{snapshot.latency_median_ms:.2f}",
            "latency_p99_ms": f"{snapshot.latency_p99_ms:.2f}",
            "inference_median_ms": f"{snapshot.inference_median_ms:.2f}",
            **{
                key: getattr(camera.stream.backend_status, key, "none")
                for key in ("backend", "precision", "device")
            },
            "listeners": subscriber_count,
            "input_reliability": "reliable" if camera.input.is_reliable else "best_effort",
        }
        return DiagnosticStatus(
            level=conditions[0].level if conditions else OK,
            name=f"{self._node.get_name()}: {camera.topic}",
            message=message,
            hardware_id=camera.frame_id or camera.topic,
            values=[KeyValue(key=key, value=str(value)) for key, value in values.items()],
        )

    def _log_change(self, camera: CameraStream, conditions: list[Condition], message: str) -> None:
        summaries = [f"{condition.level!r} {condition.summary}" for condition in conditions]
        if summaries != self._logged_summaries.get(camera, []):
            self._logged_summaries[camera] = summaries
            if conditions:
                self._node.get_logger().warning(f"{camera.topic}: {message}")
            else:
                self._node.get_logger().info(f"{camera.topic}: {message}")

    def _collect_input_conditions(
        self, camera: CameraStream, snapshot: StatisticsSnapshot
    ) -> Iterator[Condition]:
        counts = snapshot.recent_counts
        if not camera.input.publishers:
            topics = ", ".join(self._list_image_topics()) or "none"
            yield Condition(ERROR, "no publisher", f"image topics that exist: {topics}")
        elif not counts[Event.RECEIVED]:
            yield Condition(ERROR, "a publisher but no frames", _diagnose_missing_frames(camera.input))
        elif counts[Event.LOST] > MAX_LOSS_FRACTION * counts[Event.RECEIVED]:
            yield Condition(WARN, "frames lost on the way", _get_transport_advice())
        if cause := snapshot.causes.get(Event.MALFORMED):
            yield Condition(WARN if counts[Event.PROCESSED] else ERROR, "frames skipped", str(cause))
        elif Event.BUFFERED in snapshot.causes and Event.PROCESSED not in snapshot.causes:
            yield Condition(ERROR, "waiting for a keyframe", "shorten the encoder's keyframe interval")

    def _collect_inference_conditions(
        self, camera: CameraStream, snapshot: StatisticsSnapshot
    ) -> Iterator[Condition]:
        reason = camera.stream.bypass_reason or snapshot.causes.get(Event.PASSED_THROUGH)
        if isinstance(reason, BypassReason):
            yield Condition(ERROR if reason.is_error else WARN, "passing through", reason.detail)
        if snapshot.recent_counts[Event.DROPPED] > MAX_LOSS_FRACTION * snapshot.recent_counts[Event.RECEIVED]:
            rates = f"{snapshot.get_rate(Event.PUBLISHED):.1f} of {snapshot.get_rate(Event.RECEIVED):.1f} Hz"
            yield Condition(
                WARN, "slower than the camera", f"{rates}; lower its rate or size, or use a faster backend"
            )
        if (backend := camera.stream.backend_status) and backend.fallback_reason:
            is_gpu_idle = backend.backend != "tensorrt" and is_gpu_present()
            summary = "on the CPU although there is a GPU" if is_gpu_idle else "on a fallback backend"
            yield Condition(WARN, summary, backend.fallback_reason)

    def _list_image_topics(self) -> list[str]:
        return [
            name
            for name, types in sorted(self._node.get_topic_names_and_types())
            if {IMAGE_TYPE, COMPRESSED_TYPE} & set(types)
            and not is_derained(name)
            and self._node.count_publishers(name)
        ]


def _collect_lens_conditions(report: LensReport, max_coverage: float) -> Iterator[Condition]:
    if report.lens_state in _LENS_CONDITIONS:
        yield _LENS_CONDITIONS[report.lens_state]
    if report.coverage > max_coverage:
        yield Condition(WARN, "lens too wet to trust", f"{report.coverage:.0%} of the view is under water")


def _diagnose_missing_frames(subscription: MatchedSubscription) -> str:
    if not subscription.is_matched:
        type_names = {publisher.topic_type for publisher in subscription.publishers}
        return f"the topic's type is {', '.join(sorted(type_names))}; give an Image or CompressedImage topic"
    if not subscription.is_reliable:
        return _get_transport_advice()
    if all(each.qos_profile.reliability == ReliabilityPolicy.RELIABLE for each in subscription.publishers):
        return "check that the camera is streaming"
    return "the publisher is best effort; set input_reliability to auto"


def _get_transport_advice() -> str:
    return dds_profile.get_transport_advice(get_rmw_implementation_identifier())
