import json
import os
import shutil
import socket
import subprocess
import sys
import time

import cv2
import numpy as np
import pytest
import torch

from derain_ros import Derainer, DerainError
from derain_ros.cli.main import main as derain_main
from derain_ros.imaging.io import read_rgb
from derain_ros.model import load_model
from derain_training import trainer as trainer_module
from derain_training.cli import main
from derain_training.export import derain_with_torch
from derain_training.pipeline import Run
from derain_training.recipe import load_recipe
from derain_training.removal_stage import adopt_architecture
from derain_training.stages.removal import RemovalTrainer
from derain_training.trainer import create_training_context
from derain_training.weights import load_checkpoint, load_weights, save_generator

SMALL = ["removal.generator={widths: [8, 16], blocks: [1, 1]}", "drops.steps=4", "filter.steps=4"]
SHORT = [*SMALL, "removal.steps=2", "drops.pictures=4", "filter.keep_above=0"]
NARROW_UNET = ["generator.widths=[4]", "discriminator_width=4", "epochs=1"]
COMMAND = [sys.executable, "-m", "derain_training", "pipeline"]


def make_arguments(inputs, run_directory, *overrides, recipe="smoke", has_pairs=True):
    paths = ["--roads", inputs / "roads", "-o", run_directory, *has_pairs * ["--pairs", inputs / "pairs"]]
    return [recipe, *map(str, paths), "--device=cpu", "--workers=0", *(f"--set={item}" for item in overrides)]


def open_run(inputs, run_directory, recipe):
    context = create_training_context("cpu", workers=0)
    return Run(run_directory, recipe, [inputs / "pairs"], [inputs / "roads"], context)


def assert_same_state(first, second):
    """Compare the weights, the optimizers' state and the learning rates."""
    first, second = (load_checkpoint(directory / "checkpoint.pt") for directory in (first, second))
    for name in ("step", "generator", "average", "discriminator"):
        torch.testing.assert_close(first[name], second[name], rtol=0, atol=0)
    for name in (name for name in first if "optimiser" in name):
        torch.testing.assert_close(first[name]["state"], second[name]["state"], rtol=0, atol=0)
        assert first[name]["param_groups"] == second[name]["param_groups"]


def get_research_data(model_path, capsys):
    capsys.readouterr()
    assert derain_main(["info", *(["--model", str(model_path)] if model_path else [])]) == 0
    (line,) = [line for line in capsys.readouterr().out.splitlines() if line.startswith("research data")]
    return line.split()[2].rstrip(":")


@pytest.fixture(scope="module")
def completed_run(input_directories, tmp_path_factory):
    run_directory = tmp_path_factory.mktemp("completed") / "run"
    assert main(["pipeline", *make_arguments(input_directories, run_directory, *SHORT)]) == 0
    return run_directory


@pytest.fixture
def run_directory(completed_run, tmp_path):
    """A writable copy of a completed run."""
    return shutil.copytree(completed_run, tmp_path / "run")


def test_smoke_recipe_runs_all_stages_on_real_data(data, tmp_path):
    inputs = ["--pairs", data / "raindrop/train", "--roads", data / "roads/train/camvid", "-o", tmp_path]
    assert main(["pipeline", "smoke", *map(str, inputs)]) == 0
    for name in ("drops/preview.png", "filter/contact_sheet.png", "removal/preview.png"):
        assert read_rgb(tmp_path / name).any()
    assert len({path.parent for path in tmp_path.glob("*/events.out.tfevents.*")}) == 3
    assert len(json.loads((tmp_path / "filter/kept.json").read_text())) == 32
    assert Derainer(tmp_path / "generator.onnx")(np.zeros((50, 70, 3), np.uint8)).shape == (50, 70, 3)


def test_pipeline_resumes_killed_run_to_identical_weights(input_directories, tmp_path):
    overrides = [*SMALL, "removal.steps=40", "removal.checkpoint_every=5"]
    subprocess.run([*COMMAND, *make_arguments(input_directories, tmp_path / "a", *overrides)], check=True)
    command = [*COMMAND, *make_arguments(input_directories, tmp_path / "b", *overrides)]
    checkpoint = tmp_path / "b/removal/checkpoint.pt"
    with subprocess.Popen(command, start_new_session=True) as process:
        while not checkpoint.exists() and process.poll() is None:
            time.sleep(0.005)
        os.killpg(process.pid, 9)
    assert load_checkpoint(checkpoint)["step"] < 40
    subprocess.run(command, check=True)
    assert_same_state(tmp_path / "a/removal", tmp_path / "b/removal")
    assert (tmp_path / "a/generator.onnx").read_bytes() == (tmp_path / "b/generator.onnx").read_bytes()


def test_fit_resumes_exactly_with_dropout_and_batch_norm(input_directories, tmp_path):
    recipe = load_recipe("paper", [f"removal.{override}" for override in [*NARROW_UNET, "epochs=4"]])
    run = open_run(input_directories, tmp_path / "run", recipe)

    def create_trainer():
        return RemovalTrainer(run.context, recipe.removal, run.splits, None, 0)

    create_trainer().fit(tmp_path / "continuous")
    create_trainer().fit(tmp_path / "resumed", until=create_trainer().total_steps // 2)
    create_trainer().fit(tmp_path / "resumed")
    assert_same_state(tmp_path / "continuous", tmp_path / "resumed")


@pytest.mark.parametrize("kind", ["gated", "fill"])
def test_fit_lowers_the_loss(input_directories, tmp_path, kind):
    overrides = [
        f"generator={{kind: {kind}, widths: [12, 16, 16], blocks: [1, 0, 0]}}",
        "mix=null",
        "steps=80",
    ]
    overrides += ["learning_rate=0.004", "losses={rmse: 1, mask: 0.03, presence: 0.025}"]
    recipe = load_recipe("smoke", [f"removal.{override}" for override in overrides])
    run = open_run(input_directories, tmp_path / "run", recipe)
    trainer = RemovalTrainer(run.context, recipe.removal, run.splits, None, 0)
    wet, dry = torch.cat([torch.stack(trainer.batches[step][:2]) for step in range(100, 108)], 1)

    @torch.no_grad()
    def compute_loss():
        return (trainer.finalize_ema_model()(wet).image - dry / 255).square().mean()

    initial_loss = compute_loss()
    trainer.fit(tmp_path / "removal")
    assert compute_loss() < 0.85 * initial_loss


def test_paper_generator_agrees_in_preview_eval_mode_and_onnx(input_directories, tmp_path):
    overrides = [f"{stage}.{override}" for stage in ("drops", "removal") for override in NARROW_UNET]
    overrides += ["filter.epochs=1", "filter.width=4", "filter.batch=3"]
    assert main(["pipeline", *make_arguments(input_directories, tmp_path, *overrides, recipe="paper")]) == 0
    preview = read_rgb(tmp_path / "removal/preview.png")[24 + 216 : 432, :192]
    run = open_run(input_directories, tmp_path, load_recipe("paper", overrides))
    frame = run.splits.validation_pairs[0][0]
    result = Derainer(tmp_path / "generator.onnx", precision="fp32").process(frame)
    assert np.mean(result.mask > 0) > 0.5
    assert cv2.PSNR(cv2.resize(result.image, (192, 192), interpolation=cv2.INTER_AREA), preview) > 45
    for source in (tmp_path, tmp_path / "removal/checkpoint.pt"):
        assert cv2.PSNR(result.image, derain_with_torch(load_weights(source).generator, frame)) > 45


def test_torchrun_trains_one_model_in_two_processes(input_directories, tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    launcher = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    arguments = make_arguments(input_directories, tmp_path, *SMALL, "removal.epochs=2")
    subprocess.run(
        [sys.executable, *launcher, f"--master-port={port}", *COMMAND[1:], *arguments],
        check=True,
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo", "SLURM_NTASKS": "1", "SLURM_JOB_NAME": "train"},
        timeout=300,
    )
    sample_count = 5 + sum(json.loads((tmp_path / "filter/kept.json").read_text()))
    assert load_checkpoint(tmp_path / "removal/checkpoint.pt")["step"] == 2 * -(-sample_count // (2 * 4))
    assert Derainer(tmp_path / "generator.onnx").model.multiple == 8


def test_pipeline_runs_as_one_process_in_a_slurm_allocation(input_directories, tmp_path, monkeypatch):
    for name, value in {"NTASKS": 8, "JOB_NAME": "train", "PROCID": 0, "LOCALID": 0, "NODEID": 0}.items():
        monkeypatch.setenv(f"SLURM_{name}", str(value))
    assert main(["pipeline", *make_arguments(input_directories, tmp_path, *SHORT)]) == 0
    assert load_checkpoint(tmp_path / "removal/checkpoint.pt")["step"] == 2


def test_training_context_lets_ranks_wait_for_hours(monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "2")
    for name in ("RANK", "LOCAL_RANK", "GROUP_RANK"):
        monkeypatch.setenv(name, "0")
    monkeypatch.setattr(trainer_module.Fabric, "launch", lambda self: None)
    assert create_training_context("cpu").fabric.strategy._timeout.total_seconds() >= 24 * 3600


def test_pipeline_rejects_a_directory_that_another_process_trains_in(
    input_directories, run_directory, capsys
):
    script = (
        "import fcntl, sys; file = open(sys.argv[1], 'w'); fcntl.lockf(file, fcntl.LOCK_EX); print(); input()"
    )
    command = [sys.executable, "-uc", script, run_directory / ".lock"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        assert main(["pipeline", *make_arguments(input_directories, run_directory, *SHORT)]) == 1
        process.communicate(b"\n")
    assert "another process" in capsys.readouterr().err


def test_stage_option_runs_one_stage_and_rejects_changed_settings(input_directories, tmp_path, capsys):
    def run_stage(name, *overrides):
        arguments = make_arguments(input_directories, tmp_path, *SMALL, *overrides)
        return main(["pipeline", *arguments, "--stage", name])

    assert run_stage("filter") == 1
    assert "--stage drops" in capsys.readouterr().err
    assert run_stage("drops") == run_stage("filter") == 0
    assert not (tmp_path / "removal").exists()
    assert run_stage("removal", "drops.batch=2") == 1
    assert "another drops.batch" in capsys.readouterr().err
    assert run_stage("removal", "drops.mix.real=1") == 1
    assert run_stage("removal", "removal.steps=2") == 0


@pytest.mark.parametrize(
    ("removed", "override"),
    [("drops", "drops.steps=3"), ("filter", "filter.steps=3"), ("drops/checkpoint.pt", "seed=0")],
)
def test_redone_stage_invalidates_later_stages(input_directories, run_directory, removed, override, capsys):
    old_checkpoint = (run_directory / "removal/checkpoint.pt").read_bytes()
    path = run_directory / removed
    shutil.rmtree(path) if path.is_dir() else path.unlink()
    assert main(["pipeline", *make_arguments(input_directories, run_directory, *SHORT, override)]) == 0
    assert "removal 2/2" in capsys.readouterr().out
    assert (run_directory / "superseded/1/removal/checkpoint.pt").read_bytes() == old_checkpoint
    assert (run_directory / "superseded/1/generator.onnx").exists()


def test_completed_run_is_not_trained_again(input_directories, run_directory, capsys):
    model = (run_directory / "generator.onnx").read_bytes()
    assert main(["pipeline", *make_arguments(input_directories, run_directory, *SHORT)]) == 0
    assert "2/2" not in capsys.readouterr().out
    assert (run_directory / "generator.onnx").read_bytes() == model


@pytest.mark.parametrize(
    "content", ['{"format": 1, "sett', "", "[]", '{"format": 1, "settings": 3}', '{"format": 9}']
)
def test_corrupt_run_record_gives_one_line(input_directories, run_directory, content, capsys):
    (run_directory / "run.json").write_text(content)
    assert main(["pipeline", *make_arguments(input_directories, run_directory, *SHORT)]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert "run.json" in line
    assert (run_directory / "run.json").read_text() == content


def test_release_run_keeps_its_settings_under_a_bundled_recipe_name(format_1, capsys):
    arguments = ["pipeline", "smoke", "--pairs", "pairs", "--roads", "roads", "-o", "run", "--device=cpu"]
    for override in ("removal.steps=99", "removal.losses.chroma=1"):
        assert main([*arguments, f"--set={override}"]) == 1
        assert f"another {override.partition('=')[0]}" in capsys.readouterr().err
    for extra_arguments in ([], ["--set=removal.steps=24"]):
        assert main([*arguments, "--workers=0", *extra_arguments]) == 0
        assert load_checkpoint(format_1 / "run/removal/checkpoint.pt")["step"] == 24
    assert main(["pipeline", "finetune", *arguments[2:]]) == 1


def test_pipeline_rejects_a_directory_of_other_files(input_directories, tmp_path, capsys):
    (tmp_path / "generator.onnx").write_text("mine")
    assert main(["pipeline", *make_arguments(input_directories, tmp_path)]) == 1
    assert "choose another -o" in capsys.readouterr().err
    assert (tmp_path / "generator.onnx").read_text() == "mine"


def test_init_supplies_weights_architecture_and_lineage(input_directories, tmp_path, capsys):
    arguments = make_arguments(input_directories, tmp_path, *SHORT, "removal.learning_rate=1e-5")
    for _ in range(2):  # the second call resumes
        assert main(["pipeline", *arguments, "--stage", "removal", "--init", "shipped"]) == 0
    tuned, shipped = (load_weights(source) for source in (tmp_path, "shipped"))
    assert tuned.architecture == shipped.architecture
    assert 0 < (tuned.generator.stem.weight - shipped.generator.stem.weight).abs().max() < 1e-3
    assert tuned.generator.wetness[0] >= shipped.generator.wetness[0]
    assert get_research_data(tmp_path / "generator.onnx", capsys) == "yes"


def test_adopt_architecture_adds_losses_for_heads_that_the_recipe_predates():
    old = load_recipe("finetune", ["removal.generator.kind=gated", "removal.losses={rmse: 1}"]).removal
    losses = adopt_architecture(old, load_recipe("shipped").removal.generator).losses
    assert min(losses.water, losses.blocked, losses.downscaled) > 0
    with pytest.raises(DerainError, match="multiple of 256"):
        adopt_architecture(old, load_recipe("paper").removal.generator)


def test_pipeline_without_pairs_records_no_research_data(input_directories, tmp_path, capsys):
    for name, options, expected in (("own", [], "no"), ("declared", ["--research-data"], "yes")):
        arguments = make_arguments(input_directories, tmp_path / name, *SHORT, has_pairs=False)
        assert main(["pipeline", *arguments, *options]) == 0
        assert get_research_data(tmp_path / name / "generator.onnx", capsys) == expected
    assert not (tmp_path / "own/drops").exists()
    assert load_weights(tmp_path / "own").lineage.history.startswith("random weights -> pipeline on 0 real")


def test_pipeline_without_pairs_rejects_a_recipe_that_needs_them(input_directories, tmp_path, capsys):
    assert (
        main(["pipeline", *make_arguments(input_directories, tmp_path, recipe="paper", has_pairs=False)]) == 1
    )
    assert "without --pairs" in capsys.readouterr().err


def test_weights_without_lineage_and_their_descendants_are_unknown(input_directories, run_directory, capsys):
    weights_path, output = run_directory.with_name("old.safetensors"), run_directory.with_name("child")
    save_generator(weights_path, *load_weights(run_directory)[:2])
    arguments = make_arguments(input_directories, output, *SHORT, has_pairs=False)
    assert main(["pipeline", *arguments, "--init", str(weights_path)]) == 0
    assert get_research_data(output / "generator.onnx", capsys) == "unknown"


def test_info_shows_research_data_for_shipped_and_unknown_for_release_files(format_1, capsys):
    assert get_research_data(None, capsys) == "yes"
    assert get_research_data("generator.onnx", capsys) == "unknown"


def test_export_calibrates_a_checkpoint_from_its_run(run_directory, tmp_path, capsys):
    checkpoint_path = run_directory / "removal/checkpoint.pt"
    state = torch.load(checkpoint_path)
    state["average"]["presence.bias"] += 20  # the generator now sees rain in every dry frame
    torch.save(state, checkpoint_path)
    assert main(["export", str(checkpoint_path), "-o", str(tmp_path / "model.onnx")]) == 0
    model = load_model(tmp_path / "model.onnx")
    assert model.dry_score > 0.9
    assert model.metadata["derain.research_data"] == "no"
    moved_path = shutil.copy(checkpoint_path, tmp_path)
    assert main(["export", moved_path, "-o", str(tmp_path / "other.onnx")]) == 1
    assert "calibration" in capsys.readouterr().err


def test_ablate_prints_a_row_for_each_variant(input_directories, tmp_path, capsys):
    arguments = make_arguments(input_directories, tmp_path, *SHORT)
    assert main(["ablate", *arguments, "--test", str(input_directories / "pairs")]) == 0
    rows = [line for line in capsys.readouterr().out.splitlines() if line.startswith("|")]
    assert len(rows) == 2 + 1 + 4
    assert len(list(tmp_path.glob("removal/*/checkpoint.pt"))) == 4 * 2


class DirectoryCreatingPickle:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def test_load_weights_rejects_pickled_code_and_newer_formats(tmp_path):
    torch.save({"format": 1, "average": DirectoryCreatingPickle(tmp_path / "ran")}, tmp_path / "bad.pt")
    with pytest.raises(DerainError, match=r"bad\.pt"):
        load_weights(tmp_path / "bad.pt")
    assert not (tmp_path / "ran").exists()
    torch.save({"format": 2}, tmp_path / "new.pt")
    with pytest.raises(DerainError, match="upgrade"):
        load_weights(tmp_path / "new.pt")
