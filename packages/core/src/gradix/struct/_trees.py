"""Comparing pytrees, and changing parts of them."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

import gradix as gx
from gradix import numpy as gnp
from gradix.struct._filters import IsLeaf, is_array, is_inexact_array
from gradix.tree_util import PyTreeDef, register_static, tree_flatten, tree_leaves, tree_map

_ABSENT: Any = object()


class _Place:
    """Stands for one leaf, so that equal leaves in different places can be told apart."""

    __slots__ = ("value",)

    def __init__(self, value: Any) -> None:
        self.value = value


class _EmptyTuple(tuple[()]):
    """Unlike `()`, each is an object of its own."""


register_static(_EmptyTuple)


def _unmarked(tree: Any) -> Any:
    def unmark(x: Any) -> Any:
        return () if type(x) is _EmptyTuple else x.value

    return tree_map(unmark, tree, is_leaf=lambda x: type(x) is _EmptyTuple)


def _marked(tree: Any, is_leaf: IsLeaf) -> Any:
    """A copy of `tree` in which no leaf or node is the same object as another."""

    def is_empty(x: Any) -> bool:
        return type(x) is tuple and not x

    def stops_at(x: Any) -> bool:
        return is_empty(x) or (is_leaf is not None and is_leaf(x))

    return tree_map(lambda x: _EmptyTuple() if is_empty(x) else _Place(x), tree, is_leaf=stops_at)


def _select(where: Callable[[Any], Any], marked: Any) -> tuple[list[Any], bool]:
    """The nodes that `where` selects, and whether it gave one alone and not a sequence."""
    selected = where(marked)
    nodes: dict[int, Any] = {}
    tree_flatten(marked, lambda node: nodes.setdefault(id(node), node) is _ABSENT)
    is_single = id(selected) in nodes
    targets = [selected] if is_single or not isinstance(selected, tuple | list) else list(selected)
    if any(id(target) not in nodes for target in targets):
        raise ValueError(
            "tree_at: `where` must return a node of `pytree` or a sequence of them, using only its structure and not "
            "the values of its leaves. A static field is not a node."
        )
    return targets, is_single


def tree_at(
    where: Callable[[Any], Any],
    pytree: Any,
    replace: Any = _ABSENT,
    replace_fn: Callable[[Any], Any] = _ABSENT,
    is_leaf: IsLeaf = None,
) -> Any:
    """A copy of `pytree` in which the node or the sequence of nodes `where(pytree)` is replaced.

    The new values are `replace`, or `replace_fn` of each old value. `where` may use the structure of the tree, but
    not the values of its leaves.
    """
    if (replace is _ABSENT) == (replace_fn is _ABSENT):
        raise ValueError("tree_at needs exactly one of `replace` and `replace_fn`.")
    marked = _marked(pytree, is_leaf)
    targets, is_single = _select(where, marked)
    if any(target is None for target in targets):  # Only now, so that `where` can test for None.
        marked = _marked(pytree, lambda x: x is None or (is_leaf is not None and is_leaf(x)))
        targets, is_single = _select(where, marked)
    if replace is _ABSENT:
        values = [replace_fn(_unmarked(target)) for target in targets]
    else:
        values = [replace] if is_single else list(replace)
    if len(values) != len(targets):
        raise ValueError(f"tree_at: `where` selects {len(targets)} nodes, but `replace` has {len(values)} values.")
    replacements = dict(zip(map(id, targets), values))
    parts, treedef = tree_flatten(marked, lambda node: id(node) in replacements or type(node) is _EmptyTuple)
    if sum(id(part) in replacements for part in parts) != len(replacements):
        raise ValueError("tree_at: `where` must not select one node inside another, nor one that occurs twice.")
    return treedef.unflatten([replacements[id(x)] if id(x) in replacements else _unmarked(x) for x in parts])


def _leaves_equal(x: Any, y: Any, typematch: bool, rtol: Any, atol: Any) -> Any:
    if typematch and type(x) is not type(y) and not (isinstance(x, gx.Array) and isinstance(y, gx.Array)):
        return False
    if not (is_array(x) and is_array(y)):
        return not (is_array(x) or is_array(y)) and bool(x == y)
    if x.shape != y.shape or x.dtype != y.dtype:
        return False
    xp: Any = gnp if isinstance(x, gx.Array) or isinstance(y, gx.Array) else np
    is_exact = all(isinstance(tolerance, int | float) and tolerance == 0 for tolerance in (rtol, atol))
    equal = xp.all(x == y) if is_exact or not is_inexact_array(x) else xp.allclose(x, y, rtol=rtol, atol=atol)
    return equal if xp is gnp else bool(equal)


def tree_equal(*pytrees: Any, typematch: bool = False, rtol: Any = 0.0, atol: Any = 0.0) -> Any:
    """Whether the trees have one structure and equal leaves. Where it compares gradix arrays it gives a bool array.

    Arrays need the same shape and dtype, and inexact ones may differ by the tolerances. With `typematch`, a NumPy
    array does not equal a gradix array.
    """
    first, treedef = tree_flatten(pytrees[0])
    verdicts = []
    for other, other_treedef in map(tree_flatten, pytrees[1:]):
        if other_treedef != treedef:
            return False
        for x, y in zip(first, other):
            verdicts.append(_leaves_equal(x, y, typematch, rtol, atol))
            if verdicts[-1] is False:
                return False
    return functools.reduce(operator.and_, verdicts, True)


def tree_flatten_one_level(pytree: Any) -> tuple[list[Any], PyTreeDef]:
    """The children of the root of `pytree`, and a structure that puts them back."""
    is_below_root = iter([False])
    children, treedef = tree_flatten(pytree, lambda _: next(is_below_root, True))
    if treedef.node_data() is not None and any(child is pytree for child in children):
        raise ValueError(f"A pytree cannot contain itself, but this {type(pytree).__name__} does.")
    return children, treedef


def holds_arrays(tree: Any) -> bool:
    return any(map(is_array, tree_leaves(tree)))
