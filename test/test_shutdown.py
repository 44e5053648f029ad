"""A worker of `--jobs` stops at any point."""

import multiprocessing
import os

import pytest
from file_support import make_scene, wait_until
from stalled_processors import (
    DiscardingSystemExit,
    IgnoringSigterm,
    SlowCleanup,
    StalledInFinalizer,
    StalledInImport,
)

from derain_ros.imaging.io import write_rgb
from derain_ros.offline import shutdown
from derain_ros.offline.job import run_jobs
from derain_ros.offline.options import JobOptions
from derain_ros.offline.plan import Job, plan_jobs


def stop_stalled_run(directory, config_class):
    """One worker fails its job and idles; the other stalls. Return the names left in the output."""
    write_rgb(directory / "in" / "a.png", make_scene())
    (directory / "out").mkdir()
    jobs = plan_jobs([str(directory / "in")], str(directory / "out"), compare=False, overwrite=False).jobs
    jobs.append(Job(directory / "absent", directory / "out" / "absent", None, "absent"))
    other_children = set(multiprocessing.active_children())
    results = run_jobs(jobs, JobOptions(config_class(model=str(directory / "stalled"))), 2)
    assert next(results).error == "absent"
    wait_until((directory / "stalled").exists)
    results.close()
    assert set(multiprocessing.active_children()) <= other_children
    return os.listdir(directory / "out")


@pytest.mark.parametrize("config_class", [StalledInImport, StalledInFinalizer, DiscardingSystemExit])
def test_stop_workers_succeeds_where_an_exception_is_suppressed(tmp_path, capfd, config_class):
    assert stop_stalled_run(tmp_path, config_class) == []
    assert capfd.readouterr() == ("", "")


def test_stop_workers_does_not_interrupt_cleanup(tmp_path):
    assert stop_stalled_run(tmp_path, SlowCleanup) == []
    assert not (tmp_path / "stalled").exists()


def test_stop_workers_kills_worker_after_timeout(tmp_path, monkeypatch):
    monkeypatch.setattr(shutdown, "KILL_TIMEOUT_S", 0.2)
    assert "a.png" not in stop_stalled_run(tmp_path, IgnoringSigterm)
