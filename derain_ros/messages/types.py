"""The message types that carry camera frames, and a decoded frame."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from derain_ros.utils.arrays import Pixels

IMAGE_TYPE = "sensor_msgs/msg/Image"
COMPRESSED_TYPE = "sensor_msgs/msg/CompressedImage"
FFMPEG_PACKET_TYPE = "ffmpeg_image_transport_msgs/msg/FFMPEGPacket"
COMPRESSED_VIDEO_TYPE = "foxglove_msgs/msg/CompressedVideo"
INFO_TYPE = "sensor_msgs/msg/CameraInfo"
COVERAGE_TYPE = "std_msgs/msg/Float32"
LENS_STATE_TYPE = "diagnostic_msgs/msg/DiagnosticArray"

Fields = dict[str, Any]  # a message's fields without its header; `data` is any contiguous buffer


class Header(NamedTuple):
    sec: int
    nanosec: int
    frame_id: str
    seq: int = 0  # ROS 1 only

    @property
    def seconds(self) -> float:
        return self.sec + self.nanosec * 1e-9


@dataclass(frozen=True)
class RawImage:
    header: Header
    height: int
    width: int
    encoding: str
    is_bigendian: int
    step: int
    data: memoryview


@dataclass(frozen=True)
class RawCompressedImage:
    """A CompressedImage or a CompressedVideo."""

    header: Header
    format: str
    data: memoryview


@dataclass(frozen=True)
class RawVideoPacket(RawCompressedImage):
    """An FFMPEGPacket; `format` is its `encoding` field."""

    width: int
    height: int
    pts: int
    flags: int
    is_bigendian: int


ImageMessage = RawImage | RawCompressedImage


@dataclass(frozen=True)
class DecodedImage:
    """H×W or H×W×C uint8 or uint16 samples in native byte order. They may share the message's buffer."""

    pixels: Pixels
    order: str  # of the color channels: "rgb" or "bgr"
    encoding: str  # of the raw output: the source's own for RGB, BGR and mono, else bgr8
    message: Any = field(repr=False)  # the source; for video, not always the packet that was decoded last
    codec: str = "raw"  # or jpeg, png, tiff, webp, bmp, zstd, h264, hevc
    # What `pixels` was converted from: a Bayer mosaic, the Image inside zstd, or a video frame.
    intermediate: Any = field(default=None, repr=False)


def is_compressed(message: Any) -> bool:
    return hasattr(message, "format")


def normalize_type_name(name: str) -> str:
    """Return `package/msg/Type` for ROS 1's spelling `package/Type`, and any other name as it is."""
    return name.replace("/", "/msg/") if name.count("/") == 1 else name
