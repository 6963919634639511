"""The Schur form, and the functions and equations of matrices that become recurrences in it."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import gradix.numpy as gnp
from gradix import lax
from gradix._base.source import located
from gradix._jit.jit import fused
from gradix._primitives import linalg
from gradix._primitives.factorisation import as_column, as_row, diagonal
from gradix._primitives.linalg import adjoint
from gradix._tracing.array import Array
from gradix._transforms.custom_jvp import custom_jvp
from gradix.lax._arguments import check_choice
from gradix.lax._fft import complex_dtype
from gradix.numpy._systems import epsilon, inexact, square
from gradix.typing import ArrayLike


def _as_complex(x: Array) -> Array:
    return x.astype(complex_dtype(x.dtype))


@fused("output")
def schur(a: ArrayLike, output: str = "real") -> tuple[Array, Array]:
    """T and a unitary Z with a = Z T Zᴴ. T is upper triangular, but if "real" has blocks for complex eigenvalues."""
    check_choice("schur", "output", output, ("real", "complex"))
    (x,) = inexact("schur", a)
    form, basis = lax.linalg.schur(_as_complex(x) if output == "complex" else x)
    return form, basis


@fused()
def rsf2csf(T: ArrayLike, Z: ArrayLike, check_finite: bool = True) -> tuple[Array, Array]:
    """The complex Schur form and vectors from the real ones."""
    t, z = (_as_complex(square("rsf2csf", x)) for x in inexact("rsf2csf", T, Z))
    if t.shape[-1] != z.shape[-1]:
        raise ValueError(located(f"rsf2csf needs matrices of one shape, got {t.aval} and {z.aval}."))
    if t.shape[-1] < 2:
        return t, z
    # The blocks do not overlap, so one matrix holds the rotation that makes each of them triangular.
    first, second, above, below = diagonal(t)[..., :-1], diagonal(t)[..., 1:], *(t.diagonal(k, -2, -1) for k in (1, -1))
    is_block, half = abs(below) > epsilon(t) * (abs(first) + abs(second)), (first - second) / 2
    shift = half + 1j * gnp.sqrt(-(half * half + above * below))
    length = gnp.where(is_block, gnp.hypot(abs(shift), abs(below)), 1)
    cosine, sine = gnp.where(is_block, shift / length, 1), gnp.where(is_block, below / length, 0)
    k, rotation = gnp.arange(t.shape[-1] - 1), gnp.zeros_like(t) + gnp.eye(t.shape[-1], dtype=t.dtype)
    rotation = rotation.at[..., k, k].multiply(cosine.conj()).at[..., k + 1, k + 1].multiply(cosine)
    rotation = rotation.at[..., k, k + 1].set(sine).at[..., k + 1, k].set(-sine)
    return gnp.triu(rotation @ t @ adjoint(rotation)), z @ adjoint(rotation)


def _back_substitute(columns: Array, pivots: Array, rhs: Array, count: Array | int) -> Array:
    """Solves the first `count` rows of an upper triangular system with these pivots. 0 / 0 counts as 0."""
    rows = gnp.arange(len(rhs))

    def step(done: Array, x: Array) -> Array:
        i = count - 1 - done
        value = gnp.where(x[i] == 0, 0, x[i] / pivots[i])
        return gnp.where(rows < i, x - value * columns[i], gnp.where(rows == i, value, x))

    return lax.fori_loop(0, count, step, rhs)


def _by_columns(start: Array, column: Callable[[Array, Array], Array]) -> Array:
    """Fills a matrix from the left: column j is `column(j, columns)`, given the transpose of the matrix so far."""
    if not start.size:
        return start
    return lax.fori_loop(0, start.shape[1], lambda j, columns: columns.at[j].set(column(j, columns)), start.T).T


def _triangular_root(t: Array) -> Array:
    """Björck and Hammarling (1983): column j of U² = T is a triangular system in column j of U."""
    roots, rows = gnp.sqrt(diagonal(t)), gnp.arange(len(t))

    def column(j: Array, columns: Array) -> Array:
        return _back_substitute(columns, roots + roots[j], gnp.where(rows == j, roots[j], t[:, j]), j)

    return _by_columns(gnp.zeros_like(t), column)


@custom_jvp
def _root(a: Array) -> Array:
    t, z = schur(a)
    return z @ _triangular_root(t) @ adjoint(z)


@_root.defjvp
def _(primals: Sequence[Array], tangents: Sequence[Array]) -> tuple[Array, Array]:
    """X X = A gives X dX + dX X = dA."""
    x = _root(*primals)
    t, z = schur(lax.stop_gradient(x))

    def solve(_: Any, c: Array) -> Array:
        return z @ _triangular_sylvester(t, t, adjoint(z) @ c @ z) @ adjoint(z)

    return x, lax.custom_linear_solve(lambda dx: x @ dx + dx @ x, tangents[0], solve, lambda _, c: solve(_, c.T).T)


@fused("blocksize")
def sqrtm(A: ArrayLike, blocksize: int = 1) -> Array:
    """The principal square roots of square matrices, which are always complex."""
    if blocksize > 1:
        raise NotImplementedError(located("sqrtm has no blocked form. Leave `blocksize` at 1."))
    (a,) = inexact("sqrtm", A)
    return gnp.vectorize(_root, signature="(n,n)->(n,n)")(_as_complex(square("sqrtm", a)))


@fused()
def _parlett(t: Array, z: Array, values: Array) -> tuple[Array, Array]:
    """Column j of F T = T F is a triangular system in column j of F. Close eigenvalues magnify its errors."""
    eigenvalues, rows, strict = diagonal(t), gnp.arange(len(t)), gnp.triu(t, 1)
    gaps, rounding = as_column(eigenvalues) - as_row(eigenvalues), epsilon(t) * gnp.linalg.norm(t, 1)

    def column(j: Array, columns: Array) -> Array:
        rhs = gnp.where(rows < j, strict[:, j] @ columns - values[j] * strict[:, j], (rows == j) * values[j])
        return _back_substitute(strict.T, gnp.where(gaps[:, j] == 0, math.inf, gaps[:, j]), rhs, j)

    f = _by_columns(gnp.zeros_like(t), column)
    is_defective = ((gaps == 0) & (abs(strict) > len(t) * rounding)).any()  # The recurrence then leaves F open.
    least_gap = gnp.where(gaps == 0, math.inf, abs(gaps)).min(initial=math.inf)
    error = gnp.clip(epsilon(t) / least_gap * gnp.linalg.norm(strict, 1), epsilon(t), 1)
    result = gnp.where(is_defective, math.nan, z @ f @ adjoint(z))
    return result, gnp.where(gnp.isfinite(result).all(), error, math.inf)


def funm(A: ArrayLike, func: Callable[[Array], Array], disp: bool = True) -> Any:
    """A function of one square matrix, from its values at the eigenvalues. Without `disp`, also an error estimate.

    The result is complex. It is NaN if a repeated eigenvalue would need the derivatives of `func`.
    """
    (a,) = inexact("funm", A)
    if square("funm", a).ndim != 2:
        raise ValueError(located(f"funm needs one square matrix, got {a.aval}. Use `vmap` for several."))
    t, z = rsf2csf(*schur(a))
    result, error = _parlett(t, z, gnp.asarray(func(diagonal(t)), t.dtype))
    return result if disp else (result, error)


def _triangular_sylvester(t: Array, s: Array, c: Array) -> Array:
    """Bartels and Stewart (1972): column j of T X + X S = C is a triangular system in column j of X."""

    def column(j: Array, columns: Array) -> Array:
        return _back_substitute(t.T, diagonal(t) + s[j, j], c[:, j] - s[:, j] @ columns, len(t))

    return _by_columns(gnp.zeros_like(c), column)


@fused("method")
def solve_sylvester(A: ArrayLike, B: ArrayLike, C: ArrayLike, *, method: str = "schur", tol: float = 1e-8) -> Array:
    """The X with A X + X B = C; NaN if an eigenvalue of A and one of B add up to less than `tol` in magnitude.

    The method "eigen" is less accurate than "schur" if the eigenvectors are close to dependent.
    """
    check_choice("solve_sylvester", "method", method, ("schur", "eigen"))
    a, b, c = inexact("solve_sylvester", A, B, C)
    if c.shape[-2:] != tuple(square("solve_sylvester", x).shape[-1] for x in (a, b)):
        given = f"{a.aval}, {b.aval} and {c.aval}"
        raise ValueError(located(f"solve_sylvester needs matrices [m, m], [n, n] and [m, n], got {given}."))
    solve = functools.partial(_sylvester, method=method, tol=tol)
    return gnp.vectorize(solve, signature="(m,m),(n,n),(m,n)->(m,n)")(a, b, c)


def _sylvester(a: Array, b: Array, c: Array, method: str, tol: float) -> Array:
    if method == "schur":
        (t, u), (s, v) = (rsf2csf(*schur(x)) for x in (a, b))
        sums = as_column(diagonal(t)) + as_row(diagonal(s))
        x = u @ _triangular_sylvester(t, s, adjoint(u) @ c @ v) @ adjoint(v)
    else:
        (left, u), (right, v) = map(gnp.linalg.eig, (a, b))
        sums = as_column(left) + as_row(right)
        x = linalg.solve(v.T, (u @ (linalg.solve(u, c @ v) / sums)).T).T
    return gnp.where((abs(sums) < tol).any(), math.nan, x if gnp.iscomplexobj(c) else x.real)
