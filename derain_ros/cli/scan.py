"""List when each camera in images, videos and bags is wet, blocked, dark or frozen. No input is changed."""

import argparse
import sys
import time
from contextlib import ExitStack, closing
from pathlib import Path

from derain_ros.cli.batch_options import (
    add_parallelism_options,
    add_processor_options,
    add_stream_options,
    create_job_options,
)
from derain_ros.utils.errors import DerainError

MAX_INTERVAL_S = 2.0  # a stream restarts after a longer step, and could not confirm a state


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("inputs", nargs="+", metavar="IN", help="videos, bags, images, or directories of them")
    add("--json", action="store_true", help="print JSON instead of a table")
    add("--csv", metavar="FILE", help="also write the intervals as CSV")
    add("--report", metavar="FILE.html", help="also write one HTML page with timelines and thumbnails")
    add(
        "--interval",
        type=float,
        default=1.0,
        metavar="SECONDS",
        help="between sampled frames, 0 to 2 (default: 1)",
    )
    add_processor_options(parser)
    add_stream_options(parser)
    add_parallelism_options(parser)


def run(args: argparse.Namespace) -> int:
    from tqdm import tqdm

    from derain_ros.offline.recordings import find_recordings
    from derain_ros.offline.scan.formats import format_csv, format_json, format_table
    from derain_ros.offline.scan.html_report import format_html
    from derain_ros.offline.scan.scanner import ScanOptions, scan_recordings
    from derain_ros.offline.shutdown import interrupt_on_sigterm
    from derain_ros.utils.atomic import atomic_path

    if not 0 <= args.interval <= MAX_INTERVAL_S:
        raise DerainError(f"--interval is {args.interval}; expected 0 to {MAX_INTERVAL_S:g} seconds")
    outputs = _check_output_paths(args)
    start = time.perf_counter()
    files = find_recordings(args.inputs)
    recordings = [file for file in files if file.kind or file.error]
    ignored_paths = [file.path for file in files if not (file.kind or file.error)]
    process_count = min(args.jobs, len(recordings))
    options = ScanOptions(create_job_options(args, process_count), args.interval, bool(args.report))

    scans = []
    with interrupt_on_sigterm(), ExitStack() as stack:
        # Entered first, so that an unwritable directory fails before a long scan and not after it.
        temporary_paths = {option: stack.enter_context(atomic_path(path)) for option, path in outputs.items()}
        results = stack.enter_context(
            closing(scan_recordings(recordings, options, process_count, args.scheduler))
        )
        for scan in tqdm(results, total=len(recordings), unit=" files", leave=False, disable=None):
            scans.append(scan)
            for text in filter(None, [*scan.warnings, scan.error]):
                prefix = "" if scan.path in text else f"{scan.path}: "
                tqdm.write(f"derain: {prefix}{text}", file=sys.stderr)
        scans.sort(key=lambda scan: scan.path)
        for option, path in temporary_paths.items():
            text = format_csv(scans) if option == "--csv" else format_html(scans)
            path.write_bytes(text.encode(errors="backslashreplace"))
    print((format_json if args.json else format_table)(scans, ignored_paths, time.perf_counter() - start))
    return 1 if any(scan.error for scan in scans) else 0


def _check_output_paths(args: argparse.Namespace) -> dict[str, Path]:
    """`--csv *.mp4` must not replace the first video."""
    from derain_ros.offline.inputs import get_input_kind

    names = {"--csv": args.csv, "--report": args.report}
    outputs = {option: Path(name).expanduser().resolve() for option, name in names.items() if name}
    for option, path in outputs.items():
        if get_input_kind(path) or (path.exists() and not path.is_file()):
            raise DerainError(
                f"{option} is {names[option]}, a recording or not a regular file; name a new file"
            )
    if len(set(outputs.values())) < len(outputs):
        raise DerainError(f"--csv and --report are both {args.csv}; name two files")
    return outputs
