"""`derain run` on videos that are truncated, damaged or concatenated."""

import struct

import av
import numpy as np
import pytest
from file_support import make_clip, read_audio_packets, read_files, read_video, to_rgb, write_video


def make_noisy_clip(count, height=48, width=64):
    """Noise makes each packet longer than an MPEG-TS packet."""
    noise = np.random.default_rng(0).integers(0, 40, (count, height, width, 3), np.uint8)
    return list(np.array(make_clip(count, height, width)) + noise)


def list_packet_ends(path):
    with av.open(str(path)) as container:
        return [packet.pos + packet.size for packet in container.demux(video=0) if packet.size]


def cut_before_index(path, length):
    """Leave what a recorder has written when it loses power: no `moov`, and no size in `mdat`."""
    content = bytearray(path.read_bytes()[:length])
    struct.pack_into(">I", content, content.index(b"mdat") - 4, 0)
    path.write_bytes(content)


def compute_mean_changes(before, after):
    return [
        np.mean(to_rgb(new)[:20, :28].astype(int) - to_rgb(old)[:20, :28])
        for old, new in zip(before, after, strict=False)
    ]


@pytest.mark.parametrize(
    ("name", "codec", "options"),
    [
        ("a.mp4", "libx264", {"movflags": "faststart"}),
        ("a.mp4", "libx264", {"movflags": "frag_keyframe+empty_moov"}),
        ("a.mkv", "libx264", {}),
        ("a.mkv", "ffv1", {}),
        ("a.avi", "mpeg4", {}),
        ("a.avi", "mjpeg", {}),
    ],
)
def test_run_truncated_video_keeps_every_complete_frame(tmp_path, derain, name, codec, options):
    pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
    source = tmp_path / name
    write_video(source, make_noisy_clip(40), codec=codec, pix_fmt=pix_fmt, container_options=options)
    ends = list_packet_ends(source)
    source.write_bytes(source.read_bytes()[: (ends[16] + ends[17]) // 2])
    assert derain(source, "-o", tmp_path / "out")["frames"] == len(read_video(tmp_path / "out" / name)) == 17
    assert "truncated" in derain.stderr and derain.stderr.count("\n") == 1


@pytest.mark.parametrize("zeroed_packets", [range(39, 40), range(38, 40), range(17, 40), range(37, 38)])
def test_run_video_with_zeroed_packets_keeps_every_other_frame(tmp_path, derain, zeroed_packets):
    """After a power loss, a file system may leave a file at its full length, with zeros for data."""
    source = write_video(tmp_path / "a.mp4", make_noisy_clip(40))
    content, ends = bytearray(source.read_bytes()), list_packet_ends(source)
    start, end = ends[zeroed_packets[0] - 1], ends[zeroed_packets[-1]]
    content[start:end] = bytes(end - start)
    source.write_bytes(content)
    derain(source, "-o", tmp_path / "b.mp4")
    assert len(read_video(tmp_path / "b.mp4")) == 40 - len(zeroed_packets)
    assert "missing or damaged" in derain.stderr


@pytest.mark.parametrize("codec", ["libx264", "libx265"])
@pytest.mark.parametrize("repeats_headers", [False, True])
def test_run_mp4_without_index_is_recovered(tmp_path, derain, codec, repeats_headers):
    def configure(stream):
        key = f"{codec.removeprefix('lib')}-params"
        parameters = f"bframes=0:repeat-headers={int(repeats_headers)}" + ":log-level=none" * (
            codec == "libx265"
        )
        stream.codec_context.options = {"crf": "10", key: parameters}

    frames, options = make_noisy_clip(20), {"codec": codec, "configure": configure, "audio_codec": "aac"}
    source = write_video(tmp_path / "2.mp4", frames, **options)
    original = read_video(source)
    cut_before_index(source, list_packet_ends(source)[14] - 5)
    if not repeats_headers:
        write_video(tmp_path / "1.mp4", make_noisy_clip(2, 96, 128), **options)  # another camera's
        derain(source, "-o", tmp_path / "out", status=1)
        assert "complete recording from the same camera" in derain.stderr
        write_video(tmp_path / "3.mp4", frames[5:8], **options)
    assert derain(source, "-o", tmp_path / "out")["frames"] == 14
    assert "recovered" in derain.stderr and ("3.mp4" in derain.stderr) != repeats_headers
    recovered = read_video(tmp_path / "out" / "2.mp4")
    assert [frame.time for frame in recovered] == pytest.approx(np.arange(14) / 25)
    assert compute_mean_changes(original, recovered) == pytest.approx([10] * 14, abs=3)


@pytest.mark.parametrize("content", [b"", b"not a video", b"\0\0\0\x10ftypisom\0\0\0\0", bytes(5000)])
def test_run_file_without_frames_fails_and_writes_nothing(tmp_path, derain, content):
    (tmp_path / "a.mp4").write_bytes(content)
    derain(tmp_path / "a.mp4", "-o", tmp_path / "b.mp4", status=1)
    assert "a.mp4" in derain.stderr and derain.stderr.count("\n") == 1
    assert list(read_files(tmp_path)) == ["a.mp4"]


def test_run_video_leaves_out_empty_second_stream(tmp_path, derain):
    def add_empty_stream(stream):
        stream.container.add_stream("libx264", width=32, height=32)

    options = {"movflags": "frag_keyframe+empty_moov"}
    source = write_video(
        tmp_path / "a.mp4", make_clip(), configure=add_empty_stream, container_options=options
    )
    assert derain(source, "-o", tmp_path / "b.mp4")["wet_frames"] == len(read_video(tmp_path / "b.mp4")) == 8
    assert "video stream 1 has no frames" in derain.stderr


def test_run_video_with_undecodable_stream_fails_and_keeps_the_other(tmp_path, derain):
    with av.open(str(tmp_path / "a.mkv"), "w") as container:
        stream, damaged = (container.add_stream(codec, width=64, height=48) for codec in ("ffv1", "mpeg4"))
        container.mux(stream.encode(av.VideoFrame.from_ndarray(make_clip(1)[0])) + stream.encode())
        packet = av.Packet(b"\xff" * 50)
        packet.stream, packet.pts, packet.dts, packet.time_base = damaged, 0, 0, stream.time_base
        container.mux(packet)
    for _ in range(2):  # the second run does not take the output as done
        derain(tmp_path / "a.mkv", "-o", tmp_path / "out", status=1)
        assert "no frame of video stream 1" in derain.stderr
    with av.open(str(tmp_path / "out" / "a.mkv")) as container:
        assert len(container.streams) == 1


@pytest.mark.parametrize("packet_index", [40, 81, 122])
def test_run_transport_stream_with_lost_packet(tmp_path, derain, packet_index):
    source = write_video(tmp_path / "a.ts", make_noisy_clip(20), audio_codec="aac")
    content = source.read_bytes()
    offset = next(
        each
        for each in range(188 * packet_index, len(content), 188)
        if content[each + 1 : each + 3] == b"\1\0"
    )
    source.write_bytes(content[:offset] + content[offset + 188 :])
    assert derain(source, "-o", tmp_path / "b.ts")["frames"] == len(read_video(tmp_path / "b.ts")) >= 19
    assert "missing or damaged" in derain.stderr


@pytest.mark.parametrize("suffix", [".ts", ".mp4"])
@pytest.mark.parametrize("second_pid", [0x100, 0x200])
def test_run_concatenated_transport_streams(tmp_path, derain, suffix, second_pid):
    segments = [
        write_video(
            tmp_path / f"{index}.ts",
            make_noisy_clip(20),
            audio_codec="aac",
            container_options={"mpegts_start_pid": str(pid)},
        )
        for index, pid in enumerate([0x100, second_pid])
    ]
    (tmp_path / "a.ts").write_bytes(b"".join(segment.read_bytes() for segment in segments))
    target = tmp_path / f"b{suffix}"
    assert derain(tmp_path / "a.ts", "-o", target)["frames"] == 40
    assert "timestamps restart" in derain.stderr
    times, audio_times = (
        [frame.time for frame in read_video(target)],
        [time for time, _ in read_audio_packets(target)],
    )
    assert len(times) == 40 and np.diff(times).max() < 0.3
    if second_pid != 0x100:  # FFmpeg delivers the first segment's last packet at the end of the file
        return
    assert np.diff(times).min() > 0.039
    half = len(read_audio_packets(segments[0]))
    assert len(audio_times) == 2 * half
    assert audio_times[half] - times[20] == pytest.approx(audio_times[0] - times[0], abs=0.002)
