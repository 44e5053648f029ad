"""Maps each input to its output path. Nothing is written here, and no output may modify an input."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from derain_ros.offline.inputs import (
    InputFile,
    InputKind,
    get_input_kind,
    get_kind_by_suffix,
    inspect_input,
    is_bag_directory,
    make_absolute,
    walk_directory,
)
from derain_ros.utils.errors import DerainError

_BAG_KINDS = (InputKind.ROS1_BAG, InputKind.ROS2_BAG)


@dataclass(frozen=True)
class Job:
    source: Path
    target: Path
    kind: InputKind | None  # None if `source` cannot be processed: this job fails, and the others run
    error: str = ""  # the cause, if `kind` is None


@dataclass(frozen=True)
class Plan:
    jobs: list[Job]
    ignored_paths: list[Path]  # found in an input directory, but not an image, a video or a bag


def plan_jobs(inputs: Sequence[str], output: str, compare: bool, overwrite: bool) -> Plan:
    sources, output_path = list(dict.fromkeys(map(make_absolute, inputs))), make_absolute(output)
    names_directory = output.endswith(os.sep)
    if len(sources) == 1:
        kind = get_input_kind(sources[0])
        if kind and not names_directory and _names_single_output(output_path, kind, compare):
            job = Job(sources[0], output_path, kind)
            _check_targets([job])
            if output_path.exists() and not overwrite:
                raise DerainError(
                    f"{output_path} exists; pass --overwrite to replace it, or choose another name"
                )
            return Plan([job], [])
        if not kind and not os.path.isdir(sources[0]):
            raise DerainError(inspect_input(sources[0]).error)
    if output_path.is_file() or (
        not output_path.exists() and get_kind_by_suffix(output_path) and not names_directory
    ):
        raise DerainError(
            f"{output_path} names one file, but the input is a directory or several files; give a directory"
        )

    plan = Plan([], [])
    for source in sources:
        is_tree = os.path.isdir(source) and not get_input_kind(source)
        base = source if is_tree and len(sources) == 1 else source.parent
        for file in walk_directory(source, output_path) if is_tree else [inspect_input(source)]:
            if file.kind or file.error:
                target = _get_target(output_path / file.path.relative_to(base), file, compare)
                plan.jobs.append(Job(file.path, target, file.kind, file.error))
            else:
                plan.ignored_paths.append(file.path)
    if not plan.jobs:
        example = f"; {plan.ignored_paths[0]} has an unsupported type" if plan.ignored_paths else ""
        raise DerainError(f"there are no images, videos or bags in {', '.join(inputs)}{example}")
    _check_targets(plan.jobs)
    return plan


def _names_single_output(output_path: Path, kind: InputKind, compare: bool) -> bool:
    """Whether `-o` names the output of the single input rather than a directory for it."""
    expected_kind = InputKind.VIDEO if compare and kind is not InputKind.IMAGE else kind
    if output_path.is_dir():
        return expected_kind is InputKind.ROS2_BAG and is_bag_directory(output_path)
    if expected_kind is InputKind.ROS2_BAG and get_kind_by_suffix(output_path) in (None, InputKind.ROS1_BAG):
        return True  # a bag directory may have any name
    if output_path.suffix and output_path.suffix.lower() not in expected_kind.value:
        suffixes = " ".join(expected_kind.value)
        raise DerainError(f"cannot write {output_path.name}; end it in {suffixes}, or in / for a directory")
    return bool(output_path.suffix)


def _get_target(mirror_path: Path, file: InputFile, compare: bool) -> Path:
    is_directory = os.path.isdir(file.path)
    if mirror_path.suffix.lower() in (".zstd", ".active") and not is_directory:
        mirror_path = mirror_path.with_suffix("")
    if compare and file.kind in _BAG_KINDS:
        return mirror_path.with_name(f"{mirror_path.name if is_directory else mirror_path.stem}.mp4")
    return mirror_path


def _check_targets(jobs: list[Job]) -> None:
    """Reject a target that is an input, contains one or lies inside one, and two inputs with one target."""
    jobs = [job for job in jobs if job.kind]
    sources = {job.source.resolve() for job in jobs} | {job.source for job in jobs}
    source_ancestors = {parent for source in sources for parent in source.parents}
    sources_by_target: dict[Path, Path] = {}
    for job in jobs:
        target = job.target.resolve()
        if target in source_ancestors or not sources.isdisjoint([target, *target.parents]):
            raise DerainError(f"writing {job.target} would change the input; choose another output")
        if sources_by_target.setdefault(target, job.source) != job.source:
            raise DerainError(
                f"{sources_by_target[target]} and {job.source} would both become {job.target}; "
                "give the directory that contains both, or rename one"
            )
