"""Serialization against rosbags' own, and the stateful part of MessageDecoder."""

import math
import struct

import numpy as np
import pytest
from bag_support import (
    COMPRESSED,
    COMPRESSED_VIDEO,
    FFMPEG_PACKET,
    IMAGE,
    ROS1,
    ROS2,
    decode_packets,
    encode_packets,
    serialize_message,
)
from file_support import make_scene

from derain_ros.messages import cdr
from derain_ros.messages.decoder import MessageDecoder
from derain_ros.messages.types import LENS_STATE_TYPE, Header, RawCompressedImage
from derain_ros.utils.errors import FrameError

FIELDS = {
    IMAGE: {"height": 1, "width": 3, "encoding": "mono8", "is_bigendian": 1, "step": 3},
    COMPRESSED: {"format": "jpeg"},
    COMPRESSED_VIDEO: {"format": "h264"},
    FFMPEG_PACKET: {
        "width": 3,
        "height": 1,
        "encoding": "hevc;nv12",
        "pts": 2**40,
        "flags": 1,
        "is_bigendian": False,
    },
}


def make_packet_messages(codec, frame_count=10):
    packets = encode_packets([make_scene(64, 96, 3 * index) for index in range(frame_count)], codec)
    messages = [RawCompressedImage(Header(index, 0, ""), "", memoryview(data)) for index, data in packets]
    return messages, decode_packets([data for _, data in packets], codec)


@pytest.mark.parametrize(
    ("type_name", "ros1"), [*((name, False) for name in FIELDS), (IMAGE, True), (COMPRESSED, True)]
)
def test_replace_fields_matches_rosbags(type_name, ros1):
    original, expected = (
        serialize_message(
            type_name, ROS1 if ros1 else ROS2, 7.5, data=np.frombuffer(data, np.uint8), **FIELDS[type_name]
        )
        for data in (b"abc", b"defgh")
    )
    message = cdr.deserialize_image(original, type_name, ros1=ros1)
    assert (message.header.seconds, message.header.frame_id, message.data) == (7.5, "lens", b"abc")
    assert cdr.replace_fields(original, type_name, {"data": b"defgh"}, ros1=ros1) == expected
    for size in range(len(original)):
        with pytest.raises(FrameError, match="truncated"):
            cdr.deserialize_image(original[:size], type_name, ros1=ros1)


def test_deserialize_image_reads_big_endian_cdr():
    data = struct.pack(">4xiII2s2xI4sI2s", 7, 8, 2, b"a", 4, b"png", 2, b"xy")
    assert cdr.deserialize_image(data, COMPRESSED) == RawCompressedImage(Header(7, 8, "a"), "png", b"xy")


@pytest.mark.parametrize("frame_id", ["", "a", "ab", "前方"])
@pytest.mark.parametrize("ros1", [False, True])
def test_serialize_lens_state_matches_rosbags(frame_id, ros1):
    regions = np.arange(9).reshape(3, 3) / 10
    data = cdr.serialize_lens_state(
        Header(7, 8, frame_id), "/cam", "blocked", math.nan, regions, 0.5, ros1=ros1
    )
    message = (ROS1.deserialize_ros1 if ros1 else ROS2.deserialize_cdr)(data, LENS_STATE_TYPE)
    (status,) = message.status
    assert (message.header.stamp.nanosec, message.header.frame_id) == (8, frame_id)
    assert (status.level, status.name, status.message, status.hardware_id) == (2, "/cam", "blocked", frame_id)
    values = {pair.key: float(pair.value) for pair in status.values}
    assert math.isnan(values["coverage"]) and values["blocked_fraction"] == 0.5
    assert (values["coverage_top_right"], values["coverage_bottom_left"]) == (0.2, 0.6)


@pytest.mark.parametrize("codec", ["h264", "hevc"])
def test_message_decoder_gives_each_frame_at_once_from_first_keyframe(codec):
    messages, frames = make_packet_messages(codec)
    decoder = MessageDecoder()
    assert [decoder.decode(message) for message in messages[2:5]] == [None] * 3
    for message, frame in zip(messages[5:], frames[5:], strict=True):
        decoded = decoder.decode(message)
        assert (decoded.message, decoded.codec) == (message, codec) and np.array_equal(decoded.pixels, frame)


@pytest.mark.parametrize("codec", ["h264", "hevc"])
def test_message_decoder_feed_keeps_reference_frames(codec):
    messages, frames = make_packet_messages(codec, 5)
    decoder = MessageDecoder()
    for message in messages[:4]:
        decoder.feed(message)
    assert np.array_equal(decoder.decode(messages[4]).pixels, frames[4])


def test_message_decoder_follows_codec_change():
    decoder = MessageDecoder()
    for codec in ("h264", "hevc", "h264"):
        for message, frame in zip(*make_packet_messages(codec, 2), strict=True):
            assert np.array_equal(decoder.decode(message).pixels, frame)


@pytest.mark.parametrize("codec", ["h264", "hevc"])
def test_message_decoder_recovers_from_lost_and_corrupt_packets(capfd, codec):
    (messages, frames), rng = make_packet_messages(codec), np.random.default_rng(0)
    for _ in range(20):
        decoder = MessageDecoder()
        for message in messages[:5]:
            data = bytearray(message.data)
            data[rng.integers(4, len(data))] = rng.integers(256)
            if rng.random() < 0.8:
                decoder.feed(RawCompressedImage(message.header, "", memoryview(data)))
        outputs = [*filter(None, map(decoder.decode, messages[5:])), *decoder.flush()]
        assert outputs[-1].message is messages[-1] and np.array_equal(outputs[-1].pixels, frames[-1])
    assert not capfd.readouterr().err
