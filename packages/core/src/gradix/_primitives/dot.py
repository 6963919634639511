"""Products of two arrays."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from gradix._base import dtypes
from gradix._base.records import dataclass
from gradix._base.source import located
from gradix._ir.types import ArrayType, Shape
from gradix._primitives import elementwise, reference, shape
from gradix._tracing.array import Array
from gradix._tracing.primitive import AxisRule, BatchAxis, Primitive, Tangent

Signature = tuple[int, ...]


@dataclass(frozen=True)
class Dot(Primitive):
    """An einsum of two operands of one dtype, with integers as labels. Narrow floats accumulate in float32.

    Each label stands in at least two of the three signatures, and at most once in each.
    """

    lhs: Signature
    rhs: Signature
    out: Signature
    full_precision: bool = False  # Otherwise a GPU may round float32 operands to TF32.

    def sizes(self, x: Shape, y: Shape) -> dict[int, int]:
        return dict(zip(self.lhs + self.rhs, x + y, strict=True))

    def roles(self) -> tuple[list[int], list[int], list[int], list[int]]:
        """The labels of the batch, the rows, the columns and the contraction."""
        return (
            [label for label in self.out if label in self.lhs and label in self.rhs],
            [label for label in self.out if label not in self.rhs],
            [label for label in self.out if label not in self.lhs],
            [label for label in self.lhs if label not in self.out],
        )

    def infer(self, x: ArrayType, y: ArrayType) -> ArrayType:
        sizes = self.sizes(x.shape, y.shape)
        if x.dtype != y.dtype or x.dtype not in dtypes.NUMBER:
            raise TypeError(located(f"A product needs numbers of one dtype, got {x} and {y}."))
        for axis, label in enumerate(self.lhs):
            if x.shape[axis] != sizes[label]:
                axes = f"axis {axis} of {x} and axis {self.rhs.index(label)} of {y}"
                raise TypeError(located(f"A product needs {axes} to have the same size."))
        return ArrayType(tuple([sizes[label] for label in self.out]), x.dtype, x.weak_type and y.weak_type)

    def evaluate(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        return _as_matmul(self, x.shape, y.shape)(reference.widened(x), reference.widened(y))

    def tangent(self, result: Array, primals: Sequence[Array], tangents: Sequence[Tangent]) -> Tangent:
        (x, y), (dx, dy) = primals, tangents
        return elementwise.add_tangents(None if dx is None else self(dx, y), None if dy is None else self(x, dy))

    def transpose(self, cotangent: Array, x: Any, y: Any) -> Sequence[Tangent]:
        if not isinstance(y, ArrayType):
            return [replace(self, lhs=self.out, out=self.lhs)(cotangent, y), None]
        if not isinstance(x, ArrayType):
            return [None, replace(self, rhs=self.out, out=self.rhs)(x, cotangent)]
        return super().transpose(cotangent, x, y)

    def batch(self, axis: BatchAxis, operands: Sequence[Array], batched: Sequence[bool]) -> tuple[Array, bool]:
        return self.for_batch(batched)(*operands), True

    def for_batch(self, batched: Sequence[bool]) -> Dot:
        lhs, rhs = (0,) * batched[0] + shape.shifted(self.lhs), (0,) * batched[1] + shape.shifted(self.rhs)
        return Dot(lhs, rhs, (0, *shape.shifted(self.out)), self.full_precision)

    def axes(self, x: ArrayType, y: ArrayType) -> AxisRule:
        return AxisRule((self.lhs, self.rhs), (self.out,))


@functools.lru_cache(1024)
def _as_matmul(dot: Dot, x_shape: Shape, y_shape: Shape) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
    sizes, roles = dot.sizes(x_shape, y_shape), dot.roles()
    batch, rows, columns, inner = roles
    b, m, n, k = (math.prod([sizes[label] for label in labels]) for labels in roles)
    x_order = [dot.lhs.index(label) for label in batch + rows + inner]
    y_order = [dot.rhs.index(label) for label in batch + inner + columns]
    produced = batch + rows + columns
    unfolded, order = [sizes[label] for label in produced], [produced.index(label) for label in dot.out]

    def multiply(x: np.ndarray, y: np.ndarray) -> np.ndarray:
        product = x.transpose(x_order).reshape(b, m, k) @ y.transpose(y_order).reshape(b, k, n)
        return product.reshape(unfolded).transpose(order)

    return multiply
