"""Diagonals and triangles."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from gradix._base import dtypes
from gradix._base.source import located
from gradix._primitives import elementwise as ops
from gradix._primitives import shape as shapes
from gradix._primitives.indexing import Gather, Indexing
from gradix._tracing.array import Array, from_numpy
from gradix.lax._arguments import as_axes, operand, refuse_out, static_int
from gradix.lax._hot import fused_when_hot
from gradix.numpy import _reductions as reductions
from gradix.numpy._creation import arange, eye, versus_diagonal
from gradix.numpy._indexing import refuse_in_place
from gradix.numpy._joining import resize
from gradix.numpy._shapes import moveaxis, ravel
from gradix.typing import ArrayLike, DTypeLike


@fused_when_hot
def diagonal(a: ArrayLike, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Array:
    """The elements `offset` places above the diagonal of two axes, along a new last axis."""
    x, k = operand("diagonal", a), static_int(offset, "the `offset` of diagonal")
    axes, starts = as_axes("diagonal", (axis1, axis2), x.ndim), (max(-k, 0), max(k, 0))
    length = max(min(x.shape[axis] - start for axis, start in zip(axes, starts)), 0)
    positions = [arange(start, start + length, dtype=dtypes.INT32) for _, start in sorted(zip(axes, starts))]
    return shapes.move_axis(Gather(Indexing(tuple(sorted(axes)), (None, None)))(x, *positions), 0, x.ndim - 2)


@fused_when_hot
def diag(v: ArrayLike, k: int = 0) -> Array:
    """The `k`-th diagonal of a matrix, or the matrix that has a vector as that diagonal and zeros elsewhere."""
    x, k = operand("diag", v), static_int(k, "the `k` of diag")
    if x.ndim == 2:
        return diagonal(x, k)
    if x.ndim != 1:
        raise ValueError(located(f"diag needs a vector or a matrix, got {x.aval}."))
    row = shapes.pad(x, [(max(k, 0), max(-k, 0), 0)])
    return ops.select(eye(row.size, k=k, dtype=bool), row, 0)


def diagflat(v: ArrayLike, k: int = 0) -> Array:
    """The matrix that has all the elements of `v` as its `k`-th diagonal."""
    return diag(ravel(v), k)


def trace(
    a: ArrayLike,
    offset: ArrayLike = 0,
    axis1: int = 0,
    axis2: int = 1,
    dtype: DTypeLike | None = None,
    out: None = None,
) -> Array:
    """The sum along a diagonal of two axes."""
    refuse_out("trace", out)
    if isinstance(offset, int):
        return reductions.sum(diagonal(a, offset, axis1, axis2), -1, dtype)
    x = moveaxis(a, (axis1, axis2), (-2, -1))
    return reductions.sum(x, (-2, -1), dtype, where=eye(x.shape[-2], x.shape[-1], offset, bool))


def _triangle(name: str, m: ArrayLike, keeps: Callable[..., Array], k: ArrayLike) -> Array:
    x = operand(name, m)
    if x.ndim < 2:
        raise ValueError(located(f"{name} needs a matrix or a stack of them, got {x.aval}."))
    return ops.select(versus_diagonal(name, keeps, x.shape[-2], x.shape[-1], k), x, 0)


@fused_when_hot
def tril(m: ArrayLike, k: ArrayLike = 0) -> Array:
    """Each matrix with zeros above its `k`-th diagonal."""
    return _triangle("tril", m, ops.le, k)


@fused_when_hot
def triu(m: ArrayLike, k: ArrayLike = 0) -> Array:
    """Each matrix with zeros below its `k`-th diagonal."""
    return _triangle("triu", m, ops.ge, k)


def _triangle_indices(find: Any, *sizes: Any) -> tuple[Array, Array]:
    rows, columns = find(*[n if n is None else static_int(n, f"an argument of {find.__name__}") for n in sizes])
    return from_numpy(rows), from_numpy(columns)


def _matrix_shape(name: str, arr: ArrayLike) -> tuple[int, int]:
    x = operand(name, arr)
    if x.ndim != 2:
        raise ValueError(located(f"{name} needs a matrix, got {x.aval}."))
    return x.shape[0], x.shape[1]


@fused_when_hot
def tril_indices(n: int, k: int = 0, m: int | None = None) -> tuple[Array, Array]:
    """The rows and columns of the elements on and below the `k`-th diagonal of an n by m matrix."""
    return _triangle_indices(np.tril_indices, n, k, m)


@fused_when_hot
def triu_indices(n: int, k: int = 0, m: int | None = None) -> tuple[Array, Array]:
    """The rows and columns of the elements on and above the `k`-th diagonal of an n by m matrix."""
    return _triangle_indices(np.triu_indices, n, k, m)


def tril_indices_from(arr: ArrayLike, k: int = 0) -> tuple[Array, Array]:
    """`tril_indices` for the shape of a matrix."""
    rows, columns = _matrix_shape("tril_indices_from", arr)
    return tril_indices(rows, k, columns)


def triu_indices_from(arr: ArrayLike, k: int = 0) -> tuple[Array, Array]:
    """`triu_indices` for the shape of a matrix."""
    rows, columns = _matrix_shape("triu_indices_from", arr)
    return triu_indices(rows, k, columns)


def diag_indices(n: int, ndim: int = 2) -> tuple[Array, ...]:
    """The index of the main diagonal of an array with `ndim` axes of size n."""
    n, ndim = static_int(n, "the `n` of diag_indices"), static_int(ndim, "the `ndim` of diag_indices")
    if n < 0 or ndim < 0:
        raise ValueError(located(f"diag_indices needs `n` and `ndim` that are not negative, got {n} and {ndim}."))
    return (arange(n),) * ndim


def diag_indices_from(arr: ArrayLike) -> tuple[Array, ...]:
    """The index of the main diagonal of an array whose axes all have one size."""
    x = operand("diag_indices_from", arr)
    if x.ndim < 2 or len(set(x.shape)) > 1:
        raise ValueError(located(f"A main diagonal needs two or more axes, all of one size, got {x.aval}."))
    return diag_indices(x.shape[0], x.ndim)


@fused_when_hot
def fill_diagonal(a: ArrayLike, val: ArrayLike, wrap: bool = False, *, inplace: bool = True) -> Array:
    """A new array with `val`, repeated as needed, along the main diagonal. It needs `inplace=False`."""
    refuse_in_place("fill_diagonal", inplace)
    if wrap:
        raise NotImplementedError(located("fill_diagonal does not support `wrap=True`."))
    x = operand("fill_diagonal", a)
    index = diag_indices(min(x.shape)) if x.ndim == 2 else diag_indices_from(x)
    return x.at[index].set(resize(val, index[0].shape) if np.ndim(val) else val, unique_indices=True)
