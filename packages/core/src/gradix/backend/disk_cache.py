"""Compiled code on disk, shared between processes. A cache that is damaged or cannot be written only costs time."""

from __future__ import annotations

import contextlib
import hashlib
import os
from collections.abc import Callable, Iterator

from gradix._base.config import config

# Entries are spread over 256 folders, each bounded by itself, so that a write never scans the whole cache.
FOLDER_BYTES = 4 << 20
_CHECKSUM_BYTES = hashlib.sha256().digest_size


def source_stamp(folder: str) -> str:
    """Changes whenever a Python file below `folder` does. Part of a key, it retires the code of an older compiler."""

    def stamps(folder: str) -> Iterator[tuple[str, int, int]]:
        with contextlib.suppress(OSError), os.scandir(folder) as entries:
            for entry in entries:
                if entry.name.endswith(".py"):
                    yield entry.path, entry.stat().st_size, entry.stat().st_mtime_ns
                elif entry.name != "__pycache__" and entry.is_dir():
                    yield from stamps(entry.path)

    return hashlib.sha256(repr(sorted(stamps(folder))).encode()).hexdigest()


def cached(key: str, make: Callable[[], bytes]) -> bytes:
    """What was stored under `key`, or else the result of `make`, which is then stored."""
    if not config.enable_compilation_cache:
        return make()
    name = hashlib.sha256(key.encode()).hexdigest()
    path = os.path.join(_root(), "code", name[:2], name[2:])
    with contextlib.suppress(OSError):
        if (found := _read(path)) is not None:
            return found
    content = make()
    with contextlib.suppress(OSError):
        _write(path, content)
    return content


def _root() -> str:
    if config.cache_dir:
        return os.path.expanduser(config.cache_dir)
    import platformdirs

    return platformdirs.user_cache_dir("gradix")


def _checksum(path: str, content: bytes) -> bytes:
    return hashlib.sha256(os.path.basename(path).encode() + content).digest()


def _is_private(status: os.stat_result) -> bool:
    return not hasattr(os, "geteuid") or (status.st_uid == os.geteuid() and not status.st_mode & 0o022)


def _read(path: str) -> bytes | None:
    with open(path, "rb") as file:
        if not _is_private(os.fstat(file.fileno())):  # It is machine code, so nobody else may have written it.
            return None
        checksum, content = file.read(_CHECKSUM_BYTES), file.read()
    with contextlib.suppress(OSError):
        os.utime(path)  # The least recently used entries are the first to go.
    return content if checksum == _checksum(path, content) else None


def _write(path: str, content: bytes) -> None:
    size, folder = _CHECKSUM_BYTES + len(content), os.path.dirname(path)
    if size > FOLDER_BYTES:
        return
    for level in (os.path.dirname(folder), folder):  # The mode applies only to the last level of a path.
        os.makedirs(level, mode=0o700, exist_ok=True)
    _shrink(folder, FOLDER_BYTES - size)
    draft = f"{path}.{os.urandom(8).hex()}"  # One that a killed process leaves is in time evicted like any entry.
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(_checksum(path, content) + content)
        os.replace(draft, path)
    except BaseException:
        with contextlib.suppress(OSError):
            os.unlink(draft)
        raise


def _shrink(folder: str, room: int) -> None:
    with os.scandir(folder) as found:
        entries = sorted(found, key=lambda entry: entry.stat().st_mtime_ns, reverse=True)
    for entry in entries:
        room -= entry.stat().st_size
        if room < 0:
            os.unlink(entry.path)
