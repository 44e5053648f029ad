"""The lane detectors, on the rendered drive, whose true lines are known, and on a real clip."""

import sys

import av
import cv2
import numpy as np
import pytest
from lane_models import write_lane_model

from derain_ros.lanes import ClassicalDetector, OnnxDetector, draw_lanes
from derain_ros.lanes.result import EGO_COLOR
from derain_ros.synthetic.scene import lane_lines, render
from derain_ros.utils.errors import ModelError


def interpolate_column(line, rows):
    return np.interp(rows, line[::-1, 1], line[::-1, 0])


def assert_matches_ego_lane(lanes, height, width):
    rows = np.linspace(0.65, 0.95, 5) * height
    for actual, expected in zip((lanes.left[0], lanes.right[0]), lane_lines(height, width), strict=True):
        assert interpolate_column(actual, rows) == pytest.approx(
            interpolate_column(expected, rows), abs=0.012 * width
        )


def render_marked_road(color=(255, 0, 0)):
    frame = np.full((360, 640, 3), 70, np.uint8)
    return cv2.polylines(
        frame, [np.rint(line).astype(np.int32) for line in lane_lines(360, 640)], False, color, 6
    )


@pytest.mark.parametrize(("seconds", "size"), [(0, (360, 640)), (0.3, (720, 1280)), (1.5, (375, 666))])
def test_classical_detector_finds_ego_lane_at_any_size(seconds, size):
    assert_matches_ego_lane(ClassicalDetector()(render(seconds, *size)), *size)


def test_classical_detector_finds_yellow_and_dim_markings():
    assert_matches_ego_lane(ClassicalDetector()(render_marked_road((220, 190, 30))), 360, 640)
    assert_matches_ego_lane(ClassicalDetector()(render(0, 360, 640) // 4), 360, 640)


def test_classical_detector_finds_line_on_one_side():
    frame = render_marked_road((230, 230, 230))
    frame[:, :320] = 70
    lanes = ClassicalDetector()(frame)
    assert (len(lanes.left), len(lanes.right)) == (0, 1)


def test_classical_detector_finds_ego_lane_in_highway_video(data):
    detector, found = ClassicalDetector(), []
    with av.open(str(data / "video/highway.mp4")) as video:
        for frame in video.decode(video=0):
            lanes = detector(frame.to_ndarray(format="rgb24"))
            left, right = (
                interpolate_column(side[0], 500) if side else 0 for side in (lanes.left, lanes.right)
            )
            found.append(170 < left < 260 and 745 < right < 845)  # where the markings cross row 500
    print(f"both lines in {sum(found)} of {len(found)} frames")
    assert np.mean(found) >= 0.9


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("size", [(1, 1), (2, 900), (900, 2), (49, 65), (360, 640)])
def test_classical_detector_keeps_lines_inside_any_frame(size):
    detector = ClassicalDetector()
    assert not detector(np.full((*size, 3), 90, np.uint8)).lines
    for seed in range(5):
        frame = np.random.default_rng(seed).integers(0, 256, (*size, 3), np.uint8)
        lanes = detector(frame)
        assert all(((line > -1) & (line < size[::-1])).all() for line in lanes.lines)
        assert draw_lanes(frame, lanes).shape[:2] == lanes.render_mask(*size).shape == size


def test_draw_lanes_draws_on_copy():
    frame = render(0, 360, 640)
    frame.flags.writeable = False
    lanes = ClassicalDetector()(frame)
    x, y = np.rint(lanes.left[0][10]).astype(int)
    assert tuple(draw_lanes(frame, lanes)[y, x]) == EGO_COLOR


@pytest.mark.parametrize("backend", ["openvino", "onnxruntime"])
@pytest.mark.parametrize("shape", ["1, 3, 180, 320", "batch, 3, height, width"])
def test_onnx_detector_passes_normalized_rgb(tmp_path, monkeypatch, backend, shape):
    if backend == "onnxruntime":
        monkeypatch.setitem(sys.modules, "openvino", None)
    detector = OnnxDetector(write_lane_model(tmp_path / "lanes.onnx", shape), "paint")
    lanes = detector(render_marked_road())
    assert_matches_ego_lane(lanes, 360, 640)
    assert (render_marked_road()[lanes.render_mask(360, 640), 0] == 255).mean() > 0.9
    assert not detector(render_marked_road((0, 0, 255))).lines


@pytest.mark.parametrize(
    ("shape", "output", "cause"),
    [
        ("1, 3, 180, 320", "", "several outputs; name the lane scores: road or paint"),
        ("1, 3, 180, 320", "ll", "no output 'll'"),
        ("1, 180, 320, 3", "paint", "float32 1×3×H×W"),
    ],
)
def test_onnx_detector_rejects_contract_violation(tmp_path, shape, output, cause):
    with pytest.raises(ModelError, match=cause):
        OnnxDetector(write_lane_model(tmp_path / "lanes.onnx", shape), output)


def test_onnx_detector_rejects_missing_or_corrupt_file(tmp_path):
    with pytest.raises(ModelError, match="cannot read the lane model"):
        OnnxDetector(tmp_path / "lanes.onnx")
    (tmp_path / "lanes.onnx").write_text("version https://git-lfs")
    with pytest.raises(ModelError, match="corrupt"):
        OnnxDetector(tmp_path / "lanes.onnx")
