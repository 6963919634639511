"""Pytrees as single vectors."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

from gradix._base import dtypes
from gradix._base.pytree import PyTreeDef, tree_flatten
from gradix._base.source import located
from gradix._ir.types import ArrayType
from gradix._primitives import shape
from gradix._primitives.elementwise import convert
from gradix._tracing.array import Array, as_array

__all__ = ["ravel_pytree"]


class _Layout(NamedTuple):
    tree: PyTreeDef
    leaves: tuple[ArrayType, ...]
    vector: ArrayType


class _Unravel:
    """Equal for equal layouts, so that it can be a static argument without causing a new trace each time."""

    def __init__(self, layout: _Layout) -> None:
        self.layout = layout

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Unravel) and self.layout == other.layout

    def __hash__(self) -> int:
        return hash(self.layout)

    def __call__(self, vector: Any) -> Any:
        tree, avals, expected = self.layout
        flat, mixed = as_array(vector, "The vector to unravel"), any(aval.dtype != expected.dtype for aval in avals)
        if flat.shape != expected.shape or (mixed and flat.dtype != expected.dtype):
            error = ValueError if flat.shape != expected.shape else TypeError
            raise error(located(f"This unravel function needs a vector of type {expected}, but got {flat.aval}."))
        bounds = itertools.pairwise(itertools.accumulate([aval.size for aval in avals], initial=0))
        parts = [shape.reshape(shape.slice_axis(flat, 0, *span), aval.shape) for span, aval in zip(bounds, avals)]
        return tree.unflatten([convert(x, aval.dtype) for x, aval in zip(parts, avals)] if mixed else parts)


def ravel_pytree(pytree: Any) -> tuple[Array, Callable[[Any], Any]]:
    """All the leaves in one vector of their common dtype, and the function that turns such a vector back.

    If the leaves have one dtype, that function takes a vector of any dtype and keeps it.
    """
    leaves, tree = tree_flatten(pytree)
    arrays = [as_array(leaf, "Each leaf given to ravel_pytree") for leaf in leaves]
    if arrays:
        dtype, _ = dtypes.promote(*[(x.dtype, False) for x in arrays])
        vector = shape.concatenate([convert(shape.reshape(x, (x.size,)), dtype) for x in arrays], 0)
    else:
        vector = shape.zeros(ArrayType((0,), dtypes.FLOAT32))
    return vector, _Unravel(_Layout(tree, tuple([x.aval.with_weak_type(False) for x in arrays]), vector.aval))
