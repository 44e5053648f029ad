"""The settings of `derain-train adapt`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from derain_training.recipe import (
    DEFAULT_DRY_SHARE,
    Removal,
    Schedule,
    Section,
    UnitInterval,
    parse_recipe,
    read_run_settings,
    read_settings,
)

DEFAULT_RECIPE = Path(__file__).with_name("default.yaml")
STAGES = ("data", "base", "drops", "filter", "removal")
BASE_MINING_PERIOD_COUNT = 10  # each search runs the generator on every dry frame
MIN_FRAME_COUNT = 3  # distinct frames, wet and dry each: for training, calibration and the report


class FrameSelection(Section):
    validation: Annotated[float, Field(gt=0, le=0.5)]  # the fraction of drives that is held out
    max_dry_frames: Annotated[int, Field(ge=MIN_FRAME_COUNT)]
    max_wet_frames: Annotated[int, Field(ge=MIN_FRAME_COUNT)]


class BaseTraining(Section):
    """Training from random weights on rendered rain. The other settings are those of `removal`."""

    steps: PositiveInt
    learning_rate: PositiveFloat


class Methods(Section):
    """Relative weights of the ways to obtain this camera's drops."""

    video: NonNegativeFloat = 0.0
    pseudo_pairs: NonNegativeFloat = 0.0
    renderer: NonNegativeFloat = 0.0


class DropProposals(Section):
    methods: Methods
    proposal_count: PositiveInt  # generated crops on which the classifier is trained


class PairSelection(Schedule):
    width: PositiveInt  # of the classifier
    pair_count: PositiveInt  # generated pairs that stage 3 trains on


class AdaptRecipe(Section):
    seed: NonNegativeInt = 0
    data: FrameSelection
    base: BaseTraining
    drops: DropProposals
    filter: PairSelection
    removal: Removal
    interpolation: UnitInterval = 1.0  # of the exported weights: 0 is the base model, 1 the fine-tuned one
    dry_share: UnitInterval = DEFAULT_DRY_SHARE
    int8: bool = False

    @property
    def base_removal(self) -> Removal:
        """The settings of training from random weights: rendered drops replace the generated ones."""
        mix = self.removal.mix
        assert mix
        changes = {
            "mix": mix.model_copy(update={"generated": 0.0, "rendered": mix.rendered + mix.generated}),
            "mine_every": max(self.removal.mine_every, -(-self.base.steps // BASE_MINING_PERIOD_COUNT)),
            "epochs": None,
            "large": None,
        }
        return self.removal.model_copy(update=self.base.model_dump() | changes)

    @model_validator(mode="after")
    def _check_sources(self) -> "AdaptRecipe":
        if not (self.removal.mix and self.removal.mix.rendered):
            raise ValueError("removal.mix needs a weight for rendered")
        if not any(self.drops.methods.model_dump().values()):
            raise ValueError("drops.methods needs at least one weight")
        return self


def load_adapt_recipe(path: Path | None, overrides: Sequence[str] | None) -> AdaptRecipe:
    path = path or DEFAULT_RECIPE
    return parse_recipe(AdaptRecipe, read_settings(path, DEFAULT_RECIPE), overrides, str(path))


def load_adapt_run_recipe(
    path: Path | None, overrides: Sequence[str] | None, run_directory: Path
) -> tuple[AdaptRecipe, dict[str, str]]:
    """Like `load_adapt_recipe`, but a run that began with another default recipe keeps its settings.

    Also returns the identity of the recipe, for `RunRecord.recipe`.
    """
    if path:
        return load_adapt_recipe(path, overrides), {"name": path.name, "digest": ""}
    settings, source = read_run_settings(DEFAULT_RECIPE, run_directory, STAGES)
    return parse_recipe(AdaptRecipe, settings, overrides, str(DEFAULT_RECIPE)), source
