"""Inverses and solutions, exact and in the sense of least squares."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import gradix.numpy as gnp
from gradix._base.source import located
from gradix._jit.jit import fused
from gradix._primitives import linalg
from gradix._primitives.factorisation import as_column
from gradix._primitives.linalg import adjoint
from gradix._tracing.array import Array
from gradix._transforms.custom_jvp import custom_jvp
from gradix.lax._arguments import as_axes
from gradix.lax.linalg._triangular import hermitian_part
from gradix.numpy._systems import epsilon, inexact, solve_columns, square
from gradix.numpy.linalg._decompositions import svd
from gradix.typing import ArrayLike


@fused()
def solve(a: ArrayLike, b: ArrayLike) -> Array:
    """The x with a @ x = b, by LU with partial pivoting. `b` is one vector, or matrices that broadcast with `a`."""
    matrix, rhs = inexact("solve", a, b)
    return solve_columns("solve", linalg.solve, matrix, rhs, vectors=rhs.ndim == 1)


@fused()
def inv(a: ArrayLike) -> Array:
    """The inverses of square matrices; that of a singular one holds infinities or NaN."""
    x = square("inv", *inexact("inv", a))
    return solve(x, gnp.eye(x.shape[-1], dtype=x.dtype))


@fused("ind")
def tensorinv(a: ArrayLike, ind: int = 2) -> Array:
    """The inverse of `a` as a matrix whose rows are its first `ind` axes; those come last in the result."""
    (x,) = inexact("tensorinv", a)
    rows, columns = x.shape[:ind], x.shape[ind:]
    if ind <= 0 or math.prod(rows) != math.prod(columns):
        raise ValueError(located(f"tensorinv needs a positive `ind` that cuts {x.aval} into equal sizes, got {ind}."))
    return inv(x.reshape(math.prod(rows), math.prod(columns))).reshape(columns + rows)


@fused("axes")
def tensorsolve(a: ArrayLike, b: ArrayLike, axes: Sequence[int] | None = None) -> Array:
    """The x with tensordot(a, x, x.ndim) = b, after the `axes` of `a` have been moved to its end."""
    tensor, rhs = inexact("tensorsolve", a, b)
    if axes is not None:
        tensor = gnp.moveaxis(tensor, as_axes("tensorsolve", axes, tensor.ndim), range(-len(axes), 0))
    if tensor.shape[: rhs.ndim] != rhs.shape or tensor.size != rhs.size**2:
        expected = "a tensor that begins with the shape of b and has the square of its size"
        raise ValueError(located(f"tensorsolve needs {expected}, got {tensor.aval} and {rhs.aval}."))
    return solve(tensor.reshape(rhs.size, rhs.size), rhs.ravel()).reshape(tensor.shape[rhs.ndim :])


def _reciprocals(values: Array, is_dropped: Array) -> Array:
    return gnp.where(is_dropped, 0, 1 / gnp.where(is_dropped, 1, values))


@functools.partial(custom_jvp, nondiff_argnums=(0,))
def _pinv(hermitian: bool, a: Array, rtol: Array) -> Array:
    u, s, vh = svd(a, full_matrices=False, hermitian=hermitian)
    scales = _reciprocals(s, s <= rtol[..., None] * s[..., :1])
    return adjoint(vh) @ (as_column(scales).astype(a.dtype) * adjoint(u))


@_pinv.defjvp
def _pinv_jvp(hermitian: bool, primals: Sequence[Array], tangents: Sequence[Array]) -> tuple[Array, Array]:
    """Golub and Pereyra (1973), at constant rank. Unlike the singular vectors, it is smooth where values meet."""
    a, da, p = primals[0], tangents[0], _pinv(hermitian, *primals)
    is_wide = a.shape[-2] < a.shape[-1]
    if is_wide:  # Products of two factors then have the shorter side.
        a, da, p = map(adjoint, (a, da, p))
    left, right = p @ adjoint(p) @ adjoint(da), adjoint(da) @ adjoint(p) @ p
    change = left + right - (p @ da + left @ a) @ p - (p @ a) @ right
    return (adjoint(p), adjoint(change)) if is_wide else (p, change)


def one_tolerance(operation: str, rtol: Any, **alias: Any) -> Any:
    ((name, value),) = alias.items()
    if rtol is not None and value is not None:
        raise ValueError(located(f"{operation} takes `rtol` or `{name}`, but not both."))
    return value if rtol is None else rtol


@fused("hermitian")
def pinv(
    a: ArrayLike, rtol: ArrayLike | None = None, hermitian: bool = False, *, rcond: ArrayLike | None = None
) -> Array:
    """The Moore-Penrose inverses. Singular values up to `rtol` (or `rcond`) times the largest count as zero.

    The default is ten times the longer side times the precision of the dtype.
    """
    (x,), cutoff = inexact("pinv", a), one_tolerance("pinv", rtol, rcond=rcond)
    linalg.check_matrix("pinv", x.aval, square=bool(hermitian))
    cutoff = gnp.asarray(10 * max(x.shape[-2:]) * epsilon(x) if cutoff is None else cutoff)
    return _pinv(bool(hermitian), hermitian_part(x) if hermitian else x, cutoff)


@fused()
def _lstsq(a: ArrayLike, b: ArrayLike, rcond: Any) -> tuple[Array, Array, Array, Array]:
    matrix, rhs = inexact("lstsq", a, b)
    if matrix.ndim != 2 or rhs.ndim not in (1, 2) or len(matrix) != len(rhs):
        error = ValueError if matrix.ndim == 2 and rhs.ndim in (1, 2) else TypeError
        raise error(located(f"lstsq needs a matrix [m, n] and [m] or [m, k], got {matrix.aval} and {rhs.aval}."))
    cutoff = max(matrix.shape) * epsilon(matrix) if rcond is None else gnp.where(rcond < 0, epsilon(matrix), rcond)
    columns, (u, s, vh) = as_column(rhs) if rhs.ndim == 1 else rhs, svd(matrix, full_matrices=False)
    is_dropped = (s == 0) | (s < cutoff * s[:1])
    x = adjoint(vh) @ (as_column(_reciprocals(s, is_dropped)) * (adjoint(u) @ columns))
    errors = columns - matrix @ x
    return x[:, 0] if rhs.ndim == 1 else x, (errors * errors.conj()).real.sum(0), (~is_dropped).sum(), s


def lstsq(
    a: ArrayLike, b: ArrayLike, rcond: float | None = None, *, numpy_resid: bool = False
) -> tuple[Array, Array, Array, Array]:
    """The shortest x that minimises |a @ x - b|, the sums of squared residuals, the rank and the singular values.

    Values below `rcond` times the largest count as zero. With `numpy_resid`, which cannot be traced, the residuals
    are empty unless `a` is tall and of full rank.
    """
    x, residuals, rank, s = _lstsq(a, b, rcond)
    is_exact = numpy_resid and (len(x) >= gnp.shape(a)[0] or rank < len(x))
    return x, residuals[:0] if is_exact else residuals, rank, s
