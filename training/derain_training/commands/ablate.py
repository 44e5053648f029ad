"""Train stage 3 with and without stages 1 and 2 and the other sources, and compare the scores."""

import argparse
from pathlib import Path

from derain_training.commands.pipeline import add_run_arguments, open_run


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run_arguments(parser)
    parser.add_argument(
        "--test", type=Path, nargs="+", required=True, metavar="DIR", help="directories of pairs to score on"
    )
    parser.add_argument(
        "--seeds",
        type=int,
        choices=range(1, 100),
        default=2,
        metavar="N",
        help="runs of each variant (default: 2)",
    )


def run(args: argparse.Namespace) -> int:
    from derain_training.ablation import run_ablation

    print(run_ablation(open_run(args), args.test, args.seeds))
    return 0
