"""Options that several commands share."""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import TYPE_CHECKING, Any

from derain_ros.classical import METHODS, processor
from derain_ros.cli.options import add_model_options, parse_positive_integer
from derain_ros.inference.backends import BACKENDS
from derain_ros.utils.errors import DerainError

if TYPE_CHECKING:
    from derain_training.evaluation.method import Method

# The `add_argument` keywords of an option that takes one or more paths, and may be repeated.
PATH_LIST: dict[str, Any] = {"type": Path, "nargs": "+", "action": "extend", "default": []}


def add_method_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_options(parser)
    parser.add_argument(
        "--method",
        choices=("unet", "none", *METHODS),
        default="unet",
        help="the model, no deraining, or a classical streak method (default: unet)",
    )
    parser.add_argument("--backend", choices=("auto", *BACKENDS), default="auto", help="default: auto")


def add_trial_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the options of the commands that score a detector."""
    add_method_arguments(parser)
    parser.add_argument(
        "--draws",
        type=parse_positive_integer,
        default=1,
        metavar="N",
        help="sets of rendered drops for each frame and amount (default: 1)",
    )
    parser.add_argument("--json", action="store_true", help="print the rows as JSON instead of a table")


def open_method(args: argparse.Namespace) -> Method:
    from derain_ros.inference.derainer import Derainer
    from derain_ros.inference.result import LensReport, Result
    from derain_ros.inference.stream import Stream
    from derain_training.evaluation.method import Method

    if args.method == "unet":
        derainer = Derainer(args.model, args.backend, args.precision, gpu_id=args.gpu_id)
        description = f"{derainer.model.path.name} on {derainer.backend}, {derainer.precision}"
        return Method(description, derainer, derainer.open_stream)
    if args.model:
        raise DerainError(f"--method {args.method} uses no model; omit --model or --method")
    if args.method == "none":
        description, process = "no deraining", lambda rgb: Result(rgb, LensReport())
    else:
        description, process = args.method, processor(args.method)
    return Method(description, lambda rgb: process(rgb).image, lambda: Stream.from_processor(process))
