"""`derain run` on videos: pixels, timestamps and codecs."""

from fractions import Fraction
from functools import partial
from itertools import islice

import av
import cv2
import numpy as np
import pytest
from file_support import (
    assert_derained,
    make_clip,
    make_scene,
    read_audio_packets,
    read_video,
    to_rgb,
    write_video,
)
from toy_models import compute_toy_output

from derain_ros import Derainer, Result
from derain_ros.inference.stream import Stream
from derain_ros.offline.options import JobOptions, ProcessorConfig
from derain_ros.offline.summary import JobResult
from derain_ros.offline.videos import derain_video

TIMES = [0, 33, 66, 200, 210, 400, 433, 900]


@pytest.mark.parametrize("suffix", [".mp4", ".MKV", ".mov", ".ts"])
def test_run_video_keeps_variable_timestamps_and_audio(tmp_path, derain, suffix):
    source = write_video(tmp_path / f"a{suffix}", make_clip(), TIMES, audio_codec="aac")
    summary = derain(source, "-o", tmp_path / f"b{suffix}")
    assert (summary["frames"], summary["wet_frames"]) == (8, 8)
    assert_derained(source, tmp_path / f"b{suffix}")
    assert read_audio_packets(tmp_path / f"b{suffix}") == read_audio_packets(source)


@pytest.mark.parametrize(
    ("name", "codec", "pix_fmt"),
    [
        ("a.mp4", "libx264", "yuv444p"),
        ("a.mp4", "mpeg4", "yuv420p"),
        ("a.webm", "libvpx-vp9", "yuv420p"),
        ("a.avi", "mjpeg", "yuvj422p"),
        ("a.avi", "mpeg4", "yuv420p"),
        ("a.mov", "png", "rgb24"),
        ("a.mkv", "ffv1", "yuv420p"),
        ("a.mp4", "libx265", "yuv444p12le"),
    ],
)
def test_run_video_keeps_odd_size(tmp_path, derain, name, codec, pix_fmt):
    source = write_video(tmp_path / name, make_clip(4, 49, 65), codec=codec, pix_fmt=pix_fmt)
    derain(source, "-o", tmp_path / "out")
    assert_derained(source, tmp_path / "out" / name)


@pytest.mark.parametrize("pix_fmt", ["yuv420p", "yuv420p10le"])
@pytest.mark.parametrize("color_range", [1, 2])
def test_run_video_keeps_color_tags_and_bit_depth(tmp_path, derain, color_range, pix_fmt):
    def set_color_tags(stream):
        context = stream.codec_context
        context.color_range, context.colorspace, context.color_primaries, context.color_trc = (
            color_range,
            1,
            1,
            1,
        )
        context.sample_aspect_ratio = 2

    source = write_video(tmp_path / "a.mp4", make_clip(3), pix_fmt=pix_fmt, configure=set_color_tags)
    derain(source, "-o", tmp_path / "b.mp4")
    assert_derained(source, tmp_path / "b.mp4")
    old, new = read_video(source)[0], read_video(tmp_path / "b.mp4")[0]
    assert (new.color_range, new.colorspace, new.color_primaries, new.color_trc) == (color_range, 1, 1, 1)
    assert new.format.name == old.format.name
    with av.open(str(tmp_path / "b.mp4")) as container:
        assert container.streams.video[0].sample_aspect_ratio == 2


def test_run_video_derains_gray_frames(tmp_path, derain):
    frames = [np.repeat(frame[..., :1], 3, axis=2) for frame in make_clip(2)]
    source = write_video(tmp_path / "a.mkv", frames, codec="ffv1", pix_fmt="gray")
    for name in ("b.mkv", "b.mp4"):
        derain(source, "-o", tmp_path / name)
        assert_derained(source, tmp_path / name)


@pytest.mark.parametrize("degrees", [90, -90, 180])
def test_run_video_keeps_rotation_and_compares_upright(tmp_path, derain, degrees):
    source = write_video(
        tmp_path / "a.mp4", make_clip(2), configure=lambda s: s.set_display_rotation(degrees)
    )
    derain(source, "-o", tmp_path / "b.mp4")
    assert_derained(source, tmp_path / "b.mp4")
    assert read_video(tmp_path / "b.mp4")[0].rotation == read_video(source)[0].rotation != 0

    derain(source, "-o", tmp_path / "c.mp4", "--compare")
    comparison = read_video(tmp_path / "c.mp4")[0]
    upright = np.rot90(make_scene(), degrees // 90)
    expected = np.hstack(
        [upright, compute_toy_output(upright), np.repeat(upright[..., :1] < 128, 3, axis=2) * 255]
    )
    assert comparison.rotation == 0
    assert np.abs(to_rgb(comparison) - expected).mean() < 4


def test_run_lossless_video_changes_only_wet_pixels(tmp_path, derain):
    noise = np.random.default_rng(0).integers(0, 30, (48, 64, 3), np.uint8)
    frames = [make_scene() + noise, make_scene(wet=False) + noise]
    derain(write_video(tmp_path / "a.mkv", frames, codec="ffv1", pix_fmt="bgr0"), "-o", tmp_path / "b.mkv")
    assert np.array_equal(
        [to_rgb(f) for f in read_video(tmp_path / "b.mkv")], compute_toy_output(np.array(frames))
    )

    derain(write_video(tmp_path / "c.mkv", frames, codec="ffv1"), "-o", tmp_path / "d.mkv")
    for old, new in zip(read_video(tmp_path / "c.mkv"), read_video(tmp_path / "d.mkv"), strict=True):
        assert np.array_equal(to_rgb(old)[32:], to_rgb(new)[32:])


def test_run_video_derains_each_video_stream(tmp_path, derain):
    with av.open(str(tmp_path / "a.mkv"), "w") as container:
        streams = [container.add_stream("ffv1", width=w, height=48, pix_fmt="bgr0") for w in (64, 32)]
        for stream, width in zip(streams, (64, 32), strict=True):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(make_scene(48, width))) + stream.encode())
    assert derain(tmp_path / "a.mkv", "-o", tmp_path / "b.mkv")["frames"] == 2
    assert np.array_equal(
        to_rgb(read_video(tmp_path / "b.mkv", 1)[0]), compute_toy_output(make_scene(48, 32))
    )


def test_run_video_encodes_real_footage_above_42_db(tmp_path, derain, data):
    with av.open(str(data / "video" / "highway.mp4")) as container:
        frames = [to_rgb(frame)[200:440, 300:620].copy() for frame in islice(container.decode(video=0), 10)]
    for frame in frames:
        np.maximum(frame[..., 0], 150, out=frame[..., 0])  # dry, to the toy model
    frames.append(make_scene(240, 320))  # wet, which forces encoding
    assert derain(write_video(tmp_path / "a.mp4", frames), "-o", tmp_path / "b.mp4")["wet_frames"] >= 1
    before, after = (
        np.array([frame.to_ndarray() for frame in read_video(tmp_path / name)[:10]])
        for name in ("a.mp4", "b.mp4")
    )
    assert 42 < cv2.PSNR(before, after) < 100


def make_dry_clip(count=6):
    return [make_scene(shade=13 * index, wet=False) for index in range(count)]


def read_video_packets(path, index=0):
    with av.open(str(path)) as container:
        return [bytes(packet) for packet in container.demux(video=index) if packet.size]


@pytest.mark.parametrize("name", ["a.mp4", "a.ts", "a.avi", "a.h264"])
def test_run_dry_video_is_copied_byte_for_byte(tmp_path, derain, name):
    source = write_video(tmp_path / name, make_dry_clip())
    summary = derain(source, "-o", tmp_path / "out")
    assert (summary["frames"], summary["wet_frames"], derain.stderr) == (6, 0, "")
    assert (tmp_path / "out" / name).read_bytes() == source.read_bytes()


def test_run_dry_video_is_remuxed_into_another_container(tmp_path, derain):
    source = write_video(tmp_path / "a.mp4", make_dry_clip(), audio_codec="aac")
    derain(source, "-o", tmp_path / "b.mkv")
    assert read_video_packets(tmp_path / "b.mkv") == read_video_packets(source)
    assert len(read_audio_packets(tmp_path / "b.mkv")) == len(read_audio_packets(source))


def test_run_video_copies_dry_stream_beside_wet_stream(tmp_path, derain):
    with av.open(str(tmp_path / "a.mp4"), "w") as container:
        streams = [container.add_stream("libx264", width=64, height=48) for _ in range(2)]
        for stream, is_wet in zip(streams, (False, True), strict=True):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(make_scene(wet=is_wet))) + stream.encode())
    assert derain(tmp_path / "a.mp4", "-o", tmp_path / "b.mp4")["wet_frames"] == 1
    assert read_video_packets(tmp_path / "b.mp4", 0) == read_video_packets(tmp_path / "a.mp4", 0)
    assert read_video_packets(tmp_path / "b.mp4", 1) != read_video_packets(tmp_path / "a.mp4", 1)


def test_run_video_with_dry_start_matches_python_stream(tmp_path, derain, patch_model):
    frames = make_dry_clip(30) + make_clip(30) + make_dry_clip(10)
    source = write_video(tmp_path / "a.mkv", frames, range(0, 70 * 37, 37), codec="ffv1", pix_fmt="bgr0")
    assert derain(source, "-o", tmp_path / "b.mkv", "--model", patch_model)["frames"] == 70
    stream = Derainer(patch_model).open_stream()
    expected = [stream.process(to_rgb(frame), frame.time).image for frame in read_video(source)]
    assert np.array_equal([to_rgb(frame) for frame in read_video(tmp_path / "b.mkv")], expected)
    assert not np.array_equal(expected, frames)


def test_run_video_in_monitor_mode_counts_wet_frames_and_copies(tmp_path, derain):
    source = write_video(tmp_path / "a.mp4", make_clip())
    assert derain(source, "-o", tmp_path / "b.mp4", "--mode", "monitor")["wet_frames"] == 8
    assert (tmp_path / "b.mp4").read_bytes() == source.read_bytes()


@pytest.mark.parametrize(("name", "codec"), [("a.h264", "libx264"), ("a.h265", "libx265")])
@pytest.mark.parametrize("output_suffix", [None, ".mp4"])
def test_run_derains_elementary_stream(tmp_path, derain, name, codec, output_suffix):
    source = write_video(tmp_path / name, make_clip(), codec=codec)
    target = tmp_path / f"b{output_suffix or source.suffix}"
    derain(source, "-o", target)
    before, after = read_video(source), read_video(target)
    changes = [to_rgb(new).astype(int) - to_rgb(old) for old, new in zip(before, after, strict=True)]
    assert [change[:20, :28].mean() for change in changes] == pytest.approx([10] * 8, abs=3)
    if output_suffix:
        assert [frame.time for frame in after] == pytest.approx(np.arange(8) / 25)


@pytest.mark.parametrize("suffix", [".mkv", ".mov", ".mp4"])
@pytest.mark.parametrize(
    ("pix_fmt", "channels", "scale"),
    [
        ("rgb48be", [0, 1, 2], 257),
        ("rgba64be", [0, 1, 2, 1], 257),
        ("gray16be", 0, 257),
        ("rgba", [0, 1, 2, 1], 1),
    ],
)
def test_run_png_coded_video_keeps_16_bits_and_alpha(tmp_path, derain, suffix, pix_fmt, channels, scale):
    dtype = np.uint16 if scale > 1 else np.uint8
    pixels = np.ascontiguousarray((make_scene().astype(dtype) * scale + 3)[..., channels])
    with av.open(str(tmp_path / f"a{suffix}"), "w", format="mov") as container:
        stream = container.add_stream("png", width=64, height=48, pix_fmt=pix_fmt)
        container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, pix_fmt)) + stream.encode())
    derain(tmp_path / f"a{suffix}", "-o", tmp_path / f"b{suffix}")
    expected = pixels.copy()
    np.atleast_3d(expected)[:24, :32, :3] += 10 * scale
    assert np.array_equal(read_video(tmp_path / f"b{suffix}")[0].to_ndarray(format=pix_fmt), expected)
    derain(tmp_path / f"a{suffix}", "-o", tmp_path / "c.ts", status=1)
    assert "cannot hold the pixel format" in derain.stderr


def test_run_video_applies_residual_above_half_range(tmp_path):
    class BlackeningConfig(ProcessorConfig):
        def load(self):
            return partial(
                Stream.from_processor, lambda rgb: Result.from_mask(np.zeros_like(rgb), rgb[..., 0])
            )

    source = write_video(tmp_path / "a.mkv", [np.full((16, 16, 3), 220, np.uint8)], codec="ffv1")
    derain_video(source, tmp_path / "b.mkv", JobOptions(BlackeningConfig()), JobResult("a.mkv"))
    assert to_rgb(read_video(tmp_path / "b.mkv")[0]).max() <= 3


def test_run_video_scales_frames_of_another_size_with_warning(tmp_path, derain):
    with av.open(str(tmp_path / "a.mkv"), "w") as container:
        stream = container.add_stream("mjpeg", rate=25, width=64, height=48, pix_fmt="yuvj420p")
        for index, size in enumerate([(48, 64), (24, 32)]):
            packet = av.Packet(cv2.imencode(".jpg", make_scene(*size)[..., ::-1])[1].tobytes())
            packet.stream, packet.pts, packet.dts, packet.time_base = stream, index, index, Fraction(1, 25)
            container.mux(packet)
    derain(tmp_path / "a.mkv", "-o", tmp_path / "b.mkv")
    assert "frame size changes" in derain.stderr
    assert (
        np.abs(
            to_rgb(read_video(tmp_path / "b.mkv")[1]).astype(int) - compute_toy_output(make_scene())
        ).mean()
        < 5
    )
