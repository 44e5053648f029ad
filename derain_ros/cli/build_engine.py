"""Build and cache TensorRT engines, so that the node uses the GPU from its first frame."""

import argparse
import re
import time

from derain_ros.cli.options import add_model_options
from derain_ros.imaging.limits import check_size


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "sizes",
        nargs="*",
        type=_parse_size,
        default=[(720, 1280)],
        metavar="WIDTHxHEIGHT",
        help="each camera's frame size (default: 1280x720)",
    )
    add_model_options(parser)


def run(args: argparse.Namespace) -> int:
    from derain_ros.inference.derainer import Derainer

    for height, width in args.sizes:
        check_size(height, width)
    with Derainer(args.model, "tensorrt", args.precision, gpu_id=args.gpu_id) as derainer:
        for height, width in args.sizes:
            print(f"{width}x{height} at {derainer.precision} on {derainer.device}: building", flush=True)
            start = time.perf_counter()
            derainer.prepare(height, width)
            print(f"{width}x{height}: ready after {time.perf_counter() - start:.1f} s")
    return 0


def _parse_size(text: str) -> tuple[int, int]:
    """Return (height, width)."""
    match = re.fullmatch(r"(\d+)[xX×](\d+)", text)
    if not match:
        raise argparse.ArgumentTypeError(f"{text!r} is not a size such as 1920x1080")
    return int(match[2]), int(match[1])
