"""The pixel encodings of sensor_msgs/Image: reading them as arrays, and writing derained pixels back.

A message is anything with the fields of an Image, from rclpy or from `cdr`.
"""

from typing import Any

import cv2
import numpy as np

from derain_ros.imaging.limits import check_size
from derain_ros.imaging.residual import add_residual, apply_residual
from derain_ros.messages.types import DecodedImage
from derain_ros.utils.arrays import Pixels
from derain_ros.utils.errors import FrameError

_CHANNEL_COUNTS = {"mono": 1, "rgb": 3, "bgr": 3, "rgba": 4, "bgra": 4}
# Channels and bytes per sample of the encodings that are derained without conversion.
_DIRECT = {f"{name}{8 * size}": (count, size) for name, count in _CHANNEL_COUNTS.items() for size in (1, 2)}
_DIRECT |= {"8UC1": (1, 1), "8UC3": (3, 1), "8UC4": (4, 1), "16UC3": (3, 2), "16UC4": (4, 2)}
# ROS names a pattern from the top left sample, OpenCV from the second row and column.
_BAYER_CODES = {
    "rggb": cv2.COLOR_BayerBG2BGR,
    "bggr": cv2.COLOR_BayerRG2BGR,
    "gbrg": cv2.COLOR_BayerGR2BGR,
    "grbg": cv2.COLOR_BayerGB2BGR,
}
_MOSAICS = {f"bayer_{pattern}{8 * size}": (1, size) for pattern in _BAYER_CODES for size in (1, 2)}
_LUMA_OFFSETS = {"yuv422": 1, "uyvy": 1, "yuv422_yuy2": 0, "yuyv": 0}
_SEMI_PLANAR_420 = {"nv12": cv2.COLOR_YUV2BGR_NV12, "nv21": cv2.COLOR_YUV2BGR_NV21}
_SEMI_PLANAR = (*_SEMI_PLANAR_420, "nv24")
_INTERLEAVED = _DIRECT | _MOSAICS | dict.fromkeys(_LUMA_OFFSETS, (2, 1))
# BT.601, limited range.
_BGR_TO_YUV = np.array([[0.098, 0.504, 0.257], [0.439, -0.291, -0.148], [-0.071, -0.368, 0.439]])
_YUV_TO_BGR = np.linalg.inv(_BGR_TO_YUV) @ np.column_stack([np.eye(3), [-16, -128, -128]])

ENCODINGS = (*_INTERLEAVED, *_SEMI_PLANAR)


def decode_raw(message: Any) -> DecodedImage:
    encoding = message.encoding
    if encoding not in ENCODINGS:
        raise FrameError(
            f"unknown encoding {encoding[:40]!r}; have the driver publish RGB, BGR, mono, Bayer, "
            "YUV 4:2:2, NV12, NV21 or NV24"
        )
    check_size(message.height, message.width)
    data = np.frombuffer(message.data, np.uint8)
    if encoding not in _DIRECT and encoding not in _MOSAICS:
        return DecodedImage(_convert_yuv_to_bgr(message, data), "bgr", "bgr8", message)
    samples = _view_samples(message, data)
    samples = samples.astype(f"u{samples.itemsize}", copy=False)
    if pattern := get_bayer_pattern(encoding):
        return DecodedImage(demosaic(samples, pattern), "bgr", "bgr8", message)
    return DecodedImage(samples, "rgb" if encoding.startswith("rgb") else "bgr", encoding, message)


def update_raw_data(message: Any, before: Pixels, after: Pixels, bit_depth: int) -> Pixels:
    """Return a copy of `message.data`, whose decoded pixels were `before`, with the residual to `after`."""
    data = np.frombuffer(message.data, np.uint8).copy()
    if message.encoding in _DIRECT:
        _view_samples(message, data)[:] = after
    elif pattern := get_bayer_pattern(message.encoding):
        update_mosaic(_view_samples(message, data), pattern, before, after, bit_depth)
    else:
        residual = cv2.transform(after.astype(np.float32) - before, _BGR_TO_YUV)
        for plane, part in zip(_view_yuv_planes(message, data), cv2.split(residual), strict=True):
            if plane.size:
                part = cv2.resize(part, plane.shape[::-1], interpolation=cv2.INTER_AREA)
                plane[:] = add_residual(np.ascontiguousarray(plane), part)
    return data


def get_expected_size(encoding: str, height: int, step: int) -> int:
    """Return an upper bound for the bytes of `data` that an Image with these fields uses."""
    return height * step * (3 if encoding in _SEMI_PLANAR else 1)


def is_packed(message: Any) -> bool:
    """Whether an Image is valid, and already as `encode_image` would write its pixels."""
    channel_count, size = _DIRECT.get(message.encoding, (0, 0))
    return (
        0 < len(message.data) == message.height * message.step
        and message.step == message.width * channel_count * size
        and not message.is_bigendian
    )


def get_bayer_pattern(label: str) -> str | None:
    """Return the pattern that an `encoding` or a `format` starts with."""
    return next((pattern for pattern in _BAYER_CODES if label.startswith(f"bayer_{pattern}")), None)


def demosaic(mosaic: Pixels, pattern: str) -> Pixels:
    """Return BGR of the mosaic's own dtype."""
    if min(mosaic.shape) < 3:  # OpenCV returns black for these sizes
        return cv2.cvtColor(np.pad(mosaic, 2, "reflect"), _BAYER_CODES[pattern])[2:-2, 2:-2]
    return cv2.cvtColor(mosaic, _BAYER_CODES[pattern])


def update_mosaic(mosaic: Pixels, pattern: str, before: Pixels, after: Pixels, bit_depth: int) -> None:
    """Add the residual between the demosaiced `before` and `after` to `mosaic`, in place."""
    for index, color in enumerate(pattern):
        sites = np.s_[index // 2 :: 2, index % 2 :: 2]
        if mosaic[sites].size:
            old, new = (np.ascontiguousarray(bgr[sites][..., "bgr".index(color)]) for bgr in (before, after))
            mosaic[sites] = apply_residual(np.ascontiguousarray(mosaic[sites]), old, new, bit_depth)


def _convert_yuv_to_bgr(message: Any, data: Pixels) -> Pixels:
    if message.encoding == "nv24":
        return cv2.transform(np.dstack(_view_yuv_planes(message, data)), _YUV_TO_BGR)
    if message.encoding in _SEMI_PLANAR_420:
        luma, chroma = _view_semi_planar(message, data)
        even_luma = np.pad(luma, [(0, side % 2) for side in luma.shape], "edge")
        bgr = cv2.cvtColor(np.vstack([even_luma, chroma]), _SEMI_PLANAR_420[message.encoding])
        return bgr[: message.height, : message.width]
    samples = _view_samples(message, data)
    if message.width % 2:  # the last pixel takes its missing chroma sample from its neighbor
        samples = np.pad(samples, [(0, 0), (0, 1), (0, 0)], "reflect")
    code = cv2.COLOR_YUV2BGR_UYVY if _LUMA_OFFSETS[message.encoding] else cv2.COLOR_YUV2BGR_YUY2
    return cv2.cvtColor(samples, code)[:, : message.width]


def _view_rows(data: Pixels, row_count: int, step: int, row_size: int) -> Pixels:
    """Return a view of the first `row_size` bytes of `row_count` rows."""
    if step < row_size:
        raise FrameError(f"step is {step} but a row takes {row_size} bytes; fix the publisher")
    size = row_count * step
    if data.size < size:
        raise FrameError(f"data has {data.size} bytes but the frame takes {size}; fix the publisher")
    return data[:size].reshape(row_count, step)[:, :row_size]


def _view_samples(message: Any, data: Pixels) -> Pixels:
    """Return a view of an interleaved frame, in the message's byte order."""
    channel_count, size = _INTERLEAVED[message.encoding]
    _view_rows(data, message.height, message.step, message.width * channel_count * size)
    samples: Pixels = np.ndarray(
        (message.height, message.width, channel_count),
        f"{'>' if message.is_bigendian else '<'}u{size}",
        data.data,
        strides=(message.step, channel_count * size, size),
    )
    return samples[..., 0] if channel_count == 1 else samples


def _view_semi_planar(message: Any, data: Pixels) -> tuple[Pixels, Pixels]:
    """Return views of the luma plane and the interleaved chroma plane. Some drivers count both in `step`."""
    height, width, step = message.height, message.width, message.step
    if message.encoding == "nv24":
        if data.size == height * step and step >= 3 * width:
            step //= 3
        luma = _view_rows(data, 3 * height, step, width)[:height]
        return luma, _view_rows(data[height * step :], height, 2 * step, 2 * width)
    if data.size == height * step and 2 * step >= 3 * width:
        step = 2 * step // 3
    rows = _view_rows(data, height + (height + 1) // 2, step, width + width % 2)
    return rows[:height, :width], rows[height:]


def _view_yuv_planes(message: Any, data: Pixels) -> tuple[Pixels, Pixels, Pixels]:
    if message.encoding in _SEMI_PLANAR:
        luma, chroma = _view_semi_planar(message, data)
    else:
        samples, offset = _view_samples(message, data), _LUMA_OFFSETS[message.encoding]
        luma, chroma = samples[..., offset], samples[..., 1 - offset]
    first, second = chroma[:, 0::2], chroma[:, 1::2]
    return (luma, second, first) if message.encoding == "nv21" else (luma, first, second)
