"""Factorisations with unitary factors."""

from __future__ import annotations

import functools
from typing import Any

import gradix.numpy as gnp
from gradix._base.source import located
from gradix._jit.jit import fused
from gradix._primitives import elementwise as ops
from gradix._primitives.linalg import adjoint, check_matrix
from gradix._tracing.array import Array
from gradix.lax import linalg as lax_linalg
from gradix.lax._arguments import check_choice
from gradix.lax.linalg._polar import as_unitary_factor
from gradix.lax.linalg._triangular import hermitian_part
from gradix.numpy import linalg as numpy_linalg
from gradix.numpy._systems import inexact
from gradix.typing import ArrayLike


def eigh(
    a: ArrayLike,
    b: None = None,
    lower: bool = True,
    eigvals_only: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    turbo: bool = True,
    eigvals: None = None,
    type: int = 1,
    check_finite: bool = True,
) -> Any:
    """The ascending eigenvalues of (a + aᴴ) / 2 and, unless `eigvals_only`, its eigenvectors as columns."""
    if b is not None or eigvals is not None or type != 1:
        raise NotImplementedError(located("eigh supports only b=None, eigvals=None and type=1."))
    triangle = "L" if lower else "U"
    return numpy_linalg.eigvalsh(a, triangle) if eigvals_only else tuple(numpy_linalg.eigh(a, triangle))


def svd(
    a: ArrayLike,
    full_matrices: bool = True,
    compute_uv: bool = True,
    overwrite_a: bool = False,
    check_finite: bool = True,
    lapack_driver: str = "gesdd",
) -> Any:
    """U, the descending singular values and Vᴴ; or without `compute_uv`, the values alone."""
    check_choice("svd", "lapack_driver", lapack_driver, ("gesdd", "gesvd"))
    result = numpy_linalg.svd(a, full_matrices, compute_uv)
    return tuple(result) if compute_uv else result


@fused("mode", "pivoting")
def qr(
    a: ArrayLike,
    overwrite_a: bool = False,
    lwork: Any = None,
    mode: str = "full",
    pivoting: bool = False,
    check_finite: bool = True,
) -> tuple[Array, ...]:
    """Q, R and, with `pivoting`, the order of the columns. The mode "economic" trims them, and "r" leaves out Q."""
    check_choice("qr", "mode", mode, ("full", "r", "economic"))
    return lax_linalg.qr(*inexact("qr", a), pivoting=pivoting, full_matrices=mode != "economic")[mode == "r" :]


@fused("mode", "pivoting", "conjugate")
def qr_multiply(
    a: ArrayLike,
    c: ArrayLike,
    mode: str = "right",
    pivoting: bool = False,
    conjugate: bool = False,
    overwrite_a: bool = False,
    overwrite_c: bool = False,
) -> tuple[Array, ...]:
    """The economic `qr`, with c @ Q in place of Q, or Q @ c if `mode` is "left". `conjugate` applies to Q."""
    check_choice("qr_multiply", "mode", mode, ("left", "right"))
    matrix, other = inexact("qr_multiply", a, c)
    q, *rest = qr(matrix, mode="economic", pivoting=pivoting)
    left, right = (q.conj() if conjugate else q, other)[:: 1 if mode == "left" else -1]
    if not other.ndim or left.shape[-1] != right.shape[-min(right.ndim, 2)]:
        raise ValueError(located(f"qr_multiply cannot multiply {left.aval} by {right.aval}."))
    return left @ right, *rest


@fused("calc_q")
def hessenberg(a: ArrayLike, *, calc_q: bool = False, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    """H, which is zero below its first subdiagonal, and with `calc_q` the unitary Q with a = Q H Qᴴ."""
    packed, taus = lax_linalg.hessenberg(*inexact("hessenberg", a))
    form = gnp.triu(packed, -1)
    if not calc_q or not form.size:
        return (form, form) if calc_q else form
    inner = lax_linalg.householder_product(packed[..., 1:, :-1], taus)
    q = gnp.pad(inner, [(0, 0)] * (inner.ndim - 2) + [(1, 0)] * 2)
    return form, q.at[..., 0, 0].set(1)


@fused("side", "method", "eps", "max_iterations")
def polar(
    a: ArrayLike,
    side: str = "right",
    *,
    method: str = "qdwh",
    eps: float | None = None,
    max_iterations: int | None = None,
) -> tuple[Array, Array]:
    """U with orthonormal columns or rows, and a semidefinite P, with a = U P, or a = P U if `side` is "left".

    The method "qdwh" iterates as `eps` and `max_iterations` say, and needs full rank; "svd" does not.
    """
    check_choice("polar", "side", side, ("right", "left"))
    check_choice("polar", "method", method, ("qdwh", "svd"))
    (x,) = inexact("polar", a)
    check_matrix("polar", x.aval, square=False)
    is_wide = x.shape[-2] < x.shape[-1]
    tall = adjoint(x) if is_wide else x
    if method == "svd":
        left, _, right = numpy_linalg.svd(ops.stop_gradient(tall), full_matrices=False)
        u = as_unitary_factor(tall, left @ right)
    else:
        iterate = functools.partial(lax_linalg.qdwh, eps=eps, max_iterations=max_iterations)
        u = gnp.vectorize(lambda matrix: iterate(matrix)[0], signature="(m,n)->(m,n)")(tall)
    u = adjoint(u) if is_wide else u
    return u, hermitian_part(adjoint(u) @ x if side == "right" else x @ adjoint(u))
