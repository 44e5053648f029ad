"""Recipes, weights and run directories of release 65d1287 load and resume."""

import json

import cv2
import safetensors.torch
import torch

from derain_ros import Derainer
from derain_ros.imaging.io import read_rgb
from derain_training.cli import main
from derain_training.recipe import load_recipe
from derain_training.weights import load_checkpoint, load_weights


def flatten_settings(settings, prefix=""):
    flat = {}
    for key, value in settings.items():
        flat |= (
            flatten_settings(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
        )
    return flat


def compute_distance(first, second):
    return torch.cat([(first[name] - second[name]).flatten() for name in first if "weight" in name]).norm()


def test_load_recipe_preserves_format_1_values(format_1):
    expected = flatten_settings(json.loads((format_1 / "expected/recipe.json").read_text()))
    actual = flatten_settings(load_recipe("recipe.yaml").model_dump(mode="json"))
    assert {key: actual[key] for key in expected} == expected


def test_load_weights_preserves_format_1_tensors(format_1):
    for source, expected in [
        ("generator.safetensors", safetensors.torch.load_file("generator.safetensors")),
        ("run/removal/checkpoint.pt", torch.load("run/removal/checkpoint.pt")["average"]),
    ]:
        actual = load_weights(source)[0].state_dict()
        torch.testing.assert_close({name: actual[name] for name in expected}, dict(expected), rtol=0, atol=0)


def test_export_of_format_1_weights_reproduces_release_output(format_1):
    assert main(["export", "generator.safetensors", "-o", "exported.onnx"]) == 0
    wet, dry, expected = (read_rgb(format_1 / name) for name in ("wet.png", "dry.png", "expected/image.png"))
    with Derainer("exported.onnx", "onnxruntime", threads=1) as derainer:
        assert cv2.PSNR(derainer(wet), expected) > 55
        assert (derainer(dry) == dry).all()


def test_pipeline_resumes_format_1_run(format_1, capsys):
    completed = [path for path in (format_1 / "run").glob("*/**/*.*") if path.parent.name != "removal"]
    contents = [path.read_bytes() for path in completed]
    checkpoint = format_1 / "run/removal/checkpoint.pt"
    assert load_checkpoint(checkpoint)["step"] == 20

    inputs = ["--pairs", "pairs", "--roads", "roads", "-o", "run"]
    assert main(["pipeline", "recipe.yaml", *inputs, "--device=cpu", "--precision=fp32", "--workers=0"]) == 0

    assert load_checkpoint(checkpoint)["step"] == 24
    assert "20/24" not in capsys.readouterr().out  # a restart from step 0 would save that step again
    assert [path.read_bytes() for path in completed] == contents
    # The last four batches depend on the renderers, so the weights are near the release's, not equal.
    expected = safetensors.torch.load_file("expected/resumed.safetensors")
    assert compute_distance(expected, load_weights("run")[0].state_dict()) < 0.05
    wet = read_rgb(format_1 / "wet.png")
    assert Derainer("run/generator.onnx", "onnxruntime")(wet).shape == wet.shape
