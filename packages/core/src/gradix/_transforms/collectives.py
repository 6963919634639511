"""Operations across the examples of a `vmap` with an `axis_name`."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NoReturn, Self

from gradix._base import dtypes
from gradix._base.pytree import tree_map
from gradix._base.source import located
from gradix._ir.types import ArrayType
from gradix._primitives import elementwise as ops
from gradix._primitives import shape
from gradix._primitives.indexing import Gather, Indexing
from gradix._primitives.reduction import Reduce
from gradix._tracing.array import Array, as_array
from gradix._tracing.primitive import BatchAxis, Tangent
from gradix._transforms.batching import Collective, named_axes, stack_all


def _unbound(name: Hashable) -> NoReturn:
    names = [axis.name for axis in named_axes()]
    known = f" The names in scope are {names}." if names else ""
    raise NameError(located(f"unbound axis name: {name}. Give it to an enclosing `vmap` as its axis_name.{known}"))


@dataclass(frozen=True)
class _OverNamedAxis(Collective):
    """The `vmap` of its axis replaces it with ordinary primitives, so it is never evaluated or compiled."""

    axis_name: Hashable

    def evaluate(self, *operands: Any) -> NoReturn:
        _unbound(self.axis_name)

    decompose = evaluate

    def across(self, size: int, *stacked: Array) -> tuple[Array, bool]:
        """The result from the operands of all the examples, and whether it differs between them."""
        raise NotImplementedError

    def batch(self, axis: BatchAxis, operands: Sequence[Array], batched: Sequence[bool]) -> tuple[Array, bool] | None:
        return self.across(axis.size, *stack_all(operands, batched, axis.size)) if axis.name == self.axis_name else None


@dataclass(frozen=True)
class AxisIndex(_OverNamedAxis):
    def infer(self) -> ArrayType:
        return ArrayType((), dtypes.INT32)

    def across(self, size: int, *stacked: Array) -> tuple[Array, bool]:
        return shape.Iota((size,), dtypes.INT32)(), True


@dataclass(frozen=True)
class AllReduce(_OverNamedAxis):
    combiner: str

    def infer(self, x: ArrayType) -> ArrayType:
        return Reduce(self.combiner, ()).infer(x)

    def across(self, size: int, *stacked: Array) -> tuple[Array, bool]:
        return Reduce(self.combiner, (0,))(*stacked), False

    def with_batch_axis(self, size: int) -> Self:
        return self

    def tangent(self, result: Array, primals: Sequence[Array], tangents: Sequence[Any]) -> Array:
        total = replace(self, combiner="add")
        if self == total:
            return self(*tangents)
        chosen = ops.eq(primals[0], result)  # Examples that tie for the extreme share its slope equally.
        return ops.div(total(ops.select(chosen, tangents[0], 0)), total(ops.convert(chosen, result.dtype)))

    def transpose(self, cotangent: Array, x: ArrayType) -> Sequence[Tangent]:
        return [self(cotangent)] if self.combiner == "add" else super().transpose(cotangent, x)


@dataclass(frozen=True)
class AllGather(_OverNamedAxis):
    """Stacks the operands of all the examples along a new axis at `position`."""

    size: int
    position: int

    def infer(self, x: ArrayType) -> ArrayType:
        return x.with_shape((*x.shape[: self.position], self.size, *x.shape[self.position :]))

    def across(self, size: int, *stacked: Array) -> tuple[Array, bool]:
        return shape.move_axis(stacked[0], 0, self.position), False

    def with_batch_axis(self, size: int) -> Self:
        return replace(self, position=self.position + 1)

    def tangent(self, result: Array, primals: Sequence[Array], tangents: Sequence[Any]) -> Array:
        return self(*tangents)

    def transpose(self, cotangent: Array, x: ArrayType) -> list[Tangent]:
        total = AllReduce(self.axis_name, "add")(cotangent)
        return [Gather(Indexing((self.position,), (None,)))(total, AxisIndex(self.axis_name)())]


def _axes(axis_name: Any, axis_index_groups: Any = None) -> list[BatchAxis]:
    if axis_index_groups is not None:
        raise NotImplementedError(located("axis_index_groups is not supported. Use a `vmap` inside another."))
    scope = {axis.name: axis for axis in reversed(named_axes())}
    names = axis_name if isinstance(axis_name, (tuple, list)) else (axis_name,)
    if len(set(names)) != len(names):
        raise ValueError(located(f"A collective cannot use an axis twice, but got {axis_name}."))
    return [scope[name] if name in scope else _unbound(name) for name in names]


def _reduce(combiner: str, tree: Any, axes: Sequence[BatchAxis]) -> Any:
    def reduce(leaf: Any) -> Any:
        if isinstance(leaf, (int, float, complex)):  # It stays a Python number, so that it can be used in a shape.
            return leaf * math.prod([axis.size for axis in axes]) if combiner == "add" else leaf
        x = as_array(leaf, "The operand of a collective")
        if combiner == "add" and x.dtype == dtypes.BOOL:
            x = ops.convert(x, dtypes.INT32)
        for axis in axes:
            x = AllReduce(axis.name, combiner)(x)
        return x

    return tree_map(reduce, tree)


def axis_size(axis_name: Any) -> int:
    """The number of examples along a named axis, or along a tuple of them."""
    return math.prod([axis.size for axis in _axes(axis_name)])


def axis_index(axis_name: Any) -> Array:
    """The int32 position of this example along a named axis. Over a tuple of axes, the last varies fastest."""
    index = as_array(0)
    for position, axis in enumerate(_axes(axis_name)):
        own = AxisIndex(axis.name)()
        index = ops.add(ops.mul(index, axis.size), own) if position else own
    return index


def psum(x: Any, axis_name: Any, *, axis_index_groups: None = None) -> Any:
    """The sum of each leaf of `x` over the examples of a named axis, or of a tuple of them. Bools are counted."""
    return _reduce("add", x, _axes(axis_name, axis_index_groups))


def pmean(x: Any, axis_name: Any, *, axis_index_groups: None = None) -> Any:
    """The mean of each leaf of `x` over the examples of a named axis. Integers give floats."""
    count = axis_size(axis_name)
    return tree_map(lambda total: total / count, psum(x, axis_name, axis_index_groups=axis_index_groups))


def pmax(x: Any, axis_name: Any, *, axis_index_groups: None = None) -> Any:
    """The maximum of each leaf of `x` over the examples of a named axis. Unlike JAX's, it has a derivative."""
    return _reduce("max", x, _axes(axis_name, axis_index_groups))


def pmin(x: Any, axis_name: Any, *, axis_index_groups: None = None) -> Any:
    """The minimum of each leaf of `x` over the examples of a named axis. Unlike JAX's, it has a derivative."""
    return _reduce("min", x, _axes(axis_name, axis_index_groups))


def all_gather(x: Any, axis_name: Any, *, axis_index_groups: None = None, axis: int = 0, tiled: bool = False) -> Any:
    """Each leaf of `x` from all the examples of a named axis: stacked along `axis`, or concatenated if `tiled`."""
    axes = _axes(axis_name, axis_index_groups)

    def gather(leaf: Any) -> Array:
        part = whole = as_array(leaf, "The operand of all_gather")
        rank = part.ndim + (not tiled)
        if not -rank <= axis < rank:
            raise ValueError(located(f"all_gather: axis {axis} is out of bounds for a result of rank {rank}."))
        position = axis % rank
        for named in reversed(axes):
            whole = AllGather(named.name, named.size, position)(whole)
        merged = position + len(axes) + tiled
        return shape.reshape(
            whole, (*part.shape[:position], math.prod(whole.shape[position:merged]), *whole.shape[merged:])
        )

    return tree_map(gather, x)
