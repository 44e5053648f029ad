"""The options of a job, and loading the model that they name."""

import os
import threading
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from functools import lru_cache, partial
from typing import Any

from derain_ros import classical
from derain_ros.inference.derainer import Derainer
from derain_ros.inference.settings import StreamSettings
from derain_ros.inference.stream import Stream
from derain_ros.utils.allocator import reuse_large_blocks

StreamFactory = Callable[[StreamSettings], Stream]

_load_lock = threading.Lock()


@dataclass(frozen=True)
class ProcessorConfig:
    """The method and model that process the frames."""

    method: str = "unet"
    model: str | None = None
    backend: str = "auto"
    precision: str = "auto"
    threads: int = 0
    gpu_id: int = 0

    def load(self) -> StreamFactory:
        """Load once in each process, and again if the model file changes under a long-lived worker."""
        modification_time = os.path.getmtime(self.model) if self.model and os.path.exists(self.model) else 0
        with _load_lock:
            return _load_processor(self, modification_time)


@lru_cache(maxsize=1)
def _load_processor(config: ProcessorConfig, _modification_time: float) -> StreamFactory:
    reuse_large_blocks()
    if config.method != "unet":
        return partial(Stream.from_processor, classical.processor(config.method))
    derainer = Derainer(
        config.model, config.backend, config.precision, threads=config.threads, gpu_id=config.gpu_id
    )
    return lambda settings: derainer.open_stream(**asdict(settings))


@dataclass(frozen=True)
class JobOptions:
    """Picklable, so that it can be sent to a worker."""

    processor: ProcessorConfig = field(default_factory=ProcessorConfig)
    stream_settings: StreamSettings = field(default_factory=StreamSettings)
    overwrite: bool = False
    compare: bool = False
    topics: tuple[str, ...] = ()  # bags: the cameras to derain; all if empty
    replace: bool = False  # bags: write to the cameras' own topics
    write_mask: bool = False  # bags: add the mask topic

    def open_stream(self, **overrides: Any) -> Stream:
        """Open a stream for one camera, with `overrides` applied to `stream_settings`."""
        return self.processor.load()(self.stream_settings.replace(**overrides))
