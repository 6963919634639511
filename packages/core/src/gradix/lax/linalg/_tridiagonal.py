"""Tridiagonal systems, by Gaussian elimination with partial pivoting."""

from __future__ import annotations

from typing import TypeAlias

import numpy as np

from gradix._base.source import located
from gradix._jit.jit import fused
from gradix._primitives import elementwise as ops
from gradix._primitives import shape
from gradix._primitives.factorisation import as_column
from gradix._primitives.linalg import check_matrix
from gradix._tracing.array import Array
from gradix.lax._arguments import operand
from gradix.lax._loops import scan
from gradix.typing import ArrayLike

# Three neighbouring entries of one row, each [..., 1], and its right-hand sides [..., k].
Row: TypeAlias = tuple[Array, ...]


def _divisor(pivot: Array) -> Array:
    return ops.select(pivot == 0, 1, pivot)


def _eliminate(row: Row, below: Row) -> tuple[Row, Row]:
    """The row that is left to work on, a column further right, and the finished one."""
    trade = abs(below[0]) > abs(row[0])
    pivot = tuple([ops.select(trade, *pair) for pair in zip(below, row, strict=True)])
    other = [ops.select(trade, *pair) for pair in zip(row, below, strict=True)]
    factor = other[0] / _divisor(pivot[0])
    first, second, rhs = (x - factor * y for x, y in zip(other[1:], pivot[1:], strict=True))
    return (first, second, shape.zeros(first.aval), rhs), pivot


def _substitute(solved: tuple[Array, Array], row: Row) -> tuple[tuple[Array, Array], Array]:
    x = (row[3] - row[1] * solved[0] - row[2] * solved[1]) / row[0]
    return (x, solved[0]), x


@fused("perturb_singular")
def tridiagonal_solve(
    dl: ArrayLike, d: ArrayLike, du: ArrayLike, b: ArrayLike, *, perturb_singular: bool = False
) -> Array:
    """Solves A @ x = b [..., m, k], where row i of A holds dl[i], d[i] and du[i]; dl[0] and du[-1] are not read.

    `perturb_singular` raises pivots to the size of rounding errors, so that a singular system has a finite solution.
    """
    dl, d, du, b = (operand("tridiagonal_solve", x) for x in (dl, d, du, b))
    check_matrix("tridiagonal_solve", b.aval, square=False)
    if any(x.shape != b.shape[:-1] or x.dtype != b.dtype for x in (dl, d, du)):
        error = TypeError if dl.dtype == d.dtype == du.dtype == b.dtype else ValueError
        given = ", ".join(str(x.aval) for x in (dl, d, du, b))
        raise error(located(f"tridiagonal_solve needs three [..., m] and one [..., m, k] of one dtype, got {given}."))
    if not b.size:
        return b

    def rows(x: Array, start: int, stop: int | None = None) -> Array:
        """Along the first axis, and with zeros after them up to m + 1 - start."""
        kept = shape.move_axis(x, b.ndim - 2, 0)[start:stop]
        return shape.pad(kept, [(0, b.shape[-2] + 1 - start - len(kept), 0)] + [(0, 0, 0)] * (b.ndim - 1))

    diagonal, upper, rhs = rows(as_column(d), 0), rows(as_column(du), 0, -1), rows(b, 0)
    first = diagonal[0], upper[0], shape.zeros(upper[0].aval), rhs[0]
    _, (pivots, *rest) = scan(_eliminate, first, (rows(as_column(dl), 1), diagonal[1:], upper[1:], rhs[1:]))
    if perturb_singular:
        largest = ops.maximum(abs(pivots), ops.maximum(abs(rest[0]), abs(rest[1]))).max(0, keepdims=True)
        least = float(np.finfo(b.dtype).eps) * _divisor(largest)
        pivots = ops.select(abs(pivots) < least, ops.sign(_divisor(pivots)) * least.astype(b.dtype), pivots)
    _, x = scan(_substitute, (shape.zeros(rhs[0].aval),) * 2, (pivots, *rest), reverse=True)
    return shape.move_axis(x, 0, b.ndim - 2)
