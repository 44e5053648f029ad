"""Validate, decode, align and split the input directories, once for each run."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypeVar

import cv2
import numpy as np
from tqdm import tqdm

from derain_ros.imaging.io import find_images, read_rgb
from derain_ros.offline.prefetch import map_with_prefetch
from derain_ros.utils.arrays import Floats, Pixels
from derain_ros.utils.errors import DerainError
from derain_training.data.align import align_pair, estimate_exposure_ratio, expose
from derain_training.data.holdout import DriveCounter, select_held_out_drives, select_held_out_scenes
from derain_training.data.pair_checks import SAMPLE_COUNT, check_pairs
from derain_training.data.pairs import Pair, find_pairs, join_errors
from derain_training.data.store import MemmapImageStore, Record
from derain_training.data.subsampling import select_evenly
from derain_training.recipe import Data

MIN_SIDE = 32  # pixels
RATIO_SAMPLE_COUNT = 64  # pairs from which a directory's common brightening is estimated

Item = TypeVar("Item", Pair, Path)


@dataclass(frozen=True)
class DatasetSplits:
    pairs: MemmapImageStore
    validation_pairs: MemmapImageStore
    roads: MemmapImageStore
    validation_roads: MemmapImageStore

    @property
    def all_pairs(self) -> MemmapImageStore:
        return MemmapImageStore(self.pairs.directory, self.pairs.records + self.validation_pairs.records)


def find_inputs(
    pair_directories: Sequence[Path], road_directories: Sequence[Path], dry_half: str | None = None
) -> tuple[list[list[Pair]], list[Path]]:
    road_paths = []
    for directory in road_directories:
        if not (directory.is_dir() and (paths := find_images(directory))):
            raise DerainError(f"no images in {directory}; --roads takes directories of dry frames")
        road_paths += paths
    return [find_pairs(directory, dry_half) for directory in pair_directories], road_paths


def prepare_data(pairs: list[list[Pair]], roads: list[Path], settings: Data, directory: Path) -> None:
    """Write the stores under `directory`. One error names every file that cannot be used."""
    loader = _ImageLoader(settings.longest_side)
    if settings.check_pairs:
        for group in pairs:
            check_pairs(list(loader.load_items(select_evenly(group, SAMPLE_COUNT))), bool(settings.dry_half))

    def iterate_pairs() -> Iterator[tuple[Record, Pixels]]:
        for group in pairs:
            transform = partial(_match_pair, retained_ratio=_estimate_retained_ratio(group, loader, settings))
            for pair, pixels in loader.load_items(group, transform):
                yield {"name": str(pair.rain)}, pixels

    def iterate_roads() -> Iterator[tuple[Record, Pixels]]:
        counter = DriveCounter()
        for path, pixels in loader.load_items(_sort_naturally(roads)):
            yield {"name": str(path), "drive": counter.assign_drive(path, pixels[0])}, pixels

    MemmapImageStore.write(directory / "pairs", iterate_pairs())
    MemmapImageStore.write(directory / "roads", iterate_roads())
    if loader.errors:
        raise DerainError(join_errors(list(dict.fromkeys(loader.errors))))


def open_splits(directory: Path, validation_fraction: float, seed: int) -> DatasetSplits:
    pairs, roads = MemmapImageStore(directory / "pairs"), MemmapImageStore(directory / "roads")
    pair_mask = select_held_out_scenes(pairs, validation_fraction, seed)
    road_mask = select_held_out_drives(roads, validation_fraction, seed)
    return DatasetSplits(
        pairs.select(~pair_mask), pairs.select(pair_mask), roads.select(~road_mask), roads.select(road_mask)
    )


class _ImageLoader:
    """Decodes in parallel, and collects the errors of the items that it skips."""

    def __init__(self, max_side: int) -> None:
        self.errors: list[str] = []
        self._max_side = max_side

    def load_items(
        self, items: Sequence[Item], transform: Callable[[Pixels], Pixels] = np.asarray
    ) -> Iterator[tuple[Item, Pixels]]:
        def load_item(item: Item) -> tuple[Item, Pixels | DerainError]:
            try:
                return item, transform(self._read_item(item))
            except DerainError as error:
                return item, error

        with map_with_prefetch(load_item, items, cv2.getNumberOfCPUs()) as results:
            for item, result in tqdm(results, "reading", len(items), leave=False, disable=None):
                if isinstance(result, DerainError):
                    self.errors.append(str(result))
                else:
                    yield item, result

    def _read_item(self, item: Pair | Path) -> Pixels:
        path, images = (item.rain, item.read()) if isinstance(item, Pair) else (item, (read_rgb(item),))
        height, width = images[0].shape[:2]
        scale = min(1.0, self._max_side / max(height, width))
        if min(height, width) * scale < MIN_SIDE:
            raise DerainError(f"{path} ({width}×{height}) is too small: each side needs {MIN_SIDE} pixels")
        return np.stack(
            [cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA) for image in images]
        )


def _sort_naturally(paths: list[Path]) -> list[Path]:
    """Put frame_2 before frame_10 within each directory, so that consecutive frames are adjacent."""
    order = {directory: index for index, directory in enumerate(dict.fromkeys(path.parent for path in paths))}
    return sorted(
        paths, key=lambda path: (order[path.parent], re.sub(r"\d+", lambda m: m[0].zfill(20), path.name))
    )


def _estimate_retained_ratio(pairs: list[Pair], loader: _ImageLoader, settings: Data) -> Floats:
    """The part of each channel's wet-to-dry exposure ratio that stays in the pairs of one directory."""
    if settings.keep_veil or settings.keep_bias:
        samples = loader.load_items(select_evenly(pairs, RATIO_SAMPLE_COUNT), _estimate_brightening)
        ratios = [ratio for _, ratio in samples] or [np.ones(3)]
        if settings.keep_veil and np.median(ratios) > 1:
            return np.full(3, np.median(ratios))
        if np.abs(np.median(ratios, 0) - 1).max() <= settings.keep_bias:
            return np.median(ratios, 0)
    return np.ones(3)


def _estimate_brightening(pair: Pixels) -> Floats:
    return estimate_exposure_ratio(pair[0], align_pair(*pair))


def _match_pair(pair: Pixels, retained_ratio: Floats) -> Pixels:
    rain, aligned = pair[0], align_pair(*pair)
    return np.stack([rain, expose(aligned, estimate_exposure_ratio(rain, aligned) / retained_ratio)])
