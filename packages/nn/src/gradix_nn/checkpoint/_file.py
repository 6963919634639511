"""The file: named entries in safetensors, with their types and checksums in its header."""

from __future__ import annotations

import contextlib
import json
import os
import stat
import tempfile
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from gradix_nn.checkpoint._entries import decode, encode

FilePath: TypeAlias = str | os.PathLike[str]

FORMAT, VERSION = "gradix_nn.checkpoint", "1"

_LENGTH_BYTES = 8  # A safetensors file starts with the length of its header.
_MALFORMED = (AttributeError, LookupError, RecursionError, SafetensorError, TypeError, ValueError)


class CheckpointError(ValueError):
    """A file is no checkpoint, is damaged, or does not fit what it is loaded into."""


def _checksum(tensor: np.ndarray) -> int:
    return zlib.crc32(tensor.reshape(-1).view(np.uint8).data)


def _flush(path: Path, flags: int) -> None:
    descriptor = os.open(path, flags)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def _replacing(path: Path) -> Iterator[Path]:
    """A draft that takes the place of `path` in one step, once it is whole and on the disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".checkpoint-", suffix=".partial", dir=path.parent) as folder:
        draft = Path(folder, path.name)
        draft.touch()  # To learn the permissions of a new file, which safetensors does not give its own.
        mode = stat.S_IMODE((path if path.exists() else draft).stat().st_mode)
        yield draft
        _flush(draft, os.O_RDWR)
        draft.chmod(mode)
        draft.replace(path)
    if os.name == "posix":
        _flush(path.parent, os.O_RDONLY)


def write(path: FilePath, leaves: Mapping[str, Any], metadata: Mapping[str, Any]) -> None:
    tensors, entries = {}, {}
    for name, leaf in leaves.items():
        try:
            type_name, tensors[name] = encode(leaf)
        except (OverflowError, TypeError) as error:
            raise TypeError(f"Cannot save the entry {name!r} to {path}: {error}") from None
        entries[name] = {"type": type_name, "crc32": _checksum(tensors[name])}
    header = {"format": FORMAT, "version": VERSION, "entries": json.dumps(entries), "metadata": json.dumps(metadata)}
    try:
        with _replacing(Path(path).resolve()) as draft:
            save_file(tensors, draft, header)
    except SafetensorError as error:
        raise OSError(f"Cannot save {path}, which is left as it was: {error}") from None


def _diagnosis(path: FilePath) -> str | None:
    """Where a file that safetensors refuses was cut off, if that is what happened."""
    size = os.path.getsize(path)
    with open(path, "rb") as file, contextlib.suppress(*_MALFORMED):
        length = int.from_bytes(file.read(_LENGTH_BYTES), "little")
        available = size - _LENGTH_BYTES - length
        if available < 0:
            return "is cut off within its header" if file.read(2) in (b"", b"{", b'{"') else None
        header = json.loads(file.read(length))
        ends = [(entry["data_offsets"][1], name) for name, entry in header.items() if name != "__metadata__"]
        _, name = min(each for each in ends if each[0] > available)
        return f"is cut off in the entry {name!r}, {max(ends)[0] - available} bytes before its end"
    return None


@contextlib.contextmanager
def _opened(path: FilePath) -> Iterator[Any]:
    open(path, "rb").close()  # For Python's own errors, which name the file.
    try:
        file: Any = safe_open(path, "numpy")
    except SafetensorError as error:
        problem = _diagnosis(path) or f"is damaged or not a safetensors file ({error})"
        raise CheckpointError(f"{path} {problem}.") from None
    with file:
        header = file.metadata() or {}
        if header.get("format") != FORMAT:
            raise CheckpointError(f"{path} was not saved by {FORMAT}. Read it with `safetensors.numpy.load_file`.")
        if header.get("version") != VERSION:
            found = header.get("version")
            raise CheckpointError(f"{path} has format version {found}, but this reads {VERSION}. Upgrade gradix-nn.")
        yield file


@contextlib.contextmanager
def _blaming(path: FilePath, part: str) -> Iterator[None]:
    try:
        yield
    except _MALFORMED as error:
        raise CheckpointError(f"{path} is damaged in {part}: {error}") from None


def read(path: FilePath) -> dict[str, Any]:
    """All entries of a checkpoint by name, as NumPy arrays, keys, numbers and strings. It needs no model."""
    with _opened(path) as file:
        with _blaming(path, "its list of entries"):
            entries = dict(json.loads(file.metadata()["entries"]).items())
            if strays := entries.keys() ^ set(file.keys()):
                raise ValueError(f"it disagrees with the tensors about {min(strays)!r}")
        leaves = {}
        for name, entry in entries.items():
            with _blaming(path, f"the entry {name!r}"):
                tensor = file.get_tensor(name)
                if _checksum(tensor) != entry["crc32"]:
                    raise ValueError("its bytes do not match their checksum")
                leaves[name] = decode(entry["type"], tensor)
        return leaves


def read_metadata(path: FilePath) -> dict[str, Any]:
    """The `metadata` that a checkpoint was saved with. Only the file's header is read."""
    with _opened(path) as file, _blaming(path, "its metadata"):
        return dict(json.loads(file.metadata()["metadata"]).items())
