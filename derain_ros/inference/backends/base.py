"""The interface of a backend, and the cache of compiled models that all backends share."""

import threading
import weakref
from abc import ABC, abstractmethod
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import ClassVar, NamedTuple, Protocol

from derain_ros.inference.geometry import Geometry
from derain_ros.model import Model
from derain_ros.utils.arrays import Pixels

MAX_CACHED_MODELS = 8  # in addition to those that an open session uses

FetchOutput = Callable[[str], Pixels]


class ModelVariant(NamedTuple):
    """What a model is compiled for. All frame sizes that pad to `network_size` share a variant."""

    network_size: tuple[int, int]
    downscale_factor: int
    encoder_only: bool
    is_concurrent: bool = False  # other inferences run at the same time, and compete for the CPU


class BuildPending(Exception):
    """The variant will be available when a background build has finished."""


class Executor(Protocol):
    """The buffers and the runtime state for one inference at a time."""

    def run(self, frame: Pixels, gate: Pixels, geometry: Geometry) -> FetchOutput:
        """Run a contiguous H×W×3 frame, and return a function that computes or downloads one output.

        That function is valid until the next `run`. The caller owns the arrays that it returns.
        """


class CompiledModel:
    """One variant's weights, with a pool of executors: concurrent callers each get their own."""

    def __init__(self, create_executor: Callable[[], Executor]) -> None:
        self._create_executor = create_executor
        self._idle_executors: list[Executor] = []

    @contextmanager
    def acquire_executor(self) -> Iterator[Executor]:
        """Yield an idle or new executor. After an exception it is discarded, as its state is unknown."""
        try:
            executor = self._idle_executors.pop()
        except IndexError:
            executor = None
        executor = executor or self._create_executor()
        yield executor
        self._idle_executors.append(executor)

    def prepare(self) -> None:
        """Allocate an executor, unless one is idle."""
        with self.acquire_executor():
            pass


class Backend(ABC):
    """A runtime with one model. It is thread-safe, and a compile blocks only callers that need its result."""

    name: ClassVar[str]
    precisions: ClassVar[tuple[str, ...]]
    device: str
    precision: str

    def __init__(self, model: Model, precision: str, threads: int, gpu_id: int) -> None:
        """Subclasses set `device`, and `precision` to what runs when "auto" is requested."""
        self.model = model
        self.precision = precision
        self.threads = threads
        self.gpu_id = gpu_id
        self._lock = threading.Lock()
        self._compile_locks = weakref.WeakValueDictionary[ModelVariant, threading.Lock]()
        self._loaded = weakref.WeakValueDictionary[ModelVariant, CompiledModel]()
        self._recently_used: OrderedDict[ModelVariant, CompiledModel] = OrderedDict()

    @classmethod
    @abstractmethod
    def probe(cls) -> str:
        """Describe the runtime's version and devices, or raise a BackendError that says what to install."""

    @abstractmethod
    def _compile(self, variant: ModelVariant, wait: bool) -> CompiledModel: ...

    def get_or_compile(self, variant: ModelVariant, wait: bool = True) -> CompiledModel:
        """Without `wait`, a build that takes minutes runs in the background and BuildPending is raised."""
        variant = self._normalize_variant(variant)
        with self._lock:
            compile_lock = self._compile_locks.setdefault(variant, threading.Lock())
        with compile_lock:
            compiled = self._loaded.get(variant) or self._compile(variant, wait)
            with self._lock:
                self._loaded[variant] = self._recently_used[variant] = compiled
                self._recently_used.move_to_end(variant)
                is_full = len(self._recently_used) > MAX_CACHED_MODELS
                evicted = self._recently_used.popitem(last=False) if is_full else None
        del evicted  # freeing GPU memory can block, so it happens outside the locks
        return compiled

    def close(self) -> None:
        """Release every compiled model that no session uses."""
        with self._lock:
            self._recently_used.clear()

    def _normalize_variant(self, variant: ModelVariant) -> ModelVariant:
        """Reset the fields of `variant` that this backend's compiled model does not depend on."""
        return variant._replace(is_concurrent=False)
