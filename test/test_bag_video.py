"""H.264 and H.265 topics in bags, Foxglove's protobuf types, and sampling a bag's frames."""

import cv2
import numpy as np
import pytest
from bag_support import (
    BAG_NAMES,
    COMPRESSED,
    COMPRESSED_VIDEO,
    FFMPEG_PACKET,
    IMAGE,
    ROS1,
    ROS2,
    STRING,
    decode_packets,
    deserialize_row,
    encode_packets,
    read_bag,
    read_mcap,
    select_source_rows,
    select_topic,
    serialize_image,
    serialize_message,
    write_bag,
    write_mcap,
)
from file_support import make_scene
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, timestamp_pb2
from toy_models import compute_toy_output

from derain_ros.messages import video_decoder
from derain_ros.offline.bags.frames import iterate_bag_frames
from derain_ros.utils.errors import DerainError

TOPIC, OUTPUT_TOPIC = "/cam/image/compressed", "/cam/derained/image/compressed"


def make_frames(frame_count, wet_indexes):
    return [make_scene(64, 96, 3 * index, index in wet_indexes) for index in range(frame_count)]


def make_video_rows(packets, codec="h264", type_name=COMPRESSED, topic=TOPIC):
    """Log times follow the decoding order, and stamps the presentation order."""
    rows = []
    for position, (index, packet) in enumerate(packets):
        fields = {"format": codec}
        if type_name == FFMPEG_PACKET:
            fields = {"width": 96, "height": 64, "encoding": codec, "pts": index, "is_bigendian": False}
            fields["flags"] = int(index % 5 == 0)
        data = serialize_message(
            type_name, ROS2, 1 + index / 10, data=np.frombuffer(packet, np.uint8), **fields
        )
        rows.append((topic, type_name, position * 10**8, data))
    return rows


def assert_derained(outputs, frames):
    assert len(outputs) == len(frames)
    for output, frame in zip(outputs, frames, strict=True):
        error = np.abs(output.astype(int) - compute_toy_output(frame))
        assert error[:28, :44].mean() < 4 and error[36:].mean() < 4


@pytest.mark.parametrize("codec", ["h264", "hevc"])
@pytest.mark.parametrize(
    ("type_name", "transport"),
    [(COMPRESSED, "compressed"), (FFMPEG_PACKET, "ffmpeg"), (COMPRESSED_VIDEO, "foxglove")],
)
def test_derain_bag_encodes_video_from_first_wet_frame_to_next_keyframe(
    tmp_path, derain, codec, type_name, transport
):
    frames = make_frames(15, wet_indexes=(3, 4, 5, 6))
    packets = encode_packets(frames, codec)
    rows = make_video_rows(packets, codec, type_name, f"/cam/image/{transport}")
    assert derain(write_bag(tmp_path / "a", rows, "mcap"), "-o", tmp_path / "b")["frames"] == 15
    output_rows = read_bag(tmp_path / "b")[0]
    assert select_source_rows(output_rows) == rows
    output_rows = select_topic(output_rows, f"/cam/derained/image/{transport}")
    assert [row[1:3] for row in output_rows] == [row[1:3] for row in rows]
    messages = [deserialize_row(row) for row in output_rows]
    outputs = decode_packets([message.data for message in messages], codec)
    assert_derained(outputs, frames)
    inputs = decode_packets([packet for _, packet in packets], codec)
    assert np.array_equal(outputs[:3] + outputs[10:], inputs[:3] + inputs[10:])
    assert_derained(decode_packets([message.data for message in messages[5:]], codec), frames[5:])
    if type_name == FFMPEG_PACKET:
        assert [(each.pts, each.flags) for each in messages] == [(n, n in (0, 3, 5, 10)) for n in range(15)]


def test_derain_bag_copies_dry_video(tmp_path, derain):
    rows = make_video_rows(encode_packets(make_frames(7, ())))
    derain(write_bag(tmp_path / "a", rows), "-o", tmp_path / "b", "--replace")
    assert read_bag(tmp_path / "b")[0] == rows


@pytest.mark.parametrize("codec", ["h264", "hevc"])
@pytest.mark.parametrize("frame_count", [1, 12])
def test_derain_bag_reorders_b_frames(tmp_path, derain, codec, frame_count):
    frames = make_frames(frame_count, range(0, 12, 2))
    rows = make_video_rows(encode_packets(frames, codec, b_frame_count=2), codec)
    derain(write_bag(tmp_path / "a", rows), "-o", tmp_path / "b", "--replace")
    output_rows = read_bag(tmp_path / "b")[0]
    assert [row[:3] for row in output_rows] == [row[:3] for row in rows]
    messages = [deserialize_row(row) for row in output_rows]
    stamps = [each.header.stamp.sec + each.header.stamp.nanosec / 1e9 for each in messages]
    assert stamps == pytest.approx([1 + index / 10 for index in range(frame_count)])
    assert_derained(decode_packets([message.data for message in messages], codec), frames)


@pytest.mark.parametrize("codec", ["h264", "hevc"])
def test_derain_bag_starts_video_at_first_keyframe(tmp_path, derain, codec):
    frames = make_frames(8, range(8))
    rows = make_video_rows(encode_packets(frames, codec)[2:], codec)
    summary = derain(write_bag(tmp_path / "a", rows), "-o", tmp_path / "b")
    assert (summary["frames"], summary["undecoded_frames"]) == (3, 3) and "keyframe" in derain.stderr
    packets = [deserialize_row(row).data for row in select_topic(read_bag(tmp_path / "b")[0], OUTPUT_TOPIC)]
    assert len(packets) == 3
    assert_derained(decode_packets(packets, codec), frames[5:])


def test_derain_bag_starts_video_at_recovery_point(tmp_path, derain):
    frames = make_frames(20, ())
    rows = make_video_rows(encode_packets(frames, extra_parameters=":intra-refresh=1:ref=1")[2:])
    frame_count = derain(write_bag(tmp_path / "a", rows), "-o", tmp_path / "b")["frames"]
    packets = [deserialize_row(row).data for row in select_topic(read_bag(tmp_path / "b")[0], OUTPUT_TOPIC)]
    assert frame_count >= 10
    assert_derained(decode_packets(packets), frames[-frame_count:])


def test_derain_bag_handles_parameter_sets_sent_once_in_own_message(tmp_path, derain):
    frames = make_frames(10, wet_indexes=(1, 2))
    packets = encode_packets(frames)
    headers = packets[0][1][: packets[0][1].index(b"\0\0\1\x06")]  # up to the encoder's SEI
    packets = [(0, headers)] + [(index, packet.removeprefix(headers)) for index, packet in packets]
    summary = derain(write_bag(tmp_path / "a", make_video_rows(packets)), "-o", tmp_path / "b")
    assert (summary["frames"], summary["undecoded_frames"]) == (10, 0)
    first, second, *rest = (
        bytes(deserialize_row(row).data) for row in select_topic(read_bag(tmp_path / "b")[0], OUTPUT_TOPIC)
    )
    assert_derained(decode_packets([first + second, *rest]), frames)


def test_derain_bag_follows_video_size_change(tmp_path, derain):
    packets = encode_packets(make_frames(2, range(2))) + encode_packets([make_scene(32, 48)] * 2)
    derain(write_bag(tmp_path / "a", make_video_rows(packets)), "-o", tmp_path / "b", "--replace")
    outputs = decode_packets([deserialize_row(row).data for row in read_bag(tmp_path / "b")[0]])
    assert [rgb.shape[:2] for rgb in outputs] == [(64, 96)] * 2 + [(32, 48)] * 2
    assert np.abs(outputs[-1].astype(int) - compute_toy_output(make_scene(32, 48))).mean() < 4


@pytest.mark.parametrize("name", ["CompressedVideo", "CompressedImage"])
def test_derain_bag_derains_foxglove_protobuf(tmp_path, derain, name):
    field = descriptor_pb2.FieldDescriptorProto
    fields = [
        field(name="timestamp", number=1, type=field.TYPE_MESSAGE, type_name=".google.protobuf.Timestamp"),
        field(name="frame_id", number=2, type=field.TYPE_STRING),
        field(name="data", number=3, type=field.TYPE_BYTES),
        field(name="format", number=4, type=field.TYPE_STRING),
    ]
    files = descriptor_pb2.FileDescriptorSet()
    files.file.add(name="camera.proto", package="foxglove", dependency=[timestamp_pb2.DESCRIPTOR.name])
    files.file[0].message_type.add(name=name, field=fields)
    timestamp_pb2.DESCRIPTOR.CopyToProto(files.file.add())
    pool = descriptor_pool.DescriptorPool()
    for file in reversed(files.file):
        pool.Add(file)
    message_class = message_factory.GetMessageClass(pool.FindMessageTypeByName(f"foxglove.{name}"))
    (frame,) = make_frames(1, [0])
    is_video = name == "CompressedVideo"
    payload = encode_packets([frame])[0][1] if is_video else bytes(cv2.imencode(".png", frame[..., ::-1])[1])
    message = message_class(timestamp={"seconds": 7}, data=payload, format="h264" if is_video else "png")

    def add_camera(writer):
        schema_id = writer.register_schema(f"foxglove.{name}", "protobuf", files.SerializeToString())
        writer.add_message(
            writer.register_channel("/cam/video", "protobuf", schema_id), 1, message.SerializeToString(), 1
        )

    derain(write_mcap(tmp_path / "a.mcap", [], profile="", extend=add_camera), "-o", tmp_path / "b.mcap")
    rows = read_mcap(tmp_path / "b.mcap")
    output = message_class.FromString(select_topic(rows, "/cam/derained/video")[0][3])
    assert (output.timestamp.seconds, output.format) == (7, message.format)
    if is_video:
        assert_derained(decode_packets([output.data]), [frame])
    else:
        assert_derained([cv2.imdecode(np.frombuffer(output.data, np.uint8), 1)[..., ::-1]], [frame])
    assert deserialize_row(select_topic(rows, "/cam/derained/lens_state")[0]).header.stamp.sec == 7


@pytest.mark.parametrize("storage", BAG_NAMES)
def test_iterate_bag_frames_samples_each_camera_without_decoding_the_rest(tmp_path, storage):
    store = ROS1 if storage == "ros1" else ROS2
    rows = [("/log", STRING, 10**9, b"\0\1\0\0")]
    for index in range(9):
        rgb = make_scene(480, 640, index)  # about one to a chunk
        frames = {
            "/a": serialize_image(rgb[..., ::-1], "bgr8", store=store) if index % 4 == 0 else b"corrupt"
        }
        frames["/b"] = serialize_image(rgb[:8, :8, 1].astype("<u2") * 257, "mono16", store=store)
        rows += [(topic, IMAGE, 2 * 10**9 + index * 25 * 10**7, data) for topic, data in frames.items()]
    warnings = []
    bag = write_bag(tmp_path / BAG_NAMES[storage], rows, storage)
    frames = list(iterate_bag_frames(bag, interval_s=1, warnings=warnings))
    assert [frame[:2] for frame in frames] == [(topic, time) for time in (1, 2, 3) for topic in ("/a", "/b")]
    assert np.array_equal(frames[2][2], make_scene(480, 640, 4)) and not warnings
    assert np.array_equal(frames[3][2], make_scene(480, 640, 4)[:8, :8, [1, 1, 1]])
    assert len(list(iterate_bag_frames(bag, topics=["b"]))) == 9


@pytest.mark.parametrize(("b_frame_count", "expected_packet_count"), [(0, 10), (2, 22)])
def test_iterate_bag_frames_decodes_video_from_nearest_keyframe(
    tmp_path, monkeypatch, b_frame_count, expected_packet_count
):
    packets = encode_packets(make_frames(22, ()), b_frame_count=b_frame_count)
    bag, sent_messages = write_bag(tmp_path / "a", make_video_rows(packets)), set()
    send_packet = video_decoder.VideoDecoder.send_packet

    def record_packet(self, message):
        sent_messages.add(message.header)
        send_packet(self, message)

    monkeypatch.setattr(video_decoder.VideoDecoder, "send_packet", record_packet)
    _, times, frames = zip(*iterate_bag_frames(bag, interval_s=0.6), strict=True)
    assert times == pytest.approx([0, 0.6, 1.2, 1.8])
    assert np.array_equal(frames, decode_packets([packet for _, packet in packets])[::6])
    assert len(sent_messages) == expected_packet_count


def test_iterate_bag_frames_raises_for_undecodable_camera_after_the_others(tmp_path):
    rows = [
        ("/a", IMAGE, 1, serialize_image(make_scene(), "hsv8")),
        ("/b", IMAGE, 2, serialize_image(make_scene())),
    ]
    frames = iterate_bag_frames(write_bag(tmp_path / "a", rows))
    assert next(frames)[0] == "/b"
    with pytest.raises(DerainError, match="/a has no frame that can be decoded: unknown encoding"):
        next(frames)
