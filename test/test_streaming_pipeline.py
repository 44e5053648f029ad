"""`process_message`: what it computes, and what it leaves out."""

import cv2
import numpy as np
import pytest
from camera_frames import make_camera_frame

from derain_ros import Derainer
from derain_ros.messages import cdr
from derain_ros.messages.decoder import MessageDecoder
from derain_ros.messages.encoder import encode_image
from derain_ros.messages.types import COMPRESSED_TYPE, IMAGE_TYPE, Header
from derain_ros.streaming.pipeline import Output, process_message
from derain_ros.utils.errors import FrameError

FORMATS = {
    "rgb8": lambda pixels: encode_image(pixels, "rgb8"),
    "yuyv": lambda pixels: vars(make_camera_frame(pixels, "yuyv")),
    "jpeg": lambda pixels: {"format": "jpeg", "data": cv2.imencode(".jpg", pixels)[1].ravel()},
}


@pytest.fixture
def stream(patch_model):
    with Derainer(patch_model) as derainer:
        yield derainer.open_stream()


def make_message(index, name="rgb8", is_wet=False, **changes):
    low = 40 if is_wet else 150
    fields = FORMATS[name](np.random.default_rng(index).integers(low, low + 70, (32, 48, 3), np.uint8))
    serialized = cdr.serialize_image(
        Header(*divmod((index + 1) * 10**9 // 30, 10**9), "cam"), fields | changes
    )
    return cdr.deserialize_image(serialized, COMPRESSED_TYPE if name == "jpeg" else IMAGE_TYPE)


@pytest.mark.parametrize(
    ("name", "outputs", "is_forwarded"),
    [
        ("rgb8", [Output.IMAGE], True),
        ("jpeg", [Output.COMPRESSED], True),
        ("yuyv", [], True),
        ("jpeg", [Output.IMAGE], False),
        ("yuyv", [Output.IMAGE], False),
        ("rgb8", [Output.COMPRESSED], False),
    ],
)
def test_process_message_forwards_dry_message_where_encoding_allows(stream, name, outputs, is_forwarded):
    decoder = MessageDecoder()
    frames = [process_message(decoder, stream, make_message(index, name), outputs) for index in range(30)]
    assert {frame.report.lens_state for frame in frames} == {"clear"}
    assert all((fields is None) == is_forwarded for frame in frames for _, fields in frame.outputs)
    decoded_count = sum(frame.decoded is not None for frame in frames)
    assert 0 < decoded_count <= 8 if is_forwarded else decoded_count == 30


def test_process_message_does_not_forward_truncated_frame_of_dry_stream(stream):
    decoder = MessageDecoder()
    process_message(decoder, stream, make_message(0), [Output.IMAGE])
    with pytest.raises(FrameError, match="data has 7 bytes"):
        process_message(decoder, stream, make_message(1, data=bytes(7)), [Output.IMAGE])


@pytest.mark.parametrize("outputs", [[], [Output.RAIN], [Output.MASK], list(Output)])
def test_process_message_derains_only_for_outputs_that_need_it(stream, outputs):
    frame = process_message(MessageDecoder(), stream, make_message(0, is_wet=True), outputs)
    assert frame.report.lens_state == "wet"
    assert frame.result.changed == (Output.MASK in outputs)
    assert [output for output, fields in frame.outputs if fields] == outputs
