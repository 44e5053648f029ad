"""The `derain_node` program."""

import sys
from collections.abc import Sequence
from typing import Any

from derain_ros.ros import entry_point


def main(args: Sequence[str] | None = None, **options: Any) -> int:
    def create_node() -> Any:
        from derain_ros.ros.node import DerainNode

        return DerainNode(**options)

    return entry_point.run_program("derain_node", create_node, args, needs_large_segment=True)


if __name__ == "__main__":
    sys.exit(main())
