"""Records the node's outputs in a ROS 2 bag, at the log times of their input frames."""

from collections import deque
from functools import partial
from pathlib import Path
from typing import Final

from rosbags.interfaces import Connection
from rosbags.rosbag2 import StoragePlugin, Writer
from rosbags.typesys import Stores, get_typestore
from sensor_msgs.msg import CompressedImage

from derain_ros.ros.camera import CameraStream
from derain_ros.ros.publisher import SerializedPublisher
from derain_ros.ros.subscription import get_type_name
from derain_ros.streaming.pipeline import Output

_METADATA_VERSION: Final = 8  # Humble cannot read version 9


class OutputRecorder:
    """Call its methods from one thread. The cameras' threads only append to its queue."""

    def __init__(self, path: Path, is_mcap: bool) -> None:
        self.frame_times: dict[str, int] = {}  # by input topic: the log time of the frame being processed
        storage_plugin = StoragePlugin.MCAP if is_mcap else StoragePlugin.SQLITE3
        self._writer = Writer(path, version=_METADATA_VERSION, storage_plugin=storage_plugin)
        self._typestore = get_typestore(Stores.ROS2_HUMBLE)
        self._connections: dict[str, Connection] = {}
        self._queue: deque[tuple[SerializedPublisher, int, bytes]] = deque()
        self._writer.open()

    def attach(self, camera: CameraStream) -> None:
        outputs = camera.outputs
        publishers = [outputs.images[Output.IMAGE], outputs.images[Output.MASK]]
        publishers += [outputs.coverage, outputs.lens_state, outputs.info_relay.publisher]
        if camera.input.message_type is CompressedImage:
            publishers.append(outputs.images[Output.COMPRESSED])
        for publisher in publishers:
            publisher.observer = partial(self._enqueue, camera.topic, publisher)

    def write_queued(self) -> None:
        while self._queue:
            publisher, log_time, serialized = self._queue.popleft()
            if publisher.topic not in self._connections:
                self._connections[publisher.topic] = self._writer.add_connection(
                    publisher.topic, get_type_name(publisher.message_type), typestore=self._typestore
                )
            self._writer.write(self._connections[publisher.topic], log_time, serialized)

    def close(self) -> None:
        try:
            self.write_queued()
        finally:
            self._writer.close()

    def _enqueue(self, input_topic: str, publisher: SerializedPublisher, serialized: bytes) -> None:
        self._queue.append((publisher, self.frame_times.get(input_topic, 0), serialized))
