"""What a node's next start needs after a crash: its run-time parameters, and its shared-memory segments.

Both are recorded in files that a clean exit removes. The node runs without them if they cannot be written.
"""

import fcntl
import hashlib
import json
import os
import re
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

MAX_RESTART_DELAY_S = 60.0  # a later start is not a respawn, and begins with its own parameters
# Fast DDS holds an exclusive flock on <segment>_el for as long as the segment's owner lives.
_SEGMENT_LOCK = re.compile(r"/dev/shm/fast(rtps|dds)_[0-9a-f]+_el")


class SavedParameters:
    """The parameters that were set at run time. Only a node with the same `identity` restores them."""

    def __init__(self, identity: object) -> None:
        self._name = f"{hashlib.sha256(repr(identity).encode()).hexdigest()[:16]}.parameters"
        self._values: dict[str, Any] = {}

    def load(self) -> dict[str, Any]:
        with suppress(OSError, ValueError):
            path = _get_state_directory() / self._name
            if time.time() - path.stat().st_mtime < MAX_RESTART_DELAY_S:
                return dict(json.loads(path.read_text()))
            path.unlink()
        return {}

    def update(self, values: dict[str, Any]) -> None:
        self._values |= values
        with suppress(OSError):
            temporary_path = _get_state_directory() / f"{self._name}.{os.getpid()}"
            temporary_path.write_text(json.dumps(self._values))
            temporary_path.replace(temporary_path.with_name(self._name))

    def keep_alive(self) -> None:
        """Call this every second or so: the file's modification time tells when the node last ran."""
        if self._values:
            with suppress(OSError):
                os.utime(_get_state_directory() / self._name)

    def discard(self) -> None:
        with suppress(OSError):
            (_get_state_directory() / self._name).unlink()


def record_own_segments() -> None:
    with suppress(OSError):
        if lock_paths := _find_own_segment_locks():
            (_get_state_directory() / f"{Path(lock_paths[0]).name}.segments").write_text(
                "\n".join(lock_paths)
            )


def reclaim_stale_segments() -> None:
    """Delete the recorded segments whose owner has exited, and their records."""
    with suppress(OSError):
        for record_path in _get_state_directory().glob("*.segments"):
            with suppress(OSError):  # the owner is alive, or another node has just reclaimed them
                _reclaim_segments(record_path)


def _reclaim_segments(record_path: Path) -> None:
    lock_paths = list(filter(_SEGMENT_LOCK.fullmatch, record_path.read_text().splitlines()))
    for lock_path in lock_paths:
        with suppress(FileNotFoundError), open(lock_path) as lock_file:
            fcntl.flock(lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            Path(lock_path.removesuffix("_el")).unlink(missing_ok=True)
            os.unlink(lock_path)
    if lock_paths:  # an empty record is still being written
        record_path.unlink()


def _find_own_segment_locks() -> list[str]:
    open_paths = (os.path.realpath(descriptor) for descriptor in list(Path("/proc/self/fd").iterdir()))
    return sorted(set(filter(_SEGMENT_LOCK.fullmatch, open_paths)))


def _get_state_directory() -> Path:
    directory = Path(tempfile.gettempdir()) / f"derain_ros-{os.getuid()}"
    directory.mkdir(mode=0o700, exist_ok=True)
    if directory.lstat().st_uid != os.getuid():
        raise PermissionError(f"{directory} belongs to another user")
    return directory
