"""Finding a bag's cameras: the image topics that hold neither depth nor derained frames."""

import re
from collections.abc import Collection
from contextlib import closing
from dataclasses import dataclass, field

from derain_ros.messages.annex_b import is_video
from derain_ros.messages.decoder import MessageDecoder, is_depth
from derain_ros.messages.topics import is_derained, split_transport
from derain_ros.messages.types import ImageMessage
from derain_ros.offline.bags.reader import Bag
from derain_ros.offline.bags.records import Channel, Record
from derain_ros.offline.bags.serialization import CAMERA_TYPES, ImageSerializer, create_serializer
from derain_ros.utils.errors import DerainError, FrameError

_NUMERIC_ENCODING = re.compile(r"\d+[FS]C\d+")  # float or signed arrays, such as optical flow
_NO_KEYFRAME = "the video has no keyframe with parameter sets; record from the start of the stream"


@dataclass(eq=False)
class BagImageTopic:
    """One camera. ROS 1 has a channel for each of its publishers."""

    topic: str
    channels: list[Channel] = field(default_factory=list)
    size: tuple[int, int] | None = None  # height and width of the first frame; None if no frame decodes
    is_video: bool = False
    error: str = ""  # why the first message that failed to decode did
    _serializer: ImageSerializer | None = None

    @property
    def message_count(self) -> int:
        return sum(channel.message_count for channel in self.channels)

    @property
    def serializer(self) -> ImageSerializer:
        self._serializer = self._serializer or create_serializer(self.channels[0])
        return self._serializer

    def deserialize_message(self, record: Record) -> ImageMessage:
        return self.serializer.deserialize_message(record.data)

    def record_error(self, error: FrameError) -> None:
        self.error = self.error or str(error)


@dataclass
class BagCameras:
    decodable: list[BagImageTopic]
    error: str  # names each camera that has no decodable frame, and the cause
    warnings: list[str]

    def index_by_channel(self) -> dict[Channel, BagImageTopic]:
        return {channel: camera for camera in self.decodable for channel in camera.channels}


def find_cameras(bag: Bag, requested_topics: Collection[str] = ()) -> BagCameras:
    """Return the cameras on `requested_topics`, or all. Raise DerainError if each of them is undecodable."""
    candidates: dict[tuple[str, str, str], BagImageTopic] = {}
    for channel in bag.channels:
        is_excluded = is_derained(channel.topic) or channel.topic.endswith("/compressedDepth")
        if channel.type_name in CAMERA_TYPES and channel.message_count and not is_excluded:
            key = channel.topic, channel.type_name, channel.message_encoding
            candidates.setdefault(key, BagImageTopic(channel.topic)).channels.append(channel)
    cameras = _inspect_topics(bag, [candidates[key] for key in sorted(candidates)])

    names = {topic.lstrip("/") for topic in requested_topics}
    if missing_names := names - {camera.topic.lstrip("/") for camera in cameras}:
        topics = ", ".join(camera.topic for camera in cameras) or "none"
        raise DerainError(f"the bag has no camera /{min(missing_names)}; its cameras are: {topics}")
    cameras = [camera for camera in cameras if not names or camera.topic.lstrip("/") in names]

    decodable = [camera for camera in cameras if camera.size]
    base_topics = {split_transport(topic)[0] for topic, *_ in candidates if not topic.endswith("/theora")}
    errors: list[str] = []
    warnings: list[str] = []
    for camera in cameras:
        if not camera.size:
            # `ros2 bag record -a` records every transport of a camera, and one of them is enough.
            base_topic, transport = split_transport(camera.topic)
            is_redundant = transport == "theora" and base_topic in base_topics and not names
            text = f"{camera.topic} has no frame that can be decoded: {camera.error or _NO_KEYFRAME}"
            (warnings if is_redundant else errors).append(text)
    if errors and not decodable:
        raise DerainError("; ".join(errors))
    return BagCameras(decodable, "; ".join(errors), warnings)


def describe_decode_errors(cameras: BagCameras) -> list[str]:
    return [
        f"{camera.topic} has frames that could not be decoded: {camera.error}"
        for camera in cameras.decodable
        if camera.error
    ]


def _inspect_topics(bag: Bag, topics: list[BagImageTopic]) -> list[BagImageTopic]:
    """Read each topic up to its first decodable frame, and return the topics that are cameras."""
    cameras, decoders = list(topics), {topic: MessageDecoder() for topic in topics}
    unresolved = {channel: topic for topic in topics for channel in topic.channels}
    with closing(bag.iterate_records(lambda channel, _: channel in unresolved)) as records:
        while unresolved and (record := next(records, None)):
            topic = unresolved[record.channel]
            try:
                message = topic.deserialize_message(record)
                if is_depth(message, topic.topic) or _NUMERIC_ENCODING.fullmatch(
                    getattr(message, "encoding", "")
                ):
                    cameras.remove(topic)
                elif decoded := decoders[topic].decode(message):
                    topic.size, topic.is_video = decoded.pixels.shape[:2], is_video(message)
                else:
                    continue
            except FrameError as error:
                topic.record_error(error)
                continue
            for channel in topic.channels:
                del unresolved[channel]
    for topic in set(unresolved.values()):  # a video that is shorter than its reordering delay
        if decoded := next(decoders[topic].flush(), None):
            topic.size, topic.is_video = decoded.pixels.shape[:2], True
    return cameras
