"""Train a generator in three stages, and write RUN/generator.onnx. Run the command again to resume."""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from derain_training.commands.options import PATH_LIST

if TYPE_CHECKING:
    from derain_training.pipeline import Run


def add_training_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the options of every command that trains."""
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="RUN", help="the run directory")
    parser.add_argument(
        "--set", action="append", metavar="KEY=VALUE", help="override a recipe key, as in removal.steps=5000"
    )
    parser.add_argument("--device", choices=["auto", "cpu", "cuda"], default="auto")
    parser.add_argument(
        "--precision",
        choices=["auto", "fp32", "bf16"],
        default="auto",
        help="auto is bf16 where the hardware supports it",
    )
    parser.add_argument(
        "--workers",
        type=int,
        choices=range(129),
        metavar="N",
        help="loader processes (default: derived from the core count)",
    )


def add_lineage_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--init",
        metavar="WEIGHTS",
        help="start from `shipped`, a run, a checkpoint or a .safetensors file, whose architecture is used "
        "(default: random weights)",
    )
    parser.add_argument(
        "--research-data",
        action="store_true",
        help="record in the model that the inputs include research data sets",
    )


def add_run_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("recipe", metavar="RECIPE", help="a YAML file, or paper, shipped, finetune or smoke")
    for name, is_required, description in (
        ("--pairs", False, "directories of real wet and dry pairs (default: only rendered rain)"),
        ("--roads", True, "directories of dry frames"),
    ):
        parser.add_argument(name, required=is_required, metavar="DIR", help=description, **PATH_LIST)
    add_training_arguments(parser)


def open_run(args: argparse.Namespace, init: str | None = None, has_research_data: bool = False) -> Run:
    from derain_training.recipe import load_run_recipe

    # Before torch is imported, so that a mistyped key is reported immediately.
    recipe, source = load_run_recipe(args.recipe, args.set, args.output)

    from derain_training.pipeline import Run
    from derain_training.trainer import create_training_context

    context = create_training_context(args.device, args.precision, args.workers)
    return Run(args.output, recipe, args.pairs, args.roads, context, init, source, has_research_data)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run_arguments(parser)
    parser.add_argument("--stage", choices=["drops", "filter", "removal"], help="run only this stage")
    add_lineage_arguments(parser)


def run(args: argparse.Namespace) -> int:
    training_run = open_run(args, args.init, args.research_data)
    stages = {
        None: training_run.run_all_stages,
        "drops": training_run.run_drops_stage,
        "filter": training_run.run_filter_stage,
        "removal": training_run.run_removal_stage,
    }
    stages[args.stage]()
    return 0
