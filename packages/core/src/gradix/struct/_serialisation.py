"""The leaves of a pytree in a file: one `.npy` record after another, as Equinox writes them."""

from __future__ import annotations

import contextlib
import math
import os
import pathlib
import uuid
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO

import numpy as np

import gradix as gx
from gradix import numpy as gnp
from gradix.extend import boundary
from gradix.struct._filters import IsLeaf, is_array_like
from gradix.tree_util import keystr, tree_map_with_path

File = str | os.PathLike[str] | BinaryIO

_HEADER_READERS = {(1, 0): np.lib.format.read_array_header_1_0, (2, 0): np.lib.format.read_array_header_2_0}


def _is_key(x: Any) -> bool:
    return hasattr(x, "dtype") and gnp.issubdtype(x.dtype, gx.dtypes.prng_key)


@boundary  # Here, so that a default argument is the very function that is exported.
def default_serialise_filter_spec(f: BinaryIO, x: Any) -> None:
    """Writes a leaf that is an array or a number to `f`, and skips any other."""
    if is_array_like(x):
        np.save(f, np.asarray(gx.random.key_data(x) if _is_key(x) else x), allow_pickle=False)


def _read_array(f: BinaryIO) -> np.ndarray:
    """Unlike `np.load` it takes nothing but a plain array, and checks the file's length before it allocates."""
    start, end = f.tell(), f.seek(0, os.SEEK_END)
    if start == end:
        raise EOFError("the file ends before this leaf")
    f.seek(start)
    version = np.lib.format.read_magic(f)
    if version not in _HEADER_READERS:
        raise ValueError(f"version {version} of the .npy format is not supported")
    shape, is_fortran, dtype = _HEADER_READERS[version](f)
    if dtype.hasobject:
        raise ValueError("the file holds pickled objects, which are never loaded")
    size = math.prod(shape) * dtype.itemsize
    if not 0 <= size <= end - f.tell():
        raise EOFError(f"the file is truncated: it has {end - f.tell()} of this leaf's {size} bytes")
    return np.frombuffer(bytearray(f.read(size)), dtype).reshape(shape, order="F" if is_fortran else "C")


@boundary
def default_deserialise_filter_spec(f: BinaryIO, x: Any) -> Any:
    """Reads a value of the same kind as the leaf `x`. A leaf that is not saved is returned as it is."""
    if not (is_array_like(x) or isinstance(x, gx.ShapeDtypeStruct)):
        return x
    value = _read_array(f)
    if _is_key(x):
        return gx.random.wrap_key_data(value)
    if value.dtype.kind == "V" and hasattr(x, "dtype") and value.dtype.itemsize == x.dtype.itemsize:
        value = value.view(gnp.bfloat16 if value.dtype.itemsize == 2 else x.dtype)  # The format has no name for it.
    if isinstance(x, np.ndarray):
        return value
    if isinstance(x, np.generic | int | float | complex):
        return type(x)(value.item())
    return gnp.asarray(value)


def _as_path(path: str | os.PathLike[str]) -> pathlib.Path:
    path = pathlib.Path(path)
    return path if path.suffix else path.with_suffix(".eqx")


@contextlib.contextmanager
def _replacing(path: pathlib.Path) -> Iterator[BinaryIO]:
    """A new file that takes the place of `path` once it is whole."""
    path = path.resolve()
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
    try:
        with draft.open("xb") as f:
            yield f
            f.flush()
            os.fsync(f.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _for_each_leaf(action: Callable[[Any, Any], Any], what: str, filter_spec: Any, tree: Any, is_leaf: IsLeaf) -> Any:
    """Maps `action(function, leaf)` over `tree`, with the function from `filter_spec`. Errors name the leaf."""

    def visit(prefix: Any, function: Any, subtree: Any) -> Any:
        def visit_leaf(path: Any, leaf: Any) -> Any:
            try:
                return action(function, leaf)
            except OSError:
                raise
            except Exception as error:
                raise RuntimeError(f"Cannot {what} at the leaf `tree{keystr((*prefix, *path))}`: {error}") from error

        return tree_map_with_path(visit_leaf, subtree, is_leaf=is_leaf)

    return tree_map_with_path(visit, filter_spec, tree)


def tree_serialise_leaves(
    path_or_file: File, pytree: Any, filter_spec: Any = default_serialise_filter_spec, is_leaf: IsLeaf = None
) -> None:
    """Saves the leaves of `pytree` to a binary file, or atomically to a path, whose suffix defaults to ".eqx".

    `filter_spec` is a prefix of `pytree` whose leaves are functions `(file, leaf)` that do the writing.
    """
    if isinstance(path_or_file, str | os.PathLike):
        with _replacing(_as_path(path_or_file)) as f:
            tree_serialise_leaves(f, pytree, filter_spec, is_leaf)
    else:
        _for_each_leaf(lambda write, leaf: write(path_or_file, leaf), "save", filter_spec, pytree, is_leaf)


def _matching(loaded: Any, like: Any) -> Any:
    if isinstance(like, gx.Array | np.ndarray | gx.ShapeDtypeStruct):
        for aspect in ("shape", "dtype"):
            found, expected = getattr(loaded, aspect, None), getattr(like, aspect)
            if found != expected:
                raise ValueError(f"it has changed {aspect} from {expected} in `like` to {found} on disk")
    return loaded


def tree_deserialise_leaves(
    path_or_file: File, like: Any, filter_spec: Any = default_deserialise_filter_spec, is_leaf: IsLeaf = None
) -> Any:
    """A tree like `like` with the leaves that `tree_serialise_leaves` saved. Loading runs no code from the file.

    Arrays must have the shapes and dtypes of those in `like`, which may be `ShapeDtypeStruct`s. `filter_spec` is a
    prefix of `like` whose leaves are functions `(file, leaf)` that do the reading.
    """
    if not isinstance(path_or_file, str | os.PathLike):
        what = f"load {getattr(path_or_file, 'name', 'the file')}"
        return _for_each_leaf(lambda read, x: _matching(read(path_or_file, x), x), what, filter_spec, like, is_leaf)
    with _as_path(path_or_file).open("rb") as f:
        tree = tree_deserialise_leaves(f, like, filter_spec, is_leaf)
        if filter_spec is default_deserialise_filter_spec and f.read(1):
            raise RuntimeError(f"Cannot load {f.name}: it holds more leaves than `like` does.")
        return tree
