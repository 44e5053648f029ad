"""A training run's directory: its lock, its `run.json`, and the invalidation of its outputs."""

import fcntl
import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from itertools import count
from pathlib import Path
from typing import IO, Any

from derain_ros.utils.atomic import atomic_path
from derain_ros.utils.errors import DerainError

RECORD_NAME = "run.json"
RECORD_FORMAT = 1
MODEL_NAME = "generator.onnx"
INPUTS_KEY, INIT_KEY, TOPICS_KEY = "set of pictures", "--init", "--topics"
_KEY_DESCRIPTIONS = {INPUTS_KEY: "set of input files"}
_RESULT_INDEPENDENT_KEYS = (".checkpoint_every", ".compile")

FlatSettings = dict[str, Any]  # by dotted key


@dataclass(frozen=True)
class RunRecord:
    """The content of `run.json`."""

    settings: dict[str, FlatSettings]  # for each stage's directory, the settings that its content depends on
    export: FlatSettings = field(default_factory=dict)
    recipe: dict[str, str] = field(default_factory=dict)  # the bundled recipe's `name` and `digest`


def read_record(run_directory: Path) -> RunRecord | None:
    path = run_directory / RECORD_NAME
    if not path.exists():
        return None
    try:
        content = json.loads(path.read_bytes())
        if (version := content["format"]) != RECORD_FORMAT:
            raise DerainError(f"{path} has format {version}, not {RECORD_FORMAT}; upgrade derain_training")
        settings = {stage: dict(values) for stage, values in content["settings"].items()}
        return RunRecord(settings, dict(content.get("export", {})), dict(content.get("recipe", {})))
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise DerainError(f"{path} is corrupt; restore it from a backup, or choose another -o") from error


def claim_run_directory(run_directory: Path, record: RunRecord, previous: RunRecord | None) -> IO[str]:
    """Write `record`, unless the directory holds other files, or work that used other settings.

    Returns a lock file: no other process can claim the directory while it is open.
    """
    if previous:
        _check_settings(run_directory, previous, record)
    elif run_directory.exists() and any(not path.name.startswith(".") for path in run_directory.iterdir()):
        raise DerainError(f"{run_directory} holds other files and is not a training run; choose another -o")
    run_directory.mkdir(parents=True, exist_ok=True)
    lock_file = (run_directory / ".lock").open("w")
    try:
        fcntl.lockf(lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError) as error:
        lock_file.close()
        raise DerainError(
            f"another process is training in {run_directory}; use torchrun for several processes"
        ) from error
    with atomic_path(run_directory / RECORD_NAME) as temporary_path:
        temporary_path.write_text(json.dumps({"format": RECORD_FORMAT} | asdict(record), indent=1))
    return lock_file


def invalidate_outputs(run_directory: Path, patterns: Sequence[str]) -> None:
    """Move the entries that match `patterns` to `superseded/N/`, so that they are computed again."""
    paths = [path for pattern in patterns for path in sorted(run_directory.glob(pattern))]
    if not paths:
        return
    candidates = (run_directory / "superseded" / str(index) for index in count(1))
    archive_directory = next(path for path in candidates if not path.exists())
    for path in paths:
        target = archive_directory / path.relative_to(run_directory)
        target.parent.mkdir(parents=True, exist_ok=True)
        path.rename(target)
    print(f"moved the outputs of later stages to {archive_directory}, because their inputs are being redone")


def flatten_settings(key: str, value: Any) -> FlatSettings:
    """Flatten nested settings, omitting those that cannot change the result."""
    if not isinstance(value, dict):
        return {} if key.endswith(_RESULT_INDEPENDENT_KEYS) else {key: value}
    return {
        path: leaf for name in value for path, leaf in flatten_settings(f"{key}.{name}", value[name]).items()
    }


def nest_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """The inverse of `flatten_settings`, without the keys that are not part of a recipe."""
    nested: dict[str, Any] = {}
    for path in settings.keys() - {INPUTS_KEY, INIT_KEY, TOPICS_KEY}:
        *section_names, key = path.split(".")
        section = nested
        for name in section_names:
            section = section.setdefault(name, {})
        section[key] = settings[path]
    return nested


def _check_settings(run_directory: Path, previous: RunRecord, current: RunRecord) -> None:
    if previous.settings.keys() != current.settings.keys():
        raise DerainError(f"{run_directory} is a run of another derain-train command; choose another -o")
    for stage, before in previous.settings.items():
        after = current.settings[stage]
        changed_keys = [key for key in before | after if before.get(key) != after.get(key)]
        if changed_keys and (run_directory / stage).exists():
            key = changed_keys[0]
            values = "" if key == INPUTS_KEY else f" ({before.get(key)}, not {after.get(key)})"
            raise DerainError(
                f"{run_directory / stage} was made with another {_KEY_DESCRIPTIONS.get(key, key)}{values}; "
                "restore it, remove that directory, or choose another -o"
            )
