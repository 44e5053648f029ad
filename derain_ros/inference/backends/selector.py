"""Select the backend for each inference, and fall back to the next one when it cannot run."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple, TypeVar

from derain_ros.inference.backends import BACKENDS, PRECISIONS, get_backend_class
from derain_ros.inference.backends.base import Backend, BuildPending, CompiledModel, ModelVariant
from derain_ros.inference.backends.tensorrt.device import is_gpu_present
from derain_ros.model import Model
from derain_ros.utils.errors import BackendError, summarize_exception

MIN_RETRY_DELAY_S = 10.0
MAX_RETRY_DELAY_S = 3600.0
RETRY_DELAY_FACTOR = 4
BUILDING_REASON = "a TensorRT engine is being built"

_T = TypeVar("_T")
_log = logging.getLogger(__name__)


class BackendStatus(NamedTuple):
    backend: str
    precision: str
    device: str
    fallback_reason: str


class BackendReporter:
    """Exposes the fields of `status`, which describes the latest inference, as attributes."""

    status: BackendStatus

    @property
    def backend(self) -> str:
        return self.status.backend

    @property
    def precision(self) -> str:
        return self.status.precision

    @property
    def device(self) -> str:
        return self.status.device

    @property
    def fallback_reason(self) -> str:
        """Why "auto" skipped a backend that this machine should be able to use; empty if it did not."""
        return self.status.fallback_reason


class _Failure(NamedTuple):
    reason: str
    retry_delay_s: float
    retry_time: float


class BackendSelector:
    """Holds the candidate backends in order of preference: one, or for "auto" all that run `precision`.

    A backend that fails to open, or fails for one variant, is retried with exponential backoff.
    """

    def __init__(
        self,
        model: Model,
        backend: str,
        precision: str,
        threads: int,
        gpu_id: int,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.model = model
        self._names = _list_candidates(backend, precision)
        self._arguments = (model, precision, threads, gpu_id)
        self._clock = clock
        self._has_gpu = is_gpu_present()
        self._open_locks = {name: threading.Lock() for name in self._names}
        self._backends: dict[str, Backend] = {}
        self._failures: dict[tuple[str, ModelVariant | None], _Failure] = {}
        reasons: dict[str, str] = {}
        for name in self._names:
            if opened := self._open(name, reasons):
                self.status = self._make_status(opened, reasons)
                return
        raise _make_error(reasons)

    def call(
        self, variant: ModelVariant, action: Callable[[CompiledModel], _T]
    ) -> tuple[_T, CompiledModel, BackendStatus]:
        """Apply `action` to `variant` on the first backend where that succeeds."""
        reasons: dict[str, str] = {}
        # The second pass is the last resort: it ignores the backoff, and waits for an engine build.
        remaining = list(self._names)
        for is_last_resort in (False, True) if len(remaining) > 1 else (True,):
            for name in list(remaining):
                if not is_last_resort and self._is_backing_off(name, variant, reasons):
                    continue
                if not (backend := self._open(name, reasons)):
                    continue
                try:
                    with self._convert_errors(name):
                        result, compiled = _apply_action(backend, variant, is_last_resort, action)
                except BuildPending:
                    failure = self._failures.get((name, variant))
                    reasons[name] = failure.reason if failure else BUILDING_REASON
                    continue
                except BackendError as error:
                    remaining.remove(name)
                    reasons[name] = self._record_failure(name, variant, error)
                    continue
                self._failures.pop((name, variant), None)
                self.status = status = self._make_status(backend, reasons)
                return result, compiled, status
        raise _make_error(reasons)

    def close(self) -> None:
        for backend in list(self._backends.values()):
            backend.close()

    def _open(self, name: str, reasons: dict[str, str]) -> Backend | None:
        with self._open_locks[name]:
            if name not in self._backends and not self._is_backing_off(name, None, reasons):
                try:
                    with self._convert_errors(name):
                        self._backends[name] = get_backend_class(name)(*self._arguments)
                except BackendError as error:
                    reasons[name] = self._record_failure(name, None, error)
            return self._backends.get(name)

    def _is_backing_off(self, name: str, variant: ModelVariant | None, reasons: dict[str, str]) -> bool:
        failure = self._failures.get((name, variant))
        if failure is None or self._clock() >= failure.retry_time:
            return False
        reasons[name] = failure.reason
        return True

    def _record_failure(self, name: str, variant: ModelVariant | None, error: BackendError) -> str:
        previous = self._failures.get((name, variant))
        delay = MIN_RETRY_DELAY_S
        if previous and self._clock() < previous.retry_time:
            delay = previous.retry_delay_s  # one fault, seen by several cameras, is not a failed retry
        elif previous:
            delay = min(previous.retry_delay_s * RETRY_DELAY_FACTOR, MAX_RETRY_DELAY_S)
        elif variant and len(self._names) > 1:
            _log.warning("%s; trying the next backend", str(error))
        self._failures[name, variant] = _Failure(str(error), delay, self._clock() + delay)
        return str(error)

    def _make_status(self, backend: Backend, reasons: dict[str, str]) -> BackendStatus:
        """A backend that does not open is normal, except for TensorRT on a machine with a GPU."""
        skipped = self._names[: self._names.index(backend.name)]
        relevant = [
            reasons[name]
            for name in skipped
            if name in self._backends or (name == "tensorrt" and self._has_gpu)
        ]
        return BackendStatus(backend.name, backend.precision, backend.device, "; ".join(relevant))

    @contextmanager
    def _convert_errors(self, name: str) -> Iterator[None]:
        try:
            yield
        except (BackendError, BuildPending):
            raise
        except Exception as error:  # the runtimes' own exceptions share no base class
            raise BackendError(
                f"{name} failed on {self.model.path.name}: {summarize_exception(error)}; "
                "try another backend or model (see `derain info`)"
            ) from error


def _apply_action(
    backend: Backend, variant: ModelVariant, wait: bool, action: Callable[[CompiledModel], _T]
) -> tuple[_T, CompiledModel]:
    # A separate function, so that the traceback of the caller's exception cannot keep GPU memory allocated.
    compiled = backend.get_or_compile(variant, wait)
    return action(compiled), compiled


def _list_candidates(backend: str, precision: str) -> list[str]:
    if precision not in ("auto", *PRECISIONS):
        raise BackendError(f"unknown precision {precision!r}; choose auto, {', '.join(PRECISIONS)}")
    if backend == "auto":
        return [name for name in BACKENDS if precision in ("auto", *get_backend_class(name).precisions)]
    supported = get_backend_class(backend).precisions
    if precision not in ("auto", *supported):
        raise BackendError(f"{backend} does not run {precision}; choose auto, {', '.join(supported)}")
    return [backend]


def _make_error(reasons: dict[str, str]) -> BackendError:
    if len(reasons) == 1:
        return BackendError(*reasons.values())
    return BackendError(f"no backend works: {' '.join(f'[{reason}]' for reason in reasons.values())}")
