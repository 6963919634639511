"""Determinants."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import gradix.numpy as gnp
from gradix._jit.jit import fused
from gradix._primitives import elementwise as ops
from gradix._primitives import linalg, unrolled_linalg
from gradix._primitives.factorisation import as_column, as_row, diagonal, on_diagonal
from gradix._primitives.reflections import Householder
from gradix._tracing.array import Array
from gradix._transforms.custom_jvp import custom_jvp
from gradix.lax._arguments import check_choice
from gradix.numpy._systems import inexact, square
from gradix.numpy.linalg._solvers import inv
from gradix.typing import ArrayLike

_EXPANDED = 3  # The greatest order whose determinant is written out.


class SlogdetResult(NamedTuple):
    sign: Array
    logabsdet: Array


def _permutation_sign(order: Array, dtype: Any) -> Array:
    n = order.shape[-1]
    positions = gnp.arange(n, dtype=order.dtype).reshape((1,) * (order.ndim - 1) + (n,))
    if n <= unrolled_linalg.LIMIT:  # Counting inversions needs no look-ups, so it stays in registers.
        swaps = ((as_column(order) > as_row(order)) & (as_column(positions) < as_row(positions))).sum((-2, -1))
    else:  # A cycle takes a swap for each member but its least, which jumps of doubling length find.
        least = gnp.broadcast_to(positions, order.shape)
        for _ in range((n - 1).bit_length()):
            least = gnp.minimum(least, gnp.take_along_axis(least, order, -1))
            order = ops.barrier(gnp.take_along_axis(order, order, -1))
        swaps = (least != positions).sum(-1)
    return (1 - 2 * (swaps & 1)).astype(dtype)


@functools.partial(custom_jvp, nondiff_argnums=(0,))
def _slogdet(method: str | None, a: Array) -> tuple[Array, Array]:
    if method == "qr":
        factors, taus = Householder()(a)
        sign = gnp.where(taus == 0, 1, -(gnp.sign(taus) ** 2)).prod(-1)  # The determinants of the reflections.
    else:
        factors, order = linalg.Lu()(a)
        sign = _permutation_sign(order, a.dtype)
    pivots = diagonal(factors)
    is_singular = (pivots == 0).any(-1)
    return gnp.where(is_singular, 0, sign * gnp.sign(pivots).prod(-1)), gnp.log(abs(pivots)).sum(-1)


@_slogdet.defjvp
def _slogdet_jvp(method: str | None, primals: Sequence[Array], tangents: Sequence[Array]) -> tuple[Any, Any]:
    sign, logarithm = _slogdet(method, *primals)
    change = (inv(*primals).mT * tangents[0]).sum((-2, -1))
    turn = sign * (change - change.real) if gnp.iscomplexobj(sign) else gnp.zeros_like(sign)
    return (sign, logarithm), (turn, change.real)


@fused("method")
def slogdet(a: ArrayLike, *, method: str | None = None) -> SlogdetResult:
    """The sign and the logarithm of the magnitude of determinants, by the `method` "lu" or "qr"."""
    check_choice("slogdet", "method", method, (None, "lu", "qr"))
    return SlogdetResult(*_slogdet(method, square("slogdet", *inexact("slogdet", a))))


@custom_jvp
def _det(a: Array) -> Array:
    factors, order = linalg.Lu()(a)
    return _permutation_sign(order, a.dtype) * diagonal(factors).prod(-1)


@_det.defjvp
def _det_jvp(primals: Sequence[Array], tangents: Sequence[Array]) -> tuple[Array, Array]:
    factors, order = linalg.Lu()(*primals)
    solve_lower = linalg.TriangularSolve(lower=True, transposed=True, unit_diagonal=True)
    cofactors = linalg.unpermute_rows(solve_lower(factors, _upper_adjugate(factors).mT), order)
    return _det(*primals), _permutation_sign(order, factors.dtype) * (cofactors * tangents[0]).sum((-2, -1))


def _products_before(x: Array) -> Array:
    return gnp.cumulative_prod(x[..., :-1], axis=-1, include_initial=True)


def _upper_adjugate(u: Array) -> Array:
    """det(U) U⁻¹ without a division, so that it also holds for a singular U.

    Entry (i, j) of U⁻¹ times the pivots from i to j is that of M⁻¹, where M has a unit diagonal, and above it the
    entries of U times the pivots strictly between.
    """
    pivots = diagonal(u)
    between = _products_before(gnp.where(linalg.row_versus_column(u, ops.lt), as_row(pivots), 1))
    identity = gnp.broadcast_to(on_diagonal(u), u.shape).astype(u.dtype)
    inner = linalg.TriangularSolve(lower=False, unit_diagonal=True)(u * between, identity)
    return as_column(_products_before(pivots)) * inner * as_row(_products_before(pivots[..., ::-1])[..., ::-1])


@fused()
def det(a: ArrayLike) -> Array:
    """Determinants. The first derivative is right at singular matrices too."""
    x = square("det", *inexact("det", a))

    def minor(row: int, columns: Sequence[int]) -> Array:
        if not columns:
            return gnp.ones(x.shape[:-2], x.dtype)
        if len(columns) == 1:
            return x[..., row, columns[0]]
        terms = [x[..., row, j] * minor(row + 1, [k for k in columns if k != j]) for j in columns]
        return functools.reduce(lambda rest, term: term - rest, reversed(terms))

    return minor(0, range(x.shape[-1])) if x.shape[-1] <= _EXPANDED else _det(x)
