"""The node as a process: restarts after a crash, the file system, and the network."""

import signal
import sys
from pathlib import Path

import pytest
from ros_support import (
    LONG_TIMEOUT_PARAMETERS,
    RecordingCamera,
    get_parameters,
    harness,
    run_node,
    set_parameter,
)

from derain_ros.ros.parameters import should_respawn

AUDITED_NODE = """
import sys
USES = ("socket.connect", "socket.sendto", "socket.getaddrinfo", "socket.gethostbyname", "urllib.Request")
sys.addaudithook(lambda event, args: event in USES and print("NETWORK", event, args, flush=True))
from derain_ros.ros.derain_node import main
sys.exit(main())
"""


def list_open_paths(node):
    return {path.resolve() for path in Path(f"/proc/{node.process.pid}/fd").iterdir()}


def list_segments(node):
    """Return the shared-memory segments that the node owns, which are those whose lock file it holds."""
    locks = [path for path in list_open_paths(node) if path.name.endswith("_el") and "port" not in path.name]
    return [path.with_name(path.name.removesuffix("_el")) for path in locks]


def test_restart_after_sigkill_restores_parameters_and_reclaims_segments(patch_model, tmp_path):
    def start_node():
        parameters = {"model_path": patch_model, **LONG_TIMEOUT_PARAMETERS}
        return run_node(parameters, env={"TMPDIR": str(tmp_path)})

    with start_node() as (client, node):
        assert set_parameter(client, "enabled", False).successful
        assert set_parameter(client, "cameras.camera.sensitivity", 0.75).successful
        segments = list_segments(node)
        assert should_respawn(node.stop(signal.SIGKILL))
        assert segments and all(path.exists() for path in segments)
    with start_node() as (client, node):
        camera = RecordingCamera(client).wait_until_ready(needs_inference=False)
        client.wait_until(lambda: "ready on" in node.output)
        assert camera.is_passing_through()
        assert get_parameters(client, "enabled", "cameras.camera.sensitivity") == [False, 0.75]
        assert not any(path.exists() for path in segments)
        live_segments = list_segments(node)
        with harness.NodeProcess({"backend": "invalid"}, env={"TMPDIR": str(tmp_path)}) as other_node:
            other_node.process.wait(harness.WAIT_TIMEOUT_S)
        assert all(path.exists() for path in live_segments)
        assert not should_respawn(node.stop())
    assert not list(tmp_path.glob("derain_ros-*/*"))  # so the next start is a fresh one


def test_node_starts_with_unwritable_home(patch_model, tmp_path):
    home = tmp_path / "home"
    home.touch()  # not even root can create a directory under a regular file
    command = ["env", "--unset=ROS_LOG_DIR", "--unset=ROS_HOME", "--unset=XDG_CACHE_HOME", f"HOME={home}"]
    parameters = {"model_path": patch_model, **LONG_TIMEOUT_PARAMETERS}
    with run_node(parameters, command=[*command, *harness.DERAIN_NODE]) as (client, _):
        assert RecordingCamera(client).wait_until_ready().is_deraining()


@pytest.mark.parametrize("backend", ["openvino", "onnxruntime"])
def test_node_opens_no_connection_but_dds(backend):
    pytest.importorskip(backend)
    command = [sys.executable, "-c", AUDITED_NODE]
    with run_node({"backend": backend, **LONG_TIMEOUT_PARAMETERS}, command=command) as (client, node):
        RecordingCamera(client).wait_until_ready().send_and_wait()
        tables = Path(f"/proc/{node.process.pid}").glob("net/tcp*")
        tcp_inodes = [line.split()[9] for table in tables for line in table.read_text().splitlines()[1:]]
        open_names = {path.name for path in list_open_paths(node)}
        assert any(name.startswith("socket:") for name in open_names)
        assert not open_names & {f"socket:[{inode}]" for inode in tcp_inodes}
        assert node.stop() == 0
        assert "NETWORK" not in node.output
