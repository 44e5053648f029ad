"""Stopping worker processes within a timeout, without leaving partial outputs."""

from __future__ import annotations

import signal
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from multiprocessing.process import BaseProcess

KILL_TIMEOUT_S = 30.0
_SIGTERM_INTERVAL_S = 0.1


def stop_workers(workers: Sequence[BaseProcess]) -> None:
    """Repeat SIGTERM, since a worker can lose its SystemExit. Send SIGKILL after `KILL_TIMEOUT_S`."""
    deadline = time.monotonic() + KILL_TIMEOUT_S
    while alive := [worker for worker in workers if worker.is_alive()]:
        for worker in alive:
            if time.monotonic() < deadline:
                worker.terminate()
            else:
                worker.kill()
        alive[0].join(_SIGTERM_INTERVAL_S)


@contextmanager
def raise_on_sigterm() -> Iterator[None]:
    """In this block SIGTERM raises SystemExit; outside it, SIGTERM terminates the worker directly.

    Keep the block small: an exception during the import of a backend can abort the process.
    """
    sys.unraisablehook = _ignore_unraisable_exit
    signal.signal(signal.SIGTERM, _raise_system_exit)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


@contextmanager
def interrupt_on_sigterm() -> Iterator[None]:
    """In this block SIGTERM raises KeyboardInterrupt, so that a command cleans up as after Ctrl-C."""
    previous_handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous_handler)


def _raise_system_exit(*_: object) -> None:
    """Raise at each signal, except during the cleanup that an earlier one started.

    Finalizers and extension modules can discard any exception, so having raised one is not enough.
    """
    error = sys.exc_info()[1]
    while error is not None and not isinstance(error, SystemExit):
        error = error.__context__
    if error is None:
        sys.exit()


def _ignore_unraisable_exit(unraisable: sys.UnraisableHookArgs) -> None:
    """Python prints an exception that is raised inside a finalizer or a weak reference's callback."""
    if unraisable.exc_type is not SystemExit:
        sys.__unraisablehook__(unraisable)
