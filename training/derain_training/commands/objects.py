"""Count the objects that deraining recovers, loses and invents for an ONNX object detector.

The ground truth is the detector's own output on the dry frame, so no labels are needed.
"""

import argparse
import json
import re
from dataclasses import asdict
from pathlib import Path

from derain_ros.utils.errors import DerainError
from derain_training.commands.options import PATH_LIST, add_trial_arguments, open_method


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "pairs", type=Path, nargs="*", metavar="PAIRS", help="directories of wet and dry pairs"
    )
    parser.add_argument(
        "--dry",
        metavar="DIR",
        help="directories of dry images, which get light, medium and heavy rendered drops",
        **PATH_LIST,
    )
    parser.add_argument(
        "--detector",
        type=Path,
        required=True,
        metavar="FILE.onnx",
        help="a model from float32 1×3×H×W RGB in 0 to 1 to `boxes`, `scores` and `labels`",
    )
    parser.add_argument(
        "--min-score",
        type=_parse_score,
        default=0.5,
        metavar="S",
        help="discard detections with a lower score (default: 0.5)",
    )
    add_trial_arguments(parser)


def run(args: argparse.Namespace) -> int:
    if not (args.pairs or args.dry):
        raise DerainError("nothing to score; give directories of pairs, --dry DIR, or both")

    from derain_ros.imaging.io import find_images
    from derain_training.data.pairs import find_pairs
    from derain_training.evaluation.object_detector import ObjectDetector
    from derain_training.evaluation.object_scores import build_object_table, score_objects
    from derain_training.evaluation.trials import TrialSource

    sources = [TrialSource(directory, find_pairs(directory)) for directory in args.pairs]
    for directory in args.dry:
        if not (image_paths := find_images(directory)):
            raise DerainError(f"no images in {directory}")
        sources.append(TrialSource(directory, image_paths))
    detector = ObjectDetector(args.detector, args.min_score)
    method = open_method(args)

    rows = [row for source in sources for row in score_objects(source, detector, method.derain, args.draws)]
    print(json.dumps(rows, default=asdict) if args.json else build_object_table(rows).render_markdown())
    return 0


def _parse_score(text: str) -> float:
    if not re.fullmatch(r"\d*\.?\d+", text) or float(text) > 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a score from 0 to 1")
    return float(text)
