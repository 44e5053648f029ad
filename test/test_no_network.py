"""Both CPU runtimes report usage by default, one from native code, so these tests trace the system calls."""

import os
import shutil
import subprocess
import sys

import pytest

DERAIN_SCRIPT = """
import sys, numpy, derain_ros
derain_ros.Derainer(backend=sys.argv[1])(numpy.zeros((64, 64, 3), numpy.uint8))
"""


def trace_internet_calls(tmp_path, *arguments):
    if not shutil.which("strace"):
        pytest.skip("needs strace")
    # A user's machine: no sign of CI, which silences telemetry, and no opt-out left by this process.
    environment = {"PATH": os.environ["PATH"], "HOME": str(tmp_path), "PYTHONPATH": os.pathsep.join(sys.path)}
    log = tmp_path / "calls"
    trace = ["strace", "-f", "-e", "trace=network", "-o", log]
    subprocess.run([*trace, sys.executable, "-c", *arguments], env=environment, check=True)
    return [line for line in log.read_text().splitlines() if "AF_INET" in line]


@pytest.mark.parametrize("backend", ["auto", "onnxruntime"])
def test_derainer_makes_no_network_call(tmp_path, backend):
    assert trace_internet_calls(tmp_path, DERAIN_SCRIPT, backend) == []
    # Nothing is saved to send later: the only new files are the log and our compiled-model cache.
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert [path.name for path in files if tmp_path / ".cache/derain_ros" not in path.parents] == ["calls"]


def test_strace_detects_socket_call(tmp_path):
    assert trace_internet_calls(tmp_path, "import socket; socket.socket().bind(('127.0.0.1', 0))")
