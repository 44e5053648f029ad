"""`derain-run_command evaluate` and `synthesize`, as users call them."""

import re
import subprocess
import sys

import av
import numpy as np
import pytest
from toy_models import compute_toy_output

from derain_ros.imaging.io import read_rgb, write_rgb
from derain_ros.synthetic.scene import render
from derain_training.cli import main
from derain_training.data.corruptions import CAMERA_FAULTS, HARD_NEGATIVES
from derain_training.evaluation import report
from derain_training.evaluation.lights import DROP_KINDS
from derain_training.evaluation.metrics import PSNR_CAP, compute_psnr_y

KEYS = {"mse", "rmse", "ergas", "rase", "sam", "psnr", "psnr_b", "uqi", "scc"}
KEYS |= {"psnr_y", "ssim_y", "psnr_y_studio"}


def make_random_image(low, high, seed=0):
    return np.random.default_rng(seed).integers(low, high, (48, 64, 3), np.uint8)


@pytest.fixture
def pairs(tmp_path):
    """The wet images are too dark by 11, 40 and 20, and the toy model adds 10."""
    for name, loss in (("best", 11), ("<b>worst", 40), ("middle", 20)):
        write_rgb(tmp_path / "pairs/clean" / f"{name}.png", make_random_image(50, 120))
        write_rgb(tmp_path / "pairs/rain" / f"{name}.png", make_random_image(50, 120) - loss)
    return tmp_path / "pairs"


def test_evaluate_reproduces_published_test_a_input_score(run_command, data):
    scores = run_command("evaluate", data / "raindrop/test_a", "--method", "none", "--json")
    assert round(scores["psnr_y"], 2) == 24.09
    assert round(scores["psnr_y_studio"] - scores["psnr_y"], 2) == 1.32


def test_evaluate_json_holds_output_and_input_means(run_command, pairs, toy_model):
    scores = run_command("evaluate", pairs, "--model", toy_model, "--json")
    assert set(scores) == KEYS | {f"input_{key}" for key in KEYS}
    assert scores["input_rmse"] == pytest.approx(np.mean([11, 40, 20]))
    assert scores["rmse"] == pytest.approx(np.mean([1, 30, 10]))


def test_evaluate_table_names_color_space_of_each_metric(run_command, pairs, toy_model):
    lines = run_command("evaluate", pairs, "--model", toy_model).splitlines()
    header, _, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in lines if "|" in line)
    assert header[-3:] == ["Input", "Output", "Change"]
    lumas = {"psnr_y": "full-range luma", "ssim_y": "full-range luma", "psnr_y_studio": "studio-range luma"}
    assert {row[0]: row[2] for row in rows} == dict.fromkeys(KEYS, "RGB") | lumas


def test_evaluate_derains_pairs_at_enlarged_size(run_command, pairs, monkeypatch):
    sizes = []
    monkeypatch.setattr(
        "derain_ros.inference.derainer.Derainer.__call__", lambda _, rgb: sizes.append(rgb.shape) or rgb
    )
    assert "enlarged 1.5 times" in run_command("evaluate", pairs, "--enlarge", 1.5)
    assert sizes == [(72, 96, 3)] * 3


def test_evaluate_gives_no_gain_for_brightness_at_equal_exposure(run_command, tmp_path, toy_model):
    write_rgb(tmp_path / "clean/a.png", np.full((16, 16, 3), 100, np.uint8))
    write_rgb(tmp_path / "rain/a.png", np.full((16, 16, 3), 70, np.uint8))
    arguments = "evaluate", tmp_path, "--model", toy_model, "--json"
    raw, matched = run_command(*arguments), run_command(*arguments, "--equal-exposure")
    assert (raw["input_rmse"], raw["rmse"]) == (30, 20)
    assert (matched["input_rmse"], matched["rmse"]) == (0, 0)


def test_report_sorts_worst_first_and_escapes_names(run_command, pairs, toy_model, monkeypatch):
    monkeypatch.setattr(report, "MAX_ILLUSTRATED_PAIRS", 2)
    run_command("evaluate", pairs, "--model", toy_model, "--report", pairs / "out/report.html")
    cases = (pairs / "out/report.html").read_text().split("<h3>")[1:]
    assert [case.partition("</h3>")[0] for case in cases] == ["&lt;b&gt;worst", "middle", "best"]
    assert [re.findall('alt="(.*?)"', case) for case in cases] == [
        ["Before", "After", "Ground truth"]
    ] * 2 + [[]]


def test_evaluate_does_not_import_torch(pairs, toy_model):
    code = "import sys; from derain_training.cli import main; sys.exit(main() or 'torch' in sys.modules)"
    command = [sys.executable, "-c", code, "evaluate", pairs, "--model", toy_model, "--dry", pairs / "clean"]
    subprocess.run(command, check=True, capture_output=True)


def test_evaluate_scores_each_dry_directory(run_command, tmp_path, toy_model):
    spotted = make_random_image(200, 256)
    spotted[5:21, 7:23] = 100  # the toy model adds 10 here alone
    write_rgb(tmp_path / "a/plain.png", make_random_image(200, 256))
    write_rgb(tmp_path / "a/spotted.png", spotted)
    write_rgb(tmp_path / "b/night.png", make_random_image(0, 30))
    arguments = "evaluate", "--model", toy_model, "--dry", tmp_path / "a", tmp_path / "b"
    day, night = run_command(*arguments, "--json")["dry"]
    assert list(day["faults"]) == ["none", *CAMERA_FAULTS, *HARD_NEGATIVES]
    assert day["faults"]["none"] == {
        "frames": 2,
        "identical": 1,
        "scene_count": 2,
        "changed_scene_count": 1,
        "worst_psnr": pytest.approx(10 * np.log10(255**2 / (100 * 256 / (48 * 64)))),
        "worst_patch_psnr": pytest.approx(20 * np.log10(25.5)),
        "worst_frame": str(tmp_path / "a/spotted.png"),
    }
    assert (day["lights"]["frames"], night["lights"]["frames"]) == (0, len(DROP_KINDS))
    assert day["flicker"] is None
    assert "50.0% (1 of 2)" in run_command(*arguments)


def test_evaluate_compares_output_with_corrupted_input(run_command, pairs):
    (result,) = run_command("evaluate", "--method", "none", "--dry", pairs / "clean", "--json")["dry"]
    assert {(stats["identical"], stats["worst_psnr"]) for stats in result["faults"].values()} == {
        (3, PSNR_CAP)
    }


def test_evaluate_counts_similar_consecutive_images_as_one_scene(run_command, tmp_path, toy_model):
    for index in range(3):
        write_rgb(tmp_path / f"clip_{index}.png", render(index / 25, 90, 160))
    write_rgb(tmp_path / "other.png", make_random_image(200, 256))
    results = run_command("evaluate", "--model", toy_model, "--dry", tmp_path, "--wet", tmp_path, "--json")
    dry, wet = results["dry"][0]["faults"]["none"], results["wet"][0]
    assert (dry["frames"], dry["identical"]) == (wet["frame_count"], 1) == (4, 4 - wet["changed_frame_count"])
    assert [(stats["scene_count"], stats["changed_scene_count"]) for stats in (dry, wet)] == [(2, 1)] * 2


def test_evaluate_checks_are_independent(run_command, tmp_path, toy_model):
    write_rgb(tmp_path / "night.png", render(0, 96, 256) // 5)
    arguments = "evaluate", "--model", toy_model, "--dry", tmp_path, "--json"
    (complete,) = run_command(*arguments)["dry"]
    (partial,) = run_command(*arguments, "--checks", "small-objects")["dry"]
    assert list(partial["faults"]) == ["none"]
    assert partial["lights"]["frames"] == 0 < complete["lights"]["frames"]
    assert partial["small_objects"] == complete["small_objects"] != {}


def test_flicker_counts_switches(run_command, tmp_path, toy_model):
    with av.open(str(tmp_path / "clip.mkv"), "w") as video:
        stream = video.add_stream("ffv1", 25, width=64, height=48)
        for value in (255, 255, 60, 255, 60, 60):
            video.mux(
                stream.encode(av.VideoFrame.from_ndarray(np.full((48, 64, 3), value, np.uint8), "rgb24"))
            )
        video.mux(stream.encode())
    arguments = "evaluate", "--model", toy_model, "--dry", tmp_path / "clip.mkv", "--every", 2
    (result,) = run_command(*arguments, "--json")["dry"]
    assert (result["faults"]["none"]["frames"], result["faults"]["none"]["identical"]) == (3, 1)
    flicker = result["flicker"]
    assert (flicker["frames"], flicker["frames_changed"], flicker["switches"]) == (6, 3, 3)
    assert flicker["dry_change"] == pytest.approx(195 * 3 / 5, abs=1)
    assert flicker["wet_change"] - flicker["output_change"] == pytest.approx(10 * 3 / 5, abs=0.1)
    assert "Switches" in run_command(*arguments)


@pytest.mark.parametrize("rain", ["drops", "streaks", "both"])
def test_synthesize_changes_only_masked_pixels(run_command, tmp_path, toy_model, rain):
    write_rgb(tmp_path / "dry/sub/雨 é.JPG", make_random_image(0, 200))
    run_command("synthesize", tmp_path / "dry", "-o", tmp_path / "wet", "--rain", rain, "--amount", 0.3)
    wet, dry, mask = (
        read_rgb(tmp_path / "wet" / role / "sub/雨 é.png") for role in ("rain", "clean", "mask")
    )
    assert np.array_equal(dry, read_rgb(tmp_path / "dry/sub/雨 é.JPG"))
    assert (wet != dry).any()
    assert not (wet != dry)[mask == 0].any()
    scores = run_command("evaluate", tmp_path / "wet", "--model", toy_model, "--json")
    assert scores["psnr_y"] == pytest.approx(compute_psnr_y(dry, compute_toy_output(wet)))


def test_synthesize_is_deterministic_for_seed(run_command, pairs, tmp_path):
    for name, seed in (("a", 1), ("b", 1), ("c", 2)):
        run_command("synthesize", pairs / "clean", "-o", tmp_path / name, "--seed", seed)
    a, b, c = ((tmp_path / name / "rain/best.png").read_bytes() for name in "abc")
    assert a == b != c


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("evaluate", "nothing to score"),
        ("evaluate absent", "absent is not a"),
        ("evaluate --dry absent", "absent does not exist"),
        ("evaluate --dry empty", "empty holds no frames"),
        ("evaluate --dry text.mp4", "text.mp4 is not a video"),
        ("evaluate --dry pairs --report page.html", "are for pairs"),
        ("evaluate --dry pairs --equal-exposure", "are for pairs"),
        ("evaluate pairs --checks lights", "--checks needs --dry"),
        ("evaluate pairs --region sky=0,0,8,8", "--region needs --wet"),
        ("evaluate --wet pairs --region a=0,0,8,8 a=1,1,8,8", "must be unique"),
        ("evaluate --method none --wet pairs --region sky=60,0,8,8", "sky=60,0,8,8 extends outside a 64×48"),
        ("evaluate --markings pairs", "pairs has no lane masks"),
        ("evaluate pairs --report pairs/clean/best.png", "end its name in .html"),
        ("evaluate pairs --method none --model x.onnx", "uses no model"),
        ("evaluate pairs --method none --enlarge 1000", "past the limit"),
        ("synthesize empty -o out", "no images in empty"),
        ("synthesize pairs/clean -o pairs", "pairs is not empty"),
        ("synthesize pairs/clean -o out --kind square", "unknown kind of drop"),
    ],
)
def test_commands_reject_bad_input_with_one_line(command, cause, pairs, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "empty").mkdir()
    (tmp_path / "text.mp4").write_text("not a video")
    before = sorted(tmp_path.rglob("*"))
    assert main(command.split()) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line
    assert sorted(tmp_path.rglob("*")) == before
