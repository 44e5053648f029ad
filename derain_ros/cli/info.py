"""Show the backends, their devices and the model, and why a backend is unavailable."""

import argparse

from derain_ros.cli.options import add_model_options
from derain_ros.inference.backends import BACKENDS, get_backend_class, get_cache_directory
from derain_ros.utils.errors import BackendError

_RESEARCH_DATA_DESCRIPTIONS = {
    True: "yes: the weights descend from data sets whose terms may forbid commercial use",
    False: "no: trained from random weights, on rendered rain and on inputs not declared as research data",
    None: "unknown: the file does not record the origin of its weights",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_options(parser)


def run(args: argparse.Namespace) -> int:
    from derain_ros.inference.derainer import Derainer
    from derain_ros.model import load_model, parse_research_data

    for name in BACKENDS:
        try:
            _print_row(name, get_backend_class(name).probe())
        except BackendError as error:
            _print_row(name, f"unavailable: {error}")
    model = load_model(args.model)
    _print_row("model", f"{model.path} ({len(model.content) / 1e6:.1f} MB, SHA-256 {model.digest[:12]})")
    for key, value in model.metadata.items():
        _print_row("", f"{key}: {value}")
    _print_row("research data", _RESEARCH_DATA_DESCRIPTIONS[parse_research_data(model.metadata)])
    _print_row("cache", str(get_cache_directory()))
    with Derainer(args.model, precision=args.precision, gpu_id=args.gpu_id) as derainer:
        _print_row("auto", f"{derainer.backend} at {derainer.precision} on {derainer.device}")
    return 0


def _print_row(label: str, text: str) -> None:
    print(f"{label:15}{text}", flush=True)
