"""Compiled models on disk, each with a checksum: the runtimes would execute damaged or foreign weights."""

import hashlib
import logging
from contextlib import suppress
from pathlib import Path

from derain_ros.utils.atomic import atomic_path

MAX_FILE_COUNT = 128  # in each directory; the least recently used files are deleted

_log = logging.getLogger(__name__)


class CacheFile:
    def __init__(self, directory: Path, label: str, suffix: str, key: bytes) -> None:
        """`key` is everything that the content depends on. `label` only makes the file name readable."""
        self._key_digest = hashlib.sha256(key).digest()
        self.path = directory / f"{label}-{self._key_digest.hex()[:16]}{suffix}"

    def read(self) -> bytes | None:
        """Return the content, or None if the file is absent or its checksum is wrong."""
        try:
            stored = self.path.read_bytes()
        except OSError:
            return None
        content, checksum = stored[: -len(self._key_digest)], stored[-len(self._key_digest) :]
        if checksum != self._compute_checksum(content):
            return None
        with suppress(OSError):
            self.path.touch()
        return content

    def write(self, content: bytes) -> None:
        """Store `content` atomically. A read-only cache causes only a warning."""
        try:
            with atomic_path(self.path) as temporary:
                temporary.write_bytes(content + self._compute_checksum(content))
        except OSError as error:
            _log.warning(
                "cannot write to %s (%s), so each start will compile the model; "
                "set XDG_CACHE_HOME to a writable directory",
                self.path.parent,
                error.strerror,
            )
        with suppress(OSError):  # another process may be pruning too
            files = sorted(
                self.path.parent.glob(f"*{self.path.suffix}"), key=lambda path: path.stat().st_mtime
            )
            for path in files[:-MAX_FILE_COUNT]:
                path.unlink()

    def _compute_checksum(self, content: bytes) -> bytes:
        return hashlib.sha256(self._key_digest + content).digest()
