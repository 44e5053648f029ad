"""Bags written by other software, from the data directory and the sample inputs beside it."""

import numpy as np
import pytest
from bag_support import read_bag, read_mcap, select_source_rows, select_topic
from toy_models import compute_toy_output

from derain_ros.offline.bags.frames import iterate_bag_frames


@pytest.mark.parametrize(
    ("name", "frame_count"),
    [
        ("ros1/raw.bag", 3),
        ("ros1/compressed.bag", 3),
        ("ros1/compressedDepth.bag", 0),
        ("ros2/images.bag", 3),
    ],
)
def test_derain_bag_preserves_recorded_bag(tmp_path, derain, data, name, frame_count):
    summary = derain(data / "bags" / name, "-o", tmp_path / "out.bag")
    assert (summary["frames"], summary["undecoded_frames"]) == (frame_count, 0)
    source_rows, source_topics = read_bag(data / "bags" / name)
    rows, topics = read_bag(tmp_path / "out.bag")
    assert select_source_rows(rows) == source_rows
    assert len(rows) == len(source_rows) + 3 * frame_count
    assert {topic: topics[topic] for topic in source_topics} == source_topics


@pytest.mark.parametrize(
    ("name", "output_topic", "frame_count"),
    [
        ("02_h264_compressedimage.mcap", "/cam/derained/image_raw/compressed", 4),
        ("03_ffmpeg_packets.mcap", "/cam/derained/image_raw/ffmpeg", 4),
        ("04_killed_recorder.mcap", "/cam/derained/image_raw/compressed", 3),
        ("05_unknown_definition.mcap", "/cam/derained/image_raw/compressed", 4),
        ("06_realsense_viewer.bag", "/device_0/sensor_1/Color_0/image/derained/data", 3),
        ("08_zstd_transport.mcap", "/cam/derained/image_raw/zstd", 2),
        ("09_ros1_profile.mcap", "/cam/derained/image_raw/compressed", 4),
        ("10_fastwrite.mcap", "/cam/derained/image_raw/compressed", 4),
        ("14_short_type_name.mcap", "/cam/derained/image_raw/compressed", 4),
        ("15_jpeg_no_end_marker.mcap", "/cam/derained/image_raw/compressed", 4),
        ("16_jpeg_stray_bytes.mcap", "/cam/derained/image_raw/compressed", 10),
        ("17_nv24.mcap", "/cam/derained/image_raw", 2),
    ],
)
def test_derain_bag_derains_sample_input(tmp_path, derain, data, name, output_topic, frame_count):
    source = data.parent / "inputs" / name
    if not source.exists():
        pytest.skip(f"{source} does not exist")
    summary = derain(source, "-o", f"{tmp_path}/added/")
    assert (summary["frames"], summary["wet_frames"], summary["undecoded_frames"]) == (frame_count,) * 2 + (
        0,
    )
    is_truncated = "killed" in name
    assert ("is truncated" in derain.stderr) if is_truncated else not derain.stderr

    read_rows = read_mcap if source.suffix == ".mcap" else lambda path: read_bag(path)[0]
    rows = read_rows(tmp_path / "added" / name)
    assert len(select_topic(rows, output_topic)) == frame_count
    assert len(rows) == len(select_source_rows(rows)) + 3 * frame_count
    assert is_truncated or sorted(select_source_rows(rows)) == sorted(read_rows(source))

    derain(source, "-o", f"{tmp_path}/replaced/", "--replace")
    frames = zip(iterate_bag_frames(source), iterate_bag_frames(tmp_path / "replaced" / name), strict=True)
    for (*_, before), (*_, after) in frames:
        residual, is_wet = after.astype(int) - before, compute_toy_output(before) != before
        assert np.median(residual[is_wet]) == pytest.approx(10, abs=1) and not np.median(residual[~is_wet])
