"""Generators and checkpoints on disk. Neither format can run code when it is loaded."""

import pickle
from pathlib import Path
from typing import Any, NamedTuple

import safetensors
import safetensors.torch
import torch

from derain_ros.utils.atomic import atomic_path
from derain_ros.utils.errors import DerainError
from derain_training.lineage import SHIPPED_WEIGHTS, Lineage
from derain_training.networks.base import Generator
from derain_training.networks.fill import FillUNet
from derain_training.networks.gated import GatedUNet
from derain_training.networks.pix2pix import UNet256
from derain_training.recipe import Architecture

FORMAT = 1
SHIPPED = Path(__file__).with_name("shipped.safetensors")
SHIPPED_NAME = "shipped"


class Weights(NamedTuple):
    generator: Generator
    architecture: Architecture
    lineage: Lineage


def build_generator(architecture: Architecture, input_channels: int = 3) -> Generator:
    if architecture.kind == "unet_256":
        generator: Generator = UNet256(architecture.widths[0], input_channels)
    else:
        network_class = FillUNet if architecture.kind == "fill" else GatedUNet
        generator = network_class(architecture.widths, architecture.blocks, input_channels)
    return generator.to(memory_format=torch.channels_last)  # type: ignore[call-overload]


@torch.no_grad()
def interpolate_weights(fine_tuned: Generator, initial: Generator, fraction: float) -> None:
    """Keep only `fraction` of the change from `initial`, in place. This limits catastrophic forgetting."""
    for parameter, start in zip(fine_tuned.parameters(), initial.parameters(), strict=True):
        parameter.lerp_(start.to(parameter.device), 1 - fraction)


def save_generator(
    path: Path, generator: Generator, architecture: Architecture, lineage: Lineage | None = None
) -> None:
    tensors = {name: tensor.cpu().contiguous() for name, tensor in generator.state_dict().items()}
    metadata = {"format": str(FORMAT), "architecture": architecture.model_dump_json()}
    metadata |= lineage.to_metadata() if lineage else {}
    with atomic_path(path) as temporary_path:
        temporary_path.write_bytes(safetensors.torch.save(tensors, metadata))


def resolve_weights_path(source: Path | str) -> Path:
    path = SHIPPED if source == SHIPPED_NAME else Path(source)
    return path / "generator.safetensors" if path.is_dir() else path


def load_weights(source: Path | str) -> Weights:
    """Load a removal generator in eval mode, from "shipped", a run, a checkpoint or a safetensors file."""
    path = resolve_weights_path(source)
    try:
        if path.suffix == ".safetensors":
            with safetensors.safe_open(path, "pt") as file:
                header = file.metadata() or {}
            _check_format(path, header.get("format"))
            tensors = safetensors.torch.load_file(path)
        else:
            header = load_checkpoint(path)
            tensors = header["average"]
        architecture = Architecture.model_validate_json(header["architecture"])
        generator = build_generator(architecture)
        generator.load_state_dict(tensors)
    except (OSError, safetensors.SafetensorError, KeyError, RuntimeError, ValueError) as error:
        raise DerainError(
            f"cannot load a removal generator from {path}; give `shipped`, a finished run's directory, "
            "its generator.safetensors or its removal/checkpoint.pt"
        ) from error
    lineage = SHIPPED_WEIGHTS if source == SHIPPED_NAME else Lineage.from_metadata(header)
    return Weights(generator.eval(), architecture, lineage)


def save_checkpoint(path: Path, state: dict[str, Any]) -> None:
    with atomic_path(path) as temporary_path:
        torch.save({"format": FORMAT, **state}, temporary_path)


def load_checkpoint(path: Path) -> dict[str, Any]:
    try:
        state = torch.load(path, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, EOFError, IndexError) as error:
        raise DerainError(
            f"{path} is corrupt or is not a derain-train checkpoint; remove it or name another file"
        ) from error
    _check_format(path, state.get("format") if isinstance(state, dict) else None)
    return state


def _check_format(path: Path, version: object) -> None:
    if version is None:
        raise DerainError(f"{path} was not written by derain-train; name one of its checkpoints or weights")
    if str(version) != str(FORMAT):
        raise DerainError(
            f"{path} has format {version} and this version reads {FORMAT}; upgrade derain_training"
        )
