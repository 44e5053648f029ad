"""Score a model on pairs, on wet frames and on lane markings, and check that it preserves dry frames.

The model runs through Derainer, as it does in the node.
"""

from __future__ import annotations

import argparse
import json
import re
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from derain_ros.cli.options import parse_positive_integer
from derain_ros.utils.errors import DerainError
from derain_training.commands.options import PATH_LIST, add_method_arguments, open_method
from derain_training.evaluation import DRY_CHECKS

if TYPE_CHECKING:
    from derain_training.data.pairs import Pair
    from derain_training.evaluation.method import Method

MAX_SCALE_FACTOR = 1000


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_method_arguments(parser)
    parser.add_argument("--json", action="store_true", help="print one JSON object instead of tables")
    parser.add_argument(
        "--every",
        type=parse_positive_integer,
        default=1,
        metavar="N",
        help="use every Nth frame of --dry and --wet (flicker uses all)",
    )

    pairs = parser.add_argument_group("wet and dry pairs")
    pairs.add_argument("pairs", nargs="?", type=Path, metavar="PAIRS", help="a directory of pairs")
    pairs.add_argument("--dry-half", choices=("left", "right"), help="of side-by-side pairs (default: right)")
    pairs.add_argument("--report", type=Path, metavar="F.html", help="write an HTML page, lowest score first")
    pairs.add_argument(
        "--enlarge", type=_parse_scale_factor, default=1, metavar="X", help="enlarge the pairs X times first"
    )
    pairs.add_argument(
        "--equal-exposure",
        action="store_true",
        help="score the input and the output at the exposure of the ground truth",
    )

    dry = parser.add_argument_group("dry frames")
    dry.add_argument("--dry", metavar="PATH", help="image directories or videos with no rain", **PATH_LIST)
    dry.add_argument(
        "--checks",
        nargs="+",
        action="extend",
        choices=(*DRY_CHECKS, "none"),
        help="the checks to run on --dry besides counting changed frames (default: all)",
    )
    dry.add_argument(
        "--markings",
        metavar="DIR",
        help="images/ and masks/ of lane markings, to test under streaks",
        **PATH_LIST,
    )

    wet = parser.add_argument_group("wet frames with no ground truth")
    wet.add_argument("--wet", metavar="PATH", help="image directories or videos with rain", **PATH_LIST)
    wet.add_argument(
        "--region",
        type=_parse_region,
        nargs="+",
        action="extend",
        default=[],
        metavar="NAME=X,Y,W,H",
        help="a textureless region of the --wet frames, in which to measure drop contrast and tint",
    )


def run(args: argparse.Namespace) -> int:
    _check_arguments(args)

    from derain_training.data.pairs import find_pairs
    from derain_training.evaluation import tables
    from derain_training.evaluation.dry import evaluate_dry_source
    from derain_training.evaluation.markings import find_marking_images, measure_markings
    from derain_training.evaluation.sources import FrameSource
    from derain_training.evaluation.wet import evaluate_wet_source

    # Every input is opened before the model, so that a wrong path fails immediately.
    pairs = find_pairs(args.pairs, args.dry_half) if args.pairs else []
    wet_sources, dry_sources = (list(map(FrameSource, paths)) for paths in (args.wet, args.dry))
    marking_images = {str(directory): find_marking_images(directory) for directory in args.markings}
    method = open_method(args)

    results, sections = _evaluate_pairs(pairs, method, args) if pairs else ({}, [method.description])
    result_tables = []
    if wet_sources:
        wet = [evaluate_wet_source(s, method.derain, dict(args.region), args.every) for s in wet_sources]
        results["wet"] = wet
        result_tables += tables.build_wet_tables(wet)
    if marking_images:
        markings = {name: measure_markings(images, method.derain) for name, images in marking_images.items()}
        results["markings"] = [{"source": name} | asdict(stats) for name, stats in markings.items()]
        result_tables.append(tables.build_erasure_table("Lane markings under streaks", markings))
    if dry_sources:
        dry = [evaluate_dry_source(s, method, args.every, args.checks or DRY_CHECKS) for s in dry_sources]
        results["dry"] = dry
        result_tables += tables.build_dry_tables(dry)
    sections += [table.render_markdown() for table in result_tables]
    print(json.dumps(results, default=asdict) if args.json else "\n\n".join(sections))
    return 0


def _evaluate_pairs(
    pairs: list[Pair], method: Method, args: argparse.Namespace
) -> tuple[dict[str, Any], list[str]]:
    """Return the JSON entries and the Markdown sections, and write the report if one is requested."""
    from derain_training.evaluation.pairs import compute_mean_scores, score_pairs
    from derain_training.evaluation.report import PairReport
    from derain_training.evaluation.tables import build_metric_table

    report = PairReport()
    on_pair = report.add_pair if args.report else None
    scores = score_pairs(pairs, method.derain, args.enlarge, args.equal_exposure, on_pair)
    before, after = compute_mean_scores(scores)
    conditions = f", enlarged {args.enlarge:g} times" if args.enlarge > 1 else ""
    conditions += ", at equal exposure" if args.equal_exposure else ""
    title = f"{args.pairs}: {len(scores)} pairs{conditions}; {method.description}"
    summary = build_metric_table(before, after)
    if args.report:
        report.write_html(args.report, title, summary, scores)
    entries = after | {f"input_{name}": value for name, value in before.items()}
    return entries, [title, summary.render_markdown()]


def _check_arguments(args: argparse.Namespace) -> None:
    if not (args.pairs or args.dry or args.wet or args.markings):
        raise DerainError("nothing to score; give a directory of pairs, --dry, --wet or --markings")
    if not args.pairs and (args.report or args.enlarge > 1 or args.equal_exposure):
        raise DerainError(
            "--report, --enlarge and --equal-exposure are for pairs; give their directory first"
        )
    if args.report and args.report.suffix.lower() not in (".html", ".htm"):
        raise DerainError(f"--report {args.report} is an HTML page; end its name in .html")
    if args.checks and not args.dry:
        raise DerainError("--checks needs --dry")
    if args.region and not args.wet:
        raise DerainError("--region needs --wet")
    if len(dict(args.region)) < len(args.region):
        raise DerainError(f"--region names must be unique; got {', '.join(name for name, _ in args.region)}")


def _parse_scale_factor(text: str) -> float:
    if not re.fullmatch(r"\d+\.?\d*", text) or not 1 <= float(text) <= MAX_SCALE_FACTOR:
        raise argparse.ArgumentTypeError(
            f"{text!r} is not a number from 1 to {MAX_SCALE_FACTOR}, such as 1.5"
        )
    return float(text)


def _parse_region(text: str) -> tuple[str, tuple[int, int, int, int]]:
    if match := re.fullmatch(r"(.+)=" + ",".join([r"\s*(\d+)\s*"] * 4), text):
        x, y, width, height = map(int, match.groups()[1:])
        if width and height:
            return match[1].strip(), (x, y, width, height)
    raise argparse.ArgumentTypeError(f"{text!r} is not NAME=X,Y,W,H in pixels, such as sky=180,10,280,100")
