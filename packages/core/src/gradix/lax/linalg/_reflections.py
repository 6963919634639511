"""Factorisations by Householder reflections."""

from __future__ import annotations

from gradix._base.source import located
from gradix._jit.jit import fused
from gradix._primitives import elementwise as ops
from gradix._primitives.factorisation import as_column, on_diagonal
from gradix._primitives.linalg import TriangularSolve, adjoint, triangle
from gradix._primitives.reflections import Hessenberg, HouseholderProduct, Qr, Tridiagonal
from gradix._tracing.array import Array
from gradix.lax._arguments import operand
from gradix.typing import ArrayLike


def refuse_magma(operation: str, is_requested: bool | None) -> None:
    if is_requested:
        raise NotImplementedError(located(f"{operation} cannot use MAGMA. Leave the choice to the back end."))


@fused("pivoting", "full_matrices", "use_magma")
def qr(
    x: ArrayLike, *, pivoting: bool = False, full_matrices: bool = True, use_magma: bool | None = None
) -> tuple[Array, ...]:
    """A unitary Q and an upper triangular R with x = Q R. Without `full_matrices`, Q has only min(m, n) columns.

    With `pivoting`, a third result is the order of columns with x[:, order] = Q R, in which R's diagonal shrinks.
    """
    refuse_magma("qr", use_magma)
    return tuple(Qr(bool(full_matrices), bool(pivoting))(operand("qr", x)))


@fused()
def householder_product(a: ArrayLike, taus: ArrayLike) -> Array:
    """The first n columns of the product of the reflections below the diagonal of `a` [..., m, n]."""
    return HouseholderProduct()(operand("householder_product", a), operand("householder_product", taus))


@fused("left", "transpose")
def ormqr(a: ArrayLike, taus: ArrayLike, c: ArrayLike, *, left: bool = True, transpose: bool = False) -> Array:
    """Q @ c, or c @ Q unless `left`, for the product Q of the reflections in `a`; with `transpose`, Qᴴ instead.

    Q is never formed. It is I - V T Vᴴ, where T = (I + diag(taus) triu(VᴴV, 1))⁻¹ diag(taus).
    """
    a, taus, c = (operand("ormqr", x) for x in (a, taus, c))
    if a.ndim < 2 or c.ndim != a.ndim or c.shape[-2 if left else -1] != a.shape[-2]:
        raise ValueError(located(f"ormqr cannot multiply {c.aval} by the reflections in {a.aval}."))
    if not left:
        return adjoint(ormqr(a, taus, adjoint(c), transpose=not transpose))
    stored = a[..., : taus.shape[-1]]
    v = ops.select(on_diagonal(stored), 1, triangle(stored, lower=True))
    scales = as_column(taus.conj() if transpose else taus)
    solve = TriangularSolve(lower=bool(transpose), unit_diagonal=True)
    return c - v @ solve(scales * (adjoint(v) @ v), scales * (adjoint(v) @ c))


@fused()
def hessenberg(a: ArrayLike) -> tuple[Array, Array]:
    """The upper Hessenberg form of square matrices with the reflections that lead to it below, and their taus."""
    return tuple(Hessenberg()(operand("hessenberg", a)))


@fused("lower")
def tridiagonal(a: ArrayLike, *, lower: bool = True) -> tuple[Array, Array, Array, Array]:
    """Reduces Hermitian matrices, read from one triangle, to real tridiagonal ones.

    Returns `a` with the reflections in that triangle, the diagonal, the one beside it, and the taus.
    """
    return tuple(Tridiagonal(bool(lower))(operand("tridiagonal", a)))
