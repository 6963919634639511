"""Triangular factorisations and solves."""

from __future__ import annotations

from gradix._base import dtypes
from gradix._base.source import located
from gradix._jit.jit import fused
from gradix._primitives import elementwise as ops
from gradix._primitives import linalg, shape
from gradix._tracing.array import Array, as_array
from gradix.lax._arguments import operand
from gradix.lax._loops import scan
from gradix.typing import ArrayLike


def hermitian_part(x: Array) -> Array:
    return ops.mul(ops.add(x, linalg.adjoint(x)), 0.5)


@fused("symmetrize_input")
def cholesky(x: ArrayLike, *, symmetrize_input: bool = True) -> Array:
    """The lower triangular L with L @ Lᴴ = x, or NaN where x is not positive definite.

    With `symmetrize_input` it factorises (x + xᴴ) / 2; without, it reads only the lower triangle.
    """
    x = as_array(x, "The argument of cholesky")
    linalg.Cholesky().infer(x.aval)
    return linalg.Cholesky()(hermitian_part(x) if symmetrize_input else x)


@fused()
def lu(x: ArrayLike) -> tuple[Array, Array, Array]:
    """LU with partial pivoting: both factors in one matrix, LAPACK's row swaps from 0, and the order of the rows."""
    factors, order = linalg.Lu()(as_array(x, "The argument of lu"))
    return factors, _swaps(order, min(factors.shape[-2:])), order


def _swaps(order: Array, count: int) -> Array:
    """For each of the first rows in turn, the row that it trades places with on the way to `order`."""
    positions = shape.Iota(order.shape, dtypes.INT32, order.ndim - 1)()
    if not count:
        return positions[..., :0]

    def step(rows: Array, k: Array) -> tuple[Array, Array]:
        pivot = (rows == order[..., k, None]).argmax(-1).astype(dtypes.INT32)
        return _swap_rows(rows, k, pivot), pivot

    return shape.move_axis(scan(step, positions, shape.Iota((count,), dtypes.INT32)())[1], 0, order.ndim - 1)


@fused("permutation_size")
def lu_pivots_to_permutation(pivots: ArrayLike, permutation_size: int) -> Array:
    """The order of `permutation_size` rows after each row i in turn has traded places with row `pivots[..., i]`."""
    pivots = operand("lu_pivots_to_permutation", pivots)
    if pivots.dtype != dtypes.INT32 or not pivots.ndim or pivots.shape[-1] > permutation_size:
        expected = f"int32 vectors of at most {permutation_size} pivots"
        raise ValueError(located(f"lu_pivots_to_permutation needs {expected}, got {pivots.aval}."))
    last = pivots.ndim - 1
    positions = shape.Iota((*pivots.shape[:-1], permutation_size), dtypes.INT32, last)()
    steps = shape.Iota(pivots.shape[-1:], dtypes.INT32)(), shape.move_axis(pivots, last, 0)
    return scan(lambda rows, step: (_swap_rows(rows, *step), None), positions, steps)[0] if pivots.size else positions


def _swap_rows(rows: Array, k: Array, pivot: Array) -> Array:
    """Trades the entries `k` and `pivot` along the last axis."""
    positions = shape.Iota(rows.shape[-1:], dtypes.INT32)()
    at_pivot = positions == pivot[..., None]
    displaced = ops.select(at_pivot, rows, 0).sum(-1, keepdims=True, dtype=rows.dtype)
    return ops.select(positions == k, displaced, ops.select(at_pivot, rows[..., k, None], rows))


@fused("left_side", "lower", "transpose_a", "conjugate_a", "unit_diagonal")
def triangular_solve(
    a: ArrayLike,
    b: ArrayLike,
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


@fused()
def cholesky_update(r_matrix: ArrayLike, w_vector: ArrayLike) -> Array:
    """The upper Cholesky factor of RᵀR + wwᵀ for a real R [n, n] and w [n], by n rotations."""
    r_matrix, w_vector = operand("cholesky_update", r_matrix), operand("cholesky_update", w_vector)
    if w_vector.ndim != 1 or r_matrix.shape != w_vector.shape * 2 or r_matrix.dtype not in dtypes.FLOAT:
        given = f"{r_matrix.aval} and {w_vector.aval}"
        raise ValueError(located(f"cholesky_update needs a real matrix [n, n] and a vector [n], got {given}."))

    def rotate(w: Array, step: tuple[Array, Array]) -> tuple[Array, Array]:
        k, row = step
        is_void = (row[k] == 0) & (w[k] == 0)
        x, y = ops.select(is_void, 1, row[k]), w[k]
        scale = ops.rsqrt(x * x + y * y)
        return (x * w - y * row) * scale, (x * row + y * w) * scale

    steps = shape.Iota(w_vector.shape, dtypes.INT32)(), linalg.triangle(r_matrix, lower=False)
    return linalg.triangle(scan(rotate, w_vector, steps)[1], lower=False)


@fused("symmetrize_output")
def symmetric_product(
    a_matrix: ArrayLike, c_matrix: ArrayLike, *, alpha: float = 1.0, beta: float = 0.0, symmetrize_output: bool = False
) -> Array:
    """alpha A Aᵀ + beta C, for A [..., m, n]. With `symmetrize_output`, the upper triangle mirrors the lower."""
    a_matrix, c_matrix = operand("symmetric_product", a_matrix), operand("symmetric_product", c_matrix)
    if a_matrix.ndim < 2 or c_matrix.shape != (*a_matrix.shape[:-1], a_matrix.shape[-2]):
        given = f"{a_matrix.aval} and {c_matrix.aval}"
        raise ValueError(located(f"symmetric_product needs matrices [..., m, n] and [..., m, m], got {given}."))
    result = alpha * (a_matrix @ a_matrix.mT) + beta * c_matrix
    return ops.select(linalg.row_versus_column(result, ops.ge), result, result.mT) if symmetrize_output else result
