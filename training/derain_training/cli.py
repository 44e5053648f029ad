"""The `derain-train` command."""

from collections.abc import Sequence

from derain_ros.cli.main import run_commands
from derain_training.commands import ablate, adapt, evaluate, export, lanes, objects, pipeline, synthesize

COMMANDS = {
    "adapt": adapt,
    "pipeline": pipeline,
    "export": export,
    "evaluate": evaluate,
    "synthesize": synthesize,
    "lanes": lanes,
    "objects": objects,
    "ablate": ablate,
}


def main(argv: Sequence[str] | None = None) -> int:
    return run_commands("derain-train", "Train, export and score rain-removal models.", COMMANDS, argv)
