"""The primitives that work across a named axis, of a `vmap` or of a mesh.

Batching over the axis replaces each with ordinary primitives on the stacked operands. That one rule serves `vmap`
and the devices of one process alike. Where the axis runs on through other processes, a second rule adds exchanges.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any, ClassVar, NoReturn, Self

import numpy as np

from gradix._base import dtypes
from gradix._base.config import config
from gradix._base.errors import deliberate
from gradix._base.records import dataclass
from gradix._base.source import located
from gradix._ir.types import ArrayType
from gradix._primitives import elementwise as ops
from gradix._primitives import shape
from gradix._primitives.indexing import ROWS, Gather, Indexing
from gradix._primitives.reduction import Reduce
from gradix._sharding.exchange import SpreadAxis
from gradix._sharding.types import with_varying
from gradix._tracing.array import Array, from_numpy
from gradix._tracing.primitive import AxisRule, BatchAxis, LinearPrimitive, Tangent
from gradix._transforms.batching import Collective, named_axes, stack_all


def bound_axes() -> dict[Hashable, int]:
    """The size of each axis that a collective may name here."""
    manual = {} if config.mesh is None else {name: config.mesh.shape[name] for name in config.mesh.manual_axes}
    return manual | {axis.name: axis.size for axis in reversed(named_axes())}


def raise_unbound(name: Hashable) -> NoReturn:
    known = f" The names in scope are {list(bound_axes())}." if bound_axes() else ""
    fix = "Give it to an enclosing `vmap` or `pmap` as its axis_name, or use a `shard_map` over that mesh axis."
    raise deliberate(NameError(located(f"unbound axis name: {name}. {fix}{known}")))


@dataclass(frozen=True)
class Vary(ops.Elementwise, LinearPrimitive):
    """Gives each device along an axis its own copy of a value that they share. It moves nothing; its transpose sums."""

    name: ClassVar[str] = "pvary"
    axis_name: Hashable

    def infer(self, x: ArrayType) -> ArrayType:
        return with_varying(x, {*x.varying, self.axis_name})

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        return x

    def decompose(self, *operands: Array) -> Array:
        return operands[0]

    def transpose(self, cotangent: Array, x: ArrayType) -> list[Tangent]:
        return [AllReduce(self.axis_name, "add", invariant=True)(cotangent)]


def vary(x: Array, axes: Any) -> Array:
    """`x`, typed as varying along these axes too."""
    for name in sorted(set(axes) - x.aval.varying, key=str):
        x = Vary(name)(x)
    return x


@dataclass(frozen=True)
class OverNamedAxis(Collective):
    """It is never evaluated or compiled, as its axis is batched away first."""

    axis_name: Hashable

    @property
    def gives_invariant(self) -> bool:
        """Whether the devices share one result, rather than each having its own, whether equal or not."""
        return getattr(self, "invariant", False)

    def evaluate(self, *operands: Any) -> NoReturn:
        raise_unbound(self.axis_name)

    decompose = evaluate

    def across(self, size: int, *stacked: Array) -> tuple[Array, bool]:
        """The result from the operands of all the examples, and whether it differs between them."""
        raise NotImplementedError

    def between(self, axis: SpreadAxis, *stacked: Array) -> tuple[Array, bool]:
        """Like `across`, for the examples of one process among several."""
        raise NotImplementedError

    def batch(self, axis: BatchAxis, operands: Sequence[Array], batched: Sequence[bool]) -> tuple[Array, bool] | None:
        if axis.name != self.axis_name:
            return None
        stacked = stack_all(operands, batched, axis.size)
        return self.between(axis, *stacked) if isinstance(axis, SpreadAxis) else self.across(axis.size, *stacked)

    def with_batch_axis(self, size: int) -> Self:
        return self

    def axes(self, *operands: ArrayType) -> AxisRule:
        return AxisRule.aligned(self.infer(*operands).ndim, operands=len(operands))


@dataclass(frozen=True)
class AxisIndex(OverNamedAxis):
    def infer(self) -> ArrayType:
        return ArrayType((), dtypes.INT32)

    def across(self, size: int, *stacked: Array) -> tuple[Array, bool]:
        return shape.Iota((size,), dtypes.INT32)(), True

    def between(self, axis: SpreadAxis, *stacked: Array) -> tuple[Array, bool]:
        return axis.positions(), True


@dataclass(frozen=True)
class AllReduce(OverNamedAxis):
    combiner: str
    invariant: bool = False

    @property
    def name(self) -> str:
        return "psum" if self.combiner == "add" else f"p{self.combiner}"

    @property
    def parameters(self) -> dict[str, Any]:
        return {"axis_name": self.axis_name}

    def infer(self, x: ArrayType) -> ArrayType:
        return Reduce(self.combiner, ()).infer(x)

    def across(self, size: int, *stacked: Array) -> tuple[Array, bool]:
        return Reduce(self.combiner, (0,))(*stacked), False

    def between(self, axis: SpreadAxis, *stacked: Array) -> tuple[Array, bool]:
        return axis.combined(self.combiner, Reduce(self.combiner, (0,))(*stacked)), False

    def tangent(self, result: Array, primals: Sequence[Array], tangents: Sequence[Any]) -> Array:
        total = replace(self, combiner="add")
        if self == total:
            return self(*tangents)
        return ops.mean_of_chosen(total, tangents, [ops.eq(primals[0], result)])

    def transpose(self, cotangent: Array, x: ArrayType) -> Sequence[Tangent]:
        if self.combiner != "add":
            return super().transpose(cotangent, x)
        return [(Vary(self.axis_name) if self.invariant else self)(cotangent)]


@dataclass(frozen=True)
class Permute(OverNamedAxis, LinearPrimitive):
    """Example `k` gets the operand of example `sources[k]`, or zeros for None. No two have the same source."""

    name: ClassVar[str] = "ppermute"
    sources: tuple[int | None, ...]

    def infer(self, x: ArrayType) -> ArrayType:
        return x

    def across(self, size: int, *stacked: Array) -> tuple[Array, bool]:
        sources = from_numpy(np.array([-1 if source is None else source for source in self.sources], np.int32))
        moved = Gather(ROWS)(stacked[0], sources)
        if None in self.sources:
            moved = ops.select(shape.pad_rank(ops.lt(sources, 0), moved.ndim, at=1), 0, moved)
        return moved, True

    def between(self, axis: SpreadAxis, *stacked: Array) -> tuple[Array, bool]:
        moved = axis.exchanged(stacked[0], tuple([k if s is None else s for k, s in enumerate(self.sources)]))
        if None in self.sources:
            unfed = from_numpy(np.array([source is None for source in self.sources]))
            is_unfed = Gather(ROWS)(unfed, axis.positions())
            moved = ops.select(shape.pad_rank(is_unfed, moved.ndim, at=1), 0, moved)
        return moved, True

    def transpose(self, cotangent: Array, x: ArrayType) -> list[Tangent]:
        targets = {source: target for target, source in enumerate(self.sources)}
        return [replace(self, sources=tuple(map(targets.get, range(len(self.sources)))))(cotangent)]


@dataclass(frozen=True)
class _AlongDimension(OverNamedAxis, LinearPrimitive):
    """Its operand, its result or both have a dimension at `position` with an entry for each of the `size` examples."""

    takes: ClassVar[bool]
    gives: ClassVar[bool]
    size: int
    position: int

    def infer(self, x: ArrayType) -> ArrayType:
        before, after = x.shape[: self.position], x.shape[self.position + self.takes :]
        return x.with_shape((*before, *[self.size] * self.gives, *after))

    def with_batch_axis(self, size: int) -> Self:
        return replace(self, position=self.position + 1)

    def axes(self, *operands: ArrayType) -> AxisRule:
        before, after = range(self.position), range(self.position, operands[0].ndim - self.takes)
        return AxisRule(((*before, *[None] * self.takes, *after),), ((*before, *[None] * self.gives, *after),))


@dataclass(frozen=True)
class AllGather(_AlongDimension):
    """Stacks the operands of all the examples."""

    takes, gives = False, True
    invariant: bool = False

    def across(self, size: int, *stacked: Array) -> tuple[Array, bool]:
        return shape.move_axis(stacked[0], 0, self.position), False

    def between(self, axis: SpreadAxis, *stacked: Array) -> tuple[Array, bool]:
        return self.across(self.size, merge_dimensions(axis.gathered(stacked[0]), 0))

    def transpose(self, cotangent: Array, x: ArrayType) -> list[Tangent]:
        return [(OwnPart if self.invariant else ReduceScatter)(self.axis_name, self.size, self.position)(cotangent)]


@dataclass(frozen=True)
class ReduceScatter(_AlongDimension):
    """Example `k` gets the sum of entry `k` of all the operands."""

    name: ClassVar[str] = "psum_scatter"
    takes, gives = True, False

    def across(self, size: int, *stacked: Array) -> tuple[Array, bool]:
        return shape.move_axis(shape.sum_over(stacked[0], [0]), self.position, 0), True

    def between(self, axis: SpreadAxis, *stacked: Array) -> tuple[Array, bool]:
        return axis.scattered("add", split_dimension(self.across(axis.size, *stacked)[0], 0, axis.processes)), True

    def transpose(self, cotangent: Array, x: ArrayType) -> list[Tangent]:
        return [AllGather(self.axis_name, self.size, self.position)(cotangent)]


@dataclass(frozen=True)
class AllToAll(_AlongDimension):
    """Entry `j` of the result of example `k` is entry `k` of the operand of example `j`."""

    takes, gives = True, True

    def across(self, size: int, *stacked: Array) -> tuple[Array, bool]:
        order = list(range(stacked[0].ndim))
        order[0], order[self.position + 1] = self.position + 1, 0
        return shape.transpose(stacked[0], order), True

    def between(self, axis: SpreadAxis, *stacked: Array) -> tuple[Array, bool]:
        by_target = split_dimension(self.across(axis.size, *stacked)[0], 0, axis.processes)
        by_source = shape.move_axis(axis.exchanged(by_target, "transpose"), 0, self.position + 1)
        return merge_dimensions(by_source, self.position + 1), True

    def transpose(self, cotangent: Array, x: ArrayType) -> list[Tangent]:
        return [self(cotangent)]


@dataclass(frozen=True)
class OwnPart(_AlongDimension):
    """Example `k` gets entry `k` of an operand that all of them share. Nothing moves between them."""

    takes, gives = True, False

    def batch(self, axis: BatchAxis, operands: Sequence[Array], batched: Sequence[bool]) -> tuple[Array, bool] | None:
        if axis.name == self.axis_name and not batched[0]:
            parts = shape.move_axis(operands[0], self.position, 0)
            own = Gather(ROWS)(parts, axis.positions()) if isinstance(axis, SpreadAxis) else parts
            return own, True
        return super().batch(axis, operands, batched)

    def across(self, size: int, *stacked: Array) -> tuple[Array, bool]:
        return Gather(Indexing((self.position + 1,), (None,), 1))(stacked[0], shape.Iota((size,), dtypes.INT32)()), True

    def between(self, axis: SpreadAxis, *stacked: Array) -> tuple[Array, bool]:
        return Gather(Indexing((self.position + 1,), (None,), 1))(stacked[0], axis.positions()), True

    def transpose(self, cotangent: Array, x: ArrayType) -> list[Tangent]:
        return [AllGather(self.axis_name, self.size, self.position, invariant=True)(cotangent)]


def pool(x: Array, axes: Sequence[Hashable], invariant: bool = False) -> Array:
    for name in axes:
        x = AllReduce(name, "add", invariant)(x)
    return x


def split_dimension(x: Array, position: int, *counts: int) -> Array:
    """Cuts a dimension into blocks, which new dimensions in front of it number."""
    block = x.shape[position] // math.prod(counts)
    return shape.reshape(x, (*x.shape[:position], *counts, block, *x.shape[position + 1 :]))


def merge_dimensions(x: Array, position: int, count: int = 2) -> Array:
    merged = math.prod(x.shape[position : position + count])
    return shape.reshape(x, (*x.shape[:position], merged, *x.shape[position + count :]))


def position_along(sizes: dict[Hashable, int]) -> Array:
    """The index of the example along some axes of these sizes, of which the last varies fastest."""
    first, *others = sizes
    index = AxisIndex(first)()
    for name in others:
        index = ops.add(ops.mul(index, sizes[name]), AxisIndex(name)())
    return index
