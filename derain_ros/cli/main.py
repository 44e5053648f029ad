"""The `derain` command, and the dispatcher that it shares with `derain-train`."""

import argparse
import sys
from collections.abc import Mapping, Sequence
from types import ModuleType
from typing import NoReturn

from derain_ros.utils.errors import DerainError, summarize_exception

EXIT_INTERRUPTED = 130  # the shell's status for SIGINT


def main(argv: Sequence[str] | None = None) -> int:
    from derain_ros.cli import build_engine, info, run, scan
    from derain_ros.demo import command as demo

    commands = {"run": run, "scan": scan, "demo": demo, "info": info, "build-engine": build_engine}
    return run_commands("derain", "Remove raindrops and rain streaks from camera frames.", commands, argv)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message} (see `{self.prog} --help`)\n")


def run_commands(
    prog: str, description: str, commands: Mapping[str, ModuleType], argv: Sequence[str] | None = None
) -> int:
    """Parse `argv`, run the command that it names, and return the exit status.

    A command is a module with `add_arguments(parser)` and `run(args) -> int`; its docstring is its help.
    A DerainError, an OSError or Ctrl-C ends in one line on standard error.
    """
    parser = _Parser(prog=prog, description=description)
    subparsers = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, module in commands.items():
        text = (module.__doc__ or "").strip()
        module.add_arguments(subparsers.add_parser(name, help=text.partition("\n")[0], description=text))
    args = parser.parse_args(argv)
    try:
        return commands[args.command].run(args)
    except (DerainError, OSError) as error:
        print(f"{prog}: {summarize_exception(error)}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print(f"{prog}: interrupted", file=sys.stderr)
        return EXIT_INTERRUPTED
