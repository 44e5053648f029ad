"""pix2pix's `unet_256` as a baseline. It is untrained: the values of its weights do not affect its speed."""

import warnings
from collections.abc import Callable
from pathlib import Path

import onnx
import torch
from torch import Tensor, nn

from derain_ros import model as contract
from derain_ros.imaging.limits import MAX_SIDE
from derain_ros.inference.geometry import Geometry
from derain_ros.utils.arrays import Pixels
from derain_training.networks.pix2pix import UNet256


class Baseline(nn.Module):
    """A uint8 frame in; the uint8 image and a mask out, as in model contract 1."""

    def __init__(self) -> None:
        super().__init__()
        self.unet = UNet256()
        self.eval()

    def forward(self, frame: Tensor) -> tuple[Tensor, Tensor]:
        image = self.unet(frame).image * 255
        return image.to(torch.uint8), image[:, ::4, ::4, 0].to(torch.uint8)

    def make_eager_call(self, frame: Pixels, device: str = "cpu") -> Callable[[], Tensor]:
        """Return a function that runs `frame` at full resolution, from host memory to host memory."""
        padded = Geometry(frame.shape[0], frame.shape[1], UNet256.multiple, MAX_SIDE).preprocess_frame(frame)
        batch = torch.from_numpy(padded[None])
        self.to(device)
        return torch.inference_mode()(lambda: self(batch.to(device))[0].cpu())

    def export(self, path: Path) -> Path:
        """Write a model file that `Derainer` runs at full resolution."""
        example = torch.zeros(1, UNet256.multiple, UNet256.multiple, 3, dtype=torch.uint8)
        size = {1: "height", 2: "width"}
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # the tracing exporter is deprecated
            torch.onnx.export(
                self.cpu(),
                (example,),
                path,
                input_names=[contract.INPUT],
                output_names=[contract.IMAGE, contract.MASK],
                dynamic_axes={
                    contract.INPUT: size,
                    contract.IMAGE: size,
                    contract.MASK: {1: "rows", 2: "columns"},
                },
                opset_version=17,
                dynamo=False,
            )
        model = onnx.load(path)
        metadata = {
            contract.VERSION_KEY: 1,
            contract.MULTIPLE_KEY: UNet256.multiple,
            contract.WORKING_SIDE_KEY: MAX_SIDE,
        }
        onnx.helper.set_model_props(model, {key: str(value) for key, value in metadata.items()})
        onnx.save(model, path)
        return path
