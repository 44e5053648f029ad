"""The stages of `derain-train adapt`. Results that exist in the run directory are reused."""

import json
import os
import shutil
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import IO

from derain_ros.utils.atomic import atomic_path
from derain_ros.utils.errors import DerainError
from derain_training.adapt.comparison import Comparison, compare_models
from derain_training.adapt.frames import (
    CLIP_LENGTH,
    FrameSampling,
    UnusableInputError,
    hash_recordings,
    list_recordings,
    store_frames,
)
from derain_training.adapt.layers import iterate_layers
from derain_training.adapt.recipe import STAGES, AdaptRecipe
from derain_training.adapt.report import write_report
from derain_training.adapt.selection import (
    fit_styles,
    iterate_proposals,
    iterate_selected_pairs,
    write_contact_sheet,
)
from derain_training.adapt.synthesis import PairSynthesizer
from derain_training.calibrate import DryFrames
from derain_training.data.holdout import select_held_out_drives
from derain_training.data.pair_checks import SAMPLE_COUNT, is_rain_in_dry_images
from derain_training.data.prepare import DatasetSplits, open_splits
from derain_training.data.store import MemmapImageStore
from derain_training.export import export
from derain_training.lineage import RANDOM_WEIGHTS, Lineage
from derain_training.networks.unet import PatchUNet
from derain_training.recipe import Filter, Removal, read_upgraded_record
from derain_training.removal_stage import adopt_architecture, export_removal, train_removal
from derain_training.run_directory import (
    INIT_KEY,
    INPUTS_KEY,
    MODEL_NAME,
    TOPICS_KEY,
    FlatSettings,
    RunRecord,
    claim_run_directory,
    flatten_settings,
    invalidate_outputs,
)
from derain_training.stages.filter import FilterTrainer
from derain_training.trainer import TrainingContext
from derain_training.weights import (
    Weights,
    build_generator,
    interpolate_weights,
    load_weights,
    save_generator,
)

REPORT_NAME = "report.html"
TEST_FRACTION = 1 / 3  # of the held-out dry drives: used for the report, and not for calibration
MAX_LAYER_COUNT, MAX_HELD_OUT_LAYER_COUNT = 120, 20  # of each method
_FINAL_OUTPUTS = ("generator*", REPORT_NAME)


class AdaptRun:
    """`base/` holds the model that is adapted: a copy of `init`, or one trained from random weights."""

    def __init__(
        self,
        directory: Path,
        recipe: AdaptRecipe,
        wet_inputs: Sequence[Path],
        dry_inputs: Sequence[Path],
        context: TrainingContext,
        init: str | None = None,
        topics: Sequence[str] = (),
        has_research_data: bool = False,
        recipe_source: dict[str, str] | None = None,
    ) -> None:
        if context.fabric.world_size > 1:
            raise DerainError("adapt runs as one process; start it without torchrun")
        self.directory, self.context = directory, context
        self._topics = sorted({"/" + name.lstrip("/") for name in topics})
        self._has_research_data = has_research_data
        self._wet_recordings = list_recordings(wet_inputs, directory)
        self._dry_recordings = list_recordings(dry_inputs, directory)
        dry_paths = {os.path.realpath(path) for path in self._dry_recordings}
        if shared := [path for path in self._wet_recordings if os.path.realpath(path) in dry_paths]:
            raise DerainError(f"{shared[0]} is in both --wet and --dry; a dry recording must show no rain")
        self._base_path = directory / "base" / "generator.safetensors"
        self._initial = load_weights(self._base_path if self._base_path.exists() else init) if init else None
        if self._initial:
            removal = adopt_architecture(recipe.removal, self._initial.architecture)
            recipe = recipe.model_copy(update={"removal": removal})
        self.recipe = recipe
        generator = build_generator(recipe.removal.generator)
        if not isinstance(generator, PatchUNet):
            raise DerainError("adapt needs a generator with a rain mask: of kind fill or gated, not unet_256")
        self._working_side = generator.working_side
        self._lock_file = self._claim_directory(init, recipe_source or {})

    def run_all_stages(self) -> Comparison:
        self.run_data_stage()
        self.run_base_stage()
        self.run_drops_stage()
        self.run_filter_stage()
        self.run_removal_stage()
        return self.compare_with_base()

    def run_data_stage(self) -> None:
        try:
            self._store_recordings()
        except UnusableInputError:
            shutil.rmtree(self.directory / "data")  # otherwise the corrected command would conflict with it
            raise

    def _store_recordings(self) -> None:
        settings, directory = self.recipe.data, self.directory / "data"
        for name, recordings, max_count, clip_length in (
            ("wet", self._wet_recordings, settings.max_wet_frames, CLIP_LENGTH),
            ("roads", self._dry_recordings, settings.max_dry_frames, 1),
        ):
            if not (directory / name).exists():
                sampling = FrameSampling(
                    max_count, clip_length, self._working_side, self._topics, self.recipe.seed
                )
                store_frames(recordings, sampling, directory / name)
        wet, dry = (MemmapImageStore(directory / name) for name in ("wet", "roads"))
        if not (directory / "pairs").exists():
            samples = zip(wet.sample_evenly(SAMPLE_COUNT), dry.sample_evenly(SAMPLE_COUNT), strict=False)
            if is_rain_in_dry_images([(first[0], second[0]) for first, second in samples], min_fraction=0.5):
                raise UnusableInputError(
                    "the --dry recordings show more rain than the --wet ones; swap the options"
                )
            MemmapImageStore.write(directory / "pairs", [])
        print(f"data: {len(wet)} wet and {len(dry)} dry frames")

    def run_base_stage(self) -> None:
        if self._base_path.exists():
            return
        self._invalidate_after("base")
        model_path = self._base_path.with_name(MODEL_NAME)
        if self._initial:
            frames = [self._wet_splits[0][0][0]]
            export(self._initial.generator, model_path, frames, self._initial.lineage.to_metadata())
            save_generator(self._base_path, *self._initial)
            return
        lineage = RANDOM_WEIGHTS.add_run("rendered rain on the dry recordings", self._has_research_data)
        self._train_and_export(self.recipe.base_removal, None, None, lineage, "base", model_path)

    def run_drops_stage(self) -> None:
        directory, (wet_frames, _) = self.directory / "drops", self._wet_splits
        if (directory / "layers").exists() and (directory / "proposals").exists():
            return
        self._invalidate_after("drops")
        layers = self._write_layers(wet_frames, directory / "layers", MAX_LAYER_COUNT)
        synthesizer = self._create_synthesizer(self.splits.roads, layers)
        proposals = iterate_proposals(
            synthesizer, wet_frames, self.recipe.drops.proposal_count, self.recipe.seed
        )
        MemmapImageStore.write(directory / "proposals", proposals)
        print(f"drops: {len(layers)} layers of drops estimated from {len(wet_frames)} wet frames")

    def run_filter_stage(self) -> None:
        directory, settings, seed = self.directory / "filter", self.recipe.filter, self.recipe.seed
        if (directory / "pairs").exists():
            return
        self._invalidate_after("filter")
        layers, proposals = (
            MemmapImageStore(self.directory / "drops" / name) for name in ("layers", "proposals")
        )
        splits = DatasetSplits(proposals, self.splits.pairs, self.splits.roads, self.splits.validation_roads)
        trainer = FilterTrainer(
            self.context, Filter(**settings.model_dump(exclude={"pair_count"})), splits, seed
        )
        trainer.fit(directory)
        style_seeds = fit_styles(proposals, trainer.classify_images)
        with atomic_path(directory / "styles.json") as temporary_path:
            temporary_path.write_text(json.dumps(style_seeds))
        synthesizer = self._create_synthesizer(self.splits.roads, layers, style_seeds)
        with atomic_path(directory / "pairs") as temporary_path:
            entries = iterate_selected_pairs(synthesizer, trainer.classify_images, settings.pair_count, seed)
            pairs = MemmapImageStore.write(temporary_path, entries)
            write_contact_sheet(directory / "contact_sheet.png", proposals, pairs)

    def run_removal_stage(self) -> None:
        base, generated = load_weights(self._base_path), MemmapImageStore(self.directory / "filter" / "pairs")
        description = (
            f"adapt on {len(self._wet_recordings)} wet and {len(self._dry_recordings)} dry recordings"
        )
        lineage = base.lineage.add_run(description, self._has_research_data)
        (self.directory / REPORT_NAME).unlink(missing_ok=True)  # it would describe another model
        self._train_and_export(
            self.recipe.removal, generated, base, lineage, "removal", self.directory / MODEL_NAME
        )

    def compare_with_base(self) -> Comparison:
        """Score the base model and the new one on held-out frames, and write the report."""
        (_, wet_frames), (_, dry_frames) = self._wet_splits, self._held_out_dry_splits
        layers = self._write_layers(
            wet_frames, self.directory / "filter" / "held_out_layers", MAX_HELD_OUT_LAYER_COUNT
        )
        style_seeds = json.loads((self.directory / "filter" / "styles.json").read_bytes())
        synthesizer = self._create_synthesizer(dry_frames, layers, style_seeds)
        model_paths = self._base_path.with_name(MODEL_NAME), self.directory / MODEL_NAME
        comparison = compare_models(model_paths, wet_frames, dry_frames, synthesizer)
        lineage = load_weights(self.directory).lineage
        write_report(
            self.directory / REPORT_NAME, comparison, lineage, self.directory / "filter" / "contact_sheet.png"
        )
        return comparison

    @cached_property
    def splits(self) -> DatasetSplits:
        return open_splits(self.directory / "data", self.recipe.data.validation, self.recipe.seed)

    @cached_property
    def _wet_splits(self) -> tuple[MemmapImageStore, MemmapImageStore]:
        """The wet frames for training, and those held out."""
        return self._split_drives(
            MemmapImageStore(self.directory / "data" / "wet"), self.recipe.data.validation
        )

    @cached_property
    def _held_out_dry_splits(self) -> tuple[MemmapImageStore, MemmapImageStore]:
        """The dry frames for calibration, and those for the report. A single frame goes to the report."""
        calibration, test = self._split_drives(self.splits.validation_roads, TEST_FRACTION)
        return (calibration, test) if test else (test, calibration)

    def _split_drives(
        self, frames: MemmapImageStore, fraction: float
    ) -> tuple[MemmapImageStore, MemmapImageStore]:
        mask = select_held_out_drives(frames, fraction, self.recipe.seed)
        return frames.select(~mask), frames.select(mask)

    def _write_layers(
        self, wet_frames: MemmapImageStore, directory: Path, max_count: int
    ) -> MemmapImageStore:
        methods = [name for name, weight in self.recipe.drops.methods if weight]
        generator = load_weights(self._base_path).generator.to(self.context.fabric.device)
        return MemmapImageStore.write(directory, iterate_layers(wet_frames, generator, methods, max_count))

    def _create_synthesizer(
        self, dry_frames: MemmapImageStore, layers: MemmapImageStore, style_seeds: Sequence[int] = ()
    ) -> PairSynthesizer:
        size = self.recipe.filter.crop
        return PairSynthesizer(dry_frames, layers, self.recipe.drops.methods.model_dump(), size, style_seeds)

    def _train_and_export(
        self,
        settings: Removal,
        generated: MemmapImageStore | None,
        initial: Weights | None,
        lineage: Lineage,
        stage: str,
        model_path: Path,
    ) -> None:
        recipe, splits = self.recipe, self.splits
        trainer = train_removal(
            self.context, settings, splits, generated, recipe.seed, self.directory / stage, initial, lineage
        )
        if initial:
            interpolate_weights(trainer.generator.ema, initial.generator, recipe.interpolation)
        dry_frames = DryFrames(
            splits.roads, self._held_out_dry_splits[0], recipe.dry_share, recipe.seed, is_camera_specific=True
        )
        export_removal(trainer, model_path, dry_frames, recipe.int8)

    def _invalidate_after(self, stage: str) -> None:
        invalidate_outputs(self.directory, [*_FINAL_OUTPUTS, *STAGES[STAGES.index(stage) + 1 :]])

    def _claim_directory(self, init: str | None, recipe_source: dict[str, str]) -> IO[str]:
        inputs = [hash_recordings(paths) for paths in (self._wet_recordings, self._dry_recordings)]
        settings = _flatten_recipe(
            self.recipe, {INPUTS_KEY: inputs, TOPICS_KEY: self._topics, INIT_KEY: init}
        )
        export_settings = self.recipe.model_dump(include={"dry_share", "interpolation"})
        record = RunRecord(settings, export_settings, recipe_source)
        previous = read_upgraded_record(AdaptRecipe, self.directory, STAGES, _flatten_recipe)
        return claim_run_directory(self.directory, record, previous)


def _flatten_recipe(recipe: AdaptRecipe, arguments: FlatSettings) -> dict[str, FlatSettings]:
    """For each stage, the settings that its content depends on."""
    values = recipe.model_dump(mode="json")
    shared = {"seed": recipe.seed} | {key: arguments.get(key) for key in (INPUTS_KEY, TOPICS_KEY, INIT_KEY)}
    shared |= flatten_settings("data", values["data"])
    settings = {stage: shared | flatten_settings(stage, values[stage]) for stage in STAGES}
    settings["drops"]["filter.crop"] = recipe.filter.crop
    for key in () if shared[INIT_KEY] else ("generator", "batch", "crop"):
        settings["base"] |= flatten_settings(f"removal.{key}", values["removal"][key])
    return settings
