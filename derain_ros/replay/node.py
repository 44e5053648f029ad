"""The derain node with a bag player that waits for it."""

import threading
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from derain_ros.messages.types import COMPRESSED_TYPE, IMAGE_TYPE
from derain_ros.offline.bags.reader import Bag, open_bag
from derain_ros.replay.player import BagPlayer
from derain_ros.replay.recorder import OutputRecorder
from derain_ros.ros.camera import CameraStream
from derain_ros.ros.camera_info import CAMERA_INFO_TIMEOUT_S
from derain_ros.ros.node import REFRESH_PERIOD_S, DerainNode
from derain_ros.streaming.statistics import Event
from derain_ros.utils.errors import DerainError, summarize_exception

POLL_PERIOD_S = 0.001


class _Interrupted(Exception):
    """The node is being destroyed."""


class ReplayNode(DerainNode):
    """Sets `exit_status` when the bag has been played: 0, or 1 if any frame could not be derained."""

    def __init__(
        self, bag_path: Path, record_path: Path | None, rate: float, delay_s: float, **options: Any
    ) -> None:
        if not bag_path.exists():
            raise DerainError(f"no bag at {bag_path}; check the bag argument")
        if record_path and record_path.exists():
            raise DerainError(f"{record_path} exists; give record a new path")
        super().__init__(**options)
        self.exit_status: int | None = None
        self._stop_event = threading.Event()
        self._sent_counts: Counter[CameraStream] = Counter()
        self._replay_thread = threading.Thread(target=self._run, args=(bag_path, record_path, rate, delay_s))
        self._replay_thread.start()

    def destroy_node(self) -> None:
        self._stop_event.set()
        self._replay_thread.join()  # it completes the recording
        super().destroy_node()

    def _run(self, bag_path: Path, record_path: Path | None, rate: float, delay_s: float) -> None:
        try:
            with open_bag(bag_path) as bag:
                self._replay_bag(bag, record_path, rate, delay_s)
                for warning in bag.warnings:
                    self.get_logger().warning(warning)
            self._check_frames()
        except _Interrupted:
            pass
        except Exception as error:
            self.get_logger().error(f"replaying {bag_path} failed: {summarize_exception(error)}")
            self.exit_status = 1
        else:
            self.get_logger().info(f"replayed {self._sent_counts.total()} frames")
            self.exit_status = 0

    def _replay_bag(self, bag: Bag, record_path: Path | None, rate: float, delay_s: float) -> None:
        cameras_by_topic = {camera.topic: camera for camera in self.cameras.values()}
        player = BagPlayer(self, bag, rate, self._stop_event)
        image_channels = [
            each for each in player.publishers if each.type_name in (IMAGE_TYPE, COMPRESSED_TYPE)
        ]
        cameras = {
            each: cameras_by_topic[each.topic] for each in image_channels if each.topic in cameras_by_topic
        }
        if missing_topics := cameras_by_topic.keys() - {each.topic for each in cameras}:
            raise DerainError(
                f"input_topics has {min(missing_topics)}, but the bag's ROS 2 image topics are: "
                f"{', '.join(each.topic for each in image_channels) or 'none'}"
            )
        self._wait_until(lambda: self.loader.derainer or self.loader.bypass_reason.is_error)
        if not self.loader.derainer:
            raise DerainError(self.loader.bypass_reason.detail)
        self._wait_until(lambda: all(camera.input.is_matched for camera in cameras.values()))
        self._wait_until(lambda: all(player.publishers[each].get_subscription_count() for each in cameras))
        self._stop_event.wait(delay_s)

        with ExitStack() as stack:
            recorder = None
            if record_path:
                recorder = stack.enter_context(
                    closing(OutputRecorder(record_path, bag.storage_suffix == ".mcap"))
                )
                for each in cameras_by_topic.values():
                    recorder.attach(each)
            for record in stack.enter_context(closing(bag.iterate_records())):
                if camera := cameras.get(record.channel):
                    self._wait_until_drained(camera)
                    self._sent_counts[camera] += 1
                    if recorder:
                        recorder.write_queued()
                        recorder.frame_times[camera.topic] = record.log_time
                player.play_record(record)
                if self._stop_event.is_set():
                    raise _Interrupted
            for each in cameras_by_topic.values():
                self._wait_until_drained(each)
                each.flush_decoder()
            self._stop_event.wait(CAMERA_INFO_TIMEOUT_S + 2 * REFRESH_PERIOD_S)  # for the last camera_info

    def _check_frames(self) -> None:
        for camera, sent_count in self._sent_counts.items():
            counts = camera.statistics.get_total_counts()
            failure_count = (
                counts[Event.MALFORMED] + counts[Event.PASSED_THROUGH] * camera.stream.settings.enabled
            )
            if failure_count or not counts[Event.PROCESSED]:
                fraction = f"{failure_count or sent_count} of {sent_count}"
                raise DerainError(f"{fraction} frames of {camera.topic} were not derained")

    def _wait_until_drained(self, camera: CameraStream) -> None:
        self._wait_until(
            lambda: camera.statistics.get_total_counts()[Event.COMPLETED] >= self._sent_counts[camera]
        )

    def _wait_until(self, condition: Callable[[], object]) -> None:
        while not condition():
            if self._stop_event.wait(POLL_PERIOD_S):
                raise _Interrupted
