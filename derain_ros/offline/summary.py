"""The result of each job, and the summary of a run."""

import json
import sys
import threading
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tqdm import tqdm

tqdm.set_lock(threading.RLock())  # its default lock starts multiprocessing's resource tracker process


@dataclass
class JobResult:
    """One file's counts and messages. With `show_progress`, counting frames advances a progress bar.

    A job that sets `error` and returns normally keeps its output and is reported as a failure.
    """

    source: str
    show_progress: bool = False
    frame_count: int = 0
    wet_frame_count: int = 0
    undecoded_frame_count: int = 0
    is_written: bool = False
    is_skipped: bool = False
    error: str = ""
    warnings: list[str] = field(default_factory=list)
    _progress_bar: Any = None

    def start_progress(self, total_frame_count: int) -> None:
        """`total_frame_count` is 0 if it is unknown."""
        if self.show_progress:
            self._progress_bar = tqdm(
                total=total_frame_count or None, unit=" frames", leave=False, disable=None
            )

    def count_frame(self, is_wet: bool | None) -> None:
        """`is_wet` is None for a frame that could not be decoded."""
        self.frame_count += is_wet is not None
        self.wet_frame_count += bool(is_wet)
        self.undecoded_frame_count += is_wet is None
        if self._progress_bar is not None:
            self._progress_bar.update()

    def close_progress(self) -> None:
        if self._progress_bar is not None:
            self._progress_bar.close()


@dataclass
class Summary:
    written_count: int = 0
    skipped_count: int = 0
    frame_count: int = 0
    wet_frame_count: int = 0
    undecoded_frame_count: int = 0
    duration_s: float = 0.0
    failures: list[dict[str, str]] = field(default_factory=list)
    ignored_paths: Sequence[Path] = ()

    @classmethod
    def from_results(
        cls, results: Iterable[JobResult], job_count: int, ignored_paths: Sequence[Path]
    ) -> "Summary":
        """Accumulate `results` as they arrive, and print each error and warning on standard error."""
        summary, start = cls(ignored_paths=ignored_paths), time.perf_counter()
        with tqdm(total=job_count, unit=" files", leave=False, disable=job_count == 1 or None) as bar:
            for result in results:
                summary._add_result(result)
                for text in filter(None, [*(result.warnings if result.is_written else ()), result.error]):
                    prefix = "" if result.source in text else f"{result.source}: "
                    tqdm.write(f"derain: {prefix}{text}", file=sys.stderr)
                bar.update()
        summary.duration_s = time.perf_counter() - start
        return summary

    def to_json(self) -> str:
        """The keys are public (docs/files.md), so they do not follow the field names."""
        return json.dumps(
            {
                "files": self.written_count,
                "skipped": self.skipped_count,
                "frames": self.frame_count,
                "wet_frames": self.wet_frame_count,
                "undecoded_frames": self.undecoded_frame_count,
                "seconds": round(self.duration_s, 3),
                "frames_per_second": round(self.frame_count / self.duration_s, 2),
                "failures": self.failures,
                "ignored": [str(path) for path in self.ignored_paths],
            }
        )

    def __str__(self) -> str:
        sentences = [
            f"Wrote {format_count(self.written_count, 'file')} in {self.duration_s:.1f} s: "
            f"{format_count(self.frame_count, 'frame')}, {self.wet_frame_count} wet, "
            f"{self.frame_count / self.duration_s:.1f} fps."
        ]
        if self.undecoded_frame_count:
            sentences.append(f"{format_count(self.undecoded_frame_count, 'frame')} could not be decoded.")
        if self.skipped_count:
            files = format_count(self.skipped_count, "file")
            sentences.append(f"Skipped {files} whose output exists (see --overwrite).")
        if self.failures:
            sentences.append(f"{format_count(len(self.failures), 'file')} failed.")
        return "\n".join([" ".join(sentences), *describe_ignored_paths(self.ignored_paths)])

    def _add_result(self, result: JobResult) -> None:
        if result.error:
            self.failures.append({"file": result.source, "error": result.error})
        self.skipped_count += result.is_skipped
        if result.is_written:
            self.written_count += 1
            self.frame_count += result.frame_count
            self.wet_frame_count += result.wet_frame_count
            self.undecoded_frame_count += result.undecoded_frame_count


def is_wet_frame(is_changed: bool, lens_state: str, mode: str) -> bool:
    """Whether a frame counts in `wet_frames`. In "monitor" mode no frame is changed, so the state decides."""
    return lens_state == "wet" if mode == "monitor" else is_changed


def format_count(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def describe_ignored_paths(paths: Sequence[Path]) -> list[str]:
    """One line for each suffix, which names the first path that has it."""
    paths_by_suffix: dict[str, list[Path]] = {}
    for path in paths:
        paths_by_suffix.setdefault(path.suffix.lower(), []).append(path)
    lines = []
    for suffix, (first_path, *other_paths) in paths_by_suffix.items():
        others = f" and {len(other_paths)} more {f'with {suffix}' if suffix else 'with no suffix'}"
        name = str(first_path).encode(errors="backslashreplace").decode()
        lines.append(f"Skipped {name}{others if other_paths else ''}: not an image, a video or a bag.")
    return lines
