"""A rosbag2 directory: which of its files are storage, and its metadata.yaml."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from typing import Any

import yaml

from derain_ros.utils.errors import DerainError

METADATA_FILE, METADATA_KEY = "metadata.yaml", "rosbag2_bagfile_information"
JOURNAL_SUFFIXES = ("-wal", "-journal")
_STORAGE_NAME = re.compile(r"[^.].*\.(db3|mcap)(\.zstd)?", re.IGNORECASE | re.DOTALL)
_TRANSIENT_NAME = re.compile(r".*\.db3-(wal|shm|journal)|\.partial-.*", re.IGNORECASE | re.DOTALL)


@dataclass
class BagFiles:
    storage_files: list[Path]
    metadata: dict[str, Any] = field(default_factory=dict)  # empty without a usable metadata.yaml
    sidecar_files: list[Path] = field(default_factory=list)  # files and directories, such as a calibration
    warnings: list[str] = field(default_factory=list)


def list_bag_files(path: Path) -> BagFiles:
    """Classify the files of a bag directory. Any other `path` is a bag of one storage file."""
    if not path.is_dir():
        return BagFiles([path])
    files = BagFiles([])
    candidates: dict[str, Path] = {}
    for entry in sorted(path.iterdir()):
        if _STORAGE_NAME.fullmatch(entry.name) and not entry.is_dir():
            # The plain file sorts first. Beside it, a compressed one is what a killed recorder left of it.
            candidates.setdefault(entry.name.removesuffix(".zstd"), entry)
        elif entry.name != METADATA_FILE and not _TRANSIENT_NAME.fullmatch(entry.name):
            files.sidecar_files.append(entry)

    names = None
    if os.path.lexists(path / METADATA_FILE):
        with suppress(yaml.YAMLError, KeyError, TypeError, ValueError):
            # Every scalar stays text: rosbag2 does not quote custom data such as 007 or 2027-01-07.
            metadata = yaml.load((path / METADATA_FILE).read_bytes(), yaml.BaseLoader)[METADATA_KEY]
            names = [PurePath(name).name.removesuffix(".zstd") for name in metadata["relative_file_paths"]]
            files.metadata = metadata
        if not names:
            files.warnings.append(f"{METADATA_FILE} is truncated or corrupt, and was ignored")
    if not names:
        split_name = re.compile(rf"{re.escape(path.name)}_\d+\.\w+")
        names = list(filter(split_name.fullmatch, candidates)) or list(candidates)
        names.sort(key=lambda name: [int(number) for number in re.findall(r"\d+", name)])
    if not names:
        raise DerainError("the bag directory has no .db3 or .mcap file")
    for name in dict.fromkeys(names):
        if name not in candidates:
            raise DerainError(
                f"{name}, which {METADATA_FILE} lists, is missing; restore it, or run `ros2 bag reindex`"
            )
        files.storage_files.append(candidates.pop(name))
    files.warnings += [
        f"{entry.name} is not one of the bag's storage files, and was neither read nor copied"
        for entry in candidates.values()
    ]
    return files
