"""One camera in the node: its subscription, and the thread that takes its frames through the pipeline."""

import math
import threading
import time
from collections import deque
from dataclasses import dataclass

from rclpy.node import Node
from sensor_msgs.msg import CompressedImage, Image

from derain_ros.inference.result import LensReport
from derain_ros.messages import cdr
from derain_ros.messages.annex_b import is_video
from derain_ros.messages.decoder import MessageDecoder
from derain_ros.messages.topics import TopicNames
from derain_ros.messages.types import ImageMessage
from derain_ros.ros.camera_outputs import CameraOutputs
from derain_ros.ros.parameters import CameraConfig
from derain_ros.ros.subscription import MatchedSubscription
from derain_ros.streaming.guarded_stream import GuardedStream
from derain_ros.streaming.model_loader import ModelLoader
from derain_ros.streaming.pipeline import Output, ProcessedFrame, process_decoded_frame, process_message
from derain_ros.streaming.scheduler import FrameScheduler, ScheduledFrame
from derain_ros.streaming.statistics import Event, FrameStatistics
from derain_ros.utils.errors import FrameError, summarize_exception

MAX_HISTORY_DEPTH = 100  # of DDS; a longer queue is the scheduler's
IDLE_PERIOD_S = 0.2  # between the frames that are inspected for /diagnostics while no output has a subscriber
WARNING_PERIOD_S = 5.0
_MEASURED_OUTPUTS = (Output.MASK, Output.RAIN)  # not published for a frame that passes through


def get_history_depth(queue_size: int) -> int:
    return min(queue_size + 4, MAX_HISTORY_DEPTH)


@dataclass(frozen=True)
class ReceivedFrame:
    message: ImageMessage  # its data is a view of `serialized`
    serialized: bytes | memoryview
    receive_time: float  # time.monotonic()


class CameraStream:
    """The receiver thread only queues a frame. Nothing that may be slow is shared with another camera."""

    def __init__(
        self, node: Node, input_topic: str, topics: TopicNames, loader: ModelLoader, config: CameraConfig
    ) -> None:
        self.topic: str = node.resolve_topic_name(input_topic)
        self.frame_id = ""
        self.report = LensReport()  # of the latest frame
        self.statistics = FrameStatistics()
        self.scheduler: FrameScheduler[ReceivedFrame] = FrameScheduler(config.queue_size)
        self.stream = GuardedStream(
            loader, self.scheduler, config.settings, config.timeout_ms, config.shares_cores
        )
        self._logger = node.get_logger()
        self._decoder = MessageDecoder()
        self._inspection_time = self._warning_time = -math.inf
        depth = get_history_depth(config.queue_size)
        self.outputs = CameraOutputs(node, self.topic, topics, depth, config.queue_size)
        self.input = MatchedSubscription(
            node,
            input_topic,
            (CompressedImage, Image) if self.topic.endswith("/compressed") else (Image, CompressedImage),
            self._on_message,
            depth=depth,
            reliability=config.input_reliability,
            raw=True,
            on_lost=lambda event: self.statistics.count_event(Event.LOST, count=event.total_count_change),
        )
        self.threads = [threading.Thread(target=self._run, name=self.topic, daemon=True), self.stream.thread]

    def refresh_subscriptions(self) -> None:
        self.input.refresh()
        self.outputs.info_relay.refresh()

    def flush_decoder(self) -> None:
        """Publish the frames that a video with B-frames still holds. No other frame may be in progress."""
        for decoded in self._decoder.flush():
            frame = ReceivedFrame(decoded.message, b"", time.monotonic())
            self.stream.start_frame(frame.receive_time)
            processed = process_decoded_frame(self.stream, decoded, self.outputs.get_requested_outputs())
            self._publish_frame(frame, processed, is_idle=False)

    def stop(self) -> None:
        self.input.close()
        self.outputs.info_relay.close()
        self.scheduler.stop()
        self.stream.stop()

    def _on_message(self, serialized: memoryview, type_name: str) -> None:
        receive_time = time.monotonic()
        self.statistics.count_event(Event.RECEIVED)
        try:
            message = cdr.deserialize_image(serialized, type_name)
        except FrameError as error:
            self._report_skipped_frame(error)
            self.statistics.count_event(Event.COMPLETED)
            return
        self.frame_id = message.header.frame_id
        if self.scheduler.submit(ReceivedFrame(message, serialized, receive_time), is_video(message)):
            self.statistics.count_event(Event.DROPPED)
            self.statistics.count_event(Event.COMPLETED)

    def _run(self) -> None:
        for scheduled in self.scheduler.iterate_frames():
            try:
                self._process_frame(scheduled)
            except Exception as error:  # including whatever a codec raises for a corrupt payload
                if not self.scheduler.is_stopped:
                    self._report_skipped_frame(error)
            self.statistics.count_event(Event.COMPLETED)

    def _process_frame(self, scheduled: ScheduledFrame[ReceivedFrame]) -> None:
        frame = scheduled.frame
        self.stream.start_frame(frame.receive_time)
        if scheduled.has_packet_gap:
            deque(self._decoder.flush(), maxlen=0)  # decoding resumes at the next keyframe
        for packet in scheduled.dropped_packets:
            self._decoder.feed(packet.message)
        outputs = self.outputs.get_requested_outputs()
        is_idle = not (outputs or self.outputs.subscriber_count)
        if is_idle and frame.receive_time < self._inspection_time + IDLE_PERIOD_S:
            self._decoder.feed(frame.message)
            # Some consumers wait for the calibration before they subscribe to the image.
            self.outputs.info_relay.publish_for(frame.message.header)
            return
        self._inspection_time = frame.receive_time
        try:
            processed = process_message(self._decoder, self.stream, frame.message, outputs)
        except FrameError:
            self.report = LensReport()
            self.outputs.publish_lens_state(frame.message.header, self.report)
            raise
        self.scheduler.record_frame(
            was_forwarded=bool(processed and not processed.decoded and not self.stream.frame_bypass_reason)
        )
        if processed:
            self._publish_frame(frame, processed, is_idle)
        else:
            self.report = LensReport()
            self.statistics.count_event(Event.BUFFERED)

    def _publish_frame(self, frame: ReceivedFrame, processed: ProcessedFrame, is_idle: bool) -> None:
        header, bypass_reason = processed.message.header, self.stream.frame_bypass_reason
        latency_s = None
        for output, fields in processed.outputs:
            if not (bypass_reason and output in _MEASURED_OUTPUTS):
                parts = [frame.serialized] if fields is None else cdr.serialize_image_parts(header, fields)
                self.outputs.images[output].publish(*parts)
                latency_s = latency_s or time.monotonic() - frame.receive_time
        self.outputs.info_relay.publish_for(header)
        self.report = processed.report
        self.outputs.publish_coverage(self.report)
        self.outputs.publish_lens_state(header, self.report)
        self.statistics.count_event(Event.PROCESSED)
        if bypass_reason:
            self.statistics.count_event(Event.PASSED_THROUGH, bypass_reason, count=int(not is_idle))
        if not is_idle:
            latency_s = latency_s or time.monotonic() - frame.receive_time
            self.statistics.record_output(latency_s, self.stream.frame_inference_s)

    def _report_skipped_frame(self, error: Exception) -> None:
        cause = summarize_exception(error)
        self.statistics.count_event(Event.MALFORMED, cause)
        # rclpy throttles by call site, which would let one camera hide another's warning.
        if time.monotonic() > self._warning_time + WARNING_PERIOD_S:
            self._warning_time = time.monotonic()
            self._logger.warning(f"{self.topic}: frame skipped: {cause}")
