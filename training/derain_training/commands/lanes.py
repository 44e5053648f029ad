"""Score lane detectors on dry, wet and derained versions of the same frames.

Labeled dry frames (images/ with lines/ or masks/) get light, medium and heavy rendered drops. Real wet and
dry pairs are scored against the detector's own output on the dry frame.
"""

import argparse
import json
from dataclasses import asdict
from pathlib import Path

from derain_training.commands.options import add_trial_arguments, open_method

BUILT_IN_DETECTOR = "built-in"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("directories", type=Path, nargs="+", metavar="DIR", help="labeled frames, or pairs")
    parser.add_argument(
        "--detector",
        action="append",
        metavar="F.onnx[:OUTPUT]",
        help=f"a lane-segmentation model, or {BUILT_IN_DETECTOR} (the default); repeat it to compare several",
    )
    add_trial_arguments(parser)
    parser.add_argument("--picture", type=Path, metavar="F.png", help="draw each directory's first frame")


def run(args: argparse.Namespace) -> int:
    import numpy as np

    from derain_ros.imaging.io import get_image_format, write_rgb
    from derain_ros.lanes import ClassicalDetector, Detector, OnnxDetector
    from derain_training.evaluation.lane_scores import LaneDataset, build_lane_table, score_lanes

    if args.picture:
        get_image_format(args.picture)  # rejects an unsupported suffix before scoring starts
    datasets = [LaneDataset(directory) for directory in args.directories]
    detectors: dict[str, Detector] = {}
    for argument in args.detector or [BUILT_IN_DETECTOR]:
        stem, separator, output_name = argument.partition(".onnx:")
        path = Path(f"{stem}.onnx" if separator else argument)
        name = argument if path.stem in detectors else path.stem
        detectors[name] = (
            ClassicalDetector() if argument == BUILT_IN_DETECTOR else OnnxDetector(path, output_name)
        )
    method = open_method(args)

    results = [score_lanes(dataset, detectors, method.derain, args.draws) for dataset in datasets]
    rows = [row for dataset_rows, _ in results for row in dataset_rows]
    print(json.dumps(rows, default=asdict) if args.json else build_lane_table(rows).render_markdown())
    if args.picture:
        write_rgb(args.picture, np.vstack([preview for _, preview in results]))
    return 0
