"""Write a trained generator as deployable files: calibrated, with its lineage, optionally in INT8 too."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

import torch

from derain_ros.model import get_int8_path
from derain_ros.utils.arrays import Pixels
from derain_training.calibrate import DryFrames, calibrate_thresholds
from derain_training.export import export
from derain_training.networks.unet import PatchUNet
from derain_training.quantize import MAX_LOSS_DB, bind_int8_model, write_int8
from derain_training.weights import Weights

AGREEMENT_FRAME_COUNT = 3


def write_calibrated_model(
    path: Path,
    weights: Weights,
    dry_frames: DryFrames,
    pairs: Sequence[Sequence[Pixels] | Pixels],
    int8_crops: Sequence[Pixels] = (),
) -> None:
    """Write the ONNX file `path` and, given `int8_crops`, its INT8 variant. Sets the generator's thresholds.

    The export and the quantization are verified on the (wet, dry) `pairs`.
    """
    generator, metadata = weights.generator, weights.lineage.to_metadata()
    frames = [wet for wet, _ in pairs[:AGREEMENT_FRAME_COUNT]]
    with tempfile.TemporaryDirectory() as directory:  # an uncalibrated model is never at `path`
        draft_path = Path(directory, "draft.onnx")
        export(generator, draft_path, frames, metadata)
        if int8_crops:
            loss_db = write_int8(draft_path, int8_crops, pairs)
            outcome = "kept" if loss_db < MAX_LOSS_DB else "omitted"
            print(f"export: INT8 loses {loss_db:.2f} dB, and is {outcome}")
        if isinstance(generator, PatchUNet):
            draft_paths = sorted(Path(directory).glob("*.onnx"))
            thresholds = calibrate_thresholds(draft_paths, dry_frames, float(generator.wetness[0]))
            generator.wetness.copy_(torch.tensor(thresholds))
            note = "" if dry_frames.is_sufficient else " (too few held-out frames or drives to lower it)"
            print(f"export: a frame is changed only if its rain score exceeds {thresholds[0]:.1%}{note}")
        agreement_db = export(generator, path, frames, metadata)
        if get_int8_path(draft_path).exists():
            bind_int8_model(get_int8_path(draft_path), path)
        else:
            get_int8_path(path).unlink(missing_ok=True)
    print(f"export: wrote {path}, which agrees with PyTorch to {min(agreement_db, 99):.0f} dB or better")
