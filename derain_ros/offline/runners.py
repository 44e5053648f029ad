"""Running one function over many files in worker processes (`--jobs`) or on a Dask cluster (`--scheduler`).

Both runners yield outputs in completion order. `function` must be picklable. A DerainError that it raises
ends the run. If a worker dies, `make_failure(item, message)` stands in for that item's output.
"""

from __future__ import annotations

import multiprocessing
import signal
import sys
from collections import deque
from collections.abc import Callable, Generator, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from typing import TypeVar

from derain_ros.offline.shutdown import stop_workers
from derain_ros.utils.errors import DerainError, summarize_exception

Item = TypeVar("Item")
Output = TypeVar("Output")

_WORKER_DIED = "the worker process died on this file, possibly out of memory; run again to retry it"


def run_in_processes(
    function: Callable[[Item], Output],
    items: Sequence[Item],
    make_failure: Callable[[Item, str], Output],
    process_count: int,
) -> Generator[Output, None, None]:
    """Unlike the standard pools, fail only one item when a worker dies, and stop in mid-item on Ctrl-C."""
    context = multiprocessing.get_context("spawn")  # the backends' threads do not survive a fork
    pending, workers = deque(items), []
    busy: dict[Connection, Item] = {}
    idle: list[Connection] = []
    try:
        while pending or busy:
            while pending and len(busy) < process_count:
                if not idle:
                    parent_pipe, child_pipe = context.Pipe()
                    workers.append(context.Process(target=_serve_requests, args=(child_pipe,)))
                    workers[-1].start()
                    child_pipe.close()
                    idle.append(parent_pipe)
                pipe = idle.pop()
                busy[pipe] = pending.popleft()
                with suppress(ConnectionError):  # a dead worker is detected below
                    pipe.send((function, busy[pipe]))
            ready = wait(list(busy))
            for pipe in [pipe for pipe in busy if pipe in ready]:
                item = busy.pop(pipe)
                try:
                    output = pipe.recv()
                    idle.append(pipe)
                except (EOFError, ConnectionError):
                    output = make_failure(item, _WORKER_DIED)
                if isinstance(output, DerainError):
                    raise output
                yield output
    finally:
        stop_workers(workers)


def _serve_requests(pipe: Connection) -> None:
    """`function` arrives through `pipe`, so that its slow imports run after the signals are set."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent forwards Ctrl-C as SIGTERM
    with suppress(EOFError, ConnectionError):  # the parent has exited
        while True:
            function, item = pipe.recv()
            try:
                pipe.send(function(item))
            except DerainError as error:
                pipe.send(error)


def run_on_cluster(
    function: Callable[[Item], Output],
    items: Sequence[Item],
    make_failure: Callable[[Item, str], Output],
    address: str,
) -> Generator[Output, None, None]:
    """Dask reschedules the item of a worker that dies."""
    try:
        from distributed import Client, KilledWorker, as_completed
        from distributed.comm import get_address_host_port
    except ImportError as error:
        raise DerainError(
            "--scheduler needs Dask, here and on the workers; pip install distributed"
        ) from error
    try:
        get_address_host_port(address)  # a Client with a malformed address hangs in its destructor
        client = Client(address, set_as_default=False)
    except (OSError, ValueError) as error:
        raise DerainError(
            f"cannot reach a Dask scheduler at {address}: {summarize_exception(error)}"
        ) from error
    with client:
        if not client.nthreads():
            command = f"dask worker {address} --nthreads 1 --memory-limit 0"
            print(f"derain: waiting for a worker; start one with `{command}`", file=sys.stderr)
        futures = dict(zip(client.map(function, items, pure=False), items, strict=True))
        for future in as_completed(futures, loop=client.loop):
            try:
                output = future.result()
            except DerainError:
                raise
            except KilledWorker:
                output = make_failure(futures[future], _WORKER_DIED)
            except Exception as error:
                raise DerainError(
                    f"the cluster failed: {summarize_exception(error)}; check that the scheduler is running, "
                    "and that it and its workers have this version of derain_ros"
                ) from error
            future.release()  # otherwise Dask recomputes it when the worker that stores its output dies
            yield output
