"""Adapt a model to a camera from its wet and dry recordings, with no pairs. Run the command again to resume.

Writes RUN/generator.onnx and RUN/report.html. The exit status is 3 if the new model is the worse one.
"""

import argparse
import sys
from pathlib import Path

from derain_training.commands.options import PATH_LIST
from derain_training.commands.pipeline import add_lineage_arguments, add_training_arguments

EXIT_MODEL_WORSE = 3


def add_arguments(parser: argparse.ArgumentParser) -> None:
    for name, description in (
        ("--wet", "with drops on the lens"),
        ("--dry", "with no rain, by day and night"),
    ):
        parser.add_argument(
            name,
            required=True,
            metavar="RECORDING",
            help=f"bags, videos or image directories {description}",
            **PATH_LIST,
        )
    parser.add_argument(
        "--topics",
        nargs="+",
        action="extend",
        default=[],
        metavar="TOPIC",
        help="read only these cameras of bags",
    )
    parser.add_argument("--recipe", type=Path, metavar="FILE.yaml", help="replaces the default recipe")
    add_lineage_arguments(parser)
    add_training_arguments(parser)


def run(args: argparse.Namespace) -> int:
    from derain_training.adapt.recipe import load_adapt_run_recipe

    # Before torch is imported, so that a mistyped key is reported immediately.
    recipe, source = load_adapt_run_recipe(args.recipe, args.set, args.output)

    from derain_training.adapt.run import REPORT_NAME, AdaptRun
    from derain_training.trainer import create_training_context

    context = create_training_context(args.device, args.precision, args.workers)
    comparison = AdaptRun(
        args.output, recipe, args.wet, args.dry, context, args.init, args.topics, args.research_data, source
    ).run_all_stages()
    stream = sys.stderr if comparison.regressions else sys.stdout
    print(f"{comparison.describe_verdict()} See {args.output / REPORT_NAME}", file=stream)
    return EXIT_MODEL_WORSE if comparison.regressions else 0
