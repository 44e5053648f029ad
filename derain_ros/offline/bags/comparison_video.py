"""`derain run --compare` for a bag: a video with a row of input, output and mask for each camera."""

from contextlib import ExitStack, closing
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import cv2
import numpy as np

from derain_ros.imaging.bit_depth import convert_to_rgb8
from derain_ros.imaging.video_encoder import VideoEncoder, VideoFormat, choose_codec
from derain_ros.messages.types import DecodedImage
from derain_ros.offline.bags.cameras import BagImageTopic, describe_decode_errors, find_cameras
from derain_ros.offline.bags.frames import iterate_decoded_frames
from derain_ros.offline.bags.reader import open_bag
from derain_ros.offline.compare import PANEL_COUNT, render_comparison
from derain_ros.offline.options import JobOptions
from derain_ros.offline.prefetch import map_with_prefetch
from derain_ros.offline.summary import JobResult, is_wet_frame
from derain_ros.utils.arrays import Pixels
from derain_ros.utils.errors import DerainError

_MAX_HEIGHT, _MAX_WIDTH = 4320, 7680  # the limit of H.264 players
_TICKS_PER_SECOND = 1000
_MAX_FRAME_TICKS = 10 * _TICKS_PER_SECOND  # a jump of the bag's clock must not make the video years long

_Frame = tuple[BagImageTopic, int, DecodedImage | None]


def render_comparison_video(source: Path, target: Path, options: JobOptions, result: JobResult) -> None:
    codec = choose_codec(target.suffix)
    with open_bag(source, target.parent) as bag, ExitStack() as stack:
        cameras = find_cameras(bag, options.topics)
        if not cameras.decodable:
            raise DerainError("the bag has no camera topic, so there is nothing to compare")
        result.start_progress(sum(camera.message_count for camera in cameras.decodable))
        streams = {camera: stack.enter_context(options.open_stream()) for camera in cameras.decodable}
        sizes = {camera: camera.size for camera in cameras.decodable if camera.size}
        canvas = _ComparisonCanvas(sizes, stack.enter_context(av.open(str(target), "w")), codec)

        def render_row(frame: _Frame) -> tuple[BagImageTopic, int, Pixels | None, bool | None]:
            camera, log_time, decoded = frame
            if decoded is None:
                return camera, log_time, None, None
            stream = streams[camera]
            rgb = convert_to_rgb8(decoded.pixels, decoded.order, stream.update_bit_depth(decoded.pixels))
            derained = stream.process(rgb, decoded.message.header.seconds or log_time * 1e-9)
            is_wet = is_wet_frame(derained.changed, derained.lens_state, stream.settings.mode)
            return camera, log_time, render_comparison(rgb, derained), is_wet

        frames = stack.enter_context(closing(iterate_decoded_frames(bag, cameras)))
        for camera, log_time, row, is_wet in stack.enter_context(map_with_prefetch(render_row, frames, 1)):
            result.count_frame(is_wet)
            if row is not None:
                canvas.update_row(camera, log_time * _TICKS_PER_SECOND // 10**9, row)
        canvas.finish()
        result.warnings += [*bag.warnings, *cameras.warnings, *describe_decode_errors(cameras)]
    result.error = cameras.error


class _ComparisonCanvas:
    """Holds each camera's latest row, and is encoded before a row that is not encoded yet is replaced."""

    def __init__(self, sizes: dict[BagImageTopic, tuple[int, int]], container: Any, codec: str) -> None:
        heights, widths = np.array(list(sizes.values())).T * [[1], [PANEL_COUNT]]
        scale = min(1, _MAX_HEIGHT / heights.sum(), _MAX_WIDTH / widths.max())
        heights, widths = (np.ceil(sides * scale).astype(int) for sides in (heights, widths))
        self._canvas = np.zeros((-(-heights.sum() // 2) * 2, -(-widths.max() // 2) * 2, 3), np.uint8)
        self._rows = {
            camera: self._canvas[bottom - height : bottom, :width]
            for camera, bottom, height, width in zip(sizes, heights.cumsum(), heights, widths, strict=True)
        }
        self._format = VideoFormat(self._canvas.shape[1], self._canvas.shape[0])
        self._encoder = VideoEncoder(container, codec, self._format, Fraction(1, _TICKS_PER_SECOND), None)
        self._updated_cameras: set[BagImageTopic] = set()
        self._first_update_time = self._pts = 0
        self._duration = _TICKS_PER_SECOND // 10

    def update_row(self, camera: BagImageTopic, time: int, row: Pixels) -> None:
        if camera in self._updated_cameras:
            self._duration = min(max(1, time - self._first_update_time), _MAX_FRAME_TICKS)
            self._encode_frame()
        if not self._updated_cameras:
            self._first_update_time = time
        self._updated_cameras.add(camera)
        region = self._rows[camera]
        region[:] = cv2.resize(row, (region.shape[1], region.shape[0]), interpolation=cv2.INTER_AREA)

    def finish(self) -> None:
        self._encode_frame()
        self._encoder.finish()

    def _encode_frame(self) -> None:
        self._encoder.write(self._format.from_rgb(self._canvas), self._pts, self._duration)
        self._pts += self._duration
        self._updated_cameras.clear()
