"""Decoded images in one memory-mapped file: a crop needs no decoding, and a data set may exceed RAM."""

import json
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from derain_ros.utils.arrays import Pixels
from derain_ros.utils.atomic import atomic_path
from derain_training.data.subsampling import select_evenly

Record = dict[str, Any]  # the metadata of one entry, as JSON


class MemmapImageStore:
    """A list of K×H×W×3 entries: K is 1 for a dry image, 2 for a wet image and its ground truth."""

    def __init__(self, directory: Path, records: list[Record] | None = None) -> None:
        self.directory = directory
        self.records = json.loads((directory / "index.json").read_bytes()) if records is None else records

    @classmethod
    def write(cls, directory: Path, entries: Iterable[tuple[Record, Pixels]]) -> "MemmapImageStore":
        with atomic_path(directory) as temporary:
            temporary.mkdir()
            records = []
            with (temporary / "pixels.bin").open("wb") as file:
                for record, pixels in entries:
                    records.append(record | {"offset": file.tell(), "shape": pixels.shape})
                    file.write(pixels.tobytes())
            (temporary / "index.json").write_text(json.dumps(records))
        return cls(directory)

    def select(self, mask: Iterable[object]) -> "MemmapImageStore":
        return MemmapImageStore(
            self.directory, [record for record, kept in zip(self.records, mask, strict=True) if kept]
        )

    def sample_evenly(self, max_count: int) -> list[Pixels]:
        return [self[index] for index in select_evenly(range(len(self)), max_count)]

    def __len__(self) -> int:
        return len(self.records)

    def __getitem__(self, index: int) -> Pixels:
        record = self.records[index]
        return np.ndarray(record["shape"], np.uint8, self._bytes, record["offset"])

    def __reduce__(self) -> tuple[Any, ...]:
        return MemmapImageStore, (self.directory, self.records)  # a loader process maps the file itself

    @cached_property
    def _bytes(self) -> Pixels:
        return np.memmap(self.directory / "pixels.bin", np.uint8, "r")
