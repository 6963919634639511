"""Linear algebra with NumPy's names. Matrices are the last two axes, and any others are a batch."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import gradix.numpy as gnp
from gradix._base.source import located
from gradix._primitives import linalg
from gradix._tracing.array import Array, as_array
from gradix._transforms.custom_jvp import custom_jvp
from gradix.lax import linalg as lax_linalg
from gradix.numpy._systems import inexact, solve_columns, square

__all__ = ["cholesky", "det", "inv", "matrix_power", "norm", "slogdet", "solve"]


class SlogdetResult(NamedTuple):
    sign: Array
    logabsdet: Array


def cholesky(a: Any, *, upper: bool = False, symmetrize_input: bool = True) -> Array:
    """The lower, or `upper`, Cholesky factor of Hermitian matrices; NaN where one is not positive definite."""
    (a,) = inexact("cholesky", a)
    if upper:
        a = linalg.adjoint(square("cholesky", a))
    factor = lax_linalg.cholesky(a, symmetrize_input=symmetrize_input)
    return linalg.adjoint(factor) if upper else factor


def solve(a: Any, b: Any) -> Array:
    """The x with a @ x = b, by LU with partial pivoting. `b` is one vector, or matrices that broadcast with `a`."""
    a, b = inexact("solve", a, b)
    return solve_columns("solve", linalg.solve, a, b, vectors=b.ndim == 1)


def inv(a: Any) -> Array:
    """The inverses of square matrices; that of a singular one holds infinities or NaN."""
    (a,) = inexact("inv", a)
    return solve(a, gnp.eye(square("inv", a).shape[-1], dtype=a.dtype))


def _pivots_and_parity(a: Array) -> tuple[Array, Array]:
    """The diagonal of U, and the determinant of the permutation."""
    factors, order = linalg.Lu()(a)
    positions = gnp.arange(a.shape[-1])
    inversions = ((order[..., :, None] > order[..., None, :]) & (positions[:, None] < positions)).sum((-2, -1))
    return gnp.diagonal(factors, 0, -2, -1), (1 - 2 * (inversions & 1)).astype(a.dtype)


@custom_jvp
def _slogdet(a: Array) -> tuple[Array, Array]:
    pivots, parity = _pivots_and_parity(a)
    return parity * gnp.sign(pivots).prod(-1), gnp.log(abs(pivots)).sum(-1)


@_slogdet.defjvp
def _slogdet_jvp(primals: Sequence[Array], tangents: Sequence[Array]) -> tuple[Any, Any]:
    sign, logarithm = _slogdet(*primals)
    change = (linalg.matrix_transpose(inv(*primals)) * tangents[0]).sum((-2, -1))
    turn = sign * (change - change.real) if gnp.iscomplexobj(sign) else gnp.zeros_like(sign)
    return (sign, logarithm), (turn, change.real)


def slogdet(a: Any, *, method: str | None = None) -> SlogdetResult:
    """The sign and the logarithm of the magnitude of determinants. The only `method` is "lu"."""
    if method not in (None, "lu"):
        raise NotImplementedError(located(f"slogdet has no method {method!r}; use 'lu'."))
    return SlogdetResult(*_slogdet(square("slogdet", *inexact("slogdet", a))))


def det(a: Any) -> Array:
    """Determinants. Above order 3, the derivative at a singular matrix may be NaN."""
    a = square("det", *inexact("det", a))
    if not 0 < a.shape[-1] <= 3:
        pivots, parity = _pivots_and_parity(a)
        return parity * pivots.prod(-1)

    def minor(row: int, columns: Sequence[int]) -> Array:
        if len(columns) == 1:
            return a[..., row, columns[0]]
        terms = [a[..., row, j] * minor(row + 1, [k for k in columns if k != j]) for j in columns]
        return functools.reduce(lambda rest, term: term - rest, reversed(terms))

    return minor(0, range(a.shape[-1]))


def matrix_power(a: Any, n: int) -> Array:
    """Square matrices raised to a known integer power, by repeated squaring."""
    a, n = square("matrix_power", as_array(a, "The argument of matrix_power")), operator.index(n)
    if n < 0:
        return matrix_power(inv(a), -n)
    if n < 2:
        return a if n else gnp.broadcast_to(gnp.eye(a.shape[-1], dtype=a.dtype), a.shape)
    even = matrix_power(a @ a, n // 2)
    return even @ a if n % 2 else even


def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Array:
    """The norm of vectors along one axis or of matrices along two; by default, Euclid's over all elements.

    The matrix norms that need singular values (2, -2 and "nuc") are not supported.
    """
    (x,) = inexact("norm", x)
    axes = tuple(range(x.ndim)) if axis is None else tuple(axis) if isinstance(axis, (tuple, list)) else (axis,)
    if ord is None or (ord, len(axes)) in ((2, 1), ("fro", 2), ("f", 2)):
        return gnp.sqrt((x * x.conj()).real.sum(axes, keepdims=keepdims))
    if len(axes) == 1 and not isinstance(ord, str):
        return _vector_norm(abs(x), ord, axes, keepdims)
    if len(axes) == 2 and ord in (1, -1, math.inf, -math.inf):
        sums = abs(x).sum(axes[0] if abs(ord) == 1 else axes[1], keepdims=True)
        return _vector_norm(sums, math.copysign(math.inf, ord), axes, keepdims)
    if len(axes) == 2 and ord in (2, -2, "nuc"):
        raise NotImplementedError(located(f"The matrix norm of order {ord!r} is not supported."))
    raise ValueError(located(f"norm has no order {ord!r} over {len(axes)} axes of {x.aval}."))


def _vector_norm(magnitudes: Array, order: float, axes: tuple[int, ...], keepdims: bool) -> Array:
    if order == math.inf:
        return magnitudes.max(axes, keepdims=keepdims, initial=0)
    if order == -math.inf:
        return magnitudes.min(axes, keepdims=keepdims)
    if order == 0:
        return (magnitudes != 0).sum(axes, keepdims=keepdims, dtype=magnitudes.dtype)
    total = (magnitudes**order).sum(axes, keepdims=keepdims)
    return total if order == 1 else total ** (1 / order)
