"""Leaves that are not arrays, moved into the structure of their pytree. Unflattening puts them back."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gradix._base.pytree import PyTreeDef, tree_map
from gradix._base.source import located
from gradix._base.tree_nodes import register_pytree_node
from gradix._jit.arguments import Static
from gradix._tracing.array import Array

ARRAY_TYPES: tuple[type, ...] = (Array, np.ndarray, np.generic)


class _Argument(Static):
    __slots__ = ()


class _Result:
    """Unlike an argument it is never looked up, so its value need not be hashable."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __repr__(self) -> str:
        return repr(self.value)


register_pytree_node(_Argument, lambda node: ((), node), lambda node, _: node.value)
register_pytree_node(_Result, lambda node: ((), node), lambda node, _: node.value)


def with_static_leaves(arguments: Any, function_name: str, array_types: tuple[type, ...] = ARRAY_TYPES) -> Any:
    """The arguments as a pytree whose only leaves are arrays."""

    def mark(leaf: Any) -> Any:
        try:
            return leaf if isinstance(leaf, array_types) else _Argument(leaf)
        except TypeError as error:
            problem = f"`{function_name}` got a {type(leaf).__name__}, which is not an array and so is static ({error})"
            fix = "Pass a hashable value, or register the type as a pytree."
            raise ValueError(located(f"Non-hashable static arguments are not supported: {problem}. {fix}")) from None

    return tree_map(mark, arguments)


def with_static_results(function: Callable[..., Any]) -> Callable[..., Any]:
    """The function, giving a pytree whose only leaves are arrays."""

    def mark(leaf: Any) -> Any:
        return leaf if isinstance(leaf, ARRAY_TYPES) else _Result(leaf)

    return lambda *args, **kwargs: tree_map(mark, function(*args, **kwargs))


class AllAfter(NamedTuple):
    """A selection of all the arguments but the first `skipped` positional ones."""

    skipped: int

    def leaves(self, in_tree: PyTreeDef) -> tuple[int, ...]:
        first = in_tree.children()[0].children()[: self.skipped]
        return tuple(range(sum(tree.num_leaves for tree in first), in_tree.num_leaves))
