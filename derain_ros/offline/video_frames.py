"""Passing a video's decoded frames through a Stream, and writing the change back to their own samples."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import av

from derain_ros.imaging.bit_depth import convert_to_rgb8
from derain_ros.imaging.video import get_quarter_turns, rotate_pixels
from derain_ros.imaging.video_encoder import VideoFormat, view_plane
from derain_ros.inference.stream import Stream
from derain_ros.offline.compare import PANEL_COUNT, render_comparison
from derain_ros.offline.summary import is_wet_frame
from derain_ros.utils.arrays import Pixels

# The pixel formats that a Stream takes directly: sample type, channel count and channel order.
_PACKED_FORMATS = {
    "gray": ("u1", 1, "rgb"),
    "gray16le": ("<u2", 1, "rgb"),
    "bgr0": ("u1", 4, "bgr"),
    "bgra": ("u1", 4, "bgr"),
    "rgb48le": ("<u2", 3, "rgb"),
    "rgba64le": ("<u2", 4, "rgb"),
}


@dataclass(frozen=True)
class ProcessedFrame:
    is_changed: bool
    is_wet: bool
    render: Callable[[], av.VideoFrame]  # makes the output frame; it may run on another thread


class FrameDerainer:
    """One video stream's frames, in order. The model sees them upright."""

    def __init__(self, stream: Stream, first_frame: av.VideoFrame, codec: str, compare: bool) -> None:
        self._stream, self._compare = stream, compare
        self._quarter_turns = get_quarter_turns(first_frame)
        self._format = self.output_format = VideoFormat.from_frame(first_frame, codec)
        if compare:
            width, height = first_frame.width, first_frame.height
            width, height = (height, width) if self._quarter_turns % 2 else (width, height)
            self.output_format = VideoFormat(PANEL_COUNT * width + width % 2, height + height % 2)

    def process(self, frame: av.VideoFrame) -> ProcessedFrame:
        mode = self._stream.settings.mode
        if not self._compare and (report := self._stream.skip_frame(frame.time)):
            is_wet = is_wet_frame(False, report.lens_state, mode)
            return ProcessedFrame(False, is_wet, partial(self._format.convert_frame, frame))
        timestamp, frame = frame.time, self._format.convert_frame(frame)
        is_packed = frame.format.name in _PACKED_FORMATS
        pixels = _view_packed_pixels(frame).copy() if is_packed else self._format.to_rgb(frame)
        order = _PACKED_FORMATS[frame.format.name][2] if is_packed else "rgb"
        upright = rotate_pixels(pixels, self._quarter_turns)
        result = self._stream.process(upright, timestamp, order=order)

        def render() -> av.VideoFrame:
            if self._compare:
                before, after = (
                    convert_to_rgb8(each, order, result.bit_depth) for each in (upright, result.image)
                )
                return self.output_format.from_rgb(render_comparison(before, replace(result, image=after)))
            if result.changed:
                derained = rotate_pixels(result.image, -self._quarter_turns)
                if is_packed:
                    frame.make_writable()
                    _view_packed_pixels(frame)[:] = derained.reshape(pixels.shape)
                else:
                    self._format.apply_rgb_residual(frame, pixels, derained)
            return frame

        return ProcessedFrame(result.changed, is_wet_frame(result.changed, result.lens_state, mode), render)


def _view_packed_pixels(frame: av.VideoFrame) -> Pixels:
    sample_type, channel_count, _ = _PACKED_FORMATS[frame.format.name]
    samples = view_plane(frame.planes[0], sample_type, channel_count)
    return samples if channel_count == 1 else samples.reshape(frame.height, frame.width, channel_count)
