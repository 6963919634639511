"""What the factorisations that give several results share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from gradix._base import dtypes
from gradix._ir.types import ArrayType
from gradix._primitives import elementwise as ops
from gradix._primitives import shape
from gradix._primitives.linalg import row_versus_column
from gradix._tracing.array import Array, from_numpy
from gradix._tracing.primitive import LibraryPrimitive


class Factorisation(LibraryPrimitive):
    """Takes matrices apart with the conventions of LAPACK, signs included."""

    multiple_results: ClassVar[bool] = True
    core_rank: ClassVar[int] = 2

    def factorise(self, matrix: np.ndarray) -> Sequence[Any] | None:
        """The results for one matrix that is not empty. With None, they are all NaN."""
        raise NotImplementedError

    def evaluate(self, x: np.ndarray) -> list[np.ndarray]:
        types = self.infer(ArrayType(x.shape, x.dtype))
        if not x.size:
            return [np.broadcast_to(_trivial(aval, x.ndim), aval.shape) for aval in types]
        results = [np.empty(aval.shape, aval.dtype) for aval in types]
        for example in np.ndindex(x.shape[:-2]):
            values = self.factorise(x[example]) or [complex(np.nan, np.nan)] * len(results)
            for result, value in zip(results, values, strict=True):
                result[example] = value if np.iscomplexobj(result) else np.real(value)
        return results

    def decompose(self, x: Array) -> list[Array] | None:
        if x.size:
            return None
        return [shape.broadcast_to(from_numpy(_trivial(t, x.ndim), t.dtype), t.shape) for t in self.infer(x.aval)]


def _trivial(aval: ArrayType, matrix_rank: int) -> np.ndarray:
    """A result for an empty matrix, where only a basis or an order of columns can have entries."""
    return np.eye(aval.shape[-2], aval.shape[-1]) if aval.ndim == matrix_rank else np.arange(aval.shape[-1])


def batch_of(x: ArrayType, *core: int, dtype: dtypes.DType | None = None) -> ArrayType:
    """The type that has one array of shape `core` for each matrix of `x`."""
    return ArrayType((*x.shape[:-2], *core), x.dtype if dtype is None else dtype)


def on_diagonal(x: Array) -> Array:
    return row_versus_column(x, ops.eq)


def diagonal(x: Array) -> Array:
    """Of square matrices."""
    n = x.shape[-1]
    return shape.slice_axis(shape.reshape(x, (*x.shape[:-2], n * n)), x.ndim - 2, 0, n * n, n + 1)


def as_row(vector: Array) -> Array:
    return shape.pad_rank(vector, vector.ndim + 1, vector.ndim - 1)


def as_column(vector: Array) -> Array:
    return shape.reshape(vector, (*vector.shape, 1))


def block(x: Array, rows: range, columns: range) -> Array:
    return shape.take_ranges(x, [*map(range, x.shape[:-2]), rows, columns])


def real_part(x: Array) -> Array:
    return ops.real(x) if x.dtype in dtypes.COMPLEX else x
