import hashlib
import os
import re
import shutil
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pytest
from file_support import make_scene
from toy_models import compute_toy_output

from derain_ros import Derainer, classical
from derain_ros.cli.main import main
from derain_ros.imaging.io import read_rgb, write_rgb
from derain_ros.synthetic import add_streaks

ROOT = Path(__file__).parents[1]


def test_help_imports_no_large_library():
    command = [sys.executable, "-X", "importtime", "-m", "derain_ros", "--help"]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    assert all(name in process.stdout for name in ("run", "demo", "info", "build-engine"))
    assert not re.search(r"\| +(numpy|cv2|onnx|av|rosbags|PIL|rclpy|scipy)$", process.stderr, re.MULTILINE)


@pytest.mark.parametrize("arguments", ["", "run a.png", "run a -o b -j 0", "build-engine 720p", "wash"])
def test_usage_error_is_one_line(capsys, arguments):
    with pytest.raises(SystemExit, match="2"):
        main(arguments.split())
    assert capsys.readouterr().err.count("\n") == 1


@pytest.mark.parametrize("command", ["run", "info", "build-engine"])
def test_manual_lists_every_option(capsys, command):
    with pytest.raises(SystemExit):
        main([command, "--help"])
    manual = (ROOT / "docs" / "files.md").read_text()
    options = set(re.findall(r"--[a-z-]+", capsys.readouterr().out)) - {"--help"}
    assert options and [option for option in options if option not in manual] == []


def test_info_shows_backends_and_model(capsys, monkeypatch, toy_model):
    monkeypatch.setitem(sys.modules, "tensorrt", None)
    assert main(["info", "--model", str(toy_model)]) == 0
    lines = dict(line.split(maxsplit=1) for line in capsys.readouterr().out.splitlines())
    assert re.match(r"unavailable: TensorRT is missing .* pip install tensorrt", lines["tensorrt"])
    assert lines["openvino"].startswith(f"OpenVINO {version('openvino')} on ")
    assert lines["onnxruntime"].startswith(f"ONNX Runtime {version('onnxruntime')} on CPU")
    assert lines["model"].startswith(str(toy_model))
    assert hashlib.sha256(toy_model.read_bytes()).hexdigest()[:12] in lines["model"]
    assert lines["auto"].startswith("openvino at ")


def test_build_engine_reports_missing_tensorrt(capsys, monkeypatch):
    for module in ("tensorrt", "tensorrt_rtx", "pycuda", "pycuda.driver"):
        monkeypatch.setitem(sys.modules, module, None)
    assert main(["build-engine", "640x480"]) == 1
    error = capsys.readouterr().err
    assert error.count("\n") == 1 and re.search("TensorRT|NVIDIA|PyCUDA", error)


def test_run_classical_method_prints_plain_summary(tmp_path, capsys):
    streaked = add_streaks(make_scene(120, 160), np.random.default_rng(0))[0]
    write_rgb(tmp_path / "a.png", streaked)
    assert main(["run", str(tmp_path / "a.png"), "-o", str(tmp_path / "b.png"), "--method", "kim"]) == 0
    assert np.array_equal(read_rgb(tmp_path / "b.png"), classical.processor("kim")(streaked).image)
    summary = r"Wrote 1 file in [\d.]+ s: 1 frame, 1 wet, [\d.]+ fps.\n"
    assert re.fullmatch(summary, capsys.readouterr().out)


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """A git repository of what the package is built from, as the working tree has it."""
    directory = tmp_path_factory.mktemp("repository")
    for name in ("derain_ros", "launch", "config", "resource"):
        shutil.copytree(ROOT / name, directory / name, ignore=shutil.ignore_patterns("__pycache__"))
    for file in filter(Path.is_file, ROOT.iterdir()):
        if file.name != ".git":
            shutil.copy(file, directory)
    git = ["git", "-C", directory, "-c", "user.name=test", "-c", "user.email=test@localhost"]
    for arguments in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "--no-verify", "-m", "Test"]):
        subprocess.run([*git, *arguments], check=True, capture_output=True)
    return directory


@pytest.mark.parametrize("form", ["wheel", "git"])
def test_installed_package_derains_image(tmp_path, repository, toy_model, form):
    def run(*command, **options):
        return subprocess.run(command, cwd=tmp_path, check=True, stdout=subprocess.PIPE, text=True, **options)

    pip, offline = (sys.executable, "-m", "pip"), ("--no-deps", "--no-index", "--no-build-isolation")
    package = f"git+{repository.as_uri()}"
    if form == "wheel":
        run(*pip, "wheel", *offline, repository)
        package = next(tmp_path.glob("*.whl"))
    run(*pip, "install", *offline, "--no-compile", "--target", "site", package)

    derain, environment = tmp_path / "site/bin/derain", {**os.environ, "PYTHONPATH": str(tmp_path / "site")}
    write_rgb(tmp_path / "wet.png", make_scene())
    assert (
        str(tmp_path / "site/derain_ros/model/generator.onnx") in run(derain, "info", env=environment).stdout
    )
    run(derain, "run", "wet.png", "-o", "shipped.png", env=environment)
    assert np.abs(read_rgb(tmp_path / "shipped.png").astype(int) - Derainer()(make_scene())).max() <= 2
    run(derain, "run", "wet.png", "-o", "toy.png", "--model", toy_model, env=environment)
    assert np.array_equal(read_rgb(tmp_path / "toy.png"), compute_toy_output(make_scene()))
