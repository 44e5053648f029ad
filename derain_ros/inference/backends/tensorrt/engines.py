"""Obtain engines: from the disk cache, or from a build, which takes minutes on a Jetson."""

import logging
import math
import threading
from concurrent.futures import Future
from pathlib import Path
from typing import Any

from derain_ros.inference.backends import get_cache_directory
from derain_ros.inference.backends.base import MAX_CACHED_MODELS, BuildPending, ModelVariant
from derain_ros.inference.backends.disk_cache import CacheFile
from derain_ros.inference.backends.tensorrt.build_process import BuildProcess
from derain_ros.inference.backends.tensorrt.builder import (
    MEMORY_HINT,
    create_with_logger,
    import_tensorrt,
    make_backend_error,
)
from derain_ros.inference.backends.tensorrt.device import Gpu, GpuResource
from derain_ros.inference.backends.tensorrt.graph import build_frame_graph
from derain_ros.model import Model
from derain_ros.utils.errors import BackendError

MIN_WORKSPACE_SIZE = 512 << 20
WORKSPACE_BYTES_PER_PIXEL = 96  # eight fp32 RGB tensors of the frame's size

_log = logging.getLogger(__name__)


def get_engine_directory() -> Path:
    return get_cache_directory() / "engines"


class EngineStore:
    """The engines of one model, precision and GPU. Builds run one at a time, to bound their memory."""

    def __init__(self, model: Model, precision: str, gpu: Gpu) -> None:
        self._model = model
        self._precision = precision
        self._gpu = gpu
        self._process = BuildProcess()
        self._build_lock = threading.Lock()
        self._background_lock = threading.Lock()
        self._background_builds: dict[ModelVariant, Future[bytes]] = {}
        self._cache_files: dict[ModelVariant, CacheFile] = {}
        self._rejected_variants: set[ModelVariant] = set()  # TensorRT does not load their cache files

    def load_engine(self, variant: ModelVariant, wait: bool) -> GpuResource[Any]:
        """Return the engine for `variant`. Without `wait`, raise BuildPending while it is being built."""
        if build := self._background_builds.get(variant):
            if not wait and not build.done():
                raise BuildPending
            self._background_builds.pop(variant, None)
            return self._deserialize_plan(variant, build.result())
        cache_file = self._get_cache_file(variant)
        if variant not in self._rejected_variants and (plan := cache_file.read()):
            try:
                return self._deserialize_plan(variant, plan)
            except BackendError as error:
                _log.warning("rebuilding %s: %s", cache_file.path, str(error))
        if wait:
            return self._deserialize_plan(variant, self._build_plan(variant))
        self._start_background_build(variant)
        raise BuildPending

    def cancel_build(self) -> None:
        self._process.cancel()

    def _start_background_build(self, variant: ModelVariant) -> None:
        """Do nothing while another build runs: a variant that is still in use is requested again."""
        build: Future[bytes] = Future()

        def run_build() -> None:
            try:
                build.set_result(self._build_plan(variant))
            except Exception as error:
                build.set_exception(error)

        with self._background_lock:
            builds = self._background_builds.copy()
            if all(other.done() for other in builds.values()):
                for unclaimed in list(builds)[:-MAX_CACHED_MODELS]:
                    self._background_builds.pop(unclaimed, None)
                self._background_builds[variant] = build
                threading.Thread(target=run_build, name="engine-build", daemon=True).start()

    def _build_plan(self, variant: ModelVariant) -> bytes:
        pixel_count = math.prod(variant.network_size) * variant.downscale_factor**2
        workspace_size = max(MIN_WORKSPACE_SIZE, 1 << (WORKSPACE_BYTES_PER_PIXEL * pixel_count).bit_length())
        with self._build_lock:
            plan = self._process.build_plan(self._serialize_graph(variant), workspace_size, self._gpu.index)
        self._get_cache_file(variant).write(plan)
        return plan

    def _deserialize_plan(self, variant: ModelVariant, plan: bytes) -> GpuResource[Any]:
        trt = import_tensorrt()

        def deserialize() -> Any:
            # The bindings keep the runtime alive for as long as its engine.
            engine = create_with_logger(trt, trt.Runtime).deserialize_cuda_engine(plan)
            if engine is None:
                self._rejected_variants.add(variant)
                raise make_backend_error(trt, "load the engine", MEMORY_HINT)
            self._rejected_variants.discard(variant)
            return engine

        return GpuResource(self._gpu, deserialize)

    def _serialize_graph(self, variant: ModelVariant) -> bytes:
        return build_frame_graph(self._model, variant, self._precision).SerializeToString()

    def _get_cache_file(self, variant: ModelVariant) -> CacheFile:
        """The graph contains the weights, the size and the precision, so the key covers them all."""
        if variant not in self._cache_files:
            height, width = (side * variant.downscale_factor for side in variant.network_size)
            label = f"{width}x{height}-{self._precision}{'-encoder' * variant.encoder_only}"
            key = f"{import_tensorrt().__version__} {self._gpu.signature} ".encode()
            self._cache_files[variant] = CacheFile(
                get_engine_directory(), label, ".engine", key + self._serialize_graph(variant)
            )
        return self._cache_files[variant]
