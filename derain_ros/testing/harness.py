"""Runs a node in its own process and connects to it over DDS, for the demo, the benchmarks and the tests."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import rclpy
from diagnostic_msgs.msg import DiagnosticArray
from rclpy.executors import SingleThreadedExecutor
from rclpy.qos import QoSProfile, ReliabilityPolicy

from derain_ros.ros import dds_profile
from derain_ros.utils.errors import DerainError

DERAIN_NODE = (sys.executable, "-m", "derain_ros.ros.derain_node")
WAIT_TIMEOUT_S = 60.0  # long enough for a loaded machine
HISTORY_DEPTH = 100

Status = dict[str, Any]  # a DiagnosticStatus: "level", "message" and each of its keys


def isolate_dds_domain() -> None:
    """Restrict the DDS traffic of this process and its children to this host and to a private domain."""
    for name in ("ROS_STATIC_PEERS", "ROS_DISCOVERY_SERVER", "FASTDDS_BUILTIN_TRANSPORTS"):
        os.environ.pop(name, None)
    domains = [domain for domain in range(30, 101) if str(domain) != os.environ.get("ROS_DOMAIN_ID")]
    os.environ["ROS_DOMAIN_ID"] = str(domains[os.getpid() % len(domains)])
    os.environ["ROS_AUTOMATIC_DISCOVERY_RANGE"] = "LOCALHOST"
    if os.environ.get("ROS_DISTRO") == "humble":
        os.environ["ROS_LOCALHOST_ONLY"] = "1"
    for name in dds_profile.PROFILE_VARIABLES:
        os.environ.pop(name, None)
    dds_profile.configure_process()


def parse_status(status: Any) -> Status:
    """Flatten a DiagnosticStatus message."""
    values = {pair.key: pair.value for pair in status.values}
    return {"level": status.level[0], "message": status.message, **values}


class NodeProcess:
    """A node in a child process. Leaving the `with` block stops it."""

    def __init__(
        self,
        parameters: Mapping[str, Any] | None = None,
        ros_args: Sequence[str] = (),
        command: Sequence[str] = DERAIN_NODE,
        env: Mapping[str, str] | None = None,
        cwd: Path | None = None,
    ) -> None:
        parameter_args = [
            argument
            for name, value in (parameters or {}).items()
            for argument in ("-p", f"{name}:={json.dumps(value, default=str, ensure_ascii=False)}")
        ]
        self._log_directory = tempfile.TemporaryDirectory(prefix="derain_")
        self._log_path = Path(self._log_directory.name) / "output"
        with self._log_path.open("w") as log:
            self.process = subprocess.Popen(
                [*command, "--ros-args", *parameter_args, *ros_args],
                stdout=log,
                stderr=log,
                env={**os.environ, "ROS_LOG_DIR": self._log_directory.name, **(env or {})},
                cwd=cwd,
            )

    @property
    def output(self) -> str:
        return self._log_path.read_text()

    def raise_if_exited(self) -> None:
        if self.process.poll() is not None:
            last_line = self.output.strip().rpartition("\n")[2]
            raise DerainError(f"the node exited with status {self.process.returncode}: {last_line}")

    def stop(self, signal_number: int = signal.SIGINT) -> int:
        """Send the signal, and return the exit status."""
        self.process.send_signal(signal_number)
        try:
            return self.process.wait(WAIT_TIMEOUT_S)
        finally:
            self.process.kill()

    def __enter__(self) -> "NodeProcess":
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()
        self._log_directory.cleanup()


class Client:
    """A node that hosts cameras and consumers. Callbacks run only inside `wait_until` and `spin_for`."""

    def __init__(self, context: Any) -> None:
        self.node = rclpy.create_node("derain_client", context=context, start_parameter_services=False)
        self.monitored_processes: list[NodeProcess] = []  # `wait_until` raises when one of them exits
        self._executor = SingleThreadedExecutor(context=context)
        self._executor.add_node(self.node)

    def create_publisher(self, message_type: type, topic: str, reliable: bool = True) -> Any:
        return self.node.create_publisher(message_type, topic, _make_qos(reliable))

    def create_subscription(
        self,
        message_type: type,
        topic: str,
        callback: Callable[[Any], None],
        reliable: bool = True,
        raw: bool = False,
    ) -> Any:
        return self.node.create_subscription(message_type, topic, callback, _make_qos(reliable), raw=raw)

    def collect_messages(
        self, message_type: type, topic: str, reliable: bool = True, raw: bool = False
    ) -> list[Any]:
        """Return a list to which each message of `topic` is appended."""
        messages: list[Any] = []
        self.create_subscription(message_type, topic, messages.append, reliable, raw)
        return messages

    def wait_until(
        self,
        condition: Callable[[], Any],
        description: str = "the node",
        repeat: Callable[[], object] = lambda: None,
        period: float = 0.1,
    ) -> Any:
        """Spin until `condition` returns a true value, and return it. Call `repeat` every `period` s."""
        repeat_time = start_time = time.monotonic()
        while not (value := condition()):
            for process in self.monitored_processes:
                process.raise_if_exited()
            now = time.monotonic()
            if now > start_time + WAIT_TIMEOUT_S:
                raise DerainError(f"timed out after {WAIT_TIMEOUT_S:.0f} s waiting for {description}")
            if now >= repeat_time:
                repeat()
                repeat_time = now + period
            self._executor.spin_once(timeout_sec=min(0.02, max(0.0, repeat_time - time.monotonic())))
        return value

    def spin_for(self, seconds: float) -> None:
        end_time = time.monotonic() + seconds
        while (remaining := end_time - time.monotonic()) > 0:
            self._executor.spin_once(timeout_sec=remaining)

    @contextmanager
    def collect_statuses(self, topic: str) -> Iterator[list[Status]]:
        """Yield a list to which each /diagnostics status of the camera on `topic` is appended."""
        statuses: list[Status] = []

        def on_diagnostics(report: DiagnosticArray) -> None:
            statuses.extend(parse_status(each) for each in report.status if each.name.endswith(f" {topic}"))

        subscription = self.create_subscription(DiagnosticArray, "/diagnostics", on_diagnostics)
        try:
            yield statuses
        finally:
            self.node.destroy_subscription(subscription)

    def wait_for_status(
        self, topic: str, condition: Callable[[Status], object] = bool, **wait_options: Any
    ) -> Status:
        """Return the next status of the camera on `topic` that meets `condition`."""
        with self.collect_statuses(topic) as statuses:
            return self.wait_until(
                lambda: next(filter(condition, statuses), None), f"a diagnostic of {topic}", **wait_options
            )

    def close(self) -> None:
        self._executor.shutdown()
        self.node.destroy_node()


@contextmanager
def connect_client() -> Iterator[Client]:
    """Yield a client in the domain that `isolate_dds_domain` chose."""
    context = rclpy.Context()
    rclpy.init(args=["derain", "--ros-args", "--disable-external-lib-logs"], context=context)
    client = Client(context)
    try:
        yield client
    finally:
        client.close()
        rclpy.shutdown(context=context)


@contextmanager
def run_node(*args: Any, **options: Any) -> Iterator[tuple[Client, NodeProcess]]:
    """Yield a client, and a `NodeProcess` constructed with these arguments."""
    with NodeProcess(*args, **options) as node, connect_client() as client:
        client.monitored_processes.append(node)
        yield client, node


def _make_qos(reliable: bool) -> QoSProfile:
    reliability = ReliabilityPolicy.RELIABLE if reliable else ReliabilityPolicy.BEST_EFFORT
    return QoSProfile(depth=HISTORY_DEPTH, reliability=reliability)
