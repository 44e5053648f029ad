"""Reading and rewriting the image messages of a channel, in CDR, ROS 1 or Foxglove's protobuf types."""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

from derain_ros.messages import cdr
from derain_ros.messages.types import Fields, Header, ImageMessage, RawCompressedImage, RawImage
from derain_ros.offline.bags.records import Channel
from derain_ros.utils.errors import FrameError, summarize_exception

_FOXGLOVE_TYPES = ("CompressedImage", "CompressedVideo", "RawImage")
_PROTOBUF_TYPES = tuple(f"foxglove.{name}" for name in _FOXGLOVE_TYPES)
# Types that hold a camera's frames, whether or not they can be read.
CAMERA_TYPES = {
    *cdr.IMAGE_TYPES,
    *_PROTOBUF_TYPES,
    *(f"foxglove_msgs/msg/{name}" for name in _FOXGLOVE_TYPES),
    "theora_image_transport/msg/Packet",
}


class RosSerializer:
    def __init__(self, channel: Channel) -> None:
        self._type_name, self._ros1 = channel.type_name, channel.is_ros1

    def deserialize_message(self, data: bytes) -> ImageMessage:
        return cdr.deserialize_image(data, self._type_name, ros1=self._ros1)

    def replace_fields(self, data: bytes, fields: Fields) -> bytes:
        return cdr.replace_fields(data, self._type_name, fields, ros1=self._ros1)


class ProtobufSerializer:
    """Takes the message class from the channel's schema, which is a FileDescriptorSet."""

    def __init__(self, channel: Channel) -> None:
        assert channel.schema
        pool = descriptor_pool.DescriptorPool()
        try:
            files = {
                each.name: each
                for each in descriptor_pb2.FileDescriptorSet.FromString(channel.schema.data).file
            }

            def add_file(name: str) -> None:
                if file := files.pop(name, None):
                    for dependency in file.dependency:
                        add_file(dependency)
                    pool.Add(file)

            for name in list(files):
                add_file(name)
            self._class: Any = message_factory.GetMessageClass(
                pool.FindMessageTypeByName(channel.schema.name)
            )
        except (DecodeError, KeyError, TypeError) as error:
            raise FrameError(f"the protobuf schema is invalid ({summarize_exception(error)})") from error

    def deserialize_message(self, data: bytes) -> ImageMessage:
        try:
            message = self._class.FromString(data)
            header = Header(message.timestamp.seconds, message.timestamp.nanos, message.frame_id)
            if hasattr(message, "format"):
                return RawCompressedImage(header, message.format, memoryview(message.data))
            layout = message.height, message.width, message.encoding, 0, message.step
            return RawImage(header, *layout, memoryview(message.data))
        except (DecodeError, AttributeError) as error:
            raise FrameError(f"the protobuf message is invalid ({summarize_exception(error)})") from error

    def replace_fields(self, data: bytes, fields: Fields) -> bytes:
        message = self._class.FromString(data)
        for name, value in fields.items():
            if name == "header":
                message.timestamp.seconds, message.timestamp.nanos = value[:2]
            elif hasattr(message, name):
                setattr(message, name, bytes(value) if name == "data" else value)
        return message.SerializeToString()


ImageSerializer = RosSerializer | ProtobufSerializer


def create_serializer(channel: Channel) -> ImageSerializer:
    """Raise FrameError for a channel of CAMERA_TYPES that cannot be read."""
    if channel.type_name in cdr.IMAGE_TYPES and channel.message_encoding in ("cdr", "ros1"):
        return RosSerializer(channel)
    if channel.type_name in _PROTOBUF_TYPES and channel.message_encoding == "protobuf":
        return ProtobufSerializer(channel)
    raise FrameError(f"the type {channel.type_name} serialized as {channel.message_encoding} is unsupported")
