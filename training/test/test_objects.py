"""`derain-train objects`, with a toy detector."""

import numpy as np
import onnx
import pytest
from lane_models import write_lane_model

from derain_ros.imaging.io import write_rgb
from derain_training.cli import main
from derain_training.evaluation.matching import match_by_iou
from derain_training.evaluation.object_detector import ObjectDetector, Objects
from derain_training.evaluation.object_scores import count_objects

# One box for each quarter of a 64×16 input; its score is the quarter's mean red.
DETECTOR_GRAPH = """
<ir_version: 8, opset_import: ["" : 17]>
detector (float[{shape}] image) => (float[4, 4] boxes, float[1, 1, 1, ?] scores, int64[4] labels)
{{
    channel = Constant <value = int64[1] {{0}}> ()
    red = Gather <axis = 1> (image, channel)
    scores = AveragePool <kernel_shape = [16, 16], strides = [16, 16]> (red)
    boxes = Constant <value = float[4, 4] {{0, 0, 16, 16, 16, 0, 32, 16, 32, 0, 48, 16, 48, 0, 64, 16}}> ()
    labels = Constant <value = int64[4] {{1, 1, 2, 2}}> ()
}}
"""


def write_detector(path, shape="1, 3, 16, 64"):
    onnx.save(onnx.parser.parse_model(DETECTOR_GRAPH.format(shape=shape)), path)
    return path


def make_frame(red_values):
    rgb = np.zeros((32, 128, 3), np.uint8)
    rgb[..., 0] = np.repeat(red_values, 32)
    return rgb


def make_objects(*positions, label=1):
    boxes = np.array([[x, 0, x + 30, 30] for x in positions], float).reshape(-1, 4)
    return Objects(boxes, np.full(len(positions), label))


def test_object_detector_scales_boxes_and_applies_min_score(tmp_path):
    detect = ObjectDetector(write_detector(tmp_path / "detector.onnx"), 0.5)
    objects = detect(make_frame([0, 130, 125, 255]))
    assert objects.boxes.tolist() == [[32, 0, 64, 32], [96, 0, 128, 32]]
    assert objects.labels.tolist() == [1, 2]


def test_object_detector_passes_frame_size_to_dynamic_model(tmp_path):
    detect = ObjectDetector(write_detector(tmp_path / "detector.onnx", "batch, 3, height, width"), 0.5)
    assert detect(make_frame([0, 255, 0, 0])[::2, ::2]).boxes.tolist() == [[16, 0, 32, 16]]


def test_count_objects_separates_recovered_lost_and_invented():
    dry = make_objects(0, 100, 200, 300, 400)
    wet = make_objects(2, 100, 500)
    derained = make_objects(0, 200, 309, 411, 500)  # the IoU is 0.5 at an offset of 10
    assert count_objects(dry, wet, derained) == {
        "dry_count": 5,
        "wet_count": 2,
        "derained_count": 3,
        "recovered_count": 2,
        "lost_count": 1,
        "wet_spurious_count": 1,
        "derained_spurious_count": 2,
        "invented_count": 1,
    }


def test_count_objects_requires_same_class():
    counts = count_objects(make_objects(0), make_objects(0), make_objects(0, label=2))
    assert (counts["lost_count"], counts["invented_count"]) == (1, 1)


@pytest.mark.parametrize("seed", range(20))
def test_count_objects_conserves_detections(seed):
    rng = np.random.default_rng(seed)
    dry, wet, derained = (make_objects(*rng.uniform(0, 90, rng.integers(6))) for _ in range(3))
    counts = count_objects(dry, wet, derained)
    assert counts["derained_count"] == counts["wet_count"] + counts["recovered_count"] - counts["lost_count"]
    assert counts["derained_count"] + counts["derained_spurious_count"] == len(derained.labels)
    unchanged = count_objects(dry, wet, wet)
    assert unchanged["recovered_count"] == unchanged["lost_count"] == unchanged["invented_count"] == 0


def test_match_by_iou_maximizes_match_count():
    assert match_by_iou(np.array([[1.0, 0.55], [0.55, 0.45]])) == {0: 1, 1: 0}


def test_objects_scores_pairs_and_rendered_drops(tmp_path, run_command, toy_model):
    # The toy model adds 10 where red is under 128, which lifts 122 over the score threshold.
    write_rgb(tmp_path / "pairs/clean/a.png", make_frame([255, 255, 0, 255]))
    write_rgb(tmp_path / "pairs/rain/a.png", make_frame([255, 122, 122, 0]))
    detector = write_detector(tmp_path / "detector.onnx")
    arguments = "objects", tmp_path / "pairs", "--detector", detector, "--model", toy_model
    real, *rendered = run_command(*arguments, "--dry", tmp_path / "pairs/clean", "--draws", 2, "--json")
    keys = "drops", "dry_count", "wet_count", "derained_count", "recovered_count", "invented_count"
    assert [real[key] for key in keys] == ["real", 3, 1, 2, 1, 1]
    assert [row["drops"] for row in rendered] == ["light", "medium", "heavy", "all three"]
    assert [row["dry_count"] for row in rendered] == [6, 6, 6, 18]
    header, _, row = (
        [cell.strip() for cell in line.split("|")] for line in run_command(*arguments).splitlines()
    )
    assert row[header.index("Found derained")] == "2"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--detector detector.onnx", "nothing to score"),
        ("--dry empty --detector detector.onnx", "no images in empty"),
        ("--dry dry --detector absent.onnx", "cannot load the detector absent.onnx"),
        ("--dry dry --detector dry/a.png", "cannot load the detector dry/a.png"),
        ("--dry dry --detector lanes.onnx", "expected boxes, scores, labels"),
        ("--dry dry --detector gray.onnx", "float32 1×3×H×W"),
    ],
)
def test_objects_rejects_bad_input_with_one_line(arguments, cause, tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "empty").mkdir()
    write_rgb(tmp_path / "dry/a.png", make_frame([0] * 4))
    write_lane_model(tmp_path / "lanes.onnx")
    write_detector(tmp_path / "gray.onnx", "1, 1, 16, 64")
    assert main(["objects", "--method", "none", *arguments.split()]) == 1
    (line,) = capfd.readouterr().err.splitlines()
    assert cause in line
