"""A bag's frames as arrays, for `derain scan`, training and the comparison video."""

from collections.abc import Collection, Generator, Iterator
from contextlib import closing
from pathlib import Path

from derain_ros.imaging.bit_depth import BitDepthEstimator, convert_to_rgb8
from derain_ros.imaging.color import extract_color_planes
from derain_ros.messages.annex_b import is_video, starts_sequence
from derain_ros.messages.decoder import MessageDecoder
from derain_ros.messages.types import DecodedImage, ImageMessage
from derain_ros.offline.bags.cameras import BagCameras, BagImageTopic, describe_decode_errors, find_cameras
from derain_ros.offline.bags.reader import Bag, open_bag
from derain_ros.offline.bags.records import Channel, Record
from derain_ros.utils.arrays import Pixels
from derain_ros.utils.errors import DerainError, FrameError

_MAX_BACKLOG_BYTES = 16 << 20

TimedFrame = tuple[int, DecodedImage | None]  # the log time, and None for a message that does not decode


def iterate_bag_frames(
    path: Path,
    interval_s: float = 0.0,
    topics: Collection[str] = (),
    warnings: list[str] | None = None,
    bit_depth: int = 0,
) -> Generator[tuple[str, float, Pixels], None, None]:
    """Yield (topic, seconds from the bag's first message, H×W×3 uint8 RGB), in the order of recording.

    A camera's frames are at least `interval_s` apart. What was unreadable is described in `warnings`.
    `bit_depth` is that of 16-bit samples; 0 estimates it. A camera with no decodable frame raises
    DerainError, after the frames of the other cameras.
    """
    with open_bag(Path(path)) as bag:
        cameras = find_cameras(bag, topics)
        estimators = {camera: BitDepthEstimator() for camera in cameras.decodable}
        with closing(iterate_decoded_frames(bag, cameras, interval_s)) as frames:
            for camera, log_time, decoded in frames:
                if decoded:
                    planes = extract_color_planes(decoded.pixels)
                    rgb = convert_to_rgb8(
                        planes, decoded.order, bit_depth or estimators[camera].update(planes)
                    )
                    yield camera.topic, (log_time - bag.start_time) / 1e9, rgb
        if warnings is not None:
            warnings += [*bag.warnings, *cameras.warnings, *describe_decode_errors(cameras)]
            warnings += [] if cameras.decodable else ["the bag has no camera topic"]
    if cameras.error:
        raise DerainError(cameras.error)


def iterate_decoded_frames(
    bag: Bag, cameras: BagCameras, interval_s: float = 0.0
) -> Generator[tuple[BagImageTopic, int, DecodedImage | None], None, None]:
    """Yield each camera's `TimedFrame`s. A still image that is not due is not even read."""
    samplers = {camera: _Sampler(camera, round(interval_s * 1e9)) for camera in cameras.decodable}
    by_channel = {channel: samplers[camera] for channel, camera in cameras.index_by_channel().items()}

    def select(channel: Channel, log_time: int) -> bool:
        sampler = by_channel.get(channel)
        return sampler is not None and (sampler.camera.is_video or sampler.is_due(log_time))

    with closing(bag.iterate_records(select)) as records:
        for record in records:
            sampler = by_channel[record.channel]
            yield from ((sampler.camera, *frame) for frame in sampler.sample_record(record))
    for camera, sampler in samplers.items():
        yield from ((camera, *frame) for frame in sampler.flush())


class _Sampler:
    """Decodes the frames of one camera that are due, and only those packets that they depend on."""

    def __init__(self, camera: BagImageTopic, interval: int) -> None:
        self.camera = camera
        self._interval = interval
        self._decoder = MessageDecoder()
        self._sample_time: int | None = None
        self._backlog: list[ImageMessage] = []  # video packets that are not decoded yet
        self._backlog_bytes = 0
        self._delayed_times: list[int] = []  # of packets whose frames the decoder holds for reordering

    def is_due(self, log_time: int) -> bool:
        return self._sample_time is None or abs(log_time - self._sample_time) >= self._interval

    def sample_record(self, record: Record) -> Iterator[TimedFrame]:
        try:
            message = self.camera.deserialize_message(record)
            if not self._decoder.reorders_frames and self._defer_packet(message, record.log_time):
                return
            decoded = self._decoder.decode(message)
        except FrameError as error:
            self.camera.record_error(error)
            yield record.log_time, None
            return
        if decoded or self._decoder.is_delayed(message):
            self._delayed_times.append(record.log_time)
        if decoded:
            yield from self._sample_frame(decoded)

    def flush(self) -> Iterator[TimedFrame]:
        for decoded in self._decoder.flush():
            yield from self._sample_frame(decoded)

    def _defer_packet(self, message: ImageMessage, log_time: int) -> bool:
        """Hold back a video packet that is not due. Otherwise decode those that were held back."""
        if not is_video(message):
            return False
        if starts_sequence(message.data):
            self._backlog, self._backlog_bytes = [], 0
        if not self.is_due(log_time) and self._backlog_bytes < _MAX_BACKLOG_BYTES:
            self._backlog.append(message)
            self._backlog_bytes += len(message.data)
            return True
        for packet in self._backlog:
            self._decoder.feed(packet)
        self._backlog, self._backlog_bytes = [], 0
        return False

    def _sample_frame(self, decoded: DecodedImage) -> Iterator[TimedFrame]:
        log_time = self._delayed_times.pop(0)
        if self.is_due(log_time):
            self._sample_time = log_time
            yield log_time, decoded
