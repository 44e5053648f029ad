"""Find the wet and dry pairs in a directory, in the layouts of the common rain data sets."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from derain_ros.imaging.io import find_images, read_rgb
from derain_ros.utils.arrays import Pixels
from derain_ros.utils.errors import DerainError

LAYOUTS = (("rain", "clean"), ("rain", "norain"), ("data", "gt"), ("input", "gt"), ("input", "target"))
MAX_LISTED_ERRORS = 10
_ROLES = "no[_-]?rain|rain|clean|gt"
_ROLE_SUFFIX = re.compile(rf"[ _-]({_ROLES})$")
_ROLE_PREFIX = re.compile(rf"^({_ROLES})(?:[ _-]|(?=\d))")


@dataclass(frozen=True)
class Pair:
    """Two files, or one that holds both images side by side."""

    name: str
    rain: Path
    clean: Path
    is_dry_left: bool = False

    def read(self) -> tuple[Pixels, Pixels]:
        """Return the wet image and the dry one."""
        rain = read_rgb(self.rain)
        if self.rain == self.clean:
            height, half_width = rain.shape[0], rain.shape[1] // 2
            if rain.shape[1] % 2 or half_width < height:
                raise DerainError(
                    f"{self.rain} ({rain.shape[1]}×{height}) is not two images side by side; "
                    "put pairs in rain/ and clean/ directories"
                )
            left, right = rain[:, :half_width].copy(), rain[:, half_width:].copy()
            return (right, left) if self.is_dry_left else (left, right)
        clean = read_rgb(self.clean)
        if rain.shape != clean.shape:
            sizes = [f"{image.shape[1]}×{image.shape[0]}" for image in (rain, clean)]
            raise DerainError(
                f"{self.rain} is {sizes[0]} but {self.clean} is {sizes[1]}; make the sizes equal"
            )
        return rain, clean


def find_pairs(directory: Path | str, dry_half: str | None = None) -> list[Pair]:
    """Return every pair in `directory`, sorted by name. An unpaired image is an error that names it.

    `dry_half` is the side of the dry image in side-by-side files: "left", or by default "right".
    """
    directory = Path(directory)
    if not directory.is_dir():
        raise DerainError(f"{directory} is not a directory; give one that holds rain/ and clean/")
    subdirectories = {path.name.lower(): path for path in directory.iterdir() if path.is_dir()}
    for layout in LAYOUTS:
        if subdirectories.keys() >= set(layout):
            roots = [subdirectories[name] for name in layout]
            pairs = _match_directories(*roots)
            break
    else:
        paths = [path for path in find_images(directory) if path.parent == directory]
        dry_paths = {path for path in paths if _split_role(path.stem)[0] not in (None, "rain")}
        if 0 < len(dry_paths) < len(paths):
            wet_paths = [path for path in paths if path not in dry_paths]
            pairs = _match_names(
                *(_index_by_name(part, directory) for part in (wet_paths, sorted(dry_paths)))
            )
        else:
            pairs = [Pair(path.stem, path, path, dry_half == "left") for path in paths]
    if not pairs:
        layouts = ", ".join(f"{wet}/ and {dry}/" for wet, dry in LAYOUTS)
        raise DerainError(
            f"no pairs in {directory}; it needs images in {layouts}, "
            "images named rain-N and norain-N, or side-by-side images"
        )
    return pairs


def join_errors(errors: list[str]) -> str:
    """Join several messages into one line."""
    omitted_count = len(errors) - MAX_LISTED_ERRORS
    return "; ".join(errors[:MAX_LISTED_ERRORS]) + (
        f"; and {omitted_count} more" if omitted_count > 0 else ""
    )


def _split_role(stem: str, has_prefix: bool = True) -> tuple[str | None, str]:
    """Return the role in a file name, if it has one, and the lowercase name without it."""
    stem = stem.lower()
    match = _ROLE_SUFFIX.search(stem) or (_ROLE_PREFIX.search(stem) if has_prefix else None)
    return (match[1], stem[: match.start()] + stem[match.end() :]) if match else (None, stem)


def _match_directories(*roots: Path) -> list[Pair]:
    """A prefix such as `rain_` is a role only if the names do not match with it."""
    indices = [_index_by_name(find_images(root), root, has_prefixes=False) for root in roots]
    if indices[0].keys() != indices[1].keys():
        indices = [_index_by_name(find_images(root), root) for root in roots]
    return _match_names(*indices)


def _index_by_name(paths: Iterable[Path], root: Path, has_prefixes: bool = True) -> dict[str, Path]:
    index: dict[str, Path] = {}
    for path in paths:
        name = (path.parent.relative_to(root) / _split_role(path.stem, has_prefixes)[1]).as_posix().lower()
        if index.setdefault(name, path) != path:
            raise DerainError(f"{index[name]} and {path} have the same name; remove or rename one of them")
    return index


def _match_names(wet: dict[str, Path], dry: dict[str, Path]) -> list[Pair]:
    if unpaired := sorted(str((wet | dry)[name]) for name in wet.keys() ^ dry.keys()):
        raise DerainError(
            f"no paired image of the same name (add it, or remove the file): {join_errors(unpaired)}"
        )
    return [Pair(name, wet[name], dry[name]) for name in sorted(wet)]
