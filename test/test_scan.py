"""`derain scan` on recordings whose lens states are known."""

import csv
import json
import os
from html.parser import HTMLParser
from itertools import pairwise

import av
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from rosbags import rosbag2
from rosbags.typesys import Stores, get_typestore
from stream_support import HEAVY_RAIN, HEIGHT, LIGHT_RAIN, MUD, WIDTH, make_frame

from derain_ros.cli.main import main
from derain_ros.inference.result import LENS_STATES
from derain_ros.offline.scan.formats import format_csv, format_time
from derain_ros.offline.scan.intervals import Interval, Sample, build_intervals
from derain_ros.offline.scan.scanner import RecordingScan

RATE = 10


@pytest.fixture
def scan(patch_model, capsys):
    def run_scan(*arguments, status=0):
        assert main(["scan", "--model", str(patch_model), *map(str, arguments)]) == status
        stdout, run_scan.stderr = capsys.readouterr()
        return json.loads(stdout) if "--json" in arguments else stdout

    return run_scan


def make_frames(seconds, start_s=0, end_s=0, **condition):
    return [
        make_frame(index, **(condition if start_s <= index / RATE < end_s else {}))
        for index in range(seconds * RATE)
    ]


def write_video(path, frames, keyframe_interval=250):
    options = {"crf": "12", "g": str(keyframe_interval), "sc_threshold": "0", "preset": "veryfast"}
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", rate=RATE, options=options)
        stream.codec_context.height, stream.codec_context.width = HEIGHT, WIDTH
        for rgb in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(rgb)))
        container.mux(stream.encode())
    return path


def write_bag(path, cameras):
    """`cameras` maps each topic to its frames; None is a frame that was never recorded."""
    store, message_type = get_typestore(Stores.ROS2_HUMBLE), "sensor_msgs/msg/Image"
    with rosbag2.Writer(path, version=8) as writer:
        connections = [writer.add_connection(topic, message_type, typestore=store) for topic in cameras]
        for index, frames in enumerate(zip(*cameras.values(), strict=True)):
            time_ns = 1_700_000_000 * 10**9 + index * 10**9 // RATE
            stamp = store.types["builtin_interfaces/msg/Time"](*divmod(time_ns, 10**9))
            header = store.types["std_msgs/msg/Header"](stamp, "camera")
            for connection, rgb in zip(connections, frames, strict=True):
                if rgb is not None:
                    image = store.types[message_type](
                        header, HEIGHT, WIDTH, "rgb8", 0, WIDTH * 3, rgb.ravel()
                    )
                    writer.write(connection, time_ns, store.serialize_cdr(image, message_type))
    return path


def get_spans(output):
    return [(row["state"], row["start_s"], row["end_s"]) for row in output["intervals"]]


def make_span(state, start_s, end_s, tolerance_s=1):
    return (state, pytest.approx(start_s, abs=tolerance_s), pytest.approx(end_s, abs=tolerance_s))


@pytest.mark.parametrize("keyframe_interval", [7, 10, 25, 250])
@pytest.mark.parametrize("start_s", [0, 3.1, 7.2])
def test_scan_finds_shower_within_one_second(scan, tmp_path, keyframe_interval, start_s):
    frames = make_frames(12, start_s, start_s + 4, rain=HEAVY_RAIN)
    video = write_video(tmp_path / "drive.mp4", frames, keyframe_interval)
    output = scan(video, "--json")
    assert get_spans(output) == [make_span("wet", start_s, start_s + 4)]
    assert output["intervals"][0]["peak_coverage"] == pytest.approx(1 / 9, abs=0.01)
    assert output["sampled_frames"] < len(frames) / 5
    assert output["recordings"] == [
        {"file": str(video), "cameras": ["video0"], "duration_s": 12, "warnings": []}
    ]


def test_scan_reports_each_camera_of_bag(scan, tmp_path):
    dry = make_frames(12)
    cameras = {
        "/clear/image_raw": dry,
        "/dark/image_raw": dry[:60] + [frame // 20 for frame in dry[60:]],
        "/drizzle/image_raw": make_frames(12, 2.5, 7.5, rain=LIGHT_RAIN),
        "/dropout/image_raw": dry[:30] + [None] * 50 + dry[80:],
        "/frozen/image_raw": dry[:40] + [dry[40]] * 50 + dry[90:],
        "/mud/image_raw": make_frames(12, 2.5, 7.5, mud=MUD),
        "/stopped/image_raw": dry[:50] + [None] * 70,
    }
    output = scan(write_bag(tmp_path / "drive", cameras), "--json")
    assert [row["camera"] for row in output["intervals"]] == list(cameras)[1:]
    assert get_spans(output) == [
        make_span("dark", 6, 12),
        make_span("wet", 2.5, 7.5),
        make_span("unknown", 3, 8),
        make_span("frozen", 4, 9),
        make_span("blocked", 2.5, 7.5),
        make_span("unknown", 5, 12),
    ]


def test_scan_judges_each_image_of_directory_alone(scan, tmp_path):
    for index in range(12):
        Image.fromarray(make_frame(index, HEAVY_RAIN if index in (2, 10, 11) else None)).save(
            tmp_path / f"{index}.png"
        )
    assert get_spans(scan(tmp_path, "--json")) == [("wet", 2, 3), ("wet", 10, 12)]


def test_scan_applies_ignore_mask(scan, tmp_path):
    mask = np.zeros((HEIGHT, WIDTH), np.uint8)
    mask[:40] = 255
    Image.fromarray(mask).save(tmp_path / "mask.png")
    video = write_video(tmp_path / "drive.mp4", make_frames(4, 0, 4, rain=HEAVY_RAIN))
    assert get_spans(scan(video, "--json")) == [("wet", 0, 4)]
    assert "all clear" in scan(video, "--ignore-mask-path", tmp_path / "mask.png")


def test_scan_continues_after_damaged_file_with_any_job_count(scan, tmp_path):
    write_video(tmp_path / "a.mp4", make_frames(5, 1, 5, rain=HEAVY_RAIN))
    (tmp_path / "b.mp4").write_bytes(b"not a video")
    write_video(tmp_path / "c.mp4", make_frames(4, 0, 4, mud=MUD))
    (tmp_path / "notes.txt").write_text("")
    contents = {path: path.read_bytes() for path in tmp_path.iterdir()}
    output = scan(tmp_path, "--json", status=1)
    assert [row["state"] for row in output["intervals"]] == ["wet", "blocked"]
    assert [failure["file"] for failure in output["failures"]] == [str(tmp_path / "b.mp4")]
    assert output["ignored"] == [str(tmp_path / "notes.txt")]
    assert scan.stderr.count("\n") == 1
    assert scan(tmp_path, "--json", "--jobs", 2, status=1)["intervals"] == output["intervals"]
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == contents


class PageParser(HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.tags, self.urls, self.text = [], [], ""
        self.feed(page)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.urls += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def test_scan_writes_matching_table_csv_and_self_contained_page(scan, tmp_path):
    name = '<script>"a,b" & é.mp4'
    frames = make_frames(8, 2, 6, rain=HEAVY_RAIN) + make_frames(5, 0, 5, mud=MUD)
    video = write_video(tmp_path / name, frames)
    intervals = scan(video, "--json")["intervals"]
    table = scan(video, "--csv", tmp_path / "out/scan.csv", "--report", tmp_path / "out/scan.html")
    assert [row["state"] for row in intervals] == ["wet", "blocked"]
    for row, line in zip(intervals, table.splitlines()[1:3], strict=True):
        assert line.split()[-4:-1] == [row["state"], format_time(row["start_s"]), format_time(row["end_s"])]
    with open(tmp_path / "out/scan.csv", newline="", encoding="utf-8") as file:
        assert list(csv.DictReader(file)) == [{key: str(row[key]) for key in row} for row in intervals]
    page = PageParser((tmp_path / "out/scan.html").read_text("utf-8"))
    assert name in page.text and "script" not in page.tags
    assert sorted(url.partition(",")[0][:9] for url in page.urls) == ["#interval"] * 2 + ["data:imag"] * 2


def test_scan_handles_file_name_that_is_not_utf8(scan, tmp_path):
    Image.fromarray(make_frame(0, HEAVY_RAIN)).save(path := tmp_path / os.fsdecode(b"caf\xe9.png"))
    assert "caf\\udce9.png" in scan(path, "--csv", tmp_path / "scan.csv", "--report", tmp_path / "scan.html")
    assert "caf\\udce9.png" in (tmp_path / "scan.csv").read_text("utf-8")


@pytest.mark.parametrize(
    "arguments",
    [("--csv", "drive.mp4"), ("--report", "."), ("--csv", "out", "--report", "out"), ("--interval", "3")],
)
def test_scan_rejects_invalid_option_and_changes_nothing(scan, tmp_path, monkeypatch, arguments):
    monkeypatch.chdir(tmp_path)
    video = write_video(tmp_path / "drive.mp4", make_frames(1))
    content = video.read_bytes()
    assert scan(video, *arguments, status=1) == ""
    assert arguments[0] in scan.stderr and scan.stderr.count("\n") == 1
    assert list(tmp_path.iterdir()) == [video] and video.read_bytes() == content


def test_format_csv_keeps_formula_as_text():
    text = format_csv([RecordingScan("/drive", cameras={"=1+1": [Interval("wet", 0, 1)]})])
    assert text.splitlines()[1] == "/drive,'=1+1,wet,0,1,0.0"


@settings(derandomize=True, deadline=None)
@given(
    rows=st.lists(
        st.tuples(
            st.sampled_from([0, 0.5, 1, 1, 1, 9]),
            st.sampled_from(LENS_STATES[:3]),
            st.floats(0, 1),
            st.sampled_from([0, 1, 2, 30]),
        ),
        min_size=1,
    ),
    is_continuous=st.booleans(),
)
def test_build_intervals_tiles_recording(rows, is_continuous):
    times = np.cumsum([row[0] for row in rows])
    samples = [Sample(time_s, *row[1:]) for time_s, row in zip(times, rows, strict=True)]
    intervals = build_intervals(samples, times[-1] + 1, is_continuous=is_continuous)
    assert (intervals[0].start_s, intervals[-1].end_s) == (0, times[-1] + 1)
    assert all(interval.start_s <= interval.end_s for interval in intervals)
    assert all(
        left.end_s == right.start_s and left.state != right.state for left, right in pairwise(intervals)
    )
    assert {sample.state for sample in samples} <= {interval.state for interval in intervals}
