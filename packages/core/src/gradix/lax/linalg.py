"""Factorisations and triangular solves over the last two axes."""

from __future__ import annotations

from typing import Any

from gradix._base import dtypes
from gradix._base.source import located
from gradix._primitives import elementwise as ops
from gradix._primitives import linalg, shape
from gradix._tracing.array import Array, as_array
from gradix.lax._loops import scan

__all__ = ["cholesky", "lu", "triangular_solve"]


def cholesky(x: Any, *, symmetrize_input: bool = True) -> Array:
    """The lower triangular L with L @ Lᴴ = x, or NaN where x is not positive definite.

    With `symmetrize_input` it factorises (x + xᴴ) / 2; without, it reads only the lower triangle.
    """
    x = as_array(x, "The argument of cholesky")
    linalg.Cholesky().infer(x.aval)
    return linalg.Cholesky()(ops.mul(ops.add(x, linalg.adjoint(x)), 0.5) if symmetrize_input else x)


def lu(x: Any) -> tuple[Array, Array, Array]:
    """LU with partial pivoting: both factors in one matrix, LAPACK's row swaps from 0, and the order of the rows."""
    factors, order = linalg.Lu()(as_array(x, "The argument of lu"))
    return factors, _swaps(order, min(factors.shape[-2:])), order


def _swaps(order: Array, count: int) -> Array:
    """For each of the first rows in turn, the row that it trades places with on the way to `order`."""
    positions = shape.Iota(order.shape, dtypes.INT32, order.ndim - 1)()

    def step(rows: Array, k: Array) -> tuple[Array, Array]:
        pivot = (rows == order[..., k, None]).argmax(-1).astype(dtypes.INT32)
        return swap_rows(rows, k, pivot), pivot

    return shape.move_axis(scan(step, positions, shape.Iota((count,), dtypes.INT32)())[1], 0, order.ndim - 1)


def swap_rows(rows: Array, k: Array, pivot: Array) -> Array:
    """Trades the entries `k` and `pivot` along the last axis."""
    positions = shape.Iota(rows.shape[-1:], dtypes.INT32)()
    at_pivot = positions == pivot[..., None]
    displaced = ops.select(at_pivot, rows, 0).sum(-1, keepdims=True, dtype=rows.dtype)
    return ops.select(positions == k, displaced, ops.select(at_pivot, rows[..., k, None], rows))


def triangular_solve(
    a: Any,
    b: Any,
    *,
    left_side: bool = False,
    lower: bool = False,
    transpose_a: bool = False,
    conjugate_a: bool = False,
    unit_diagonal: bool = False,
) -> Array:
    """Solves x @ op(a) = b, or op(a) @ x = b with `left_side`, where op transposes and conjugates as asked.

    `b` holds matrices, or vectors if it has one axis fewer than `a`.
    """
    a, b = as_array(a, "The matrix of triangular_solve"), as_array(b, "The right-hand side of triangular_solve")
    if b.ndim not in (a.ndim, a.ndim - 1) or b.ndim == 0:
        raise TypeError(located(f"triangular_solve cannot take the matrix {a.aval} with the right-hand side {b.aval}."))
    if conjugate_a and a.dtype in dtypes.COMPLEX:
        a = ops.conj(a)
    solve = linalg.TriangularSolve(bool(lower), bool(transpose_a) == bool(left_side), bool(unit_diagonal))
    if b.ndim < a.ndim:
        return shape.reshape(solve(a, shape.reshape(b, (*b.shape, 1))), b.shape)
    return solve(a, b) if left_side else linalg.matrix_transpose(solve(a, linalg.matrix_transpose(b)))
