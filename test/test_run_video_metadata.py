"""`derain run` on videos keeps everything that is not pixels, or names it."""

import struct
from fractions import Fraction

import av
import pytest
from file_support import assert_derained, make_clip, read_audio_packets, read_video, write_video

QUICKTIME_TAGS = {
    "com.apple.quicktime.location.ISO6709": "+10.0000+020.0000+030.000/",
    "com.apple.quicktime.make": "Maker",
    "com.apple.quicktime.model": "Model é",
}
HDR10_PARAMETERS = "G(13250,34500)B(7500,3000)R(34000,16000)WP(15635,16450)L(10000000,50)"


def make_box(box_type, payload):
    return struct.pack(">I4s", 8 + len(payload), box_type) + payload


def add_vendor_data(path, gps_block, is_in_media, movie_box=b"", file_box=b"", trailer=b""):
    """Add a GPS block and its index, as a Novatek dashcam writes them. FFmpeg wrote `moov` last."""
    content = bytearray(path.read_bytes())
    media_start, movie_start = content.index(b"mdat") - 4, content.rindex(b"moov") - 4
    if is_in_media:
        struct.pack_into(">I", content, media_start, movie_start - media_start + len(gps_block))
    index = make_box(b"gps ", struct.pack(">4I", 0x101, 1, movie_start, len(gps_block)))
    movie = make_box(b"moov", content[movie_start + 8 :] + index + movie_box)
    path.write_bytes(content[:movie_start] + gps_block + file_box + movie + trailer)


def read_indexed_gps_block(path):
    content = path.read_bytes()
    offset, size = struct.unpack_from(">II", content, content.rindex(b"gps ") + 12)
    return content[offset : offset + size]


@pytest.mark.parametrize(
    ("name", "output_name"), [("a.mov", "b.mov"), ("a.mp4", "b.mp4"), ("a.mov", "b.mkv"), ("a.mkv", "b.mp4")]
)
def test_run_video_keeps_tags_and_chapters(tmp_path, derain, name, output_name):
    def add_metadata(stream):
        stream.container.metadata.update(QUICKTIME_TAGS, creation_time="2026-05-04T03:02:01.000000Z")
        chapter = {"id": 1, "start": 0, "end": 200, "time_base": Fraction(1, 1000)}
        stream.container.set_chapters([{**chapter, "metadata": {"title": "Tunnel"}}])

    options = {} if name == "a.mkv" else {"movflags": "use_metadata_tags"}
    source = write_video(tmp_path / name, make_clip(), configure=add_metadata, container_options=options)
    derain(source, "-o", tmp_path / output_name)
    assert derain.stderr == ""
    assert_derained(source, tmp_path / output_name)
    with av.open(str(tmp_path / output_name)) as container:
        tags = {key.lower(): value for key, value in container.metadata.items()}
        assert [tags[key.lower()] for key in QUICKTIME_TAGS] == list(QUICKTIME_TAGS.values())
        assert tags["creation_time"].startswith("2026-05-04T03:02:01")
        assert [chapter["metadata"]["title"] for chapter in container.chapters()] == ["Tunnel"]
    derain(source, "-o", tmp_path / "c.ts")
    assert "chapters" in derain.stderr and "quicktime.make" in derain.stderr.lower()


def test_run_video_accepts_tag_that_is_not_utf8(tmp_path, derain):
    source = write_video(
        tmp_path / "a.mkv", make_clip(2), configure=lambda stream: stream.metadata.update(title="cafXX")
    )
    source.write_bytes(source.read_bytes().replace(b"cafXX", b"caf\xe9!"))
    derain(source, "-o", tmp_path / "b.mkv")
    assert b"caf\xe9!" in (tmp_path / "b.mkv").read_bytes()


@pytest.mark.parametrize("name", ["a.mp4", "a.h265"])
def test_run_video_keeps_hdr10_metadata(tmp_path, derain, name):
    def add_hdr10(stream):
        parameters = f"log-level=none:master-display={HDR10_PARAMETERS}:max-cll=1000,400"
        stream.codec_context.options = {"x265-params": parameters}
        stream.codec_context.color_primaries, stream.codec_context.color_trc = 9, 16

    source = write_video(
        tmp_path / name, make_clip(2, 64, 64), codec="libx265", pix_fmt="yuv420p10le", configure=add_hdr10
    )
    assert derain(source, "-o", tmp_path / "out")["wet_frames"] == 2
    before, after = read_video(source)[0], read_video(tmp_path / "out" / name)[0]
    assert (after.color_primaries, after.color_trc, after.format.name) == (9, 16, "yuv420p10le")
    for key in ("MASTERING_DISPLAY_METADATA", "CONTENT_LIGHT_LEVEL"):
        assert bytes(after.side_data[key]) == bytes(before.side_data[key])
    derain(source, "-o", tmp_path / "c.mkv", "--compare")
    assert derain.stderr == ""


@pytest.mark.parametrize("field_order", ["tff", "bff"])
def test_run_video_keeps_interlace_flag_and_field_order(tmp_path, derain, field_order):
    with av.open(str(tmp_path / "a.mp4"), "w") as container:
        stream = container.add_stream("libx264", width=64, height=48, options={"flags": "+ildct+ilme"})
        graph = av.filter.Graph()
        buffer = graph.add_buffer(width=64, height=48, format="rgb24", time_base=Fraction(1, 24))
        graph.link_nodes(buffer, graph.add("setfield", field_order), graph.add("buffersink")).configure()
        for index, rgb in enumerate(make_clip()):
            frame = av.VideoFrame.from_ndarray(rgb)
            frame.pts = index
            graph.push(frame)
            container.mux(stream.encode(graph.pull()))
        container.mux(stream.encode())
    derain(tmp_path / "a.mp4", "-o", tmp_path / "b.mp4")
    assert_derained(tmp_path / "a.mp4", tmp_path / "b.mp4")
    assert all(frame.interlaced_frame for frame in read_video(tmp_path / "b.mp4"))
    with av.open(str(tmp_path / "a.mp4")) as before, av.open(str(tmp_path / "b.mp4")) as after:
        orders = [getattr(each.streams.video[0].codec_context, "field_order", 0) for each in (before, after)]
    assert orders[0] == orders[1]


def test_run_video_keeps_sei_user_data(tmp_path, derain):
    payloads = [b"0123456789abcdef speed=%d" % index for index in range(8)]
    with av.open(str(write_video(tmp_path / "a.h264", make_clip()))) as container:
        units = [bytes(packet) for packet in container.demux() if packet.size]
    units[0] = units[0].replace(b"x264 - core", b"some camera")
    messages = [b"\0\0\0\1\6\5" + bytes([len(payload)]) + payload + b"\x80" for payload in payloads]
    (tmp_path / "a.h264").write_bytes(b"".join(map(bytes.__add__, messages, units)))
    derain(tmp_path / "a.h264", "-o", tmp_path / "b.mp4")
    assert all(payload in (tmp_path / "b.mp4").read_bytes() for payload in payloads)


@pytest.mark.parametrize("is_in_media", [False, True])
def test_run_video_keeps_dashcam_boxes_or_names_them(tmp_path, derain, is_in_media):
    source = write_video(tmp_path / "a.mp4", make_clip(), audio_codec="aac")
    gps_block = make_box(b"free", b"GPS " + bytes(range(100)))
    extras = make_box(b"uuid", b"camera settings."), make_box(b"skip", b"g-sensor"), b"&&&& trailer"
    add_vendor_data(source, gps_block, is_in_media, *extras)
    derain(source, "-o", tmp_path / "b.mp4")
    content = (tmp_path / "b.mp4").read_bytes()
    assert derain.stderr == "" and read_indexed_gps_block(tmp_path / "b.mp4") == gps_block
    assert [content.count(extra) for extra in extras] == [1, 1, 1] and content.endswith(extras[-1])
    assert_derained(source, tmp_path / "b.mp4")
    assert read_audio_packets(tmp_path / "b.mp4") == read_audio_packets(source)

    derain(source, "-o", tmp_path / "c.mkv")
    assert all(name in derain.stderr for name in ("GPS blocks", "'uuid'", "'skip'", "after the last MP4 box"))


def test_run_video_keeps_data_track_or_names_it(tmp_path, derain):
    def read_data_packets(path):
        with av.open(str(path)) as container:
            packets = container.demux(container.streams.data[0])
            return [(packet.pts, packet.time_base, bytes(packet)) for packet in packets if packet.size]

    source = write_video(tmp_path / "a.mp4", make_clip(), audio_codec="aac")
    source.write_bytes(source.read_bytes().replace(b"soun", b"meta").replace(b"mp4a", b"camm"))
    derain(source, "-o", tmp_path / "b.mp4")
    assert derain.stderr == "" and b"camm" in (tmp_path / "b.mp4").read_bytes()
    assert read_data_packets(tmp_path / "b.mp4") == read_data_packets(source) != []
    derain(source, "-o", tmp_path / "c.mkv")
    assert "data stream 1" in derain.stderr


def test_run_video_keeps_timecode(tmp_path, derain):
    source = write_video(
        tmp_path / "a.mov",
        make_clip(),
        configure=lambda stream: stream.metadata.update(timecode="01:02:03:04"),
    )
    derain(source, "-o", tmp_path / "b.mov")
    with av.open(str(tmp_path / "b.mov")) as container:
        assert [stream.metadata["timecode"] for stream in container.streams] == ["01:02:03:04"] * 2
    assert derain.stderr == ""


@pytest.mark.parametrize("audio_codec", ["pcm_alaw", "pcm_mulaw", "adpcm_ima_qt", "pcm_s16le"])
def test_run_mp4_keeps_audio_that_only_quicktime_defines(tmp_path, derain, audio_codec):
    source = write_video(tmp_path / "a.mp4", make_clip(), audio_codec=audio_codec, format="mov")
    derain(source, "-o", tmp_path / "b.mp4")
    assert_derained(source, tmp_path / "b.mp4")
    before, after = (
        b"".join(data for _, data in read_audio_packets(each)) for each in (source, tmp_path / "b.mp4")
    )
    assert after == before != b""


@pytest.mark.parametrize("suffix", [".mkv", ".mp4"])
@pytest.mark.parametrize("audio_codec", ["pcm_mulaw", "adpcm_ima_wav", "adpcm_ms"])
def test_run_video_stores_audio_as_pcm_where_its_codec_does_not_fit(tmp_path, derain, audio_codec, suffix):
    def decode_audio(path):
        with av.open(str(path)) as container:
            return b"".join(frame.to_ndarray().tobytes() for frame in container.decode(audio=0))

    source = write_video(tmp_path / "a.avi", make_clip(), codec="mpeg4", audio_codec=audio_codec)
    derain(source, "-o", tmp_path / f"b{suffix}")
    assert decode_audio(tmp_path / f"b{suffix}") == decode_audio(source) != b""


@pytest.mark.parametrize(("audio_codec", "suffix"), [("aac", ".webm"), ("pcm_alaw", ".ts")])
def test_run_video_rejects_container_that_would_drop_audio(tmp_path, derain, audio_codec, suffix):
    source = write_video(tmp_path / "a.mov", make_clip(2), audio_codec=audio_codec)
    derain(source, "-o", tmp_path / f"b{suffix}", status=1)
    assert f"cannot hold audio stream 1 ({audio_codec}); end the output in .mkv" in derain.stderr
    derain(source, "-o", tmp_path / "b.mkv")
    assert read_audio_packets(tmp_path / "b.mkv")


@pytest.mark.parametrize(
    "name", ["01_phone_location.mov", "07_dashcam_gps.mp4", "11_alaw_sound.mp4", "18_empty_second_track.mp4"]
)
def test_run_derains_reported_video(tmp_path, derain, data, name):
    source, target = data.parent / "inputs" / name, tmp_path / name
    if not source.exists():
        pytest.skip(f"{source} is absent")
    assert derain(source, "-o", target)["wet_frames"] == len(read_video(source)) == len(read_video(target))
    with av.open(str(source)) as before, av.open(str(target)) as after:
        tags = {
            key: value
            for key, value in before.metadata.items()
            if "brand" not in key and key != "minor_version"
        }
        assert tags.items() <= after.metadata.items() and len(after.streams.audio) == len(
            before.streams.audio
        )
    assert "gps" not in name or read_indexed_gps_block(target) == read_indexed_gps_block(source)
