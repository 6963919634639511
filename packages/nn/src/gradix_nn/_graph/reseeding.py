"""Changing the keys of all the random streams in a graph."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Self

import numpy as np

import gradix
from gradix import numpy as gnp
from gradix_nn._graph.filters import Filter, to_predicate
from gradix_nn._graph.modes import in_any_mode, is_tree_mode
from gradix_nn._graph.nodes import Path, format_path
from gradix_nn._graph.operations import clone
from gradix_nn._graph.rngs import Rngs, RngStream, Shape, Shapes, shape_for
from gradix_nn._graph.static import MISSING
from gradix_nn._graph.traversal import iter_graph


class Backups(list[tuple[RngStream, Any, Any]]):
    """Streams with their earlier keys and counts. As a context manager, it restores them at the end."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        restore_rngs(self)


def restore_rngs(backups: Iterable[tuple[RngStream, Any, Any]], /) -> None:
    """Undoes `split_rngs` or `fork_rngs`. The key that they drew stays drawn."""
    for stream, key, count in backups:
        stream.key.set_value(key)
        stream.count.set_value(count)


def _streams(node: Any) -> Iterator[tuple[Path, RngStream]]:
    return ((path, value) for path, value in iter_graph(node) if isinstance(value, RngStream))


def _restart(stream: RngStream, key: Any) -> None:
    stream.key.set_value(key)
    stream.count.set_value(gnp.zeros(key.shape, np.uint32))


def _temporarily(node: Any, new_key: Callable[[Path, RngStream], Any], in_copy: bool = False) -> Any:
    """Restarts each stream for which `new_key` gives a key. Without a node, it does so around a function's calls."""
    if node is not MISSING and in_copy:
        with _temporarily(node, new_key):
            return clone(node)
    if node is not MISSING:
        backups = Backups()
        for path, stream in _streams(node):
            if (key := new_key(path, stream)) is not None:
                backups.append((stream, stream.key.get_value(), stream.count.get_value()))
                _restart(stream, key)
        return backups

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def with_new_keys(*args: Any, **kwargs: Any) -> Any:
            with _temporarily((args, kwargs), new_key):
                return function(*args, **kwargs)

        return with_new_keys

    return decorate


def split_rngs(
    node: Any = MISSING,
    /,
    *,
    splits: Shape,
    only: Filter = ...,
    squeeze: bool = False,
    graph: bool | None = None,
    graph_updates: bool | None = None,
) -> Any:
    """Gives the selected streams in a graph arrays of keys of the shape `splits`, for `vmap` or `scan` to map over.

    It returns what `restore_rngs` takes, which is also a context manager. Without `node` it is a decorator, which
    splits the streams in a function's arguments for the length of each call. `squeeze` drops an axis of length 1.
    With `graph_updates=False` it returns a split copy of `node` instead.
    """
    if squeeze and splits != 1:
        raise ValueError(f"split_rngs: `squeeze=True` needs `splits=1`, but got {splits}.")
    is_selected = to_predicate(only)

    def new_key(path: Path, stream: RngStream) -> Any:
        if not (is_selected((*path, "key"), stream.key) and is_selected((*path, "count"), stream.count)):
            return None
        keys = gradix.random.split(stream(), splits)
        return keys[0] if squeeze else keys

    return _temporarily(node, new_key, is_tree_mode(graph, graph_updates))


def fork_rngs(
    node: Any = MISSING,
    /,
    *,
    split: Shapes = None,
    graph: bool | None = None,
    graph_updates: bool | None = None,
) -> Any:
    """Like `split_rngs`, with each stream replaced by its fork."""
    new_key = lambda path, stream: stream.fork(split=shape_for(split, path, stream)).key.get_value()
    return _temporarily(node, new_key, is_tree_mode(graph, graph_updates))


def _scalars_only(path: Path, key: Any, shape: tuple[int, ...]) -> Any:
    if shape:
        problem = f"Cannot reseed the stream at `{format_path(path)}`, which has a non-scalar key of shape {shape}"
        raise ValueError(f"{problem}. Pass `policy='match_shape'` to split the new key.")
    return key


_POLICIES: dict[str, Callable[..., Any]] = {
    "scalars_only": _scalars_only,
    "match_shape": lambda path, key, shape: gradix.random.split(key, shape) if shape else key,
}


@in_any_mode
def reseed(node: Any, /, *, policy: str | Callable[..., Any] = "scalars_only", **stream_keys: Any) -> None:
    """Restarts the streams with these names from new seeds or keys.

    For a stream with an array of keys, `policy` is "match_shape" or a function of the path, the key and the shape.
    """
    fit = policy if callable(policy) else _POLICIES.get(policy)
    if fit is None:
        raise ValueError(f"reseed: `policy` must be a function or one of {list(_POLICIES)}, but got {policy!r}.")
    source = Rngs(**stream_keys)  # Streams of one name get different keys from it.
    for path, stream in _streams(node):
        if stream.tag in source:
            _restart(stream, fit(path, source[stream.tag](), stream.key.shape))
