import subprocess
import sys

import cv2
import numpy as np
import pytest
from PIL import Image

from derain_ros.synthetic import scene


def run_demo(*arguments, cwd):
    pytest.importorskip("rclpy", reason="needs ROS 2: source it, or pip install -r requirements-ros.txt")
    command = [sys.executable, "-m", "derain_ros", "demo", *map(str, arguments)]
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True)


def test_scene_moves_and_matches_its_lane_lines():
    first, second = scene.drive(2, 360, 640)
    assert np.array_equal(first, scene.render(0, 360, 640)) and not np.array_equal(first, second)
    x, y = np.rint(scene.lane_lines(360, 640)[1][3:10]).astype(int).T
    assert first[y, x].min() > 180 > first[y, x - 25].max()


def test_demo_writes_animation_of_rendered_drive(tmp_path):
    process = run_demo("--frames", 3, cwd=tmp_path)
    assert process.returncode == 0, process.stderr
    assert all(text in process.stdout for text in ("3 frames of 1280×720", "Hz out", "ms median", "dB after"))
    with Image.open(tmp_path / "demo-output" / "before-after.webp") as animation:
        assert (animation.n_frames, animation.size) == (3, (1284, 360))


def test_demo_shows_node_output_for_video(tmp_path, toy_model):
    video = cv2.VideoWriter(str(tmp_path / "gray.avi"), cv2.VideoWriter_fourcc(*"MJPG"), 10, (128, 96))
    for _ in range(4):
        video.write(np.full((96, 128, 3), 50, np.uint8))
    video.release()
    process = run_demo("gray.avi", "--model", toy_model, "-o", "out", cwd=tmp_path)
    assert "4 frames of 128×96" in process.stdout and "of 10.0 Hz in" in process.stdout, process.stderr
    before, after = np.array_split(cv2.imread(str(tmp_path / "out" / "before-after.jpg")), 2, axis=1)
    assert np.median(after) - np.median(before) == pytest.approx(10, abs=1)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["missing.mp4"], "is not a file"),
        (["text.mp4"], "is not a video"),
        (["--frames", 1, "--drops", "hail"], "unknown kind of drop"),
        (["--frames", 1, "--model", "text.mp4"], "is corrupt"),
    ],
)
def test_demo_reports_bad_input_in_one_line(tmp_path, arguments, cause):
    (tmp_path / "text.mp4").write_text("not a video")
    process = run_demo(*arguments, cwd=tmp_path)
    assert process.returncode == 1 and "Traceback" not in process.stderr
    assert cause in process.stderr.splitlines()[-1]
