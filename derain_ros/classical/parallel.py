"""Parallel execution over the tiles of an image."""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

import cv2
from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Output = TypeVar("Output")

MAX_WORKERS = 8  # each holds a tile's working memory
_THREAD_NAME_PREFIX = "derain-classical"
_threadpool_controller = ThreadpoolController()
_lock = threading.Lock()


def map_parallel(function: Callable[[Item], Output], items: Sequence[Item]) -> list[Output]:
    """`map` on as many threads as OpenCV may use. A nested call runs serially."""
    worker_count = min(len(items), cv2.getNumThreads(), MAX_WORKERS)
    if worker_count < 2 or threading.current_thread().name.startswith(_THREAD_NAME_PREFIX):
        return list(map(function, items))
    with ThreadPoolExecutor(worker_count, _THREAD_NAME_PREFIX) as pool:
        return list(pool.map(function, items))


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Limit BLAS to one thread: its threads synchronize at every small product, which is slow under load.

    The limit is process-wide, so a lock serializes the callers.
    """
    with _lock, _threadpool_controller.limit(limits=1, user_api="blas"):
        yield
