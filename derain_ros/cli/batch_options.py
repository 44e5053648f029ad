"""Options that `derain run` and `derain scan` share."""

from __future__ import annotations

import argparse
import os
from typing import TYPE_CHECKING

from derain_ros.classical import METHODS
from derain_ros.cli.options import add_model_options, parse_positive_integer
from derain_ros.inference.backends import BACKENDS
from derain_ros.inference.settings import MODES, StreamSettings
from derain_ros.utils.errors import DerainError

if TYPE_CHECKING:
    from derain_ros.offline.options import JobOptions


def add_processor_options(parser: argparse.ArgumentParser, *, has_method: bool = False) -> None:
    group = parser.add_argument_group("model")
    add = group.add_argument
    parser.set_defaults(method="unet")
    if has_method:
        add("--method", choices=("unet", *METHODS), default="unet", help="default: unet, the network")
    add("--backend", choices=("auto", *BACKENDS), default="auto", help="default: auto")
    add_model_options(group)
    add("--threads", type=parse_positive_integer, metavar="N", help="cores for inference in each process")


def add_stream_options(parser: argparse.ArgumentParser, *, has_mode: bool = False) -> None:
    add, defaults = parser.add_argument_group("for every camera").add_argument, StreamSettings()
    if has_mode:
        add("--mode", choices=MODES, help="monitor reports and changes no pixel (default: %(default)s)")
    add(
        "--sensitivity",
        type=float,
        metavar="X",
        help="0 to 1; more finds lighter rain (default: %(default)s)",
    )
    add("--ignore-mask-path", metavar="IMAGE", help="its non-zero pixels are never changed or counted")
    add("--bit-depth", type=int, metavar="N", help="of 16-bit samples, 9 to 16 (default: 0, estimate it)")
    parser.set_defaults(mode=defaults.mode, sensitivity=defaults.sensitivity, bit_depth=defaults.bit_depth)


def add_parallelism_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("many files").add_mutually_exclusive_group().add_argument
    add(
        "-j",
        "--jobs",
        type=parse_positive_integer,
        default=1,
        metavar="N",
        help="process N files at once on this machine",
    )
    add("--scheduler", metavar="ADDRESS", help="use this Dask cluster, whose workers see the same paths")


def create_job_options(args: argparse.Namespace, process_count: int = 1) -> JobOptions:
    """Read the processor and stream options. `process_count` processes share this machine's cores."""
    from derain_ros.offline.options import JobOptions, ProcessorConfig
    from derain_ros.offline.prefetch import count_usable_cores

    if args.method != "unet" and (args.model or args.backend != "auto" or args.precision != "auto"):
        raise DerainError(f"--method {args.method} uses no model; drop --model, --backend and --precision")
    processor = ProcessorConfig(
        method=args.method,
        model=_make_absolute(args.model) or None,
        backend=args.backend,
        precision=args.precision,
        threads=args.threads or (max(1, count_usable_cores() // process_count) if process_count > 1 else 0),
        gpu_id=args.gpu_id,
    )
    settings = StreamSettings(
        mode=args.mode,
        sensitivity=args.sensitivity,
        ignore_mask_path=_make_absolute(args.ignore_mask_path),
        bit_depth=args.bit_depth,
    )
    return JobOptions(processor, settings)


def _make_absolute(path: str | None) -> str:
    """Workers have another working directory."""
    return os.path.abspath(os.path.expanduser(path)) if path else ""
