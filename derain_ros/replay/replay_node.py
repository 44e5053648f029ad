"""The `replay_node` program, which replay.launch.py starts."""

import argparse
import math
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from derain_ros.ros import entry_point


def main(args: Sequence[str] | None = None, **options: Any) -> int:
    args = list(sys.argv[1:] if args is None else args)
    parser = argparse.ArgumentParser("replay_node", description="Play a bag through the derain node.")
    parser.add_argument("bag", type=_parse_path)
    parser.add_argument("--record", type=_parse_path, help="a new bag for the derained topics")
    parser.add_argument("--rate", type=float, default=1.0, help="the highest speed, relative to real time")
    parser.add_argument("--delay", type=float, default=3.0, help="seconds for other nodes' discovery")
    arguments = parser.parse_args(args[: args.index("--ros-args")] if "--ros-args" in args else args)
    if not 0 < arguments.rate < math.inf:
        parser.error(f"rate is {arguments.rate}; expected a positive number")

    def create_node() -> Any:
        from derain_ros.replay.node import ReplayNode

        return ReplayNode(arguments.bag, arguments.record, arguments.rate, arguments.delay, **options)

    return entry_point.run_program("replay_node", create_node, args, needs_large_segment=True)


def _parse_path(text: str) -> Path:
    return Path(text).expanduser()  # the shell does not expand bag:=~/drive


if __name__ == "__main__":
    sys.exit(main())
