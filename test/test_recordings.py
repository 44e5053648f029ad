"""Reading and sampling the frames of videos and image directories."""

import av
import numpy as np
import pytest
from file_support import make_clip, make_scene, read_video, to_rgb, write_video

from derain_ros import DerainError
from derain_ros.imaging.io import write_rgb
from derain_ros.imaging.video import iterate_video_frames
from derain_ros.imaging.video_decoder import VideoDecoder
from derain_ros.offline.inputs import InputKind
from derain_ros.offline.recordings import find_recordings, iterate_frames


def write_video_with_gop(path, frame_count, gop_size, b_frame_count=3, is_open_gop=False):
    def configure(stream):
        parameters = (
            f"keyint={gop_size}:scenecut=0:bframes={b_frame_count}:b-adapt=0:open-gop={int(is_open_gop)}"
        )
        stream.codec_context.options = {"x264-params": parameters}

    return write_video(path, make_clip(frame_count), configure=configure)


@pytest.mark.parametrize("seed", range(12))
def test_iterate_frames_samples_exact_frames_without_long_gaps(tmp_path, seed):
    rng = np.random.default_rng(seed)
    suffix, interval_s = rng.choice([".mp4", ".mkv", ".ts"]), rng.choice([0.2, 0.5, 1.0])
    gop_size, b_frame_count = rng.choice([1, 7, 25, 30, 250]), rng.choice([0, 3])
    source = write_video_with_gop(tmp_path / f"a{suffix}", 100, gop_size, b_frame_count, seed % 2)
    expected = [to_rgb(frame) for frame in read_video(source)]
    samples = list(iterate_frames(source, interval_s, warnings := []))
    assert all(np.array_equal(rgb, expected[round(time_s * 25)]) for _, time_s, rgb in samples)
    times = [sample.time_s for sample in samples]
    assert times[0] == 0 and np.diff(times).min() >= interval_s / 2 - 1e-6
    assert np.diff([*times, 99 / 25]).max() <= interval_s + (b_frame_count + 1) / 25
    assert warnings == []


def test_iterate_frames_decodes_only_keyframes_if_they_suffice(tmp_path, monkeypatch):
    packets, decode = [], VideoDecoder._decode_packet
    monkeypatch.setattr(
        VideoDecoder, "_decode_packet", lambda *arguments: packets.append(arguments[1]) or decode(*arguments)
    )
    samples = list(iterate_frames(write_video_with_gop(tmp_path / "a.mp4", 100, 25), 1.0))
    assert [sample.time_s for sample in samples] == [0, 1, 2, 3]
    assert [packet.is_keyframe for packet in packets if packet is not None] == [True] * 4


@pytest.mark.parametrize("name", ["a.avi", "a.h264"])
def test_iterate_frames_times_video_without_presentation_times(tmp_path, name):
    source = write_video_with_gop(tmp_path / name, 50, 250)
    assert [frame.time_s for frame in iterate_frames(source)] == pytest.approx(np.arange(50) / 25)
    assert [frame.time_s for frame in iterate_frames(source, 0.4)] == pytest.approx(np.arange(5) * 0.4)


def test_iterate_video_frames_is_upright(tmp_path):
    source = write_video(
        tmp_path / "a.mp4", make_clip(1), configure=lambda stream: stream.set_display_rotation(90)
    )
    ((time_s, rgb),) = iterate_video_frames(source)
    assert time_s == 0 and np.abs(rgb.astype(int) - np.rot90(make_scene())).mean() < 3


def test_iterate_frames_names_each_video_stream_and_estimates_bit_depth(tmp_path):
    with av.open(str(tmp_path / "a.mkv"), "w") as container:
        streams = [container.add_stream("ffv1", width=64, height=48, pix_fmt="gray16le") for _ in range(2)]
        for stream, scale in zip(streams, (16, 257), strict=True):
            frame = av.VideoFrame.from_ndarray(make_scene()[..., 0].astype(np.uint16) * scale, "gray16le")
            container.mux(stream.encode(frame) + stream.encode())
    frames = list(iterate_frames(tmp_path / "a.mkv"))
    assert [(frame.camera, frame.rgb.max()) for frame in frames] == [("video0", 189), ("video1", 190)]
    assert next(iterate_frames(tmp_path / "a.mkv", bit_depth=14)).rgb.max() == 47


@pytest.mark.parametrize(
    ("names", "expected_times"),
    [
        (["f9", "f10", "f11", "f100"], [0, 1, 2, 3]),
        (["1418132416500000", "1418132416750000", "1418132417000000", "1418132418000000"], [0, 0.5, 1.5]),
        (["cam_1418132416.5", "cam_1418132416.75", "cam_1418132417.0", "cam_1418132418"], [0, 0.5, 1.5]),
    ],
)
def test_iterate_frames_orders_and_times_images(tmp_path, names, expected_times):
    for index, name in enumerate(names):
        write_rgb(tmp_path / f"{name}.png", np.full((4, 4, 3), index, np.uint8))
    assert [frame.rgb[0, 0, 0] for frame in iterate_frames(tmp_path)] == [0, 1, 2, 3]
    assert [frame.time_s for frame in iterate_frames(tmp_path, 0.5)] == expected_times


def test_iterate_frames_skips_unreadable_image_with_warning(tmp_path):
    (tmp_path / "1.png").write_text("text")
    with pytest.raises(DerainError, match=r"1\.png"):
        list(iterate_frames(tmp_path))
    write_rgb(tmp_path / "2.png", make_scene())
    assert len(list(iterate_frames(tmp_path, 0, warnings := []))) == 1 and "1.png" in warnings[0]


def test_find_recordings_groups_images_by_directory(tmp_path):
    for name in ("a/1.png", "a/2.png", "a/b/1.jpg", "a/c.mp4", "a/notes.txt", "empty/.hidden"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    found = find_recordings([tmp_path / "a", tmp_path / "empty", tmp_path / "absent"])
    assert [(str(each.path.relative_to(tmp_path)), each.kind, bool(each.error)) for each in found] == [
        ("a", InputKind.IMAGE, False),
        ("a/b", InputKind.IMAGE, False),
        ("a/c.mp4", InputKind.VIDEO, False),
        ("a/notes.txt", None, False),
        ("empty", None, True),
        ("absent", None, True),
    ]
