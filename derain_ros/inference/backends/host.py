"""What the CPU backends share: the pixel work around the network runs on the host."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import cv2

from derain_ros.inference.backends.base import Backend, FetchOutput, ModelVariant
from derain_ros.inference.geometry import Geometry
from derain_ros.model import GAIN, GATE, IMAGE, INPUT, MASK
from derain_ros.utils.arrays import Pixels

# Named tensors with a batch axis in, and named tensors that the caller owns out.
Network = Callable[[dict[str, Pixels]], dict[str, Pixels]]


class HostBackend(Backend):
    partitions_cores: ClassVar[bool] = False  # among concurrent inferences

    def _normalize_variant(self, variant: ModelVariant) -> ModelVariant:
        # The graph depends only on whether `gain` is needed, so 720p and 1080p share a compiled model.
        return variant._replace(
            downscale_factor=min(variant.downscale_factor, 2),
            is_concurrent=variant.is_concurrent and self.partitions_cores,
        )


@dataclass
class HostExecutor:
    network: Network
    threads: int  # 0 is as many as OpenCV uses

    def run(self, frame: Pixels, gate: Pixels, geometry: Geometry) -> FetchOutput:
        network_input = geometry.preprocess_frame(frame)
        batches = self.network({INPUT: network_input[None], GATE: gate[None]})
        outputs = {name: batch[0] for name, batch in batches.items()}

        def fetch_output(name: str) -> Pixels:
            if name != IMAGE:
                return outputs[name]
            return geometry.postprocess_frame(
                frame,
                network_input,
                outputs[IMAGE],
                outputs.get(GAIN),
                outputs[MASK],
                self.threads or cv2.getNumThreads(),
            )

        return fetch_output
