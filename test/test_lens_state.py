"""Lens states from the shipped model with default settings, on real clips and on rendered drops and mud."""

from itertools import islice

import cv2
import numpy as np
import pytest
from stream_support import get_states

from derain_ros import Derainer
from derain_ros.imaging.io import find_images, read_rgb, write_rgb
from derain_ros.imaging.video import iterate_video_frames
from derain_ros.synthetic import add_drops, add_mud

RATE = 12.5  # every second frame of the dashcam clips


@pytest.fixture(scope="module")
def derainer():
    with Derainer() as derainer:
        yield derainer


@pytest.fixture(scope="module")
def dry_frames(data):
    """4 s of one drive, at the size at which the network sees 720p."""
    frames = islice(iterate_video_frames(data / "video/dry_test/000831.mp4"), 0, None, 2)
    return [cv2.resize(rgb, (640, 360), interpolation=cv2.INTER_AREA) for _, rgb in frames]


@pytest.fixture(scope="module")
def downpour(data):
    """Every third frame of the first second, then about one frame a second."""
    frames = enumerate(iterate_video_frames(data / "video/windscreen_rain.mp4"))
    return [frame for index, frame in frames if index % (3 if index < 30 else 30) == 0]


def process_frames(stream, frames):
    return [stream.process(rgb, index / RATE) for index, rgb in enumerate(frames)]


@pytest.mark.parametrize(
    "name", ["dry_test/000830", "dry_test/000831", "dry_test/000832", "dry_test/night", "highway"]
)
def test_stream_reports_dry_clip_as_clear(derainer, data, name):
    stream = derainer.open_stream()
    for time_s, rgb in iterate_video_frames(data / f"video/{name}.mp4"):
        result = stream.process(rgb, time_s)
        assert (result.lens_state, result.changed) == ("clear", False), time_s


@pytest.mark.parametrize("variant", ["plain", "padded", "fisheye", "lower third ignored"])
def test_stream_reports_downpour_as_wet_throughout(derainer, downpour, tmp_path, variant):
    stream = derainer.open_stream(mode="monitor")
    is_inside = cv2.circle(np.zeros((360, 640, 1), np.uint8), (320, 180), 200, 1, -1)
    if variant == "lower third ignored":
        write_rgb(tmp_path / "mask.png", np.repeat(np.uint8([0, 0, 255]), 9).reshape(3, 3, 3))
        stream.configure(ignore_mask_path=tmp_path / "mask.png")
    for time_s, rgb in downpour:
        if variant == "padded":
            rgb = np.pad(rgb, [(60, 60), (80, 80), (0, 0)])
        elif variant == "fisheye":
            rgb = rgb * is_inside
        assert stream.process(rgb, time_s).lens_state == "wet" or time_s < 0.5, time_s


def test_coverage_follows_rendered_opacity(derainer, dry_frames):
    truths, coverages = [], []
    for amount in (0.01, 0.03, 0.1, 0.2, 0.35, 0.5):
        rendered = [add_drops(dry_frames[9 * seed], np.random.default_rng(seed), amount) for seed in range(5)]
        truths.append([opacity.mean() / 255 for _, opacity in rendered])
        coverages.append([derainer.process(rgb).coverage for rgb, _ in rendered])
    assert np.abs(np.subtract(coverages, truths)).mean() < 0.05
    assert np.all(np.diff(np.mean(coverages, axis=1)) > 0)


@pytest.mark.parametrize("seed", range(3))
def test_stream_detects_light_rain_and_wipe(derainer, dry_frames, seed):
    wet_frames = [add_drops(rgb, np.random.default_rng(seed), 0.02)[0] for rgb in dry_frames[4:22]]
    results = process_frames(derainer.open_stream(), dry_frames[:4] + wet_frames + dry_frames[22:])
    assert get_states(results) == ["clear", "wet", "clear"]
    assert all(result.lens_state == "wet" and result.changed for result in results[4 + int(RATE) : 22])
    assert results[22 + int(2 * RATE)].lens_state == "clear"


def test_stream_reports_mud_and_leaves_it_unchanged(derainer, dry_frames):
    wet_frames = [add_drops(rgb, np.random.default_rng(0))[0] for rgb in dry_frames[:10]]
    frames, opacities = zip(
        *(add_mud(rgb, np.random.default_rng(1), 0.35) for rgb in wet_frames), strict=True
    )
    results = process_frames(derainer.open_stream(), frames)
    assert results[-1].lens_state == "blocked" and results[-1].changed
    assert results[-1].report.blocked_fraction == pytest.approx(opacities[0].mean() / 255, abs=0.1)
    for result in (result for result in results if result.lens_state == "blocked"):
        assert np.mean(result.mask[opacities[0] > 230] > 0) < 0.01


def test_night_roads_are_not_dark_or_blocked(derainer, data):
    stream = derainer.open_stream(mode="monitor")
    states = {stream.process_single(read_rgb(path)).lens_state for path in find_images(data / "roads/test")}
    assert states <= {"clear", "wet"}


def test_stream_reports_stopped_vehicle_under_bridge_as_clear(derainer, data):
    stream = derainer.open_stream()
    frames = iterate_video_frames(data / "video/dry_train/000006.mp4")
    assert {stream.process(rgb, time).lens_state for time, rgb in frames} == {"clear"}
