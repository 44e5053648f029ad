"""Writing and reading small real bags, with rosbags and the `mcap` library instead of the code under test.

A row is (topic, type, log time, serialized message).
"""

from fractions import Fraction

import av
import cv2
import numpy as np
import yaml
from file_support import make_scene
from mcap.reader import make_reader
from mcap.writer import CompressionType, Writer
from rosbags import rosbag1, rosbag2
from rosbags.interfaces import Qos, QosDurability, QosHistory, QosLiveliness, QosReliability, QosTime
from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from toy_models import compute_toy_output

ROS1, ROS2 = get_typestore(Stores.ROS1_NOETIC), get_typestore(Stores.ROS2_HUMBLE)
IMAGE, COMPRESSED, INFO = (f"sensor_msgs/msg/{name}" for name in ("Image", "CompressedImage", "CameraInfo"))
STRING = "std_msgs/msg/String"
FFMPEG_PACKET = "ffmpeg_image_transport_msgs/msg/FFMPEGPacket"
COMPRESSED_VIDEO = "foxglove_msgs/msg/CompressedVideo"
ROS2.register(
    get_types_from_msg(
        "std_msgs/Header header\nint32 width\nint32 height\nstring encoding\nuint64 pts\nuint8 flags\n"
        "bool is_bigendian\nuint8[] data",
        FFMPEG_PACKET,
    )
    | get_types_from_msg(
        "builtin_interfaces/Time timestamp\nstring frame_id\nuint8[] data\nstring format", COMPRESSED_VIDEO
    )
)
INFINITE = QosTime(2**31 - 1, 2**32 - 1)
SENSOR_QOS = Qos(
    *(QosHistory.KEEP_LAST, 5, QosReliability.BEST_EFFORT, QosDurability.TRANSIENT_LOCAL),
    *(INFINITE, INFINITE, QosLiveliness.AUTOMATIC, INFINITE, False),
)
BAG_NAMES = {"ros1": "a.bag", "sqlite3": "a", "mcap": "a"}


def serialize_message(type_name, store, stamp, **fields):
    """`stamp` is in seconds."""
    types = store.types
    time = types["builtin_interfaces/msg/Time"](*divmod(round(stamp * 1e9), 10**9))
    if type_name == COMPRESSED_VIDEO:
        fields |= {"timestamp": time, "frame_id": "lens"}
    else:
        fields["header"] = types["std_msgs/msg/Header"](*[int(stamp)] * (store is ROS1), time, "lens")
    serialize = store.serialize_ros1 if store is ROS1 else store.serialize_cdr
    return bytes(serialize(types[type_name](**fields), type_name))


def serialize_image(pixels, encoding="rgb8", stamp=0, store=ROS2):
    data = np.ascontiguousarray(pixels).reshape(-1).view(np.uint8)
    size = {"height": pixels.shape[0], "width": pixels.shape[1], "step": data.size // pixels.shape[0]}
    return serialize_message(IMAGE, store, stamp, encoding=encoding, is_bigendian=0, data=data, **size)


def serialize_compressed(payload, label, stamp=0, store=ROS2):
    return serialize_message(COMPRESSED, store, stamp, format=label, data=np.frombuffer(payload, np.uint8))


def serialize_jpeg(rgb, stamp=0, store=ROS2):
    return serialize_compressed(
        cv2.imencode(".jpg", rgb[..., ::-1])[1], "rgb8; jpeg compressed bgr8", stamp, store
    )


def deserialize_row(row, store=ROS2):
    return (store.deserialize_ros1 if store is ROS1 else store.deserialize_cdr)(row[3], row[1])


def make_drive_rows(frame_count=4, store=ROS2, start=0, size=(48, 64)):
    """A camera whose second frame is dry, its info, and a text topic."""
    for index in range(start, start + frame_count):
        yield "/cam/camera_info", INFO, index * 10**8, b"\0\1\0\0info %d" % index
        frame = serialize_image(make_scene(*size, index, index != 1), "rgb8", index, store)
        yield "/cam/image_raw", IMAGE, index * 10**8, frame
        yield "/log", STRING, index * 10**8 + 5, b"\0\1\0\0\2\0\0\0a\0"


def assert_derained_drive(rows, frame_count=4, store=ROS2):
    source_rows = list(make_drive_rows(frame_count, store))
    assert select_source_rows(rows) == source_rows
    assert [row[2:] for row in select_topic(rows, "/cam/derained/image_raw")] == [
        (
            index * 10**8,
            serialize_image(
                compute_toy_output(make_scene(shade=index, wet=index != 1)), "rgb8", index, store
            ),
        )
        for index in range(frame_count)
    ]
    infos = [row[1:] for row in select_topic(source_rows, "/cam/camera_info")]
    assert [row[1:] for row in select_topic(rows, "/cam/derained/camera_info")] == infos
    assert len(rows) == len(source_rows) + 4 * frame_count


def write_bag(path, rows, storage="sqlite3", compression="NONE"):
    if storage == "ros1":
        writer, options = rosbag1.Writer(path), {"typestore": ROS1, "callerid": "/driver", "latching": 1}
        if compression != "NONE":
            writer.set_compression(writer.CompressionFormat[compression])
    else:
        writer = rosbag2.Writer(path, version=9, storage_plugin=rosbag2.StoragePlugin[storage.upper()])
        writer.set_compression(rosbag2.CompressionMode[compression], rosbag2.CompressionFormat.ZSTD)
        options = {"typestore": ROS2, "offered_qos_profiles": [SENSOR_QOS]}
    connections = {}
    with writer:
        for topic, type_name, log_time, data in rows:
            if topic not in connections:
                connections[topic] = writer.add_connection(topic, type_name, **options)
            writer.write(connections[topic], log_time, data)
    return path


def read_bag(path):
    """Return the rows, and each topic's definition, hash and QoS."""
    is_ros1 = path.is_file() and path.suffix == ".bag"
    with (rosbag1.Reader if is_ros1 else rosbag2.Reader)(path) as reader:
        rows = [(each.topic, each.msgtype, time, bytes(data)) for each, time, data in reader.messages()]
        return rows, {each.topic: (each.msgdef, each.digest, each.ext) for each in reader.connections}


def write_mcap(path, rows, profile="ros2", message_encoding="cdr", extend=None, **options):
    """Write schemas without definitions. `extend(writer)` may add records, and `options` are the writer's."""
    with path.open("wb") as file:
        writer = Writer(file, **{"compression": CompressionType.NONE} | options)
        writer.start(profile)
        channel_ids = {}
        for topic, type_name, log_time, data in rows:
            if topic not in channel_ids:
                schema_id = writer.register_schema(type_name, "", b"")
                channel_ids[topic] = writer.register_channel(topic, message_encoding, schema_id)
            writer.add_message(channel_ids[topic], log_time, data, log_time)
        if extend:
            extend(writer)
        writer.finish()
    return path


def read_mcap(path):
    """Return the rows, through the index and with every CRC checked."""
    with path.open("rb") as file:
        return [
            (channel.topic, schema and schema.name, message.log_time, message.data)
            for schema, channel, message in make_reader(file, validate_crcs=True).iter_messages()
        ]


def edit_metadata(bag, edit):
    document = yaml.safe_load((bag / "metadata.yaml").read_text())
    edit(document["rosbag2_bagfile_information"])
    (bag / "metadata.yaml").write_text(yaml.safe_dump(document))


def select_topic(rows, topic):
    return [row for row in rows if row[0] == topic]


def select_source_rows(rows):
    return [row for row in rows if "derained" not in row[0]]


def encode_packets(frames, codec="h264", keyframe_interval=5, b_frame_count=0, extra_parameters=""):
    """Return (frame index, Annex B bytes) for RGB `frames`, in decoding order."""
    context = av.CodecContext.create({"h264": "libx264", "hevc": "libx265"}[codec], "w")
    context.height, context.width, context.pix_fmt = *frames[0].shape[:2], "yuv420p"
    context.time_base = Fraction(1, 30)
    parameters = f"keyint={keyframe_interval}:min-keyint={keyframe_interval}:scenecut=0"
    parameters += f":bframes={b_frame_count}:b-adapt=0{extra_parameters}"
    if codec == "hevc":
        context.options = {"crf": "10", "x265-params": f"{parameters}:log-level=none:repeat-headers=1"}
    else:
        context.options = {"crf": "10", "x264-params": parameters}
    packets = []
    for index, rgb in enumerate(frames):
        frame = av.VideoFrame.from_ndarray(rgb).reformat(format="yuv420p")
        frame.pts = index
        packets += context.encode(frame)
    return [(packet.pts, bytes(packet)) for packet in packets + context.encode(None)]


def decode_packets(packets, codec="h264"):
    context = av.CodecContext.create(codec, "r")
    frames = [frame for data in packets for frame in context.decode(av.Packet(bytes(data)))]
    return [frame.to_ndarray(format="rgb24") for frame in frames + context.decode(None)]
