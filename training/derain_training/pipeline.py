"""The three stages of `derain-train pipeline`. Results that exist in the run directory are reused."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from derain_ros.model import LINEAGE_KEY
from derain_ros.utils.atomic import atomic_path
from derain_ros.utils.errors import DerainError
from derain_training.calibrate import DryFrames
from derain_training.data.prepare import DatasetSplits, find_inputs, open_splits, prepare_data
from derain_training.data.store import MemmapImageStore
from derain_training.lineage import RANDOM_WEIGHTS, SHIPPED_WEIGHTS, Lineage
from derain_training.recipe import Recipe, read_upgraded_record
from derain_training.removal_stage import adopt_architecture, export_removal, train_removal
from derain_training.run_directory import (
    INIT_KEY,
    INPUTS_KEY,
    MODEL_NAME,
    FlatSettings,
    RunRecord,
    claim_run_directory,
    flatten_settings,
    invalidate_outputs,
)
from derain_training.stages.drops import DropSynthesisTrainer
from derain_training.stages.filter import FilterTrainer, select_kept_pairs
from derain_training.trainer import CHECKPOINT_NAME, TrainingContext
from derain_training.weights import SHIPPED_NAME, Weights, load_checkpoint, load_weights

_STAGE_DIRECTORIES = ("data", "drops", "filter", "removal")


class Run:
    """`recipe_source` identifies the recipe; `has_research_data` is the user's statement on the inputs."""

    def __init__(
        self,
        directory: Path,
        recipe: Recipe,
        pair_directories: Sequence[Path],
        road_directories: Sequence[Path],
        context: TrainingContext,
        init: str | None = None,
        recipe_source: dict[str, str] | None = None,
        has_research_data: bool = False,
    ) -> None:
        self.directory, self.recipe, self.context = directory, recipe, context
        self.pairs, self.roads = find_inputs(pair_directories, road_directories, recipe.data.dry_half)
        self.is_rank_zero = context.fabric.is_global_zero
        self._init, self._has_research_data = init, has_research_data
        self._checkpoint_path = directory / "removal" / CHECKPOINT_NAME
        mix = recipe.removal.mix
        if not self.pairs and not (mix and (mix.rendered or mix.streaks)):
            raise DerainError("without --pairs, removal.mix needs a weight for rendered or streaks")
        if init:
            weights = load_weights(self._checkpoint_path) if self._checkpoint_path.exists() else self._initial
            assert weights
            removal = adopt_architecture(recipe.removal, weights.architecture)
            self.recipe = recipe.model_copy(update={"removal": removal})
        if self.is_rank_zero:
            self._lock_file = self._claim_directory(recipe_source or {})

    @cached_property
    def splits(self) -> DatasetSplits:
        if self.is_rank_zero and not (self.directory / "data").exists():
            with atomic_path(self.directory / "data") as temporary_path:
                prepare_data(self.pairs, self.roads, self.recipe.data, temporary_path)
        self.context.fabric.barrier()
        return open_splits(self.directory / "data", self.recipe.data.validation, self.recipe.seed)

    def open_generated_pairs(self) -> MemmapImageStore:
        if not (self.directory / "drops" / "pairs").exists():
            raise DerainError(f"{self.directory} has no generated pairs yet; run --stage drops first")
        return MemmapImageStore(self.directory / "drops" / "pairs")

    def run_all_stages(self) -> None:
        if self._uses_generated_pairs:
            self.run_drops_stage()
            self.run_filter_stage()
        self.run_removal_stage()

    def run_drops_stage(self) -> None:
        if not self.pairs:
            raise DerainError("stages 1 and 2 learn from real pairs; give --pairs")
        trainer = DropSynthesisTrainer(self.context, self.recipe.drops, self.splits, self.recipe.seed)
        is_pending = self._begin_stage("drops", "pairs", "filter/kept.json")
        trainer.fit(self.directory / "drops")
        if is_pending:
            trainer.write_pairs(self.directory / "drops" / "pairs")
        self.context.fabric.barrier()

    def run_filter_stage(self) -> None:
        generated = self.open_generated_pairs()
        trainer = FilterTrainer(self.context, self.recipe.filter, self.splits, self.recipe.seed)
        is_pending = self._begin_stage("filter", "kept.json")
        trainer.fit(self.directory / "filter")
        if is_pending:
            trainer.filter_generated_pairs(generated, self.directory / "filter")
        self.context.fabric.barrier()

    def run_removal_stage(self) -> None:
        recipe, splits, kept = self.recipe, self.splits, None
        if (self.directory / "filter" / "kept.json").exists():
            kept = select_kept_pairs(self.open_generated_pairs(), self.directory / "filter")
        elif self.is_rank_zero and self._uses_generated_pairs:
            print("removal: stages 1 and 2 have not run, so there are no generated pairs to train on")
        initial = None if self._checkpoint_path.exists() else self._initial
        directory, lineage = self.directory / "removal", self._derive_lineage()
        trainer = train_removal(
            self.context, recipe.removal, splits, kept, recipe.seed, directory, initial, lineage
        )
        if self.is_rank_zero:
            dry_frames = DryFrames(splits.roads, splits.validation_roads, recipe.dry_share, recipe.seed)
            export_removal(trainer, self.directory / MODEL_NAME, dry_frames, recipe.int8)

    @property
    def _uses_generated_pairs(self) -> bool:
        mix = self.recipe.removal.mix
        return bool(self.pairs) and (mix is None or mix.generated > 0)

    @cached_property
    def _initial(self) -> Weights | None:
        return load_weights(self._init) if self._init else None

    def _begin_stage(self, stage: str, output_name: str, *dependents: str) -> bool:
        """Return whether this process must write the stage's output; if so, invalidate what depends on it."""
        directory = self.directory / stage
        is_complete = (directory / CHECKPOINT_NAME).exists() and (directory / output_name).exists()
        is_pending = self.is_rank_zero and not is_complete
        if is_pending:
            removal_outputs = ["generator*", "removal"] if self._uses_generated_pairs else []
            invalidate_outputs(self.directory, [*removal_outputs, *dependents, f"{stage}/{output_name}"])
        self.context.fabric.barrier()
        return is_pending

    def _derive_lineage(self) -> Lineage:
        parent = RANDOM_WEIGHTS
        if self._checkpoint_path.exists():
            if LINEAGE_KEY in (state := load_checkpoint(self._checkpoint_path)):
                stored = Lineage.from_metadata(state)
                return replace(stored, has_research_data=self._has_research_data or stored.has_research_data)
            if self._init:  # the file that it names may have changed since the run started
                parent = SHIPPED_WEIGHTS if self._init == SHIPPED_NAME else Lineage.from_metadata({})
        elif self._initial:
            parent = self._initial.lineage
        description = f"pipeline on {sum(map(len, self.pairs))} real pairs and {len(self.roads)} dry frames"
        return parent.add_run(description, self._has_research_data)

    def _claim_directory(self, recipe_source: dict[str, str]) -> object:
        pair_paths = [path for group in self.pairs for pair in group for path in (pair.rain, pair.clean)]
        listing = ascii([(path.name, path.stat().st_size) for path in pair_paths + self.roads])
        arguments = {INPUTS_KEY: hashlib.sha256(listing.encode()).hexdigest(), INIT_KEY: self._init}
        record = RunRecord(
            _flatten_recipe(self.recipe, arguments), {"dry_share": self.recipe.dry_share}, recipe_source
        )
        previous = read_upgraded_record(Recipe, self.directory, _STAGE_DIRECTORIES, _flatten_recipe)
        return claim_run_directory(self.directory, record, previous)


def _flatten_recipe(recipe: Recipe, arguments: FlatSettings) -> dict[str, FlatSettings]:
    values = recipe.model_dump(mode="json")
    shared = {"seed": recipe.seed, INPUTS_KEY: arguments.get(INPUTS_KEY)} | flatten_settings(
        "data", values["data"]
    )
    settings = {stage: shared | flatten_settings(stage, values[stage]) for stage in _STAGE_DIRECTORIES}
    settings["removal"][INIT_KEY] = arguments.get(INIT_KEY)
    return settings
