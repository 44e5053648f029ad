"""`derain-train lanes` and its scorers."""

import json

import cv2
import numpy as np
import pytest
from lane_models import write_lane_model

from derain_ros.imaging.io import read_rgb, write_rgb
from derain_ros.lanes import ClassicalDetector, Lanes
from derain_ros.synthetic.scene import lane_lines, render
from derain_training.cli import main
from derain_training.evaluation.lane_labels import ConfusionCounts, make_line_scorer, make_pixel_scorer
from derain_training.evaluation.lane_scores import LaneDataset, score_lanes

SIZE = 360, 640
LABELS = "".join(" ".join(f"{value:.1f}" for value in line.ravel()) + " \n" for line in lane_lines(*SIZE))


def make_vertical_line(x):
    return np.array([[x, 589.0], [x, 0.0]])


@pytest.fixture
def datasets(tmp_path):
    """One frame under each label format."""
    dry = render(0, *SIZE)
    wet = dry.copy()
    wet[:, 320:] = 90
    mask = np.zeros_like(dry)
    cv2.polylines(mask, [np.rint(line).astype(np.int32) for line in lane_lines(*SIZE)], False, (1, 1, 1), 8)
    for name in ("polylines/images/a.png", "painted/images/a.png", "native/clip/a.png", "pairs/clean/a.png"):
        write_rgb(tmp_path / name, dry)
    write_rgb(tmp_path / "pairs/rain/a.png", wet)
    write_rgb(tmp_path / "painted/masks/a.png", mask)
    (tmp_path / "polylines/lines").mkdir()
    (tmp_path / "polylines/lines/a.txt").write_text(LABELS)
    (tmp_path / "native/clip/a.lines.txt").write_text(LABELS + "\n", "utf-8-sig", newline="\r\n")
    return tmp_path


@pytest.mark.parametrize(
    ("columns", "counts"),
    [
        ([409, 1200], ConfusionCounts(2, 0, 0)),  # 30-pixel bands reach an IoU of 0.5 when they are 10 apart
        ([411, 1200], ConfusionCounts(1, 1, 1)),
        ([400, 402], ConfusionCounts(1, 1, 1)),  # one true line is matched only once
        ([], ConfusionCounts(0, 0, 2)),
    ],
)
def test_line_scorer_follows_culane_rule(columns, counts):
    scorer = make_line_scorer([make_vertical_line(400), make_vertical_line(1200)], 590, 1640)
    assert scorer(Lanes([], [make_vertical_line(x) for x in columns], np.zeros((1, 1), np.uint8))) == counts


def test_line_scorer_counts_false_positive_without_labels():
    assert make_line_scorer([], 590, 1640)(
        Lanes([make_vertical_line(9)], [], np.zeros((1, 1), np.uint8))
    ) == ConfusionCounts(0, 1, 0)


def test_pixel_scorer_counts_pixels():
    ground_truth, marking_mask = np.array([[1, 1, 1, 0, 0]], bool), np.array([[0, 0, 255, 255, 0]], np.uint8)
    counts = make_pixel_scorer(ground_truth)(Lanes([], [], marking_mask))
    assert counts == ConfusionCounts(1, 1, 2)
    assert (counts.iou, counts.f1) == pytest.approx((1 / 4, 2 / 5))


def test_score_lanes_distinguishes_perfect_and_harmful_methods(datasets):
    dataset, detectors = LaneDataset(datasets / "pairs"), {"built-in": ClassicalDetector()}
    (perfect,), _ = score_lanes(dataset, detectors, lambda _: render(0, *SIZE))
    assert (perfect.dry, perfect.dry_filtered, perfect.cleaned, perfect.won_back) == (1, 1, 1, 1)
    assert perfect.wet < 0.6
    (harmful,), _ = score_lanes(dataset, detectors, np.zeros_like)
    assert (harmful.dry_filtered, harmful.cleaned) == (0, 0)
    assert harmful.won_back == pytest.approx(-harmful.wet / (1 - harmful.wet))


def test_lanes_selects_score_by_label_format(datasets, capsys):
    names = [str(datasets / name) for name in ("polylines", "native", "painted", "pairs")]
    assert main(["lanes", *names, "--method", "none", "--json"]) == 0
    rows = json.loads(capsys.readouterr().out)
    assert [row["score"] for row in rows] == ["CULane F1"] * 8 + ["pixel F1"] * 4 + ["pixel IoU"]
    assert [row["drops"] for row in rows] == ["light", "medium", "heavy", "all three"] * 3 + ["real"]
    assert rows[0]["dry"] == rows[4]["dry"] == pytest.approx(0.8)  # the next lane's line has no label
    assert rows[10]["wet"] < rows[10]["dry"]
    assert all(row["cleaned"] == row["wet"] and row["dry_filtered"] == row["dry"] for row in rows)


def test_lanes_compares_two_detectors_in_table_and_preview(datasets, toy_model, capsys):
    model = write_lane_model(datasets / "tiny.onnx")
    detectors = ["--detector", "built-in", "--detector", f"{model}:paint"]
    options = ["--model", str(toy_model), "--picture", str(datasets / "lanes.png")]
    assert main(["lanes", str(datasets / "pairs"), *detectors, *options]) == 0
    header, _, *rows = ([c.strip() for c in line.split("|")] for line in capsys.readouterr().out.splitlines())
    assert [row[header.index("Detector")] for row in rows] == ["built-in", "tiny"]
    assert all(row[header.index("Recovered")].endswith("%") for row in rows)
    assert read_rgb(datasets / "lanes.png").shape == (2 * (24 + 270), 3 * 480, 3)


@pytest.mark.parametrize(
    ("labels", "cause"), [(None, "labels are missing"), ("1 2 3", "x y x y"), ("1 nan", "x y x y")]
)
def test_lanes_names_invalid_label_file(datasets, capsys, labels, cause):
    path = datasets / "polylines/lines/a.txt"
    path.write_text(labels) if labels else path.unlink()
    assert main(["lanes", str(datasets / "polylines"), "--method", "none"]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line
    assert str(path) in line
