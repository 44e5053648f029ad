"""Frames as camera drivers publish them, with the fields of image messages."""

from types import SimpleNamespace

import cv2
import numpy as np

from derain_ros.messages.encodings import ENCODINGS

YUV = ["yuv422", "uyvy", "yuv422_yuy2", "yuyv", "nv12", "nv21", "nv24"]
BAYER = [name for name in ENCODINGS if name.startswith("bayer")]


def make_raw_frame(rows, encoding, height=None, padding=0, is_bigendian=False):
    """A message whose rows hold these samples."""
    data = (
        rows.astype(f"{'>' if is_bigendian else '<'}u{rows.itemsize}").reshape(len(rows), -1).view(np.uint8)
    )
    data = np.pad(data, [(0, 0), (0, padding)], constant_values=77)
    return SimpleNamespace(
        height=height or len(rows),
        width=rows.shape[1],
        encoding=encoding,
        is_bigendian=int(is_bigendian),
        step=data.shape[1],
        data=data.tobytes(),
    )


def make_compressed_frame(pixels, extension, label):
    return SimpleNamespace(format=label, data=cv2.imencode(extension, pixels)[1].tobytes())


def make_camera_frame(bgr, encoding, **layout):
    """The image as a camera would publish it, written without OpenCV's conversions."""
    b, g, r = np.moveaxis(bgr.astype(float), 2, 0)
    if encoding in BAYER:
        mosaic = np.zeros(b.shape)
        for cell, color in enumerate(encoding[6:10]):
            sites = np.s_[cell // 2 :: 2, cell % 2 :: 2]
            mosaic[sites] = {"r": r, "g": g, "b": b}[color][sites]
        is_16_bit = encoding.endswith("16")
        return make_raw_frame(
            (mosaic * 16).astype(np.uint16) if is_16_bit else mosaic.astype(np.uint8), encoding, **layout
        )
    luma = 0.299 * r + 0.587 * g + 0.114 * b
    y = 16 + luma * 219 / 255
    u, v = 128 + (b - luma) / 1.772 * 224 / 255, 128 + (r - luma) / 1.402 * 224 / 255
    if encoding == "nv24":  # a chroma row is twice as long as a luma row, padding included
        planes = [np.rint(plane).astype(np.uint8) for plane in (y, np.dstack([u, v]))]
        message = make_raw_frame(planes[0], encoding, **layout)
        message.data += make_raw_frame(planes[1], encoding, padding=2 * layout.get("padding", 0)).data
        return message
    chroma = np.stack([v, u] if encoding == "nv21" else [u, v], 2)[:, ::2].reshape(y.shape)
    if encoding.startswith("nv"):
        rows = np.vstack([y, chroma[::2]])
    else:
        rows = np.stack([chroma, y] if encoding in ("yuv422", "uyvy") else [y, chroma], 2)
    return make_raw_frame(np.rint(rows).astype(np.uint8), encoding, height=len(y), **layout)


def make_random_samples(*shape, dtype=np.uint8):
    return np.random.default_rng(0).integers(0, np.iinfo(dtype).max, shape, dtype)
