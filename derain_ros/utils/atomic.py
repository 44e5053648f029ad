"""Atomic, durable writes of files and directories."""

import hashlib
import os
import shutil
import tempfile
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

_FLUSH_INTERVAL_S = 0.25


@contextmanager
def atomic_path(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path with the same name; the file or directory created there then replaces `path`.

    Missing parent directories are created. After an error or an interrupt, `path` is unchanged. What a
    killed process leaves is hidden, and is removed when the same path is next written.
    """
    path = Path(path)
    attempts_directory = path.parent / f".partial-{hash_file_name(path)}"
    attempts_directory.mkdir(parents=True, exist_ok=True)
    attempt_directory = Path(tempfile.mkdtemp(dir=attempts_directory))
    try:
        temporary_path = attempt_directory / path.name
        yield temporary_path
        flush_to_disk(temporary_path)
        _replace_path(temporary_path, path)
        shutil.rmtree(attempts_directory, ignore_errors=True)
    finally:
        shutil.rmtree(attempt_directory, ignore_errors=True)
        with suppress(OSError):  # already removed, or in use by another process
            attempts_directory.rmdir()


def hash_file_name(path: Path) -> str:
    """A short, fixed-length name for a companion of `path`, whose own name may be at the length limit."""
    return hashlib.sha256(os.fsencode(path.name)).hexdigest()[:16]


@contextmanager
def flush_periodically(directory: Path) -> Iterator[None]:
    """Flush the files in `directory` while they are written, rather than gigabytes at the end."""
    stop_event = threading.Event()

    def flush_until_stopped() -> None:
        while not stop_event.wait(_FLUSH_INTERVAL_S):
            with suppress(FileNotFoundError):  # renamed in the meantime
                flush_to_disk(directory, evict_pages=True)

    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(flush_until_stopped)
        try:
            yield
        finally:
            stop_event.set()
    future.result()  # the kernel reports a failed write only once


def flush_to_disk(path: Path, evict_pages: bool = False) -> None:
    """`fsync` the file, or each file in the directory.

    With `evict_pages`, its pages leave the page cache, so that a long write reuses the same memory.
    """
    for file_path in filter(Path.is_file, [path, *path.rglob("*")]):
        with file_path.open("rb") as file:
            os.fsync(file.fileno())
            if evict_pages and hasattr(os, "posix_fadvise"):
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def _replace_path(new_path: Path, path: Path) -> None:
    if not (new_path.is_dir() and path.is_dir()):
        new_path.replace(path)
        return
    # A directory cannot be renamed over another.
    backup_path = new_path.with_name("old" if new_path.name != "old" else "older")
    try:
        path.rename(backup_path)
        new_path.rename(path)
    finally:
        if backup_path.exists() and not path.exists():
            backup_path.rename(path)
