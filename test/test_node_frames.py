"""The node's outputs for each kind of input frame."""

from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from camera_frames import (
    BAYER,
    YUV,
    make_camera_frame,
    make_compressed_frame,
    make_random_samples,
    make_raw_frame,
)
from ros_support import (
    ERROR,
    LONG_TIMEOUT_PARAMETERS,
    WARN,
    RecordingCamera,
    encode_video,
    get_pixels,
    get_stamps,
    make_dry_frame,
    make_image_message,
    make_wet_frame,
    run_node,
)
from toy_models import compute_patch_output

from derain_ros.messages import cdr
from derain_ros.messages.types import COMPRESSED_TYPE, IMAGE_TYPE

# isort: split
from rclpy.serialization import deserialize_message, serialize_message
from sensor_msgs.msg import CompressedImage, Image
from std_msgs.msg import Float32

ORANGE_BGR = np.full((8, 12, 3), (10, 170, 240), np.uint8)  # dry to the toy model
TOPICS = {
    "raw": "/cam/image_raw",
    "yuv": "/yuv/image_raw",
    "jpeg": "/jpeg/image_raw/compressed",
    "unusual_name": "/odd/compressed_frames",
    "left": "/pair/left",
    "right": "/pair/right",
    "hot_pixel": "/hot/image_raw",
    "libx264": "/h264/image_raw/compressed",
    "libx265": "/h265/image_raw/compressed",
}


@pytest.fixture(scope="module")
def connection(patch_model):
    parameters = {"input_topics": list(TOPICS.values()), "model_path": patch_model}
    with run_node(parameters | LONG_TIMEOUT_PARAMETERS) as connection:
        yield connection


@pytest.fixture(scope="module")
def client(connection):
    return connection[0]


@pytest.fixture(scope="module")
def camera(client):
    """Its stamps are so far apart that the stream judges each frame alone."""
    return RecordingCamera(client, TOPICS["raw"], rate=0.1).wait_until_ready()


@pytest.fixture(scope="module")
def jpeg_camera(client):
    return RecordingCamera(client, TOPICS["jpeg"], rate=0.1).wait_until_ready(encode_jpeg(make_wet_frame()))


def encode_jpeg(bgr, label="jpeg"):
    return make_compressed_frame(bgr, ".jpg", label)


def test_node_publishes_consistent_images_and_coverage_with_input_header(client, camera):
    names = camera.names
    masks, rain_maps, overlays = (
        client.collect_messages(Image, t) for t in (names.mask, names.rain, names.overlay)
    )
    jpegs = client.collect_messages(CompressedImage, names.compressed)
    other_outputs = [masks, rain_maps, overlays, jpegs]
    camera.wait_until_ready(other_outputs=other_outputs)
    rgb = np.hstack([make_wet_frame(0, 96, 64), make_dry_frame(0, 96, 64)])
    output = camera.send_and_wait(rgb)
    client.wait_until(lambda: all(output.header.sec in get_stamps(each) for each in other_outputs))
    is_wet = rgb[..., 0] < 128
    assert output.header.frame_id == camera.topic
    assert {each[-1].header.frame_id for each in other_outputs} == {camera.topic}
    assert np.array_equal(get_pixels(output), compute_patch_output(rgb))
    assert np.array_equal(get_pixels(masks[-1]) > 0, is_wet)
    assert np.mean((get_pixels(rain_maps[-1]) > 127) == is_wet) > 0.95
    overlay, derained = get_pixels(overlays[-1])[48:], get_pixels(output)[48:]  # below its label
    assert np.array_equal(overlay[:, 80:], derained[:, 80:]) and (overlay[:, :48] != derained[:, :48]).any()
    assert np.abs(get_pixels(jpegs[-1])[..., ::-1].mean((0, 1)) - get_pixels(output).mean((0, 1))).max() < 1
    client.wait_until(lambda: camera.coverages[-1:] == [pytest.approx(0.5, abs=0.05)])


def test_node_removes_row_padding(camera):
    bgr = make_wet_frame(0, 4, 5)
    output = camera.send_and_wait(make_raw_frame(bgr, "bgr8", padding=1))
    assert (output.encoding, output.step) == ("bgr8", 15)
    assert np.array_equal(get_pixels(output), bgr + 10)


def test_node_keeps_alpha(camera):
    rgb, alpha = make_wet_frame(0, 4, 6), make_random_samples(4, 6)
    output = camera.send_and_wait(make_raw_frame(np.dstack([rgb, alpha]), "rgba8"))
    assert np.array_equal(get_pixels(output), np.dstack([rgb + 10, alpha]))


def test_node_keeps_mono16_range_in_both_byte_orders(camera):
    for white_level in (1023, 4095, 65535):
        ramp = np.linspace(0, white_level, 256).astype(np.uint16).reshape(16, 16)
        for is_big_endian in (False, False, False, True):  # the estimate rises within three frames
            output = camera.send_and_wait(make_raw_frame(ramp, "mono16", is_bigendian=is_big_endian))
        assert output.encoding == "mono16"
        assert np.array_equal(get_pixels(output)[8:], ramp[8:])
        assert np.allclose(get_pixels(output)[:8] - ramp[:8], 10 * white_level / 255, atol=1)


def test_node_converts_yuv_and_bayer_to_bgr8(client):
    camera = RecordingCamera(client, TOPICS["yuv"], rate=0.1).wait_until_ready()
    for encoding in YUV + BAYER:
        output = camera.send_and_wait(make_camera_frame(ORANGE_BGR, encoding))
        assert output.encoding == "bgr8"
        assert np.abs(get_pixels(output).astype(int) - ORANGE_BGR).max() <= 2, encoding


def test_node_keeps_brightness_after_hot_pixel_in_12_bit_bayer(client):
    mosaic = (make_dry_frame(0, 64, 64)[..., 0].astype(np.uint16)) * 16
    camera = RecordingCamera(client, TOPICS["hot_pixel"]).wait_until_ready(
        make_raw_frame(mosaic, "bayer_rggb16")
    )
    with_hot_pixel = mosaic.copy()
    with_hot_pixel[32, 32] = 65535
    for samples in (mosaic, with_hot_pixel, mosaic, mosaic):
        output = camera.send_and_wait(make_raw_frame(samples, "bayer_rggb16"))
        assert get_pixels(output).mean() == pytest.approx(mosaic.mean() / 16, abs=2)


def test_node_follows_size_changes(camera):
    for height, width in [(480, 640), (375, 1241), (1, 1), (480, 640)]:
        rgb = make_wet_frame(0, height, width)
        assert np.array_equal(get_pixels(camera.send_and_wait(rgb)), rgb + 10)


@pytest.mark.parametrize("label", ["jpeg", "rgb8; jpeg compressed bgr8", "png"])
def test_node_decodes_compressed_input_whatever_its_format_field(jpeg_camera, label):
    frame = encode_jpeg(make_wet_frame(), label)
    output = jpeg_camera.send_and_wait(frame)
    assert output.encoding == "bgr8"
    assert np.array_equal(get_pixels(output), get_pixels(frame) + 10)


def test_compressed_output_is_reencoded_only_when_wet(client, jpeg_camera):
    outputs = client.collect_messages(CompressedImage, jpeg_camera.names.compressed)
    wet, dry = encode_jpeg(np.full((16, 24, 3), 50, np.uint8)), encode_jpeg(make_dry_frame())
    jpeg_camera.wait_until_ready(dry, other_outputs=[outputs])
    jpeg_camera.send_and_wait(wet)
    last_stamp = jpeg_camera.send_and_wait(dry).header.sec
    client.wait_until(lambda: last_stamp in get_stamps(outputs))
    assert (get_pixels(outputs[-2]) == 60).all()
    assert bytes(outputs[-1].data) == dry.data


def test_node_detects_compressed_topic_by_type(client):
    frame = make_compressed_frame(make_wet_frame(), ".png", "png")
    camera = RecordingCamera(client, TOPICS["unusual_name"]).wait_until_ready(frame)
    assert np.array_equal(get_pixels(camera.send_and_wait(frame)), make_wet_frame() + 10)


@pytest.mark.parametrize("codec", ["libx264", "libx265"])
def test_node_derains_video_from_first_keyframe_and_outputs_jpeg(client, codec):
    scene = cv2.resize(make_wet_frame(0, 8, 8), (64, 64))
    frames = [np.roll(scene, 2 * index, axis=1) for index in range(16)]
    packets, camera = encode_video(codec, frames), RecordingCamera(client, TOPICS[codec])
    jpegs = client.collect_messages(CompressedImage, camera.names.compressed)
    assert camera.wait_for_message("waiting for a keyframe", packets[3])["level"] == ERROR
    assert not camera.outputs
    camera.wait_until_ready(packets[0], other_outputs=[jpegs])
    for bgr, packet in zip(frames, packets, strict=True):
        assert cv2.PSNR(get_pixels(camera.send_and_wait(packet)), bgr + 10) > 33
    client.wait_until(lambda: camera.sent_count in get_stamps(jpegs))
    assert "jpeg" in jpegs[-1].format and cv2.PSNR(get_pixels(jpegs[-1]), frames[-1] + 10) > 32


def test_cameras_in_one_namespace_have_separate_coverage_topics(client):
    left, right = RecordingCamera(client, TOPICS["left"]), RecordingCamera(client, TOPICS["right"])
    right_coverages = client.collect_messages(Float32, "/pair/derained/right_rain_coverage")
    left.wait_until_ready().send_and_wait()
    client.wait_until(
        lambda: left.coverages and 0 in [each.data for each in right_coverages],
        repeat=lambda: right.send(make_dry_frame()),
    )
    assert min(left.coverages) > 0.9


def test_node_skips_truncated_frame_with_throttled_warning(connection, camera):
    truncated = SimpleNamespace(**vars(make_raw_frame(make_wet_frame(), "rgb8")) | {"data": bytes(7)})
    status = camera.wait_until_ready().client.wait_for_status(
        camera.topic,
        lambda status: int(status["malformed_frames"]) > 9,
        repeat=lambda: camera.send(truncated),
    )
    assert status["level"] in (WARN, ERROR) and "data has 7 bytes" in status["message"]
    assert status["lens_state"] == "unknown"
    assert 1 <= connection[1].output.count("frame skipped: data has 7 bytes") < 10
    assert not camera.outputs
    assert camera.is_deraining()


def test_node_rejects_depth_image(camera):
    depth = make_raw_frame(make_random_samples(4, 4, dtype=np.uint16), "16UC1")
    assert "'16UC1' is depth" in camera.wait_for_message("depth", depth)["message"]


@pytest.mark.parametrize("frame_id", ["", "a", "ab", "abc", "前方"])
def test_cdr_matches_rclpy_serialization(frame_id):
    messages = {
        IMAGE_TYPE: make_image_message(make_random_samples(3, 5), "mono8", -7, frame_id),
        COMPRESSED_TYPE: CompressedImage(format="jpeg", data=b"12345"),
    }
    for type_name, message in messages.items():
        fields = dict(vars(cdr.deserialize_image(serialize_message(message), type_name)))
        assert (
            deserialize_message(cdr.serialize_image(fields.pop("header"), fields), type(message)) == message
        )
