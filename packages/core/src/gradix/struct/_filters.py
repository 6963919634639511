"""Choosing among the leaves of a pytree, splitting it by that choice, and joining the parts."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

import gradix as gx
from gradix import numpy as gnp
from gradix.tree_util import tree_flatten, tree_map

IsLeaf = Callable[[Any], bool] | None

ARRAY_TYPES = (gx.Array, np.ndarray, np.generic)


def is_array(element: Any) -> bool:
    """Whether `element` is an array or a scalar of gradix or NumPy."""
    return isinstance(element, ARRAY_TYPES)


def is_array_like(element: Any) -> bool:
    """Whether `element` is an array, a Python number, or an object with `__jax_array__`."""
    return isinstance(element, (*ARRAY_TYPES, int, float, complex)) or hasattr(element, "__jax_array__")


def is_inexact_array(element: Any) -> bool:
    """Whether `element` is a floating-point or complex array."""
    return isinstance(element, ARRAY_TYPES) and gnp.issubdtype(element.dtype, gnp.inexact)


def is_inexact_array_like(element: Any) -> bool:
    """Whether `element` is a floating-point or complex array or number."""
    if hasattr(element, "__jax_array__") and not is_array(element):
        element = element.__jax_array__()
    return isinstance(element, float | complex) or is_inexact_array(element)


def is_none(element: Any) -> bool:
    return element is None


def _choices(filter_spec: Any, pytree: Any, leaves: list[Any], is_leaf: IsLeaf) -> list[Any]:
    """Whether each of the `leaves` of `pytree` is chosen."""
    entries, prefix = tree_flatten(filter_spec)
    if len(entries) == prefix.num_nodes == 1:
        groups = [leaves]
    else:
        groups = [tree_flatten(subtree, is_leaf)[0] for subtree in prefix.flatten_up_to(pytree, "the filtered tree")]
    choices: list[Any] = []
    for entry, group in zip(entries, groups):
        if callable(entry):
            choices += map(entry, group)
        elif isinstance(entry, bool | np.bool_):
            choices += [entry] * len(group)
        else:
            raise ValueError(f"Each leaf of `filter_spec` must be a bool or a predicate, but one is {entry!r}.")
    return choices


def partition(pytree: Any, filter_spec: Any, replace: Any = None, is_leaf: IsLeaf = None) -> tuple[Any, Any]:
    """Two trees like `pytree`: one with the chosen leaves and one with the others, and `replace` in the gaps.

    `filter_spec` is a prefix of `pytree`. Each of its leaves is a bool, or a function from a leaf to a bool.
    """
    leaves, treedef = tree_flatten(pytree, is_leaf)
    pairs = list(zip(leaves, _choices(filter_spec, pytree, leaves, is_leaf), strict=True))
    return (
        treedef.unflatten([leaf if chosen else replace for leaf, chosen in pairs]),
        treedef.unflatten([replace if chosen else leaf for leaf, chosen in pairs]),
    )


def filter(pytree: Any, filter_spec: Any, inverse: bool = False, replace: Any = None, is_leaf: IsLeaf = None) -> Any:
    """The first tree that `partition` gives, or with `inverse` the second."""
    leaves, treedef = tree_flatten(pytree, is_leaf)
    pairs = zip(leaves, _choices(filter_spec, pytree, leaves, is_leaf), strict=True)
    return treedef.unflatten([leaf if bool(chosen) != bool(inverse) else replace for leaf, chosen in pairs])


def _first_present(*values: Any) -> Any:
    for value in values:
        if value is not None:
            return value
    return None


def combine(*pytrees: Any, is_leaf: IsLeaf = None) -> Any:
    """The inverse of `partition`: at each place, the first value among the trees that is not None."""
    stops_at = is_none if is_leaf is None else lambda x: x is None or is_leaf(x)
    return tree_map(_first_present, *pytrees, is_leaf=stops_at)


def apply_updates(model: Any, updates: Any) -> Any:
    """Adds `updates`, a prefix of `model`, to it. An update of None leaves its part of the model as it is."""
    return tree_map(lambda update, x: x if update is None else x + update, updates, model, is_leaf=is_none)
