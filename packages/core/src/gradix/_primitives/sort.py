"""Sorting. Sorted values are gathered by the permutation, which also gives their derivatives."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from gradix._base import dtypes
from gradix._base.records import dataclass
from gradix._base.source import located
from gradix._ir.types import ArrayType
from gradix._primitives import elementwise as ops
from gradix._primitives import shape
from gradix._tracing.array import Array
from gradix._tracing.primitive import LibraryPrimitive

_RANKED_BY_COMPARISON = 8  # Rows this short are sorted without a call, so they can stay in lanes.


@dataclass(frozen=True)
class Argsort(LibraryPrimitive):
    """The stable permutation that sorts the last axis by unsigned keys of one shape, most significant first."""

    core_rank: ClassVar[int] = 1

    def infer(self, *keys: ArrayType) -> ArrayType:
        if any(key.dtype not in dtypes.UNSIGNED or key.shape != keys[0].shape for key in keys):
            raise TypeError(located(f"Sorting needs keys of one shape, got {', '.join(map(str, keys))}."))
        return ArrayType(keys[0].shape, dtypes.INT32 if keys[0].shape[-1] < 2**31 else dtypes.INT64)

    def evaluate(self, *keys: np.ndarray) -> np.ndarray:
        return np.lexsort(keys[::-1])

    def decompose(self, *keys: Array) -> Array | None:
        return by_comparison(keys) if keys[0].shape[-1] <= _RANKED_BY_COMPARISON else None


def by_comparison(keys: Sequence[Array]) -> Array:
    """`Argsort` by comparing every pair in a row."""
    *batch, size = keys[0].shape
    pairs, last = (*batch, size, size), len(batch) + 1
    row, column = (shape.Iota(pairs, dtypes.INT32, axis)() for axis in (last - 1, last))
    precedes = ops.lt(row, column)
    for key in reversed(keys):
        first, second = shape.reshape(key, (*batch, size, 1)), shape.reshape(key, (*batch, 1, size))
        precedes = ops.select(ops.eq(first, second), precedes, ops.lt(first, second))
    rank = shape.reshape(shape.sum_over(ops.convert(precedes, dtypes.INT32), [last - 1]), (*batch, 1, size))
    return shape.sum_over(ops.select(ops.eq(rank, row), column, 0), [last])


def sort_keys(x: Array) -> list[Array]:
    """Unsigned keys in the order of `x`, with equal zeros and every NaN last."""
    x = ops.stop_gradient(x)
    if x.dtype in dtypes.COMPLEX:
        return sort_keys(ops.real(x)) + sort_keys(ops.imag(x))
    unsigned = np.dtype(f"u{x.dtype.itemsize}")
    if x.dtype in dtypes.UNSIGNED | dtypes.BOOLEAN:
        return [ops.convert(x, unsigned)]
    top = 1 << (8 * unsigned.itemsize - 1)
    if x.dtype in dtypes.SIGNED:
        return [ops.bitwise_xor(ops.Bitcast(unsigned)(x), top)]
    bits = ops.Bitcast(unsigned)(x)
    ordered = ops.select(ops.lt(x, 0), ops.bitwise_not(bits), ops.bitwise_or(bits, top))
    return [ops.select(ops.eq(x, x), ordered, 2 * top - 1)]


def argsort(keys: Sequence[Array], descending: bool = False) -> Array:
    """The stable permutation that sorts the last axis by keys of any dtype, most significant first."""
    unsigned = [part for key in keys for part in sort_keys(key)]
    return Argsort()(*(map(ops.bitwise_not, unsigned) if descending else unsigned))
