"""What a node's program does around the node: signals, logging, the DDS profile and the exit status."""

import os
import signal
import sys
import threading
from collections.abc import Callable, Sequence
from typing import Any

from derain_ros.ros import dds_profile
from derain_ros.ros.crash_state import reclaim_stale_segments, record_own_segments
from derain_ros.ros.parameters import EXIT_CONFIG_ERROR
from derain_ros.utils.errors import DerainError, summarize_exception


def run_program(
    name: str,
    create_node: Callable[[], Any],
    args: Sequence[str] | None = None,
    needs_large_segment: bool = False,
) -> int:
    """Spin the node until SIGINT or SIGTERM, or until it sets its `exit_status`, and return the status.

    Let `create_node` do the slow imports: from here on, a signal gives a clean exit. The node needs a
    steady timer, because Python handles a signal only between waits.
    """
    signals: list[int] = []
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, lambda received, _: signals.append(received))
    try:
        reclaim_stale_segments()
        dds_profile.configure_process()
        if needs_large_segment:
            dds_profile.enlarge_segment()
        exit_status = _spin_node(create_node, list(sys.argv if args is None else args), signals)
    except DerainError as error:
        print(f"{name}: {error}", file=sys.stderr)
        return EXIT_CONFIG_ERROR
    if threading.active_count() > 1:  # finalizing Python while a thread is inside a backend would abort
        os._exit(exit_status)
    return exit_status


def _spin_node(create_node: Callable[[], Any], args: list[str], signals: list[int]) -> int:
    rclpy = dds_profile.import_rclpy()
    if not _is_log_directory_writable():  # the console and /rosout still get the log
        args += ["--ros-args", "--disable-external-lib-logs"]
    try:
        rclpy.init(args=args, signal_handler_options=rclpy.signals.SignalHandlerOptions.NO)
    except RuntimeError as error:
        raise DerainError(f"ROS did not start: {summarize_exception(error)}") from error
    executor, node = rclpy.executors.SingleThreadedExecutor(), None
    try:
        node = create_node()
        executor.add_node(node)
        record_own_segments()
        while not signals and getattr(node, "exit_status", None) is None:
            executor.spin_once()
        getattr(node, "on_clean_exit", lambda: None)()
        return getattr(node, "exit_status", None) or 0
    finally:
        executor.shutdown()
        if node:
            node.destroy_node()
        rclpy.shutdown()
        reclaim_stale_segments()


def _is_log_directory_writable() -> bool:
    ros_home = os.environ.get("ROS_HOME") or "~/.ros"
    directory = os.path.expanduser(os.environ.get("ROS_LOG_DIR") or os.path.join(ros_home, "log"))
    try:
        os.makedirs(directory, exist_ok=True)
    except OSError:
        return False
    return os.access(directory, os.W_OK)
