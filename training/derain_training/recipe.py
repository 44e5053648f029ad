"""Recipes: every setting of a training run, as validated YAML (docs/training.md)."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

import yaml
from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    model_validator,
)

from derain_ros.utils.errors import DerainError
from derain_training.run_directory import RECORD_NAME, FlatSettings, RunRecord, nest_settings, read_record

BUNDLED = Path(__file__).with_name("recipes")
DEFAULT_DRY_SHARE = 0.995
_UNRECORDED_KEYS = ("dry_share", "int8")  # every version has them, but its `run.json` may not

UnitInterval = Annotated[float, Field(ge=0, le=1)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Architecture(Section):
    kind: Literal["gated", "fill", "unet_256"] = "gated"
    widths: tuple[PositiveInt, ...] = (32, 64, 96, 128)  # of each level; for unet_256, of the first only
    blocks: tuple[NonNegativeInt, ...] = (1, 1, 1, 2)  # residual blocks at each level; not for unet_256

    @property
    def multiple(self) -> int:
        return 256 if self.kind == "unet_256" else 2 ** (len(self.widths) + 1)

    @model_validator(mode="after")
    def _check_levels(self) -> "Architecture":
        if not self.widths or (self.kind != "unet_256" and len(self.widths) != len(self.blocks)):
            raise ValueError("widths and blocks need one entry for each level")
        if self.kind == "fill" and len(self.widths) < 3:
            raise ValueError("a fill generator needs at least 3 levels")
        return self


class Losses(Section):
    l1: NonNegativeFloat = 0.0
    rmse: NonNegativeFloat = 0.0
    mask: NonNegativeFloat = 0.0  # cross-entropy of the rain mask
    presence: NonNegativeFloat = 0.0  # cross-entropy of "there is rain nearby"
    lights: NonNegativeFloat = 0.0  # error on the bright spots of dark crops
    signals: NonNegativeFloat = 0.0  # error on saturated red, amber and green
    chroma: NonNegativeFloat = 0.0  # error in color, apart from luma
    preservation: NonNegativeFloat = 0.0  # error on the pixels that rain did not change
    erasure: NonNegativeFloat = 0.0  # scene contrast that the input has and the output has lost
    invention: NonNegativeFloat = 0.0  # pixel-scale detail that the output has and the input does not
    water: NonNegativeFloat = 0.0  # cross-entropy of the opacity of water
    blocked: NonNegativeFloat = 0.0  # cross-entropy of "mud or a cover hides this block"
    downscaled: NonNegativeFloat = 0.0  # all other terms but `adversarial` again, on the halved crop
    adversarial: NonNegativeFloat = 0.0
    adversarial_from: UnitInterval = 0.0  # the fraction of training after which the discriminator is enabled


class Mix(Section):
    """Relative weights of the sources of training crops."""

    real: NonNegativeFloat = 0.0
    generated: NonNegativeFloat = 0.0
    transplanted: NonNegativeFloat = 0.0
    rendered: NonNegativeFloat = 0.0
    streaks: NonNegativeFloat = 0.0
    dry: NonNegativeFloat = 0.0
    mined: NonNegativeFloat = 0.0

    @model_validator(mode="after")
    def _check_weights(self) -> "Mix":
        if not any(self.model_dump().values()):
            raise ValueError("at least one source needs a weight")
        return self


class Schedule(Section):
    steps: PositiveInt | None = None
    epochs: PositiveInt | None = None
    batch: Annotated[int, Field(ge=2)] = 8  # for each process
    crop: Annotated[int, Field(ge=32)] = 192
    resize: PositiveInt | None = None  # scale full images to this square before cropping
    optimiser: Literal["adam", "muon", "rmsprop"] = "adam"
    learning_rate: PositiveFloat = 2e-4
    warmup: NonNegativeInt = 0  # steps
    decay_from: UnitInterval = 0.5  # the fraction of training after which the rate falls linearly to 0
    checkpoint_every: PositiveInt = 1000  # steps
    reuse: Annotated[int, Field(ge=1, le=16)] = 1  # steps that each batch serves

    def count_steps(self, sample_count: int, process_count: int) -> int:
        return self.steps or (self.epochs or 1) * -(-sample_count // (self.batch * process_count))

    @model_validator(mode="after")
    def _check_schedule(self) -> "Schedule":
        if (self.steps is None) == (self.epochs is None):
            raise ValueError("give either steps or epochs")
        if self.resize and self.resize < self.crop:
            raise ValueError("resize must be at least as large as crop")
        return self


class Translation(Schedule):
    """A pix2pix run."""

    generator: Architecture = Architecture()
    discriminator_width: PositiveInt = 64
    losses: Losses = Losses(l1=100, adversarial=1)
    average: Annotated[float, Field(ge=0, lt=1)] = 0.0  # decay of the EMA of the weights
    mix: Mix | None = None  # without one, each epoch goes through the pairs once
    compile: bool = False  # on a GPU, fuse the generator's kernels with torch.compile first

    def check_crop(self, generator: Architecture) -> None:
        multiple = generator.multiple * (2 if self.losses.downscaled else 1)
        if self.crop % multiple:
            raise ValueError(f"crop must be a multiple of {multiple} for this generator")

    @model_validator(mode="after")
    def _check_translation(self) -> "Translation":
        self.check_crop(self.generator)
        if not (self.losses.l1 or self.losses.rmse):
            raise ValueError("losses needs a weight for l1 or rmse")
        return self


class Drops(Translation):
    guided: bool = False  # a mask, as a fourth input, says where the drops go
    pictures: PositiveInt | None = None  # the number of pairs to generate; by default, one for each dry frame

    @model_validator(mode="after")
    def _check_drops(self) -> "Drops":
        if self.mix and self.mix != Mix(real=self.mix.real or 1):
            raise ValueError("stage 1 learns from real pairs only, so its mix can only have `real`")
        return self


class Filter(Schedule):
    width: PositiveInt = 32
    keep_above: UnitInterval = 0.5  # the classifier's probability of rain


class Removal(Translation):
    hold_out: bool = True  # false trains on the validation pairs too
    mine_every: PositiveInt = 1000  # steps between searches for the false alarms that `mix.mined` samples
    large: Architecture | None = None  # a second generator, trained on the same batches
    large_every: PositiveInt = 1  # the second generator trains on one step in this many

    @model_validator(mode="after")
    def _check_removal(self) -> "Removal":
        self.check_crop(self.large or self.generator)
        return self


class Data(Section):
    validation: Annotated[float, Field(ge=0, le=0.5)] = 0.1  # the fraction of scenes that is held out
    keep_veil: bool = False  # retain the brightening that all wet images of a directory share
    keep_bias: UnitInterval = 0.0  # retain a directory's median exposure ratio if it is within this of 1
    longest_side: PositiveInt = 1280  # larger images are scaled down to this
    dry_half: Literal["left", "right"] | None = None  # of side-by-side pairs; None is "right", and is checked
    check_pairs: bool = (
        True  # reject a directory whose pairs are unrelated images, or have wet and dry swapped
    )


class Recipe(Section):
    seed: NonNegativeInt = 0
    data: Data = Data()
    drops: Drops
    filter: Filter
    removal: Removal
    dry_share: UnitInterval = DEFAULT_DRY_SHARE  # the fraction of held-out dry frames to leave unchanged
    int8: bool = False  # also export a calibrated INT8 model


Schema = TypeVar("Schema", bound=Section)


def load_recipe(name: str, overrides: Sequence[str] | None = None) -> Recipe:
    """Read a bundled recipe or a YAML file, with `section.key=value` overrides."""
    return parse_recipe(Recipe, read_settings(_find_bundled(name) or Path(name)), overrides, name)


def load_run_recipe(
    name: str, overrides: Sequence[str] | None, run_directory: Path
) -> tuple[Recipe, dict[str, str]]:
    """Like `load_recipe`, but a run that began with another version of a bundled recipe keeps its settings.

    Also returns the identity of the recipe, for `RunRecord.recipe`.
    """
    if not (path := _find_bundled(name)):
        return load_recipe(name, overrides), {"name": Path(name).name, "digest": ""}
    settings, source = read_run_settings(path, run_directory, ("data", "drops", "filter", "removal"))
    return parse_recipe(Recipe, settings, overrides, name), source


def read_run_settings(
    bundled_path: Path, run_directory: Path, stages: Sequence[str]
) -> tuple[dict[str, Any], dict[str, str]]:
    """Return the settings and the identity of a bundled recipe, in the version that the run began with.

    A record whose stages differ from `stages` belongs to another command, and is ignored.
    """
    name, settings, record = bundled_path.stem, read_settings(bundled_path), read_record(run_directory)
    source = {"name": name, "digest": hashlib.sha256(bundled_path.read_bytes()).hexdigest()}
    is_same_command = record and record.settings.keys() == set(stages)
    if record and is_same_command and record.recipe != source and record.recipe.get("name", name) == name:
        print(f"using the settings in {run_directory / RECORD_NAME}, not those of the bundled recipe {name}")
        # Any other key that the record lacks is newer than the run, and gets the schema's default.
        unrecorded = {key: settings[key] for key in _UNRECORDED_KEYS if key in settings}
        return unrecorded | record.export | _merge_stored_settings(record), {"name": name}
    return settings, source


def parse_stored_recipe(schema: type[Schema], record: RunRecord, run_directory: Path) -> Schema:
    """Keys that were added to `schema` after `record` was written get their default values."""
    return parse_recipe(schema, _merge_stored_settings(record), None, str(run_directory / RECORD_NAME))


def read_upgraded_record(
    schema: type[Schema],
    run_directory: Path,
    stages: Sequence[str],
    flatten: Callable[[Schema, FlatSettings], dict[str, FlatSettings]],
) -> RunRecord | None:
    """Read the run's record, with the default value for each key that `schema` has gained since.

    `flatten` gives each stage's settings from a recipe and the command's arguments. The record of another
    command, whose stages differ from `stages`, is returned unchanged.
    """
    record = read_record(run_directory)
    if not record or record.settings.keys() != set(stages):
        return record
    return RunRecord(flatten(parse_stored_recipe(schema, record, run_directory), record.settings["removal"]))


def read_settings(path: Path, template_path: Path | None = None) -> dict[str, Any]:
    """Errors suggest `template_path`, or by default the bundled recipes of `pipeline`."""
    hint = f"start from {template_path or BUNDLED / 'shipped.yaml'}"
    try:
        with _translate_errors(str(path)):
            settings = yaml.safe_load(path.read_bytes())
    except OSError as error:
        hint = hint if template_path else f"the bundled recipes are {', '.join(_list_bundled())}"
        raise DerainError(f"cannot read the recipe {path}: {error.strerror}; {hint}") from error
    if not isinstance(settings, dict):
        raise DerainError(f"the recipe {path} is not a YAML mapping; {hint}")
    return settings


def parse_recipe(
    schema: type[Schema], settings: dict[str, Any], overrides: Sequence[str] | None, name: str
) -> Schema:
    """Apply `overrides` to `settings` in place, and validate them. Errors cite `name`."""
    with _translate_errors(name):
        for override in overrides or []:
            _apply_override(settings, override)
        return schema.model_validate(settings)


def _list_bundled() -> list[str]:
    return sorted(path.stem for path in BUNDLED.glob("*.yaml"))


def _find_bundled(name: str) -> Path | None:
    return BUNDLED / f"{name}.yaml" if name in _list_bundled() else None


def _merge_stored_settings(record: RunRecord) -> dict[str, Any]:
    return nest_settings({key: value for stage in record.settings.values() for key, value in stage.items()})


@contextmanager
def _translate_errors(name: str) -> Iterator[None]:
    try:
        yield
    except (yaml.YAMLError, ValueError) as error:
        if not isinstance(error, ValidationError):
            raise DerainError(
                f"the recipe {name} is not valid YAML: {' '.join(str(error).split())}"
            ) from error
        messages = []
        for item in error.errors():
            reason = "unknown key" if item["type"] == "extra_forbidden" else item["msg"]
            messages.append(f"{'.'.join(map(str, item['loc']))}: {reason}")
        raise DerainError(f"in the recipe {name}, {'; '.join(messages)}") from error


def _apply_override(settings: dict[str, Any], override: str) -> None:
    path, separator, text = override.partition("=")
    if not separator:
        raise DerainError(f"cannot parse the override {override!r}; write it like removal.steps=5000")
    *section_names, key = path.split(".")
    for name in section_names:
        if not isinstance(settings.get(name), dict):
            settings[name] = {}
        settings = settings[name]
    settings[key] = yaml.safe_load(text)
    if key in ("steps", "epochs") and settings[key] is not None:  # one length replaces the other
        settings.pop("epochs" if key == "steps" else "steps", None)
