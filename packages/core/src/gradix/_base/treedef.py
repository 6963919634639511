"""`PyTreeDef`, the structure of a pytree without its leaves."""

from __future__ import annotations

import dataclasses
import textwrap
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeAlias

from gradix._base.keypath import KeyEntry, keystr
from gradix._base.tree_nodes import DICT, LIST, NAMEDTUPLE, NONE, TUPLE, NodeKind, node_kind

# A leaf is None, and a node is (kind, aux, children). Plain tuples are built, hashed and compared at native speed.
Skeleton: TypeAlias = "tuple[NodeKind, Any, tuple[Skeleton, ...]] | None"

_TREE_TEXT_SHOWN = 600


class PyTreeDef:
    """The structure of a pytree: the types and metadata of its nodes, and where its leaves go."""

    __slots__ = ("__weakref__", "_hash", "num_leaves", "skeleton")

    def __init__(self, skeleton: Skeleton, num_leaves: int) -> None:
        self.skeleton = skeleton
        self.num_leaves = num_leaves
        self._hash: int | None = None

    @classmethod
    def of(cls, skeleton: Skeleton) -> PyTreeDef:
        """The structure with this skeleton, whose leaves are yet to be counted."""
        return cls(skeleton, sum(part is None for part in _parts(skeleton)))

    @classmethod
    def from_node_data_and_children(
        cls, node_data: tuple[type, Any] | None, children: Iterable[PyTreeDef]
    ) -> PyTreeDef:
        """The inverse of `node_data` and `children`."""
        if node_data is None:
            return LEAF
        node_type, aux = node_data
        kind = node_kind(node_type)
        if kind is None:
            raise ValueError(f"{node_type!r} is not registered as a pytree node.")
        aux = node_type if kind is NAMEDTUPLE else tuple(aux) if kind is DICT else aux
        children = list(children)
        return cls((kind, aux, tuple([c.skeleton for c in children])), sum([c.num_leaves for c in children]))

    @property
    def num_nodes(self) -> int:
        """The number of inner nodes and leaves."""
        return sum(1 for _ in _parts(self.skeleton))

    def node_data(self) -> tuple[type, Any] | None:
        """The type and metadata of the root, or None if it is a leaf."""
        if self.skeleton is None:
            return None
        kind, aux, _ = self.skeleton
        if kind is NAMEDTUPLE:
            return aux, None
        return kind.type, list(aux) if kind is DICT else aux

    def children(self) -> list[PyTreeDef]:
        """The structures of the root's children."""
        return [] if self.skeleton is None else [PyTreeDef.of(child) for child in self.skeleton[2]]

    def unflatten(self, leaves: Iterable[Any]) -> Any:
        """The tree with this structure and these leaves."""
        if not isinstance(leaves, list | tuple):
            leaves = list(leaves)
        if len(leaves) != self.num_leaves:
            amount = "few" if len(leaves) < self.num_leaves else "many"
            raise ValueError(f"Too {amount} leaves for {self}; expected {self.num_leaves}, got {len(leaves)}.")
        return leaves[0] if self.skeleton is None else _build(self.skeleton, iter(leaves).__next__)

    def flatten_up_to(self, tree: Any, what: str = "the tree") -> list[Any]:
        """The subtrees of `tree` at the places of this structure's leaves. `what` names `tree` in errors."""
        subtrees: list[Any] = []
        try:
            _collect(self.skeleton, tree, subtrees.append)
        except Mismatch as mismatch:
            raise ValueError(
                f"pytree structure error: {what} does not have the expected structure. At {mismatch.place}, "
                f"expected {mismatch.expected}, but got {mismatch.found}."
                + both_trees(("expected", self), ("got", _structure(tree)))
            ) from None
        return subtrees

    def compose(self, inner: PyTreeDef) -> PyTreeDef:
        """This structure with `inner` in the place of each leaf."""
        skeleton = _fold(self.skeleton, lambda kind, aux, children: (kind, aux, children), lambda: inner.skeleton)
        return PyTreeDef(skeleton, self.num_leaves * inner.num_leaves)

    def walk(
        self, f_node: Callable[[Any, Any], Any], f_leaf: Callable[[Any], Any] | None, leaves: Iterable[Any]
    ) -> Any:
        """Folds the tree from the bottom up with `f_leaf(leaf)` and `f_node(results for children, metadata)`."""
        results = list(leaves if f_leaf is None else map(f_leaf, leaves))
        if len(results) != self.num_leaves:
            raise ValueError(f"walk: {self} has {self.num_leaves} leaves, but got {len(results)}.")
        return _fold(self.skeleton, lambda _, aux, children: f_node(children, aux), iter(results).__next__)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, PyTreeDef):
            return NotImplemented
        try:
            return self.skeleton == other.skeleton
        except (TypeError, ValueError, RecursionError):
            _refuse_arrays_in_metadata(self.skeleton)
            _refuse_arrays_in_metadata(other.skeleton)
            return all(map(_same_node, _parts(self.skeleton), _parts(other.skeleton)))

    def __hash__(self) -> int:
        if self._hash is None:
            try:
                self._hash = hash(self.skeleton)
            except TypeError:
                # Lists and dicts are common as metadata, and harmless: they still compare properly.
                _refuse_arrays_in_metadata(self.skeleton)
                self._hash = hash(tuple([part and part[0] for part in _parts(self.skeleton)]))
        return self._hash

    def __reduce__(self) -> tuple[Any, ...]:
        return PyTreeDef, (self.skeleton, self.num_leaves)  # The cached hash holds only in this process.

    def __repr__(self) -> str:
        return f"PyTreeDef({_fold(self.skeleton, _format_node, lambda: '*')})"


LEAF = PyTreeDef(None, 1)


def _parts(skeleton: Skeleton) -> Iterator[Skeleton]:
    pending = [skeleton]
    while pending:
        part = pending.pop()
        yield part
        if part is not None:
            pending.extend(part[2])


def _same_node(first: Skeleton, second: Skeleton) -> bool:
    if first is None or second is None:
        return first is second
    try:
        return (first[0], len(first[2]), first[1]) == (second[0], len(second[2]), second[1])
    except (TypeError, ValueError) as error:
        problem = f"The static value {first[1]!r}, in the pytree node {first[0].type.__qualname__},"
        raise ValueError(f"{problem} must compare with `==` to True or False. Does it hold an array?") from error


def _fold(skeleton: Skeleton, node: Callable[[NodeKind, Any, tuple[Any, ...]], Any], leaf: Callable[[], Any]) -> Any:
    if skeleton is None:
        return leaf()
    kind, aux, children = skeleton
    results = []
    for child in children:  # A comprehension would take a second frame for each level, and halve the depth allowed.
        results.append(_fold(child, node, leaf))
    return node(kind, aux, tuple(results))


def _build(skeleton: tuple[NodeKind, Any, tuple[Skeleton, ...]], next_leaf: Callable[[], Any]) -> Any:
    """`_fold` with `unflatten`, without its calls for each leaf and node: this is a hot path."""
    kind, aux, children = skeleton
    built = []
    for child in children:
        built.append(next_leaf() if child is None else _build(child, next_leaf))
    return tuple(built) if kind is TUPLE else built if kind is LIST else kind.unflatten(aux, tuple(built))


def _format_node(kind: NodeKind, aux: Any, children: tuple[str, ...]) -> str:
    items = ", ".join(children)
    if kind is NONE:
        return "None"
    if kind is TUPLE:
        return f"({items},)" if len(children) == 1 else f"({items})"
    if kind is LIST:
        return f"[{items}]"
    if kind is DICT:
        return "{" + ", ".join(f"{key!r}: {child}" for key, child in zip(aux, children)) + "}"
    return f"CustomNode({kind.type.__name__}[{aux.__name__ if kind is NAMEDTUPLE else aux}], [{items}])"


def _holds_array(value: Any, seen: set[int]) -> bool:
    if id(value) in seen or isinstance(value, type):
        return False
    seen.add(id(value))
    if hasattr(type(value), "__array__"):
        return type(value).__hash__ is None or getattr(value, "ndim", 0) > 0
    if isinstance(value, Mapping):
        return any(_holds_array(item, seen) for item in value.values())
    if dataclasses.is_dataclass(value):
        return any(_holds_array(getattr(value, f.name, None), seen) for f in dataclasses.fields(value) if f.compare)
    return isinstance(value, list | tuple) and any(_holds_array(item, seen) for item in value)


def _refuse_arrays_in_metadata(skeleton: Skeleton) -> None:
    for part in _parts(skeleton):
        if part is not None and holds_array(part[1]):
            raise ValueError(
                f"The pytree node {part[0].type.__qualname__} has an array in its static metadata, which must compare "
                "with `==` to True or False. Make the array a child of the node, or convert it to a tuple."
            ) from None


def holds_array(metadata: Any) -> bool:
    return _holds_array(metadata, set())


def both_trees(*named: tuple[str, PyTreeDef]) -> str:
    """Lines for the end of an error, each with a structure."""
    return "".join(f"\n  {name}: {textwrap.shorten(repr(tree), _TREE_TEXT_SHOWN)}" for name, tree in named)


def _structure(tree: Any) -> PyTreeDef:
    from gradix._base.pytree import tree_structure  # That module is built on this one.

    return tree_structure(tree)


class Mismatch(Exception):
    """Where two structures differ. The path is filled in as the exception rises, so that matching pays nothing."""

    def __init__(self, expected: str, found: str) -> None:
        self.expected, self.found = expected, found
        self.path: list[KeyEntry] = []

    @property
    def place(self) -> str:
        return f"key path {keystr(self.path)}" if self.path else "the root"

    def within(self, kind: NodeKind, node: Any, position: int) -> None:
        self.path.insert(0, list(kind.flatten_with_keys(node)[0])[position][0])


def describe_node(kind: NodeKind, aux: Any, count: int) -> str:
    """A node in a few words, with all that decides whether it matches another."""
    if kind is NONE:
        return "None"
    if kind is DICT:
        return f"a dict with keys {list(aux)}"
    if kind is TUPLE or kind is LIST:
        return f"a {kind.type.__name__} of length {count}"
    if kind is NAMEDTUPLE:
        return f"a named tuple {aux.__qualname__}"
    return f"a node {kind.type.__qualname__} with metadata {aux!r} and {count} {'child' if count == 1 else 'children'}"


def matching_children(skeleton: tuple[NodeKind, Any, tuple[Skeleton, ...]], tree: Any) -> tuple[Any, ...]:
    """The children of `tree`, whose root must be the same as that of `skeleton`."""
    expected_kind, expected_aux, expected_children = skeleton
    kind = node_kind(type(tree))
    if kind is None:
        found = f"a leaf of type {type(tree).__name__}"
    else:
        children, aux = kind.flatten(tree)
        children = tuple(children)
        try:
            if (kind, aux, len(children)) == (expected_kind, expected_aux, len(expected_children)):
                return children
        except (TypeError, ValueError):
            _refuse_arrays_in_metadata((kind, (aux, expected_aux), ()))
            raise
        found = describe_node(kind, aux, len(children))
    raise Mismatch(describe_node(expected_kind, expected_aux, len(expected_children)), found)


def _collect(skeleton: Skeleton, tree: Any, append: Callable[[Any], None]) -> None:
    if skeleton is None:
        append(tree)
        return
    for position, child in enumerate(matching_children(skeleton, tree)):
        try:
            _collect(skeleton[2][position], child, append)
        except Mismatch as mismatch:
            mismatch.within(skeleton[0], tree, position)
            raise
