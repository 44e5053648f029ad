"""Serialization of the input and output messages in CDR, and with `ros1=True` in ROS 1's format.

rclpy's own conversion would copy each frame twice more in each direction.
"""

import math
import struct
from typing import Any

import numpy as np

from derain_ros.messages.types import (
    COMPRESSED_TYPE,
    COMPRESSED_VIDEO_TYPE,
    FFMPEG_PACKET_TYPE,
    IMAGE_TYPE,
    Fields,
    Header,
    ImageMessage,
    RawCompressedImage,
    RawImage,
    RawVideoPacket,
)
from derain_ros.utils.errors import FrameError

_ENCAPSULATION = b"\x00\x01\x00\x00"  # little-endian CDR
_STRING, _BYTES = "string", "bytes"
# Each type's class, and its fields after the header: a `struct` format character, _STRING or _BYTES.
_LAYOUTS: dict[str, tuple[type, dict[str, str]]] = {
    IMAGE_TYPE: (
        RawImage,
        {"height": "I", "width": "I", "encoding": _STRING, "is_bigendian": "B", "step": "I", "data": _BYTES},
    ),
    COMPRESSED_TYPE: (RawCompressedImage, {"format": _STRING, "data": _BYTES}),
    COMPRESSED_VIDEO_TYPE: (RawCompressedImage, {"data": _BYTES, "format": _STRING}),
    FFMPEG_PACKET_TYPE: (
        RawVideoPacket,
        {"width": "i", "height": "i", "format": _STRING, "pts": "Q", "flags": "B", "is_bigendian": "B"}
        | {"data": _BYTES},
    ),
}
IMAGE_TYPES = tuple(_LAYOUTS)

_OK, _WARN, _ERROR, _STALE = range(4)
LENS_STATE_LEVELS = {
    "clear": _OK,
    "wet": _WARN,
    "dark": _WARN,
    "blocked": _ERROR,
    "frozen": _ERROR,
    "unknown": _STALE,
}
REGION_NAMES = tuple(
    f"{row}_{column}" for row in ("top", "middle", "bottom") for column in ("left", "center", "right")
)


class _Reader:
    def __init__(self, serialized: bytes | memoryview, ros1: bool) -> None:
        self._ros1 = ros1
        self._body = memoryview(serialized)[0 if ros1 else len(_ENCAPSULATION) :]
        self._byte_order = "<" if ros1 or serialized[1] & 1 else ">"
        self._offset = 0

    def read(self, code: str) -> Any:
        if code == _STRING:
            return str(self.read(_BYTES), errors="replace").removesuffix("\0")
        if code == _BYTES:
            return self._read_bytes(self.read("I"))
        size = struct.calcsize(code)
        self._offset += 0 if self._ros1 else -self._offset % size
        return struct.unpack(self._byte_order + code, self._read_bytes(size))[0]

    def read_message(self, type_name: str) -> ImageMessage:
        message_class, layout = _LAYOUTS[type_name]
        seq = self.read("I") if self._ros1 and type_name != COMPRESSED_VIDEO_TYPE else 0
        header = Header(self.read("i"), self.read("I"), self.read(_STRING), seq)
        return message_class(header, **{name: self.read(code) for name, code in layout.items()})

    def read_remainder(self) -> memoryview:
        return self._body[self._offset :]

    def _read_bytes(self, size: int) -> memoryview:
        self._offset += size
        if self._offset > len(self._body):
            raise IndexError
        return self._body[self._offset - size : self._offset]


class _Writer:
    def __init__(self, ros1: bool) -> None:
        self._ros1 = ros1
        self.parts: list[Any] = [] if ros1 else [_ENCAPSULATION]
        self._offset = 0

    def write(self, code: str, *values: Any) -> None:
        for value in values:
            if code == _STRING:
                self.write(_BYTES, value.encode() + (b"" if self._ros1 else b"\0"))
            elif code == _BYTES:
                self.write("I", len(value))
                self.append(value)
            else:
                padding = 0 if self._ros1 else -self._offset % struct.calcsize(code)
                self.append(struct.pack(f"<{padding}x{code}", value))

    def write_header(self, header: Header, has_seq: bool = True) -> None:
        if self._ros1 and has_seq:
            self.write("I", header.seq)
        self.write("i", header.sec)
        self.write("I", header.nanosec)
        self.write(_STRING, header.frame_id)

    def write_message(self, type_name: str, header: Header, fields: Fields) -> None:
        self.write_header(header, has_seq=type_name != COMPRESSED_VIDEO_TYPE)
        for name, code in _LAYOUTS[type_name][1].items():
            self.write(code, fields[name])

    def append(self, data: Any) -> None:
        self.parts.append(data)
        self._offset += len(data)

    def join(self) -> bytes:
        return b"".join(self.parts)


def deserialize_image(
    serialized: bytes | memoryview, type_name: str = IMAGE_TYPE, *, ros1: bool = False
) -> ImageMessage:
    """Return the fields of a message of one of IMAGE_TYPES. Its `data` is a view of `serialized`."""
    try:
        return _Reader(serialized, ros1).read_message(type_name)
    except IndexError as error:
        raise FrameError(
            f"the {type_name} message is truncated at {len(serialized)} bytes; fix the publisher"
        ) from error


def serialize_image(header: Header, fields: Fields, *, ros1: bool = False) -> bytes:
    """Serialize a CompressedImage if `fields` has a `format`, and otherwise an Image."""
    return b"".join(serialize_image_parts(header, fields, ros1=ros1))


def serialize_image_parts(header: Header, fields: Fields, *, ros1: bool = False) -> list[Any]:
    """Return the buffers that `serialize_image` concatenates. The pixel data is not copied."""
    writer = _Writer(ros1)
    writer.write_message(COMPRESSED_TYPE if "format" in fields else IMAGE_TYPE, header, fields)
    return writer.parts


def replace_fields(
    serialized: bytes | memoryview, type_name: str, fields: Fields, *, ros1: bool = False
) -> bytes:
    """Return the message with `fields` replaced. ROS 1 keeps trailing bytes: the RealSense SDK needs them."""
    reader, writer = _Reader(serialized, ros1), _Writer(ros1)
    message = reader.read_message(type_name)
    fields = vars(message) | fields
    writer.write_message(type_name, fields["header"], fields)
    if ros1:
        writer.append(reader.read_remainder())
    return writer.join()


def serialize_coverage(coverage: float, *, ros1: bool = False) -> bytes:
    """Serialize a std_msgs/Float32."""
    writer = _Writer(ros1)
    writer.write("f", coverage)
    return writer.join()


def serialize_lens_state(
    header: Header,
    camera_topic: str,
    lens_state: str,
    coverage: float,
    region_coverage: Any = None,
    blocked_fraction: float = math.nan,
    *,
    ros1: bool = False,
) -> bytes:
    """Serialize a DiagnosticArray with one status. `region_coverage` is 3×3; an unknown value is NaN."""
    regions = (
        [math.nan] * len(REGION_NAMES) if region_coverage is None else np.ravel(region_coverage).tolist()
    )
    values = {"coverage": coverage, "blocked_fraction": blocked_fraction}
    values |= {f"coverage_{name}": value for name, value in zip(REGION_NAMES, regions, strict=True)}
    writer = _Writer(ros1)
    writer.write_header(header)
    writer.write("I", 1)
    writer.write("B", LENS_STATE_LEVELS[lens_state])
    writer.write(_STRING, camera_topic, lens_state, header.frame_id)  # name, message, hardware_id
    writer.write("I", len(values))
    for key, value in values.items():
        writer.write(_STRING, key, f"{value:.4f}")
    return writer.join()
