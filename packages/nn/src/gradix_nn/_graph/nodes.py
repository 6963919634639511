"""What variables and modules have in common: an identity, and a trace that alone may change them."""

from __future__ import annotations

import collections
import itertools
import sys
from collections.abc import Iterable, Iterator
from types import FrameType
from typing import Any, TypeAlias

from gradix import tree_util
from gradix.extend import current_trace

Key: TypeAlias = Any  # An attribute's name, a position or a mapping's key.
Path: TypeAlias = tuple[Key, ...]


new_version = itertools.count().__next__


class TraceContextError(Exception):
    """A variable or module was changed under a transformation that it was not passed to."""


class Node:
    """An object that graph operations and transformations track by its identity.

    Its version is renewed whenever an attribute or its metadata changes, and no two nodes ever have the same one.
    Private names that a user's subclass might also choose begin with `_node_`.
    """

    __slots__ = ("__weakref__", "_node_trace", "_node_version")
    _node_trace: object
    _node_version: int

    def _node_children(self) -> Iterable[tuple[Key, Any]]:
        """What the node refers to, in the order of the keys."""
        return ()

    def _check_mutable(self, *attribute: Key) -> None:
        if self._node_trace is not current_trace():
            raise TraceContextError(
                f"Cannot mutate `{_name_in_callers(self)}{format_path(attribute)}` ({type(self).__name__}) from a "
                "different trace level: the transformation would lose the change. Pass the object as an argument of "
                "the transformed function, not through a closure, and use the transformations of `gradix_nn`."
            )


def is_node(value: Any) -> bool:
    return isinstance(value, Node)


def is_container(value: Any) -> bool:
    """Whether a value that is no `Node` has children as a pytree."""
    return tree_util.is_tree_node(type(value))


def plain_key(entry: Any) -> Key:
    """The name, position or key in an entry of a pytree's key path."""
    match entry:
        case tree_util.SequenceKey():
            return entry.idx
        case tree_util.GetAttrKey():
            return entry.name
        case tree_util.DictKey() | tree_util.FlattenedIndexKey():
            return entry.key
    return str(entry)


def key_order(key: Key) -> tuple[bool, Key]:
    """Sorts positions before names, where one object has both."""
    return isinstance(key, str), key


def children(value: Any) -> Iterable[tuple[Key, Any]]:
    if isinstance(value, Node):
        return value._node_children()
    if is_container(value):
        return [(plain_key(key), child) for key, child in tree_util.flatten_one_level_with_keys(value)[0]]
    return ()


def reachable(root: Any) -> Iterator[tuple[Path, Node]]:
    """Each node under `root` once, by its shortest path."""
    queue: collections.deque[tuple[Path, Any]] = collections.deque([((), root)])
    seen = {id(root): root}
    while queue:
        path, value = queue.popleft()
        if isinstance(value, Node):
            yield path, value
        for key, child in children(value):
            if id(child) not in seen:
                seen[id(child)] = child
                queue.append(((*path, key), child))


def format_path(path: Path) -> str:
    """As Python code that follows a name: `.layers[0].kernel`."""
    return "".join(f".{key}" if isinstance(key, str) and key.isidentifier() else f"[{key!r}]" for key in path)


def _names_in_callers() -> Iterator[tuple[str, Any]]:
    """The variables that the running functions outside this package use, from the innermost function outwards."""
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        if not frame.f_globals.get("__name__", "").startswith(("gradix.", "gradix_nn.")):
            yield from list(frame.f_locals.items())
            yield from [(name, frame.f_globals[name]) for name in frame.f_code.co_names if name in frame.f_globals]
        frame = frame.f_back


def _name_in_callers(node: Node) -> str:
    """A node does not know who holds it, so an error finds its path from the outermost object that callers have."""
    roots = [(name, root) for name, root in _names_in_callers() if isinstance(root, Node)]
    found = [(name, path) for name, root in roots for path, other in reachable(root) if other is node]
    name, path = max(reversed(found), key=lambda candidate: len(candidate[1]), default=(type(node).__name__, ()))
    return name + format_path(path)
