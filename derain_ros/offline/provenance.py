"""Records which options made an output, so that a later run skips it only if it would make the same one.

A record is a JSON file in a hidden directory beside the output. An output made without error with the
default options has no record.
"""

import hashlib
import json
import os
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

from derain_ros.offline.inputs import InputKind
from derain_ros.offline.options import JobOptions
from derain_ros.utils.atomic import atomic_path, hash_file_name

_DIRECTORY_NAME = ".derain"


@dataclass(frozen=True)
class Provenance:
    options: dict[str, Any] = field(default_factory=dict)  # by command-line option; only non-default values
    error: str = ""  # why the output is incomplete

    @classmethod
    def from_options(cls, options: JobOptions, kind: InputKind) -> "Provenance":
        values, defaults = _get_output_options(options, kind), _get_output_options(JobOptions(), kind)
        return cls({name: value for name, value in values.items() if value != defaults[name]})

    @classmethod
    def read(cls, output_path: Path) -> "Provenance":
        record_path = _get_record_path(output_path)
        try:
            record = json.loads(record_path.read_bytes())
            return cls(dict(record["options"]), str(record["error"]))
        except FileNotFoundError:
            return cls()
        except (OSError, ValueError, KeyError, TypeError):
            return cls(error=f"its record {record_path} is unreadable")

    def write(self, output_path: Path) -> None:
        record_path = _get_record_path(output_path)
        if self.options or self.error:
            with atomic_path(record_path) as temporary_path:
                record = {"output": output_path.name, "options": self.options, "error": self.error}
                temporary_path.write_text(json.dumps(record))
        elif record_path.exists():
            record_path.unlink(missing_ok=True)
            with suppress(OSError):  # it holds other records
                record_path.parent.rmdir()

    def list_differences(self, other: "Provenance") -> list[str]:
        names = sorted(self.options.keys() | other.options.keys())
        return [name for name in names if self.options.get(name) != other.options.get(name)]


def _get_output_options(options: JobOptions, kind: InputKind) -> dict[str, Any]:
    """The options that determine the output for this kind of input. The keys are stored."""
    processor, settings = options.processor, options.stream_settings
    values = {
        "--method": processor.method,
        "--model": get_file_digest(processor.model),
        "--precision": processor.precision,
        "--compare": options.compare,
        "--mode": settings.mode,
        "--sensitivity": settings.sensitivity,
        "--ignore-mask-path": get_file_digest(settings.ignore_mask_path),
        "--bit-depth": settings.bit_depth,
    }
    if kind in (InputKind.ROS1_BAG, InputKind.ROS2_BAG):
        topics = sorted({topic.lstrip("/") for topic in options.topics})
        values |= {"--topics": topics, "--replace": options.replace, "--write-mask": options.write_mask}
    return values


def get_file_digest(path: str | None) -> str:
    """Identifies a file by its content, so that it may be moved but not retrained in place."""
    return _compute_digest(path, os.stat(path).st_mtime_ns) if path and os.path.isfile(path) else path or ""


@lru_cache(maxsize=4)
def _compute_digest(path: str, _modification_time: int) -> str:
    return hashlib.sha256(Path(path).read_bytes()).hexdigest()


def _get_record_path(output_path: Path) -> Path:
    return output_path.parent / _DIRECTORY_NAME / f"{hash_file_name(output_path)}.json"
