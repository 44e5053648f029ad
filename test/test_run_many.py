"""`derain run` on directories, with worker processes and on a cluster."""

import json
import os
import re
import resource
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np
import psutil
import pytest
from bag_support import ROS1, make_drive_rows, read_bag, write_bag
from file_support import (
    make_scene,
    read_files,
    start_derain,
    wait_until,
    write_video,
)
from toy_models import compute_toy_output

from derain_ros.cli.main import main
from derain_ros.imaging.io import read_rgb, write_rgb
from derain_ros.utils.atomic import atomic_path

LONG_BAG_FRAME_COUNT = 1500  # enough to interrupt a job while it writes


@pytest.fixture
def archive(tmp_path):
    directory = tmp_path / "in"
    write_rgb(directory / "day" / "a.png", make_scene())
    write_video(directory / "day" / "b.mp4", [make_scene()] * 2)
    write_bag(directory / "c.bag", make_drive_rows(4, ROS1), "ros1")
    write_bag(directory / "night" / "d", make_drive_rows(), "mcap")
    (directory / "notes.txt").write_text("not a recording")
    (directory / "._a.png").write_text("not an image")
    return directory


@pytest.fixture(scope="module")
def long_bags(tmp_path_factory):
    directory = tmp_path_factory.mktemp("long")
    write_bag(directory / "a.bag", make_drive_rows(LONG_BAG_FRAME_COUNT, ROS1), "ros1")
    for name in ("b.bag", "c.bag"):
        shutil.copy(directory / "a.bag", directory / name)
    return directory


def list_partial_files(directory):
    return [name for _, _, names in os.walk(directory) for name in names if not (directory / name).exists()]


def find_writing_processes(processes):
    """The processes that have a partial output open."""
    return [each for each in processes if any(".partial-" in file.path for file in each.open_files())]


def read_documented_worker_options():
    manual = (Path(__file__).parents[1] / "docs" / "files.md").read_text()
    return re.search(r"^dask worker \S+ ([^#\n]*)", manual, re.MULTILINE)[1].split()


@pytest.mark.parametrize("jobs", [1, 2])
def test_run_directory_mirrors_tree_continues_after_failure_and_resumes(tmp_path, derain, archive, jobs):
    (archive / "broken.jpg").write_text("oops")
    before, out = read_files(archive), tmp_path / "out"
    summary = derain(archive, "-o", out, "--jobs", jobs, status=1)
    assert (summary["files"], summary["frames"], summary["wet_frames"]) == (4, 11, 9)
    assert [failure["file"] for failure in summary["failures"]] == [str(archive / "broken.jpg")]
    assert "broken.jpg" in derain.stderr and derain.stderr.count("\n") == 1
    assert sorted(read_files(out)) == [
        "c.bag",
        "day/a.png",
        "day/b.mp4",
        "night/d/d.mcap",
        "night/d/metadata.yaml",
    ]
    assert read_files(archive) == before

    write_rgb(archive / "broken.jpg", make_scene())
    (out / "day" / "a.png").write_text("mine")
    summary = derain(archive, "-o", out)
    assert (summary["files"], summary["skipped"]) == (1, 4)
    assert (out / "day" / "a.png").read_text() == "mine"
    assert derain(archive, "-o", out, "--overwrite")["files"] == 5
    assert np.array_equal(read_rgb(out / "day" / "a.png"), compute_toy_output(make_scene()))


def test_run_continues_after_missing_input(tmp_path, derain, archive):
    derain(archive / "day", archive / "absent.png", archive / "c.bag", "-o", tmp_path / "out", status=1)
    assert "absent.png does not exist" in derain.stderr
    assert sorted(read_files(tmp_path / "out")) == ["c.bag", "day/a.png", "day/b.mp4"]


def test_run_follows_links_except_into_cycle_or_output(tmp_path, derain):
    write_rgb(tmp_path / "elsewhere" / "a.png", make_scene())
    (tmp_path / "in").mkdir()
    (tmp_path / "in" / "link").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "in" / "loop").symlink_to(tmp_path / "in")
    for _ in range(2):
        derain(tmp_path / "in", "-o", tmp_path / "in" / "out")
    assert list(read_files(tmp_path / "in" / "out")) == ["link/a.png"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("day/a.png -o day/a.png --overwrite", "would change the input"),
        ("day/a.png -o day --overwrite", "would change the input"),
        ("day/a.png -o link.png --overwrite", "would change the input"),
        (". -o . --overwrite", "would change the input"),
        ("night/d -o night/d/derained", "would change the input"),
        ("night/d/d.mcap -o night/d --overwrite", "would change the input"),
        ("day/a.png -o other/a.png", "pass --overwrite"),
        ("day/a.png other/a.png -o out", "would both become"),
        ("day -o out.png", "give a directory"),
        ("day/a.png -o out.mp4", "end it in .png"),
        ("night/d -o out.mp4", "end it in .db3"),
        ("notes.txt -o out", "not an image, a video or a bag"),
        ("absent.png -o out.png", "does not exist"),
        ("other/d -o out", "no images, videos or bags"),
        ("night/d -o other --overwrite", "is a directory"),
        ("day -o out --model absent.onnx", "cannot read the model"),
        ("day -o out --model absent.onnx --jobs 2", "cannot read the model"),
        ("day -o out --method kim", "uses no model"),
    ],
)
def test_run_reports_usage_error_in_one_line_and_writes_nothing(
    derain, archive, monkeypatch, arguments, cause
):
    write_rgb(archive / "other" / "a.png", make_scene())
    (archive / "other" / "d").mkdir()
    (archive / "other" / "d" / "thesis.txt").write_text("mine")
    (archive / "link.png").symlink_to(archive / "day" / "a.png")
    monkeypatch.chdir(archive)
    before = read_files(archive)
    derain(*arguments.split(), status=1)
    assert cause in derain.stderr and derain.stderr.count("\n") == 1
    assert read_files(archive) == before


def test_atomic_path_replaces_directory_only_on_success(tmp_path):
    (tmp_path / "bag").mkdir()
    (tmp_path / "bag" / "old").write_text("old")
    with pytest.raises(KeyboardInterrupt), atomic_path(tmp_path / "bag") as temporary:
        temporary.mkdir()
        raise KeyboardInterrupt
    assert read_files(tmp_path) == {"bag/old": b"old"}
    with atomic_path(tmp_path / "bag") as temporary:
        temporary.mkdir()
        (temporary / "new").write_text("new")
    assert read_files(tmp_path) == {"bag/new": b"new"}
    assert os.listdir(tmp_path) == ["bag"]


@pytest.mark.parametrize(
    ("jobs", "signal_number"), [(1, signal.SIGINT), (2, signal.SIGINT), (2, signal.SIGTERM)]
)
def test_run_leaves_no_partial_output_after_signal(tmp_path, toy_model, long_bags, jobs, signal_number):
    arguments = ("run", long_bags, "-o", tmp_path, "--model", toy_model, "--jobs", jobs)
    restore_sigint = partial(
        signal.signal, signal.SIGINT, signal.SIG_DFL
    )  # a background job inherits it ignored
    with start_derain(*arguments, start_new_session=True, preexec_fn=restore_sigint) as process:
        wait_until(lambda: list_partial_files(tmp_path))
        (os.killpg if signal_number == signal.SIGINT else os.kill)(process.pid, signal_number)
        assert process.communicate(timeout=120) == ("", "derain: interrupted\n")
    assert process.returncode in (130, -signal.SIGINT)  # the same to a shell
    assert os.listdir(tmp_path) == []


def test_run_leaves_no_partial_output_on_full_disk(tmp_path, toy_model, archive):
    write_bag(archive / "e", make_drive_rows())
    noise = np.random.default_rng(0).integers(0, 256, (20, 48, 64, 3), np.uint8)
    write_video(archive / "day" / "b.mp4", list(noise))
    write_rgb(archive / "f.png", np.hstack(noise))
    arguments = ("run", archive, "-o", tmp_path / "out", "--model", toy_model)
    with start_derain(*arguments) as process:
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (20_000, 20_000))
        errors = process.communicate(timeout=120)[1]
    assert process.returncode == 1
    assert len(errors.splitlines()) == 5 and "damaged" not in errors
    assert list(read_files(tmp_path / "out")) == ["day/a.png"]


def test_run_fails_only_the_file_of_a_killed_worker(tmp_path, toy_model, long_bags):
    with start_derain("run", long_bags, "-o", tmp_path, "--model", toy_model, "-j", 2, "--json") as process:
        wait_until(lambda: find_writing_processes(psutil.Process(process.pid).children()))[0].kill()
        summary = json.loads(process.communicate(timeout=240)[0])
    assert (process.returncode, summary["files"], len(summary["failures"])) == (1, 2, 1)
    assert len(list(tmp_path.glob("*.bag"))) == 2


def test_run_on_cluster_finishes_after_worker_is_killed(tmp_path, derain, long_bags):
    distributed = pytest.importorskip("distributed")
    scheduler_file, out = tmp_path / "scheduler.json", tmp_path / "out"
    with ExitStack() as stack:

        def start_dask(*arguments):
            loopback = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")
            command = [
                sys.executable,
                "-m",
                "dask",
                *arguments,
                *loopback,
                "--scheduler-file",
                scheduler_file,
            ]
            process = stack.enter_context(psutil.Popen(command, cwd=tmp_path, stderr=subprocess.DEVNULL))
            stack.callback(lambda: process.poll() is None and process.is_running() and process.kill())
            return process

        start_dask("scheduler", "--port", "0")
        workers = [start_dask("worker", *read_documented_worker_options(), "--no-nanny") for _ in range(2)]
        client = stack.enter_context(distributed.Client(scheduler_file=str(scheduler_file), timeout=120))
        client.wait_for_workers(2, timeout=120)
        # By default Dask gives a one-thread worker the memory of one core, too little for 4K video.
        assert not any(client.run(lambda dask_worker: dask_worker.memory_manager.memory_limit).values())
        kill_future = stack.enter_context(ThreadPoolExecutor()).submit(
            lambda: wait_until(lambda: find_writing_processes(workers))[0].kill()
        )
        summary = derain(long_bags, "-o", out, "--scheduler", client.scheduler.address)
        kill_future.result()

        assert (summary["files"], summary["frames"]) == (3, 3 * LONG_BAG_FRAME_COUNT)
        assert sorted(read_files(out)) == ["a.bag", "b.bag", "c.bag"]
        assert (
            len(set(read_files(out).values())) == 1
            and len(read_bag(out / "a.bag")[0]) == 7 * LONG_BAG_FRAME_COUNT
        )
        cache_counts = client.run(
            lambda: sys.modules["derain_ros.offline.options"]._load_processor.cache_info().misses
        )
        assert list(cache_counts.values()) == [1]  # the remaining worker loaded the model once
        assert derain(long_bags, "-o", out, "--scheduler", client.scheduler.address)["skipped"] == 3


def test_run_output_does_not_depend_on_thread_count(tmp_path, derain):
    derain(write_bag(tmp_path / "a", make_drive_rows(40)), "-o", tmp_path / "b", "--threads", 2)
    derain(tmp_path / "a", "-o", tmp_path / "c", "--threads", 1)
    assert read_bag(tmp_path / "b") == read_bag(tmp_path / "c")


def test_run_reports_malformed_scheduler_address(tmp_path, derain, archive):
    pytest.importorskip("distributed")
    error = derain(archive, "-o", tmp_path / "out", "--scheduler", "127.0.0.1:port", status=1)
    assert "cannot reach a Dask scheduler at 127.0.0.1:port" in error


@pytest.mark.parametrize(
    "option",
    [
        "--compare",
        "--model other.onnx",
        "--mode monitor",
        "--sensitivity 1",
        "--bit-depth 12",
        "--ignore-mask-path mask.png",
    ],
)
def test_run_never_skips_output_made_with_other_options(tmp_path, derain, monkeypatch, patch_model, option):
    monkeypatch.chdir(tmp_path)
    write_rgb("in/a.png", make_scene())
    write_rgb("mask.png", np.eye(48, 64, dtype=np.uint8))
    shutil.copy(patch_model, "other.onnx")
    derain("in", "-o", "out", *option.split())
    assert derain("in", "-o", "out", *option.split(), "--threads", 1)["skipped"] == 1
    first_files = read_files(tmp_path)

    assert derain("in", "-o", "out", status=1)["skipped"] == 0
    assert f"a different {option.split()[0]}; pass --overwrite" in derain.stderr
    assert read_files(tmp_path) == first_files
    derain("in", "-o", "out", "--overwrite")
    assert np.array_equal(read_rgb("out/a.png"), compute_toy_output(make_scene()))
    assert derain("in", "-o", "out")["skipped"] == 1


def test_run_identifies_model_by_content_and_ignores_options_of_other_kinds(
    tmp_path, derain, archive, toy_model, patch_model
):
    model = shutil.copy(toy_model, tmp_path / "model.onnx")
    derain(archive, "-o", tmp_path / "out")
    assert derain(archive, "-o", tmp_path / "out", "--model", model)["skipped"] == 4
    summary = derain(archive, "-o", tmp_path / "out", "--replace", status=1)
    assert (summary["skipped"], len(summary["failures"])) == (2, 2)
    shutil.copy(patch_model, model)
    assert len(derain(archive, "-o", tmp_path / "out", "--model", model, status=1)["failures"]) == 4


def test_run_with_default_options_writes_only_outputs(tmp_path):
    write_rgb(tmp_path / "in" / "a.png", make_scene())
    arguments = ["run", str(tmp_path / "in"), "-o", str(tmp_path / "out")]
    assert main([*arguments, "--compare"]) == 0
    assert main(arguments) == 1
    assert main([*arguments, "--overwrite"]) == main(arguments) == 0
    assert os.listdir(tmp_path / "out") == ["a.png"]


@pytest.mark.parametrize(("name", "status"), [("lost+found", 0), ("private", 1)])
def test_run_names_unreadable_directory_and_continues(tmp_path, derain, archive, monkeypatch, name, status):
    def list_directory(path, iterdir=Path.iterdir):  # file modes do not stop root
        if path.name == name:
            raise PermissionError(13, "Permission denied", str(path))
        return iterdir(path)

    (archive / name).mkdir()
    monkeypatch.setattr(Path, "iterdir", list_directory)
    summary = derain(archive, "-o", tmp_path / "out", status=status)
    assert summary["files"] == 4
    assert str(archive / name) in [*summary["ignored"], *(failure["file"] for failure in summary["failures"])]


def test_run_derains_or_lists_every_file(tmp_path, capsys, toy_model):
    (tmp_path / "in").mkdir()
    write_video(tmp_path / "in" / "a.h264", [make_scene()] * 2)
    write_bag(tmp_path / "b.bag", make_drive_rows(4, ROS1), "ros1").rename(tmp_path / "in" / "b.bag.active")
    for name in ("c.heic", "d.HEIC", "e.txt"):
        (tmp_path / "in" / name).touch()
    assert main(["run", str(tmp_path / "in"), "-o", str(tmp_path / "out"), "--model", str(toy_model)]) == 0
    assert sorted(read_files(tmp_path / "out")) == ["a.h264", "b.bag"]
    output = capsys.readouterr().out
    assert "c.heic and 1 more with .heic: not an image" in output and "e.txt: not an image" in output


@pytest.mark.parametrize(
    "option", ["--sensitivity 2", "--sensitivity nan", "--bit-depth 8", "--ignore-mask-path notes.txt"]
)
def test_run_rejects_invalid_stream_setting_once(derain, archive, monkeypatch, option):
    monkeypatch.chdir(archive)
    derain(".", "-o", "../out", *option.split(), status=1)
    assert option.split()[0][2:].replace("-", "_") in derain.stderr and derain.stderr.count("\n") == 1
    assert read_files(archive.parent / "out") == {}
