"""Stage 3 as both `pipeline` and `adapt` run it: the initial weights, the training and the export."""

from pathlib import Path

import numpy as np

from derain_ros.utils.errors import DerainError
from derain_training.calibrate import DryFrames
from derain_training.data.prepare import DatasetSplits
from derain_training.data.store import MemmapImageStore
from derain_training.lineage import Lineage
from derain_training.model_files import write_calibrated_model
from derain_training.recipe import Architecture, Removal
from derain_training.stages.removal import RemovalTrainer
from derain_training.trainer import TrainingContext
from derain_training.weights import Weights, save_generator

INT8_CROP_COUNT = 192
# Loss weights for the heads that only a `fill` generator has, where a recipe was written without them.
_FILL_HEAD_LOSSES = {"water": 0.02, "blocked": 0.02, "downscaled": 0.4}


def adopt_architecture(settings: Removal, architecture: Architecture) -> Removal:
    """Return `settings` for the `architecture` of the initial weights."""
    losses = settings.losses
    if architecture.kind == "fill" and settings.generator.kind != "fill":
        defaults = {key: value for key, value in _FILL_HEAD_LOSSES.items() if not getattr(losses, key)}
        if settings.crop % (2 * architecture.multiple):
            defaults.pop("downscaled", None)
        losses = losses.model_copy(update=defaults)
    settings = settings.model_copy(update={"generator": architecture, "losses": losses})
    try:
        settings.check_crop(architecture)
    except ValueError as error:
        raise DerainError(f"with the weights of --init, removal.{error}") from error
    return settings


def train_removal(
    context: TrainingContext,
    settings: Removal,
    splits: DatasetSplits,
    generated: MemmapImageStore | None,
    seed: int,
    directory: Path,
    initial: Weights | None,
    lineage: Lineage,
) -> RemovalTrainer:
    """Train, or resume from the checkpoint in `directory`, which records `lineage`."""
    trainer = RemovalTrainer(context, settings, splits, generated, seed)
    trainer.header |= lineage.to_metadata()
    if initial:
        trainer.load_initial_weights(initial.generator)
    trainer.fit(directory)
    return trainer


def export_removal(trainer: RemovalTrainer, path: Path, dry_frames: DryFrames, with_int8: bool) -> None:
    """Write the ONNX and safetensors files of the trainer's generators."""
    settings, lineage = trainer.settings, Lineage.from_metadata(trainer.header)
    batch_count = -(-INT8_CROP_COUNT // settings.batch) if with_int8 else 0
    crops = [crop for step in range(batch_count) for crop in np.asarray(trainer.batches[step][0])]
    outputs = [(path, trainer.generator, settings.generator, crops)]
    if trainer.large and settings.large:
        outputs.insert(0, (path.with_stem(f"{path.stem}_large"), trainer.large, settings.large, []))
    for model_path, state, architecture, int8_crops in outputs:
        weights = Weights(trainer.finalize_ema_model(state), architecture, lineage)
        write_calibrated_model(model_path, weights, dry_frames, trainer.validation_pairs, int8_crops)
        save_generator(model_path.with_suffix(".safetensors"), *weights)
