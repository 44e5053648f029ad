"""Write a generator's weights as the ONNX file that the node runs, verified against PyTorch."""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from derain_ros.utils.errors import DerainError

if TYPE_CHECKING:
    from derain_training.calibrate import DryFrames


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "weights", metavar="WEIGHTS", help="`shipped`, a run, a checkpoint or a .safetensors file"
    )
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="FILE.onnx")
    parser.add_argument("--overwrite", action="store_true", help="replace the output if it exists")


def run(args: argparse.Namespace) -> int:
    if args.output.exists() and not args.overwrite:
        raise DerainError(f"{args.output} exists; pass --overwrite to replace it")

    import numpy as np

    from derain_ros.synthetic import add_drops
    from derain_ros.synthetic.scene import render
    from derain_training.export import export
    from derain_training.model_files import write_calibrated_model
    from derain_training.weights import load_weights, resolve_weights_path

    dry = render(height=360, width=640)
    wet, _ = add_drops(dry, np.random.default_rng(0))
    weights, path = load_weights(args.weights), resolve_weights_path(args.weights)
    if path.suffix != ".safetensors":  # a checkpoint's thresholds are not calibrated
        write_calibrated_model(args.output, weights, _open_dry_frames(path), [(wet, dry), (dry, dry)])
        return 0
    agreement_db = export(weights.generator, args.output, [dry, wet], weights.lineage.to_metadata())
    print(f"wrote {args.output}, which agrees with PyTorch to {min(agreement_db, 99):.0f} dB or better")
    return 0


def _open_dry_frames(checkpoint_path: Path) -> DryFrames:
    from derain_training.calibrate import DryFrames
    from derain_training.data.prepare import open_splits
    from derain_training.recipe import DEFAULT_DRY_SHARE
    from derain_training.run_directory import read_record

    for run_directory in checkpoint_path.resolve().parents[:3]:
        if (run_directory / "data" / "roads").is_dir() and (record := read_record(run_directory)):
            seed, validation = (record.settings["data"][key] for key in ("seed", "data.validation"))
            splits = open_splits(run_directory / "data", validation, seed)
            dry_share = record.export.get("dry_share", DEFAULT_DRY_SHARE)
            is_adapt_run = "base" in record.settings
            return DryFrames(splits.roads, splits.validation_roads, dry_share, seed, is_adapt_run)
    raise DerainError(
        f"{checkpoint_path} is not in a run directory with data/roads, which calibration needs; "
        "export it from its run, or export the run's generator.safetensors"
    )
