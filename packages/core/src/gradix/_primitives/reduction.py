"""Reductions and running reductions. Narrow floats accumulate in float32."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np

from gradix._base.records import dataclass
from gradix._base.source import located
from gradix._ir.types import ArrayType
from gradix._primitives import elementwise, reference, shape
from gradix._tracing.array import Array, scalar
from gradix._tracing.primitive import AxisRule, Primitive, Tangent


def _check_combiner(combiner: str, x: ArrayType) -> None:
    if x.dtype not in elementwise.COMBINERS[combiner].accepts:
        raise TypeError(located(f"A reduction by {combiner} does not accept dtype {x.dtype}."))


@dataclass(frozen=True)
class Reduce(Primitive):
    """Combines along the increasing axes `over`, in any order, by a row of `COMBINERS`."""

    combiner: str
    over: tuple[int, ...]

    def _kept(self, ndim: int) -> tuple[int, ...]:
        return tuple([axis for axis in range(ndim) if axis not in self.over])

    def infer(self, x: ArrayType) -> ArrayType:
        _check_combiner(self.combiner, x)
        return x.with_shape(tuple([x.shape[axis] for axis in self._kept(x.ndim)]))

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        wide, ufunc = reference.widened(x), reference.UFUNCS[self.combiner]
        if x.size:
            return ufunc.reduce(wide, self.over, wide.dtype)
        return ufunc.reduce(wide, self.over, wide.dtype, initial=reference.identity(self.combiner, x.dtype))

    def tangent(self, result: Array, primals: Sequence[Array], tangents: Sequence[Any]) -> Array:
        (x,), (dx,) = primals, tangents
        if self.combiner == "add":
            return self(dx)
        if self.combiner == "mul":
            return shape.sum_over(elementwise.mul(dx, self._product_of_others(x)), self.over)
        chosen = elementwise.eq(x, shape.Broadcast(x.shape, self._kept(x.ndim))(result))
        return elementwise.mean_of_chosen(lambda terms: shape.sum_over(terms, self.over), [dx], [chosen])

    def _product_of_others(self, x: Array) -> Array:
        """From running products on either side, with no division, so it is right at zeros."""
        order = (*self._kept(x.ndim), *self.over)
        moved, last = shape.transpose(x, order), x.ndim - len(self.over)
        rows = shape.reshape(moved, (*moved.shape[:last], math.prod(moved.shape[last:])))
        before, after = (Cumulative("mul", last, reverse) for reverse in (False, True))
        others = elementwise.mul(before.delayed(before(rows), 1, 1), after.delayed(after(rows), 1, 1))
        return shape.transpose(shape.reshape(others, moved.shape), [order.index(axis) for axis in range(x.ndim)])

    def transpose(self, cotangent: Array, x: ArrayType) -> Sequence[Tangent]:
        if self.combiner != "add":
            return super().transpose(cotangent, x)
        return [shape.Broadcast(x.shape, self._kept(x.ndim))(cotangent)]

    def with_batch_axis(self, size: int) -> Self:
        return replace(self, over=shape.shifted(self.over))

    def axes(self, x: ArrayType) -> AxisRule:
        return AxisRule((tuple(range(x.ndim)),), (self._kept(x.ndim),))


@dataclass(frozen=True)
class Cumulative(Primitive):
    """Each element combined with all those before it along `axis`, or after it with `reverse`."""

    combiner: str
    axis: int
    reverse: bool = False

    def infer(self, x: ArrayType) -> ArrayType:
        _check_combiner(self.combiner, x)
        return x

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        wide, ufunc = reference.widened(x), reference.UFUNCS[self.combiner]
        if not self.reverse:
            return ufunc.accumulate(wide, self.axis, wide.dtype)
        return np.flip(ufunc.accumulate(np.flip(wide, self.axis), self.axis, wide.dtype), self.axis)

    def delayed(self, x: Array, steps: int, fill: Any) -> Array:
        """Moves elements `steps` places in the direction of the scan."""
        size = x.shape[self.axis]
        steps = min(steps, size)
        start, width = (steps, (0, steps, 0)) if self.reverse else (0, (steps, 0, 0))
        widths = [width if axis == self.axis else (0, 0, 0) for axis in range(x.ndim)]
        kept = shape.slice_axis(x, self.axis, start, start + size - steps)
        return shape.pad(kept, widths, scalar(fill, x.dtype, x.weak_type))

    def tangent(self, result: Array, primals: Sequence[Array], tangents: Sequence[Any]) -> Tangent:
        (x,), (dx,) = primals, tangents
        if self.combiner == "add":
            return self(dx)
        # Differentiates the scan by doubling, which is right at zeros and ties.
        row, neutral = elementwise.COMBINERS[self.combiner], reference.identity(self.combiner, x.dtype)
        for level in range(max(x.shape[self.axis] - 1, 0).bit_length()):
            pair = [x, self.delayed(x, 1 << level, neutral)]
            x = row(*pair)
            dx = row.tangent(x, pair, [dx, self.delayed(dx, 1 << level, 0)])
        return dx

    def transpose(self, cotangent: Array, x: ArrayType) -> Sequence[Tangent]:
        if self.combiner != "add":
            return super().transpose(cotangent, x)
        return [replace(self, reverse=not self.reverse)(cotangent)]

    def with_batch_axis(self, size: int) -> Self:
        return replace(self, axis=self.axis + 1)

    def axes(self, x: ArrayType) -> AxisRule:
        return AxisRule.aligned(x.ndim, [self.axis])
