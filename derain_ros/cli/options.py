"""Options that several commands share."""

import argparse

from derain_ros.inference.backends import PRECISIONS


def add_model_options(parser: argparse._ActionsContainer) -> None:
    parser.add_argument("--model", metavar="FILE", help="an ONNX generator (default: the shipped one)")
    parser.add_argument("--precision", choices=("auto", *PRECISIONS), default="auto", help="default: auto")
    parser.add_argument("--gpu-id", type=int, default=0, metavar="N", help="the CUDA device (default: 0)")


def parse_positive_integer(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not an integer of 1 or more")
    return int(text)
