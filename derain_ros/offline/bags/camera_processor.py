"""One camera of a bag: its records in, and the records that they give out."""

from collections import deque
from collections.abc import Callable
from functools import cached_property, partial
from typing import TYPE_CHECKING, NamedTuple

from derain_ros.inference.result import LensReport
from derain_ros.inference.stream import Stream
from derain_ros.messages import cdr
from derain_ros.messages.annex_b import has_only_headers, is_video
from derain_ros.messages.decoder import MessageDecoder
from derain_ros.messages.types import Fields, Header, ImageMessage, is_compressed
from derain_ros.offline.bags.cameras import BagImageTopic
from derain_ros.offline.bags.output_channels import CameraOutputs
from derain_ros.offline.bags.records import Record
from derain_ros.offline.summary import is_wet_frame
from derain_ros.streaming.pipeline import Output, ProcessedFrame, process_decoded_frame, process_message
from derain_ros.utils.errors import FrameError

if TYPE_CHECKING:
    from derain_ros.messages.video_rewriter import VideoRewriter


class EncodedFrame(NamedTuple):
    records: list[Record]
    is_wet: bool | None  # None if the frame could not be decoded
    is_frame: bool = True  # False for a video packet that holds only parameter sets


EncodeStep = Callable[[], EncodedFrame]


class CameraProcessor:
    """Works in two stages, so that encoding one frame can overlap deraining the next.

    `process_record` and `flush` return the steps of the second stage. Each stage must run in order.
    """

    def __init__(self, camera: BagImageTopic, outputs: CameraOutputs, stream: Stream) -> None:
        self._camera, self._outputs, self._stream = camera, outputs, stream
        self._in_place = all(source is output for source, output in outputs.images.items())
        self._decoder = MessageDecoder()
        # With B-frames, the frames leave the decoder later and in another order than their packets enter
        # it. They take the log times in order, because a player sorts by them.
        self._delayed_records: deque[Record] = deque()

    def process_record(self, record: Record) -> list[EncodeStep]:
        message = None
        try:
            message = self._camera.deserialize_message(record)
            outputs = self._select_outputs(message)
            frame = process_message(self._decoder, self._stream, message, outputs, record.log_time * 1e-9)
        except FrameError as error:
            self._camera.record_error(error)
            return [partial(self._copy_undecoded, record, message, is_corrupt=True)]
        if frame is None and not self._decoder.is_delayed(message):
            return [partial(self._copy_undecoded, record, message)]
        self._delayed_records.append(record)
        if frame is None:
            return []
        return [
            partial(self._encode_frame, self._delayed_records.popleft(), frame, self._decoder.reorders_frames)
        ]

    def flush(self) -> list[EncodeStep]:
        steps: list[EncodeStep] = []
        for record, decoded in zip(self._delayed_records, self._decoder.flush(), strict=False):
            frame = process_decoded_frame(self._stream, decoded, [Output.MASK], record.log_time * 1e-9)
            steps.append(partial(self._encode_frame, record, frame, True))
        return steps + [partial(EncodedFrame, [], None)] * (len(self._delayed_records) - len(steps))

    @cached_property
    def _rewriter(self) -> "VideoRewriter":
        from derain_ros.messages.video_rewriter import VideoRewriter  # PyAV is slow to import

        return VideoRewriter()

    def _select_outputs(self, message: ImageMessage) -> list[Output]:
        if is_video(message):  # the rewriter encodes the image; an output is encoded only when it is read
            return [Output.MASK]
        image_output = Output.SOURCE_FORMAT if self._in_place or is_compressed(message) else Output.IMAGE
        return [image_output, Output.MASK] if self._outputs.mask else [image_output]

    def _encode_frame(self, record: Record, frame: ProcessedFrame, is_reordered: bool) -> EncodedFrame:
        decoded, result, header = frame.decoded, frame.result, frame.message.header
        is_changed = bool(result and result.changed)
        outputs: dict[Output, Fields | None] = {}
        if decoded and result and is_video(frame.message):
            fields = self._rewriter.rewrite_frame(decoded, result.image, is_reordered)
            fields = fields and vars(frame.message) | fields
            outputs = dict(frame.outputs) if self._outputs.mask else {}
        else:
            outputs = dict(frame.outputs)
            fields = outputs.get(Output.IMAGE) or (outputs.get(Output.SOURCE_FORMAT) if is_changed else None)
        data = self._camera.serializer.replace_fields(record.data, fields) if fields else record.data
        records = [record._replace(channel=self._outputs.images[record.channel], data=data)]
        if (channel := self._outputs.mask) and (mask := outputs[Output.MASK]):
            data = cdr.serialize_image(header, mask, ros1=channel.is_ros1)
            records.append(record._replace(channel=channel, data=data))
        records += self._serialize_reports(record, header, frame.report)
        return EncodedFrame(
            records, is_wet_frame(is_changed, frame.report.lens_state, self._stream.settings.mode)
        )

    def _copy_undecoded(
        self, record: Record, message: ImageMessage | None, is_corrupt: bool = False
    ) -> EncodedFrame:
        """Pass the message through. Packets before a video's first keyframe stay off the derained topic."""
        records = [record._replace(channel=self._outputs.images[record.channel])]
        if message and is_video(message):
            is_frame = not has_only_headers(message.data)
            is_copied = self._in_place or is_corrupt or not is_frame
            self._rewriter.pass_packet(message, is_copied)
            if not is_frame:
                return EncodedFrame(records, None, is_frame=False)
            self._camera.record_error(FrameError("their packets precede a keyframe"))
            records = records if is_copied else []
        seconds, nanoseconds = divmod(record.log_time, 10**9)
        header = message.header if message else Header(seconds % 2**31, nanoseconds, "")
        return EncodedFrame(records + self._serialize_reports(record, header, LensReport()), None)

    def _serialize_reports(self, record: Record, header: Header, report: LensReport) -> list[Record]:
        records = []
        if channel := self._outputs.coverage:
            data = cdr.serialize_coverage(report.coverage, ros1=channel.is_ros1)
            records.append(record._replace(channel=channel, data=data))
        if channel := self._outputs.lens_state:
            values = report.lens_state, report.coverage, report.region_coverage, report.blocked_fraction
            data = cdr.serialize_lens_state(header, self._camera.topic, *values, ros1=channel.is_ros1)
            records.append(record._replace(channel=channel, data=data))
        return records
