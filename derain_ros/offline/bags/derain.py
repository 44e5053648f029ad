"""`derain run` for a bag: every record is copied, and each camera's frames go through its own stream."""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path

from derain_ros.offline.bags.camera_processor import CameraProcessor, EncodedFrame, EncodeStep
from derain_ros.offline.bags.cameras import describe_decode_errors, find_cameras
from derain_ros.offline.bags.output_channels import create_output_channels
from derain_ros.offline.bags.reader import open_bag
from derain_ros.offline.bags.records import Record
from derain_ros.offline.bags.writer import BagWriter, create_bag
from derain_ros.offline.options import JobOptions
from derain_ros.offline.prefetch import PREFETCH_COUNT
from derain_ros.offline.summary import JobResult
from derain_ros.utils.atomic import flush_periodically

_MAX_QUEUED_BYTES = 16 << 20  # of the records that wait behind a frame
_RECORD_OVERHEAD_BYTES = 300

_PendingFrames = Future[list[EncodedFrame]]
_Submit = Callable[[Callable[[], list[EncodeStep]]], _PendingFrames]


def derain_bag(source: Path, target: Path, options: JobOptions, result: JobResult) -> None:
    """Add derained topics for each camera, or with `options.replace` replace the cameras' own frames."""
    # Scratch files go beside the output: its disk has room for a bag, and /tmp may be in memory.
    with open_bag(source, target.parent) as bag:
        cameras = find_cameras(bag, options.topics)
        outputs = create_output_channels(
            bag, cameras.decodable, in_place=options.replace, write_mask=options.write_mask
        )
        result.start_progress(sum(camera.message_count for camera in cameras.decodable))
        with flush_periodically(target.parent), create_bag(target, bag) as writer, ExitStack() as stack:
            workers = {}
            for camera, camera_outputs in outputs.cameras.items():
                processor = CameraProcessor(
                    camera, camera_outputs, stack.enter_context(options.open_stream())
                )
                workers[camera] = processor, stack.enter_context(_start_stages())
            cameras_by_channel = cameras.index_by_channel()
            queue = _WriteQueue(writer, result, PREFETCH_COUNT + len(workers))
            for record in stack.enter_context(closing(bag.iterate_records())):
                if record.channel in cameras_by_channel:
                    processor, submit = workers[cameras_by_channel[record.channel]]
                    frames = submit(partial(processor.process_record, record))
                    queue.put_frames(frames, None if options.replace else record)
                    continue
                queue.put_record(record)
                if info_channel := outputs.camera_infos.get(record.channel):
                    queue.put_record(record._replace(channel=info_channel))
            for processor, submit in workers.values():
                queue.put_frames(submit(processor.flush), None)
            queue.drain()
        result.warnings += [
            *bag.warnings,
            *writer.warnings,
            *cameras.warnings,
            *describe_decode_errors(cameras),
        ]
    if not cameras.decodable:
        result.warnings.append("the bag has no camera topic, so it was copied as it is")
    result.error = cameras.error


@contextmanager
def _start_stages() -> Iterator[_Submit]:
    """Yield a function that runs one camera's two stages, each on its own thread and in order."""
    derain_stage, encode_stage = ThreadPoolExecutor(1, "derain"), ThreadPoolExecutor(1, "encode")

    def submit(process: Callable[[], list[EncodeStep]]) -> _PendingFrames:
        steps = derain_stage.submit(process)
        return encode_stage.submit(lambda: [step() for step in steps.result()])

    try:
        yield submit
    finally:
        derain_stage.shutdown(cancel_futures=True)
        encode_stage.shutdown(cancel_futures=True)


class _WriteQueue:
    """Writes records in the order of the input, while a bounded number of frames are being processed."""

    def __init__(self, writer: BagWriter, result: JobResult, max_frame_count: int) -> None:
        self._writer, self._result, self._max_frame_count = writer, result, max_frame_count
        self._entries: deque[tuple[Record | None, _PendingFrames | None]] = deque()
        self._frame_count = self._byte_count = 0

    def put_record(self, record: Record) -> None:
        if not self._entries:
            self._writer.write_record(record)
            return
        self._entries.append((record, None))
        self._byte_count += len(record.data) + _RECORD_OVERHEAD_BYTES
        while self._byte_count > _MAX_QUEUED_BYTES:
            self._write_next()

    def put_frames(self, frames: _PendingFrames, source_record: Record | None) -> None:
        self._entries.append((source_record, frames))
        self._frame_count += 1
        while self._frame_count > self._max_frame_count:
            self._write_next()

    def drain(self) -> None:
        while self._entries:
            self._write_next()

    def _write_next(self) -> None:
        record, frames = self._entries.popleft()
        if record:
            self._writer.write_record(record)
        if frames:
            self._frame_count -= 1
            for frame in frames.result():
                for output_record in frame.records:
                    self._writer.write_record(output_record)
                if frame.is_frame:
                    self._result.count_frame(frame.is_wet)
        elif record:
            self._byte_count -= len(record.data) + _RECORD_OVERHEAD_BYTES
