"""Scans as JSON, CSV and a text table."""

import csv
import io
import json
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from derain_ros.offline.scan.scanner import RecordingScan
from derain_ros.offline.summary import describe_ignored_paths, format_count

COLUMNS = ("file", "camera", "state", "start_s", "end_s", "peak_coverage")
_FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")


def list_intervals(scans: Iterable[RecordingScan]) -> list[dict[str, Any]]:
    """Return one row with the keys in COLUMNS for each interval that is not "clear"."""
    return [
        {
            "file": scan.path,
            "camera": camera,
            "state": interval.state,
            "start_s": round(interval.start_s, 2),
            "end_s": round(interval.end_s, 2),
            "peak_coverage": round(interval.peak_coverage, 4),
        }
        for scan in scans
        for camera, intervals in scan.cameras.items()
        for interval in intervals
        if interval.state != "clear"
    ]


def format_json(scans: Sequence[RecordingScan], ignored_paths: Sequence[Path], elapsed_s: float) -> str:
    recordings = [
        {
            "file": scan.path,
            "cameras": list(scan.cameras),
            "duration_s": round(scan.duration_s, 2),
            "warnings": scan.warnings,
        }
        for scan in scans
        if scan.cameras
    ]
    return json.dumps(
        {
            "intervals": list_intervals(scans),
            "recordings": recordings,
            "sampled_frames": sum(scan.sample_count for scan in scans),
            "seconds": round(elapsed_s, 3),
            "failures": [{"file": scan.path, "error": scan.error} for scan in scans if scan.error],
            "ignored": [str(path) for path in ignored_paths],
        }
    )


def format_csv(scans: Sequence[RecordingScan]) -> str:
    """Text that a spreadsheet would evaluate as a formula gets a leading apostrophe."""
    output = io.StringIO()
    writer = csv.writer(output)
    writer.writerow(COLUMNS)
    for row in list_intervals(scans):
        writer.writerow(
            f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA_PREFIXES) else cell
            for cell in row.values()
        )
    return output.getvalue()


def format_table(scans: Sequence[RecordingScan], ignored_paths: Sequence[Path], elapsed_s: float) -> str:
    rows = [
        (
            escape_unprintable(shorten_path(row["file"])),
            escape_unprintable(row["camera"]),
            row["state"],
            format_time(row["start_s"]),
            format_time(row["end_s"]),
            f"{row['peak_coverage']:.1%}",
        )
        for row in list_intervals(scans)
    ]
    lines = []
    if rows:
        rows.insert(0, ("File", "Camera", "State", "Start", "End", "Peak coverage"))
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = ["  ".join(map("{:{}{}}".format, row, "<<<>>>", widths)) for row in rows]
    lines.append(f"{summarize_scans(scans)} The scan took {elapsed_s:.1f} s.")
    return "\n".join([*lines, *describe_ignored_paths(ignored_paths)])


def summarize_scans(scans: Sequence[RecordingScan]) -> str:
    scanned = [scan for scan in scans if scan.cameras]
    sentences = []
    if scanned:
        interval_count = len(list_intervals(scanned))
        verdict = f"{format_count(interval_count, 'interval')} not clear" if interval_count else "all clear"
        duration = format_time(sum(scan.duration_s for scan in scanned))
        sentences.append(f"{format_count(len(scanned), 'recording')}, {duration} in total: {verdict}.")
    if failure_count := sum(bool(scan.error) for scan in scans):
        sentences.append(f"{format_count(failure_count, 'file')} failed.")
    return " ".join(sentences)


def format_time(seconds: float) -> str:
    """Return M:SS.s, or H:MM:SS.s from one hour."""
    minutes, tenths = divmod(round(seconds * 10), 600)
    hours, minutes = divmod(minutes, 60)
    return f"{hours}:{minutes:02}:{tenths / 10:04.1f}" if hours else f"{minutes}:{tenths / 10:04.1f}"


def shorten_path(path: str) -> str:
    """Return `path` relative to the working directory, if it is below it."""
    return path.removeprefix(os.path.join(os.getcwd(), ""))


def escape_unprintable(text: str) -> str:
    """Escape control characters, and the bytes of a file name that are not UTF-8."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
