"""Session: one camera's handle for running the model, with named outputs."""

from collections.abc import Callable, Collection
from typing import TypeVar

import numpy as np

from derain_ros.imaging.limits import check_size
from derain_ros.inference import contract1
from derain_ros.inference.backends.base import CompiledModel, ModelVariant
from derain_ros.inference.backends.selector import BackendReporter, BackendSelector
from derain_ros.inference.geometry import Geometry
from derain_ros.model import ENCODER_OUTPUTS, IMAGE, MASK, OUTPUTS
from derain_ros.utils.arrays import Pixels
from derain_ros.utils.errors import FrameError

FULL_STRENGTH = 255

Outputs = dict[str, Pixels]
_T = TypeVar("_T")


class Session(BackendReporter):
    """Runs frames of any size. Sessions of one `Derainer` run in parallel and share compiled models.

    The returned arrays belong to the caller and have no batch axis. `image` has the frame's size; the other
    outputs are on the network's grids, padding included. Optional outputs that the model lacks are omitted.
    """

    def __init__(self, selector: BackendSelector) -> None:
        self.model = selector.model
        self._selector = selector
        self.status = selector.status
        self.is_concurrent = False  # see `Stream.share_cores`
        # These references keep this camera's compiled models loaded while others' sizes fill the cache.
        self._compiled_models: dict[bool, CompiledModel] = {}

    def get_geometry(self, height: int, width: int) -> Geometry:
        return Geometry(height, width, self.model.multiple, self.model.working_side)

    def run(
        self,
        rgb: Pixels,
        gate: Pixels | int | None = None,
        outputs: Collection[str] = (IMAGE, MASK),
        needs_image: Callable[[Outputs], bool] | None = None,
    ) -> Outputs:
        """Return `outputs` for one frame. If all are in ENCODER_OUTPUTS, only the encoder runs.

        `gate` is the strength, 0 to 255 (the default): one value, or an array of `Geometry.patch_grid_size`.
        `needs_image` receives the other outputs. If it returns False, `image` is neither computed at full
        resolution nor downloaded, and is omitted.
        """
        check_frame(rgb)
        names = self._filter_outputs(outputs)
        frame, geometry = np.ascontiguousarray(rgb), self.get_geometry(*rgb.shape[:2])
        gate_grid = np.empty(geometry.patch_grid_size, np.uint8)
        gate_grid[:] = FULL_STRENGTH if gate is None else gate

        def execute(compiled: CompiledModel) -> Outputs:
            with compiled.acquire_executor() as executor:
                fetch = executor.run(frame, gate_grid, geometry)
                if self.model.contract == 1:
                    fetch = contract1.adapt_outputs(fetch, frame, gate_grid, geometry)
                results = {name: fetch(name) for name in names if name != IMAGE}
                if IMAGE in names and (needs_image is None or needs_image(results)):
                    results[IMAGE] = fetch(IMAGE)
                return results

        return self._call(geometry, set(names).issubset(ENCODER_OUTPUTS), execute)

    def prepare(self, height: int, width: int) -> None:
        """Compile for this frame size now; return as soon as some backend can run it."""
        check_size(height, width)
        for encoder_only in (False, True):
            self._call(self.get_geometry(height, width), encoder_only, lambda compiled: compiled.prepare())

    def close(self) -> None:
        """Allow the compiled models that only this session uses to be evicted."""
        self._compiled_models.clear()

    def _filter_outputs(self, outputs: Collection[str]) -> list[str]:
        if unknown := set(outputs).difference(OUTPUTS):
            raise ValueError(f"unknown outputs {sorted(unknown)}; choose from {', '.join(OUTPUTS)}")
        available = contract1.OUTPUTS if self.model.contract == 1 else self.model.output_names
        return [name for name in outputs if name in available]

    def _call(self, geometry: Geometry, encoder_only: bool, action: Callable[[CompiledModel], _T]) -> _T:
        encoder_only = encoder_only and self.model.contract > 1
        variant = ModelVariant(
            geometry.network_size, geometry.downscale_factor, encoder_only, self.is_concurrent
        )
        result, self._compiled_models[encoder_only], self.status = self._selector.call(variant, action)
        return result


def check_frame(rgb: object) -> None:
    """Raise FrameError unless `rgb` is an H×W×3 uint8 array within the size limits."""
    if not isinstance(rgb, np.ndarray):
        raise FrameError(f"the frame is a {type(rgb).__name__}; pass an H×W×3 uint8 RGB NumPy array")
    if rgb.dtype != np.uint8 or rgb.ndim != 3 or rgb.shape[2] != 3:
        raise FrameError(f"the frame is {rgb.dtype} with shape {rgb.shape}; convert it to H×W×3 uint8 RGB")
    check_size(*rgb.shape[:2])
