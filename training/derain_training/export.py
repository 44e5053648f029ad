"""Export a PyTorch generator as the ONNX file that the vehicle runs."""

import io
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path

import cv2
import onnx
import torch
from torch import Tensor, nn

from derain_ros import Derainer
from derain_ros import model as contract
from derain_ros.inference.geometry import Geometry
from derain_ros.utils.arrays import Pixels
from derain_ros.utils.atomic import atomic_path
from derain_ros.utils.errors import DerainError
from derain_training.networks.base import Generator
from derain_training.networks.unet import PatchUNet

MIN_AGREEMENT_DB = 45.0


class _InferenceModule(nn.Module):
    def __init__(self, generator: Generator) -> None:
        super().__init__()
        self.generator = generator

    def forward(self, frame: Tensor, gate: Tensor) -> tuple[Tensor, ...]:
        return tuple(self.generator.forward_inference(frame, gate).values())


def get_geometry(generator: Generator, height: int, width: int) -> Geometry:
    return Geometry(height, width, generator.multiple, generator.working_side)


@torch.no_grad()
def derain_with_torch(generator: Generator, rgb: Pixels) -> Pixels:
    """What the exported model returns for this frame at full strength, computed by PyTorch."""
    geometry = get_geometry(generator, *rgb.shape[:2])
    network_input = geometry.preprocess_frame(rgb)
    frame = torch.tensor(network_input, device=next(generator.parameters()).device)[None]
    outputs = generator.forward_inference(frame, frame.new_full((1, *geometry.patch_grid_size), 255))
    arrays = {name: tensor[0].cpu().numpy() for name, tensor in outputs.items()}
    return geometry.postprocess_frame(rgb, network_input, arrays[contract.IMAGE], arrays.get(contract.GAIN))


def derain_at_full_strength(path: Path, frames: Sequence[Pixels]) -> list[Pixels]:
    """Run the model file at `path` on ONNX Runtime, without the dry-frame threshold."""
    with Derainer(path, "onnxruntime") as derainer:
        session = derainer.open_session()
        return [session.run(frame, outputs=(contract.IMAGE,))[contract.IMAGE] for frame in frames]


def export(
    generator: Generator, path: Path, frames: Sequence[Pixels], metadata: Mapping[str, str] | None = None
) -> float:
    """Write the model file if it agrees with PyTorch on `frames`; returns the worst agreement in dB."""
    generator = generator.cpu().eval()
    with atomic_path(path) as temporary:
        temporary.write_bytes(_convert_to_onnx(generator, metadata or {}).SerializeToString())
        expected = [derain_with_torch(generator, frame) for frame in frames]
        agreement = min(map(cv2.PSNR, derain_at_full_strength(temporary, frames), expected))
        if agreement < MIN_AGREEMENT_DB:
            raise DerainError(
                f"the export agrees with PyTorch to only {agreement:.1f} dB; {path} was not written"
            )
    return agreement


def _convert_to_onnx(generator: Generator, extra_metadata: Mapping[str, str]) -> onnx.ModelProto:
    geometry = get_geometry(generator, generator.multiple, 2 * generator.multiple)
    frame = torch.zeros(1, *geometry.network_size, 3, dtype=torch.uint8)
    gate = torch.zeros(1, *geometry.patch_grid_size, dtype=torch.uint8)
    input_names = [contract.INPUT]
    metadata: dict[str, object] = {contract.VERSION_KEY: 1, contract.MULTIPLE_KEY: generator.multiple}
    if isinstance(generator, PatchUNet):
        input_names.append(contract.GATE)
        dry_score, wet_score = generator.wetness.tolist()
        metadata |= {
            contract.VERSION_KEY: contract.CONTRACT_VERSION,
            contract.WORKING_SIDE_KEY: generator.working_side,
            contract.DRY_SCORE_KEY: f"{dry_score:.6g}",
            contract.WET_SCORE_KEY: f"{wet_score:.6g}",
        }
    with torch.no_grad():
        output_names = list(generator.forward_inference(frame, gate))
    axes = {name: {1: f"{name}_rows", 2: f"{name}_columns"} for name in input_names + output_names}
    axes[contract.INPUT] = axes[contract.IMAGE] = {1: "height", 2: "width"}
    file = io.BytesIO()
    with warnings.catch_warnings():
        # The tracing exporter is deprecated, but the newer one starts at opset 18, and the target is 17.
        warnings.simplefilter("ignore")
        torch.onnx.export(
            _InferenceModule(generator).eval(),
            (frame, gate),
            file,  # type: ignore[arg-type]
            input_names=input_names,
            output_names=output_names,
            dynamic_axes=axes,
            opset_version=17,
            dynamo=False,
        )
    model = onnx.load_from_string(file.getvalue())
    _move_kernels_to_initializers(model.graph)
    for output in model.graph.output:  # tracing leaves the batch and channel axes symbolic
        dimensions = output.type.tensor_type.shape.dim
        dimensions[0].dim_value = 1
        if output.name == contract.IMAGE:
            dimensions[3].dim_value = 3
    onnx.helper.set_model_props(
        model, {key: str(value) for key, value in metadata.items()} | dict(extra_metadata)
    )
    return model


def _move_kernels_to_initializers(graph: onnx.GraphProto) -> None:
    """Tracing leaves fixed and derived kernels as Constant nodes, where the quantizer does not look.

    Those without a bias compute pixel values. They are named `pixel_*`, which the backends keep in fp32.
    """
    constants = {node.output[0]: node for node in graph.node if node.op_type == "Constant"}
    for index, convolution in enumerate([node for node in graph.node if node.op_type == "Conv"]):
        if constant := constants.get(convolution.input[1]):
            has_bias = len(convolution.input) > 2
            graph.initializer.append(constant.attribute[0].t)
            convolution.input[1] = graph.initializer[-1].name = f"{'kernel' if has_bias else 'pixel'}_{index}"
    used = {name for node in graph.node for name in node.input}
    for name in constants.keys() - used:
        graph.node.remove(constants[name])
