import gzip
import struct
import zlib
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
import zstandard
from camera_frames import (
    BAYER,
    YUV,
    make_camera_frame,
    make_compressed_frame,
    make_random_samples,
    make_raw_frame,
)
from hypothesis import given, settings
from hypothesis import strategies as st

from derain_ros.messages.decoder import decode_image, is_depth
from derain_ros.messages.encoder import can_forward, encode_compressed, encode_in_source_format, encode_raw
from derain_ros.messages.encodings import ENCODINGS
from derain_ros.messages.topics import derive_topic_names, is_derained
from derain_ros.utils.errors import FrameError

BARS = np.array(
    [[255, 255, 255], [0, 255, 255], [255, 255, 0], [0, 255, 0], [0, 0, 255], [255, 0, 0]], np.uint8
)
seeded = settings(max_examples=150, derandomize=True, deadline=None, database=None)


def test_decode_image_ignores_row_padding():
    pixels = make_random_samples(4, 5, 3)
    message = make_raw_frame(pixels, "bgr8", padding=1)
    assert message.step == 16
    assert np.array_equal(decode_image(message).pixels, pixels)


@pytest.mark.parametrize("max_value", [1023, 4095, 65535])
@pytest.mark.parametrize("is_bigendian", [False, True])
def test_decode_image_preserves_mono16_in_both_byte_orders(max_value, is_bigendian):
    ramp = np.linspace(0, max_value, 64).astype(np.uint16).reshape(4, 16)
    decoded = decode_image(make_raw_frame(ramp, "mono16", is_bigendian=is_bigendian, padding=3))
    assert (decoded.encoding, decoded.pixels.dtype) == ("mono16", np.uint16)
    assert np.array_equal(decoded.pixels, ramp)


@pytest.mark.parametrize("encoding", YUV)
@pytest.mark.parametrize("padding", [0, 6])
def test_decode_image_converts_yuv_color_bars(encoding, padding):
    bars = BARS[None].repeat(4, 0).repeat(4, 1)
    decoded = decode_image(make_camera_frame(bars, encoding, padding=padding))
    assert decoded.encoding == "bgr8"
    assert np.abs(decoded.pixels.astype(int) - bars).max() <= 2


@pytest.mark.parametrize(("encoding", "step"), [("nv12", 12), ("nv24", 24)])
def test_decode_image_accepts_step_that_includes_chroma(encoding, step):
    message = make_camera_frame(make_random_samples(4, 8, 3), encoding)
    expected = decode_image(message).pixels
    message.step = step
    assert np.array_equal(decode_image(message).pixels, expected)


@pytest.mark.parametrize("encoding", BAYER)
@pytest.mark.parametrize("size", [(8, 12), (7, 9), (2, 2)])
def test_decode_image_demosaics_every_bayer_pattern(encoding, size):
    red = np.full((*size, 3), (10, 20, 240), np.uint8)
    scale = 16 if encoding.endswith("16") else 1
    assert np.array_equal(
        decode_image(make_camera_frame(red, encoding, is_bigendian=True)).pixels, red.astype(int) * scale
    )


def test_decode_image_leaves_bit_depth_to_the_stream():
    decoded = decode_image(make_camera_frame(np.full((4, 4, 3), 30, np.uint8), "bayer_rggb16"))
    assert decoded.pixels.dtype == np.uint16 and (decoded.pixels == 30 * 16).all()
    fields = encode_raw(decoded, decoded.pixels, bit_depth=12)
    assert fields["encoding"] == "bgr8" and (fields["data"] == 30).all()


@pytest.mark.parametrize("label", ["jpeg", "rgb8; jpeg compressed bgr8", "png", "", "h264"])
@pytest.mark.parametrize("extension", [".jpg", ".png", ".tiff", ".webp", ".bmp"])
def test_decode_image_identifies_codec_by_payload(label, extension):
    red = np.full((16, 24, 3), (10, 20, 240), np.uint8)
    decoded = decode_image(make_compressed_frame(red, extension, label))
    assert decoded.encoding == "bgr8"
    assert np.abs(decoded.pixels.astype(int) - red).max() <= 3


@pytest.mark.parametrize(
    ("label", "expected_bgr"),
    [
        ("rgb8; jpeg compressed rgb8", (240, 20, 10)),
        ("bgr8; jpeg compressed rgb8", (240, 20, 10)),
        ("rgb8; jpeg compressed bgr8", (10, 20, 240)),
        ("yuv422; jpeg compressed ", (10, 20, 240)),
        ("rgb8", (10, 20, 240)),
    ],
)
def test_decode_image_follows_image_transport_channel_order(label, expected_bgr):
    decoded = decode_image(
        make_compressed_frame(np.full((16, 16, 3), (10, 20, 240), np.uint8), ".jpg", label)
    )
    rewritten = decode_image(SimpleNamespace(**encode_in_source_format(decoded, decoded.pixels.copy())))
    for each in (decoded, rewritten):
        assert (
            np.abs(encode_raw(each, each.pixels)["data"].reshape(-1, 3) - np.array(expected_bgr)).max() <= 3
        )


@pytest.mark.parametrize("defect", ["no end marker", "padding", "no end marker and padding", "stray bytes"])
def test_decode_image_accepts_imperfect_jpeg_silently(capfd, defect):
    data = cv2.imencode(".jpg", make_random_samples(32, 32, 3), [cv2.IMWRITE_JPEG_RST_INTERVAL, 1])[
        1
    ].tobytes()
    expected = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR)
    if "no end marker" in defect:
        data = data[:-2]
    if "padding" in defect:
        data += bytes(100)
    if defect == "stray bytes":
        data = data.replace(b"\xff\xd1", b"1234\xff\xd1").replace(b"\xff\xc4", b"12\xff\xc4", 1)
    assert np.array_equal(decode_image(SimpleNamespace(format="jpeg", data=data)).pixels, expected)
    assert not capfd.readouterr().err


def test_decode_image_rejects_truncated_jpeg():
    with pytest.raises(FrameError, match="truncated"):
        decode_image(
            SimpleNamespace(
                format="jpeg",
                data=make_compressed_frame(make_random_samples(32, 32, 3), ".jpg", "").data[:-200],
            )
        )


def make_zstd_message(inner, compress=gzip.compress):
    encoding = inner.encoding.encode()
    fields = struct.pack("<IIBII", inner.height, inner.width, inner.is_bigendian, inner.step, len(encoding))
    return SimpleNamespace(format="zstd", data=fields + encoding + compress(inner.data))


@pytest.mark.parametrize("compress", [gzip.compress, zlib.compress, zstandard.compress])
@pytest.mark.parametrize("encoding", ["bayer_rggb16", "nv12"])
def test_decode_image_unwraps_zstd_transport(encoding, compress):
    inner = make_camera_frame(make_random_samples(8, 8, 3), encoding, padding=2, is_bigendian=True)
    expected, decoded = decode_image(inner), decode_image(make_zstd_message(inner, compress))
    assert np.array_equal(decoded.pixels, expected.pixels)
    rewritten, expected = (
        decode_image(SimpleNamespace(**encode_in_source_format(each, each.pixels // 2)))
        for each in (decoded, expected)
    )
    assert rewritten.codec == "zstd" and np.array_equal(rewritten.pixels, expected.pixels)


def test_decode_image_decompresses_no_more_than_declared():
    inner = make_raw_frame(make_random_samples(4, 4), "mono8")
    inner.data += bytes(1 << 24)
    assert len(decode_image(make_zstd_message(inner)).intermediate.data) < 100
    assert is_depth(make_zstd_message(make_raw_frame(make_random_samples(4, 4, dtype=np.uint16), "16UC1")))


@pytest.mark.parametrize(
    ("topic", "expected"),
    [
        ("/device_0/sensor_0/Depth_0/image/data", True),
        ("/camera/aligned_depth_to_color/image_raw", True),
        ("/depth_camera/infra1/image_raw", False),
        ("/thermal/image_raw", False),
    ],
)
def test_is_depth_recognizes_mono16_by_topic(topic, expected):
    assert is_depth(make_raw_frame(make_random_samples(2, 2, dtype=np.uint16), "mono16"), topic) == expected
    assert not is_depth(make_raw_frame(make_random_samples(2, 2, 3), "rgb8"), topic)


@pytest.mark.parametrize(
    ("message", "label"),
    [
        (make_raw_frame(make_random_samples(8, 8, 3) // 8, "rgb8"), "bgr8"),
        (make_raw_frame(make_random_samples(8, 8) // 8, "mono8"), "mono8"),
    ],
)
def test_encode_compressed_writes_jpeg_for_raw_input(message, label):
    decoded = decode_image(message)
    fields = encode_compressed(
        decoded, np.full_like(decoded.pixels, (200, 20, 10) if label == "bgr8" else 10)
    )
    assert fields["format"] == f"{label}; jpeg compressed {label}"
    assert np.abs(decode_image(SimpleNamespace(**fields)).pixels[0, 0].ravel()[0] - 10.0) <= 2


def test_can_forward_only_valid_unconverted_messages():
    pixels = make_random_samples(4, 4, 3)
    packed, jpeg = make_raw_frame(pixels, "rgb8"), make_compressed_frame(pixels, ".jpg", "jpeg")
    assert can_forward(packed, compressed=False) and can_forward(jpeg, compressed=True)
    assert not can_forward(packed, compressed=True) and not can_forward(jpeg, compressed=False)
    assert not can_forward(make_zstd_message(packed), compressed=True)
    truncated = SimpleNamespace(**vars(packed) | {"data": packed.data[:-1]})
    for message in (
        make_raw_frame(pixels, "rgb8", padding=1),
        make_camera_frame(pixels, "bayer_rggb8"),
        truncated,
    ):
        assert not can_forward(message, compressed=False)


def test_decode_image_demosaics_compressed_mosaic():
    mosaic = np.tile(np.array([[240, 20], [20, 10]], np.uint8), (4, 4))
    assert (
        decode_image(make_compressed_frame(mosaic, ".png", "bayer_rggb8; png compressed ")).pixels
        == (10, 20, 240)
    ).all()


@pytest.mark.parametrize(
    "message",
    [
        make_raw_frame(make_random_samples(2, 2, dtype=np.uint16), "16UC1"),
        make_raw_frame(make_random_samples(2, 2, dtype=np.uint32), "32FC1"),
        SimpleNamespace(format="32FC1; compressedDepth png", data=b""),
        make_compressed_frame(make_random_samples(2, 2, dtype=np.uint16), ".png", "16UC1; png compressed "),
    ],
)
def test_decode_image_rejects_depth(message):
    assert is_depth(message)
    with pytest.raises(FrameError, match=r"(16UC1|32FC1).* is depth"):
        decode_image(message)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"data": bytes(47)}, "data has 47 bytes but the frame takes 48"),
        ({"step": 11}, "step is 11"),
        ({"encoding": "hsv8"}, "unknown encoding 'hsv8'"),
        ({"width": 0}, "empty"),
        ({"width": 20000, "height": 20000}, "past the limit"),
    ],
)
def test_decode_image_names_malformed_field(change, cause):
    with pytest.raises(FrameError, match=cause):
        decode_image(SimpleNamespace(**vars(make_raw_frame(make_random_samples(4, 4, 3), "rgb8")) | change))


def test_decode_image_rejects_oversized_png_chunk_before_opencv(monkeypatch):
    png = bytearray(make_compressed_frame(make_random_samples(8, 8), ".png", "png").data)
    png[png.index(b"IDAT") - 4] = 0xFF
    monkeypatch.delattr(cv2, "imdecode")
    with pytest.raises(FrameError, match="corrupt"):
        decode_image(SimpleNamespace(format="png", data=png))


def test_decode_image_rejects_oversized_header():
    png = bytearray(make_compressed_frame(make_random_samples(8, 8), ".png", "png").data)
    png[16:24] = struct.pack(">II", 30000, 30000)
    png[29:33] = struct.pack(">I", zlib.crc32(png[12:29]))
    jpeg = bytearray(make_compressed_frame(make_random_samples(8, 8), ".jpg", "jpeg").data)
    struct.pack_into(">HH", jpeg, jpeg.index(b"\xff\xc0") + 5, 30000, 30000)
    for data in (png, jpeg):
        with pytest.raises(FrameError, match="past the limit"):
            decode_image(SimpleNamespace(format="jpeg", data=data))


@seeded
@given(
    st.sampled_from(ENCODINGS),
    *[st.integers(0, 9)] * 2,
    st.integers(0, 80),
    st.integers(0, 900),
    st.booleans(),
)
def test_decode_image_returns_declared_size_or_frame_error(encoding, height, width, step, size, is_bigendian):
    message = SimpleNamespace(
        height=height,
        width=width,
        encoding=encoding,
        is_bigendian=is_bigendian,
        step=step,
        data=make_random_samples(size),
    )
    try:
        decoded = decode_image(message)
    except FrameError:
        return
    assert decoded.pixels.shape[:2] == (height, width)
    round_trip = decode_image(SimpleNamespace(**encode_raw(decoded, decoded.pixels)))
    assert round_trip.pixels.shape == decoded.pixels.shape
    if not encoding.startswith("bayer") or encoding.endswith("8"):
        assert np.array_equal(round_trip.pixels, decoded.pixels)
    assert len(encode_in_source_format(decoded, decoded.pixels // 2)["data"]) == size


@pytest.mark.filterwarnings("ignore::UserWarning")
@seeded
@given(
    st.sampled_from([".jpg", ".png", ".tiff", ".webp", ".bmp"]), st.integers(0, 400), st.binary(max_size=4)
)
def test_decode_image_survives_corrupt_payload(extension, offset, corruption):
    data = make_compressed_frame(make_random_samples(8, 8, 3), extension, "").data
    data = data[:offset] + corruption + data[offset + len(corruption) :] if corruption else data[:offset]
    try:
        assert decode_image(SimpleNamespace(format="", data=data)).pixels.size
    except FrameError as error:
        assert "\n" not in str(error)


@pytest.mark.parametrize("encoding", YUV + BAYER)
def test_encode_in_source_format_preserves_unmasked_samples(encoding):
    scene = np.full((16, 16, 3), (90, 120, 150), np.uint8)
    scene[8:] += make_random_samples(8, 16, 3) // 16
    message = make_camera_frame(scene, encoding, padding=2, is_bigendian=True)
    decoded = decode_image(message)
    derained = decoded.pixels.copy()
    derained[:6] = np.array([60, 130, 110]) * (16 if encoding.endswith("16") else 1)
    round_trip = decode_image(SimpleNamespace(**encode_in_source_format(decoded, derained)))
    assert np.abs(round_trip.pixels[:4].astype(int) - derained[:4]).max() <= 2
    assert np.array_equal(round_trip.pixels[8:], decoded.pixels[8:])
    assert encode_in_source_format(decoded, decoded.pixels)["data"].tobytes() == message.data


def test_encode_in_source_format_preserves_codec_and_unchanged_bytes():
    message = make_compressed_frame(np.full((16, 16), 100, np.uint8), ".jpg", "png")
    decoded = decode_image(message)
    assert encode_in_source_format(decoded, decoded.pixels)["data"].tobytes() == message.data
    fields = encode_in_source_format(decoded, decoded.pixels + 20)
    assert fields["format"] == "jpeg"
    assert np.array_equal(cv2.imdecode(fields["data"], cv2.IMREAD_UNCHANGED), np.full((16, 16), 120))


@pytest.mark.parametrize(
    "encoding", ["rgb8", "bgra8", "mono8", "mono16", "rgb16", "bayer_rggb8", "bayer_gbrg8"]
)
def test_decode_image_matches_cv_bridge(encoding):
    cv_bridge = pytest.importorskip("cv_bridge")
    shape = {"rgb": (3,), "bgr": (4,)}.get(encoding[:3], ())
    message = make_raw_frame(
        make_random_samples(6, 8, *shape, dtype=np.uint16 if "16" in encoding else np.uint8), encoding
    )
    decoded = decode_image(message)
    expected_encoding = "passthrough" if decoded.encoding == encoding else "bgr8"
    assert np.array_equal(cv_bridge.CvBridge().imgmsg_to_cv2(message, expected_encoding), decoded.pixels)


@pytest.mark.parametrize(
    ("source", "output", "info"),
    [
        ("/cam/image_raw", "/cam/derained/image_raw", "/cam/camera_info"),
        ("/a/b/image/compressed", "/a/b/derained/image", "/a/b/camera_info"),
        ("/cam/image/zstd", "/cam/derained/image", "/cam/camera_info"),
        ("/image", "/derained/image", "/camera_info"),
        ("/compressed", "/derained/compressed", "/camera_info"),
        ("image", "derained/image", "camera_info"),
    ],
)
def test_derive_topic_names_inserts_namespace(source, output, info):
    topics = derive_topic_names(source)
    assert (topics.image, topics.source_info) == (output, info)
    assert is_derained(topics.compressed) and not is_derained(source)
