"""A frame's whole path, for the node and for bags: decode, derain, encode."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, Protocol

from derain_ros.imaging.bit_depth import convert_to_rgb8
from derain_ros.imaging.overlay import render_overlay
from derain_ros.inference.result import LensReport, Result
from derain_ros.messages import encoder
from derain_ros.messages.annex_b import is_video
from derain_ros.messages.decoder import MessageDecoder
from derain_ros.messages.types import DecodedImage, Fields, is_compressed
from derain_ros.utils.arrays import Pixels


class Output(Enum):
    """The image messages that a frame can give."""

    IMAGE = auto()  # the derained frame as an Image
    COMPRESSED = auto()  # the same as a CompressedImage
    SOURCE_FORMAT = auto()  # the same in the input's own encoding or codec
    MASK = auto()
    RAIN = auto()
    OVERLAY = auto()


class FrameStream(Protocol):
    """The part of `Stream` that the pipeline calls. The node wraps its streams in a watchdog."""

    def skip_frame(self, timestamp: float | None = None) -> LensReport | None: ...

    def process(
        self, pixels: Pixels, timestamp: float | None = None, *, order: str = "rgb", derain: bool = True
    ) -> Result: ...


@dataclass(frozen=True)
class ProcessedFrame:
    message: Any  # the frame's own message; in video with B-frames it precedes the one that was passed in
    report: LensReport
    # Each requested output and its fields, encoded on iteration. None stands for the bytes of `message`.
    outputs: Iterable[tuple[Output, Fields | None]]
    decoded: DecodedImage | None = None  # this and `result` are None for a frame that was not decoded
    result: Result | None = None


def process_message(
    decoder: MessageDecoder,
    stream: FrameStream,
    message: Any,
    outputs: Collection[Output],
    fallback_timestamp: float | None = None,
) -> ProcessedFrame | None:
    """Decode, derain and encode one camera's next message. A malformed one raises FrameError.

    Return None for a video packet that gives no frame. `fallback_timestamp` replaces a stamp of zero.
    """
    # A dry camera is inspected only a few times a second; in between, its messages are not even decoded.
    if _can_skip_decoding(message, outputs):
        report = stream.skip_frame(message.header.seconds or fallback_timestamp)
        if report is not None:
            return ProcessedFrame(message, report, [(output, None) for output in outputs])

    decoded = decoder.decode(message)
    if decoded is None:
        return None
    return process_decoded_frame(stream, decoded, outputs, fallback_timestamp)


def process_decoded_frame(
    stream: FrameStream,
    decoded: DecodedImage,
    outputs: Collection[Output],
    fallback_timestamp: float | None = None,
) -> ProcessedFrame:
    """The part of `process_message` after decoding; also for the frames of `MessageDecoder.flush`."""
    result = stream.process(
        decoded.pixels,
        decoded.message.header.seconds or fallback_timestamp,
        order=decoded.order,
        derain=any(output is not Output.RAIN for output in outputs),
    )
    return ProcessedFrame(
        decoded.message, result.report, _encode_outputs(decoded, result, outputs), decoded, result
    )


def _encode_outputs(
    decoded: DecodedImage, result: Result, outputs: Collection[Output]
) -> Iterator[tuple[Output, Fields | None]]:
    for output in outputs:
        if not result.changed and _can_forward(decoded.message, output):
            yield output, None
        elif output is Output.IMAGE:
            yield output, encoder.encode_raw(decoded, result.image, result.bit_depth)
        elif output is Output.COMPRESSED:
            yield output, encoder.encode_compressed(decoded, result.image, result.bit_depth)
        elif output is Output.SOURCE_FORMAT:
            yield output, encoder.encode_in_source_format(decoded, result.image, result.bit_depth)
        elif output is Output.MASK:
            yield output, encoder.encode_image(result.mask, "mono8")
        elif output is Output.RAIN:
            yield output, encoder.encode_image(result.rain_probability, "mono8")
        else:
            rgb = convert_to_rgb8(result.image, decoded.order, result.bit_depth)
            overlay = render_overlay(rgb, result.rain_probability, result.lens_state, result.coverage)
            yield output, encoder.encode_image(overlay, "rgb8")


def _can_forward(message: Any, output: Output) -> bool:
    """Whether `message` itself is `output` for an unchanged frame."""
    if output is Output.SOURCE_FORMAT:
        return encoder.can_forward(message, compressed=is_compressed(message))
    return output in (Output.IMAGE, Output.COMPRESSED) and encoder.can_forward(
        message, compressed=output is Output.COMPRESSED
    )


def _can_skip_decoding(message: Any, outputs: Collection[Output]) -> bool:
    return not is_video(message) and all(_can_forward(message, output) for output in outputs)
