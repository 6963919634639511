"""Pytrees: nested containers, taken apart into a list of leaves and a `PyTreeDef`."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Iterable
from typing import Any

from gradix._base.keypath import FlattenedIndexKey, KeyEntry
from gradix._base.keypath import KeyPath as KeyPath
from gradix._base.keypath import keystr as keystr
from gradix._base.tree_nodes import LIST, NAMEDTUPLE, NODE_KINDS, TUPLE, NodeKind, node_kind
from gradix._base.treedef import Mismatch, Skeleton, both_trees, describe_node, matching_children
from gradix._base.treedef import PyTreeDef as PyTreeDef

IsLeaf = Callable[..., bool] | None

_UNSPECIFIED: Any = object()
_PATH_STEPS_SHOWN = 12


def _flatten_each(trees: Iterable[Any], append: Callable[[Any], None], is_leaf: IsLeaf) -> tuple[Skeleton, ...]:
    """A hot path, so it spells out `node_kind`, and makes a call for each node but none for a leaf."""
    skeletons: list[Skeleton] = []
    for tree in trees:
        kind = NODE_KINDS.get(type(tree))
        if kind is None and isinstance(tree, tuple) and hasattr(type(tree), "_fields"):
            kind = NAMEDTUPLE
        if (is_leaf is not None and is_leaf(tree)) or kind is None:
            append(tree)
            skeletons.append(None)
        elif kind is TUPLE or kind is LIST:
            skeletons.append((kind, None, _flatten_each(tree, append, is_leaf)))
        else:
            children, aux = kind.flatten(tree)
            skeletons.append((kind, aux, _flatten_each(children, append, is_leaf)))
    return tuple(skeletons)


def _refuse_endless(tree: Any) -> None:
    """After a RecursionError, says where `tree` contains itself or is too deep. Returns if it is not to blame."""
    too_deep = sys.getrecursionlimit() // 2
    pending: list[tuple[KeyPath, tuple[Any, ...], Any]] = [((), (), tree)]
    while pending:
        path, ancestors, node = pending.pop()
        kind = node_kind(type(node))
        if kind is None:
            continue
        if any(node is ancestor for ancestor in ancestors):
            raise RecursionError(
                f"A pytree cannot contain itself, but the {type(node).__name__} at {keystr(path)} does."
            ) from None
        if len(path) > too_deep:
            raise RecursionError(
                f"A pytree is nested more than {too_deep} levels deep, at {keystr(path[:_PATH_STEPS_SHOWN])}... "
                "Keep long sequences in one list or array."
            ) from None
        children = list(kind.flatten_with_keys(node)[0])
        pending.extend(((*path, key), (*ancestors, node), child) for key, child in reversed(children))


def tree_flatten(tree: Any, is_leaf: IsLeaf = None) -> tuple[list[Any], PyTreeDef]:
    """The leaves of `tree`, depth first with dict keys sorted, and its structure.

    None is a node with no leaves. A subtree for which `is_leaf` is true is kept whole, as a leaf.
    """
    leaves: list[Any] = []
    try:
        (skeleton,) = _flatten_each((tree,), leaves.append, is_leaf)
    except RecursionError:
        _refuse_endless(tree)
        raise
    return leaves, PyTreeDef(skeleton, len(leaves))


def tree_unflatten(treedef: PyTreeDef, leaves: Iterable[Any]) -> Any:
    """The inverse of `tree_flatten`."""
    if not isinstance(treedef, PyTreeDef):
        raise TypeError(f"tree_unflatten takes a PyTreeDef and then the leaves, but got a {type(treedef).__name__}.")
    return treedef.unflatten(leaves)


def tree_leaves(tree: Any, is_leaf: IsLeaf = None) -> list[Any]:
    """The leaves of `tree`, in the order of `tree_flatten`."""
    return tree_flatten(tree, is_leaf)[0]


def tree_structure(tree: Any, is_leaf: IsLeaf = None) -> PyTreeDef:
    """The structure of `tree`."""
    return tree_flatten(tree, is_leaf)[1]


def _subtrees(treedef: PyTreeDef, trees: Iterable[Any], operation: str) -> list[list[Any]]:
    return [treedef.flatten_up_to(tree, f"tree {number} of {operation}") for number, tree in enumerate(trees, 2)]


def tree_map(f: Callable[..., Any], tree: Any, *rest: Any, is_leaf: IsLeaf = None) -> Any:
    """A tree like `tree` that holds `f(leaf, *others)`, where `others` are at the same place in the trees `rest`."""
    leaves, treedef = tree_flatten(tree, is_leaf)
    if not rest:
        return treedef.unflatten([f(leaf) for leaf in leaves])
    return treedef.unflatten([f(*group) for group in zip(leaves, *_subtrees(treedef, rest, "tree_map"))])


def tree_flatten_with_path(
    tree: Any, is_leaf: IsLeaf = None, is_leaf_takes_path: bool = False
) -> tuple[list[tuple[KeyPath, Any]], PyTreeDef]:
    """Like `tree_flatten`, with each leaf as `(key path, leaf)`. `is_leaf` may take `(key path, subtree)`."""
    pairs: list[tuple[KeyPath, Any]] = []

    def visit(path: KeyPath, node: Any) -> Skeleton:
        kind = node_kind(type(node))
        if (is_leaf is not None and (is_leaf(path, node) if is_leaf_takes_path else is_leaf(node))) or kind is None:
            pairs.append((path, node))
            return None
        children, aux = kind.flatten_with_keys(node)
        skeletons = []
        for key, child in children:
            skeletons.append(visit((*path, key), child))
        return kind, aux, tuple(skeletons)

    try:
        return pairs, PyTreeDef(visit((), tree), len(pairs))
    except RecursionError:
        _refuse_endless(tree)
        raise


def tree_leaves_with_path(
    tree: Any, is_leaf: IsLeaf = None, is_leaf_takes_path: bool = False
) -> list[tuple[KeyPath, Any]]:
    """The pairs `(key path, leaf)` of `tree`."""
    return tree_flatten_with_path(tree, is_leaf, is_leaf_takes_path)[0]


def tree_map_with_path(
    f: Callable[..., Any], tree: Any, *rest: Any, is_leaf: IsLeaf = None, is_leaf_takes_path: bool = False
) -> Any:
    """Like `tree_map`, with the key path as the first argument of `f`."""
    pairs, treedef = tree_flatten_with_path(tree, is_leaf, is_leaf_takes_path)
    others = _subtrees(treedef, rest, "tree_map_with_path")
    return treedef.unflatten([f(*pair, *group) for pair, *group in zip(pairs, *others)])


def leaf_paths(treedef: PyTreeDef) -> list[KeyPath]:
    """The key path of each leaf of a structure, for messages."""
    marker = object()  # Unflattening may bring out other leaves, which were part of the structure.
    try:
        pairs = tree_leaves_with_path(treedef.unflatten([marker] * treedef.num_leaves))
        paths = [path for path, leaf in pairs if leaf is marker]
    except Exception:  # A user's node may refuse placeholders as its children.
        paths = []
    return paths if len(paths) == treedef.num_leaves else [(FlattenedIndexKey(i),) for i in range(treedef.num_leaves)]


def _is_none(value: Any) -> bool:
    return value is None


def broadcast_prefix(prefix: Any, treedef: PyTreeDef, what: str, is_leaf: IsLeaf = None) -> list[Any]:
    """For each leaf of `treedef`, the leaf of `prefix` above it. Without `is_leaf`, None is a leaf of `prefix`."""
    stops_at = is_leaf or _is_none
    if node_kind(type(prefix)) is None or stops_at(prefix):
        return [prefix] * treedef.num_leaves
    result: list[Any] = []

    def spread(node: Any, skeleton: Skeleton) -> None:
        kind = node_kind(type(node))
        if kind is None or stops_at(node):
            result.extend([node] * (1 if skeleton is None else PyTreeDef.of(skeleton).num_leaves))
            return
        if skeleton is None:
            children, aux = kind.flatten(node)
            raise Mismatch("a leaf", describe_node(kind, aux, len(tuple(children))))
        for position, child in enumerate(matching_children(skeleton, node)):
            try:
                spread(child, skeleton[2][position])
            except Mismatch as mismatch:
                mismatch.within(kind, node, position)
                raise

    try:
        spread(prefix, treedef.skeleton)
    except Mismatch as mismatch:
        raise ValueError(
            f"pytree structure error: {what} must be a tree prefix of the corresponding value. At {mismatch.place} "
            f"it has {mismatch.found}, where the value has {mismatch.expected}."
            + both_trees(("prefix", tree_structure(prefix, stops_at)), ("value", treedef))
        ) from None
    return result


def tree_broadcast(prefix_tree: Any, full_tree: Any, is_leaf: IsLeaf = None) -> Any:
    """A tree like `full_tree` in which each leaf is the leaf of `prefix_tree` above it."""
    treedef = tree_structure(full_tree)
    stops_at = is_leaf or (lambda _: False)
    return treedef.unflatten(broadcast_prefix(prefix_tree, treedef, "prefix_tree of tree_broadcast", stops_at))


def tree_transpose(outer_treedef: PyTreeDef, inner_treedef: PyTreeDef | None, pytree_to_transpose: Any) -> Any:
    """Turns an outer tree of inner trees inside out. An `inner_treedef` of None is read from the first inner tree."""
    leaves, treedef = tree_flatten(pytree_to_transpose)
    if inner_treedef is None:
        inner_trees = outer_treedef.flatten_up_to(pytree_to_transpose, "pytree_to_transpose")
        if not inner_trees:
            raise ValueError(f"tree_transpose needs inner_treedef, because {outer_treedef} has no leaves.")
        inner_treedef = tree_structure(inner_trees[0])
    width = inner_treedef.num_leaves
    if len(leaves) != outer_treedef.num_leaves * width:
        raise TypeError(f"Mismatch in tree_transpose: expected {outer_treedef.compose(inner_treedef)}, got {treedef}.")
    return inner_treedef.unflatten([outer_treedef.unflatten(leaves[start::width]) for start in range(width)])


def tree_reduce(
    function: Callable[[Any, Any], Any], tree: Any, initializer: Any = _UNSPECIFIED, is_leaf: IsLeaf = None
) -> Any:
    """Folds the leaves from the left, as `functools.reduce` does."""
    start = () if initializer is _UNSPECIFIED else (initializer,)
    return functools.reduce(function, tree_leaves(tree, is_leaf), *start)


def tree_reduce_associative(
    operation: Callable[[Any, Any], Any], tree: Any, *, identity: Any = _UNSPECIFIED, is_leaf: IsLeaf = None
) -> Any:
    """Combines the leaves in order by halves, so that the depth is logarithmic. No leaves give `identity`."""

    def combine(leaves: list[Any]) -> Any:
        middle = len(leaves) // 2
        return operation(combine(leaves[:middle]), combine(leaves[middle:])) if middle else leaves[0]

    if leaves := tree_leaves(tree, is_leaf):
        return combine(leaves)
    if identity is _UNSPECIFIED:
        raise TypeError("tree_reduce_associative needs an identity for a tree with no leaves.")
    return identity


def tree_all(tree: Any, *, is_leaf: IsLeaf = None) -> bool:
    """Whether every leaf is true."""
    return all(tree_leaves(tree, is_leaf))


def all_leaves(iterable: Iterable[Any], is_leaf: IsLeaf = None) -> bool:
    """Whether every item is a leaf."""
    return all(node_kind(type(item)) is None or (is_leaf is not None and is_leaf(item)) for item in iterable)


def _root_kind(tree: Any) -> NodeKind:
    kind = node_kind(type(tree))
    if kind is None:
        raise ValueError(f"can't tree-flatten type: {type(tree)}. It is a leaf, so it has no children.")
    return kind


def flatten_one_level(tree: Any) -> tuple[Iterable[Any], Any]:
    """The children and metadata of the root of `tree`, which may not be a leaf."""
    return _root_kind(tree).flatten(tree)


def flatten_one_level_with_keys(tree: Any) -> tuple[Iterable[tuple[KeyEntry, Any]], Any]:
    """Like `flatten_one_level`, with each child as `(key, child)`."""
    return _root_kind(tree).flatten_with_keys(tree)


def treedef_children(treedef: PyTreeDef) -> list[PyTreeDef]:
    """The structures of the root's children."""
    return treedef.children()


def treedef_is_leaf(treedef: PyTreeDef) -> bool:
    """Whether the root has no children: it is a leaf, None or an empty container."""
    return treedef.skeleton is None or not treedef.skeleton[2]


def treedef_tuple(treedefs: Iterable[PyTreeDef]) -> PyTreeDef:
    """The structure of a tuple of trees with the given structures."""
    return PyTreeDef.from_node_data_and_children((tuple, None), treedefs)
