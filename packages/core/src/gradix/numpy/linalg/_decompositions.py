"""Factorisations, with named results."""

from __future__ import annotations

from typing import Any, NamedTuple

import gradix.numpy as gnp
from gradix._jit.jit import fused
from gradix._primitives.factorisation import as_row
from gradix._primitives.linalg import adjoint
from gradix._primitives.reflections import Householder
from gradix._primitives.spectra import Eig, Eigh
from gradix._tracing.array import Array
from gradix.lax import linalg as lax_linalg
from gradix.lax._arguments import check_choice
from gradix.lax.linalg._spectra import subset
from gradix.lax.linalg._triangular import hermitian_part
from gradix.numpy._systems import inexact, square
from gradix.typing import ArrayLike


class EigResult(NamedTuple):
    eigenvalues: Array
    eigenvectors: Array


class EighResult(NamedTuple):
    eigenvalues: Array
    eigenvectors: Array


class QRResult(NamedTuple):
    Q: Array
    R: Array


class SVDResult(NamedTuple):
    U: Array
    S: Array
    Vh: Array


@fused("upper", "symmetrize_input")
def cholesky(a: ArrayLike, *, upper: bool = False, symmetrize_input: bool = True) -> Array:
    """The lower, or `upper`, Cholesky factor of Hermitian matrices; NaN where one is not positive definite."""
    x = square("cholesky", *inexact("cholesky", a))
    factor = lax_linalg.cholesky(adjoint(x) if upper else x, symmetrize_input=symmetrize_input)
    return adjoint(factor) if upper else factor


@fused("mode")
def qr(a: ArrayLike, mode: str = "reduced") -> Any:
    """Q with orthonormal columns and an upper triangular R, where a = Q R.

    Q has min(m, n) columns, or m if `mode` is "complete". The mode "r" gives R alone, and "raw" gives LAPACK's packed
    reflections, transposed, with their taus.
    """
    check_choice("qr", "mode", mode, ("reduced", "complete", "r", "raw", "full"))
    (x,) = inexact("qr", a)
    if mode == "raw":
        packed, taus = Householder()(x)
        return QRResult(packed.mT, taus)
    result = QRResult(*lax_linalg.qr(x, full_matrices=mode == "complete"))
    return result.R if mode == "r" else result


@fused()
def eig(a: ArrayLike) -> EigResult:
    """The eigenvalues of square matrices, and right eigenvectors of length 1 as columns. Both are always complex."""
    return EigResult(*Eig()(*inexact("eig", a)))


@fused()
def eigvals(a: ArrayLike) -> Array:
    """The eigenvalues of square matrices, which are always complex."""
    return Eig(right=False)(*inexact("eigvals", a))[0]


def _hermitian_spectrum(name: str, a: ArrayLike, triangle: str | None, symmetrize: bool, vectors: bool) -> list[Array]:
    check_choice(name, "UPLO", triangle, (None, "L", "U"))
    x = square(name, *inexact(name, a))
    return Eigh(vectors, lower=triangle != "U")(hermitian_part(x) if symmetrize else x)


@fused("UPLO", "symmetrize_input")
def eigh(a: ArrayLike, UPLO: str | None = None, symmetrize_input: bool = True) -> EighResult:
    """The ascending eigenvalues of Hermitian matrices, and their eigenvectors as columns.

    With `symmetrize_input` it decomposes (a + aᴴ) / 2; without, it reads only the triangle "L" or "U".
    """
    return EighResult(*_hermitian_spectrum("eigh", a, UPLO, symmetrize_input, vectors=True))


@fused("UPLO", "symmetrize_input")
def eigvalsh(a: ArrayLike, UPLO: str | None = "L", *, symmetrize_input: bool = True) -> Array:
    """The ascending eigenvalues of Hermitian matrices, which are read as by `eigh`."""
    return _hermitian_spectrum("eigvalsh", a, UPLO, symmetrize_input, vectors=False)[0]


@fused("full_matrices", "compute_uv", "hermitian", "subset_by_index")
def svd(
    a: ArrayLike,
    full_matrices: bool = True,
    compute_uv: bool = True,
    hermitian: bool = False,
    subset_by_index: tuple[int, int] | None = None,
) -> Any:
    """U, the descending singular values S and Vᴴ, with a = U diag(S) Vᴴ; or without `compute_uv`, S alone.

    U and Vᴴ are square with `full_matrices`. If `a` is `hermitian`, they come from its eigenvectors.
    """
    (x,) = inexact("svd", a)
    if not hermitian:
        result = lax_linalg.svd(x, full_matrices=full_matrices, compute_uv=compute_uv, subset_by_index=subset_by_index)
        return SVDResult(*result) if compute_uv else result
    values, *vectors = _hermitian_spectrum("svd", x, None, True, bool(compute_uv))
    order = gnp.argsort(abs(values))[..., ::-1][..., subset("svd", subset_by_index, x.shape[-1])]
    values = gnp.take_along_axis(values, order, -1)
    if not compute_uv:
        return abs(values)
    u = gnp.take_along_axis(vectors[0], as_row(order), -1)
    return SVDResult(u, abs(values), adjoint(gnp.where(as_row(values) < 0, -u, u)))


def svdvals(x: ArrayLike, /) -> Array:
    """The singular values, in descending order."""
    return svd(x, compute_uv=False)
