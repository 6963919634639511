"""Triangular factorisations, and the solves that use them."""

from __future__ import annotations

import functools
from typing import Any

import gradix.numpy as gnp
from gradix._base import dtypes
from gradix._jit.jit import fused
from gradix._primitives import elementwise as ops
from gradix._primitives import linalg
from gradix._primitives.unrolled_linalg import conjugate
from gradix._tracing.array import Array
from gradix.lax import linalg as lax_linalg
from gradix.lax._arguments import check_choice
from gradix.lax._implicit import custom_linear_solve
from gradix.numpy import linalg as numpy_linalg
from gradix.numpy._systems import inexact, solve_columns, square


def _holds_vectors(a: Array, b: Array) -> bool:
    return b.ndim == 1 or (b.ndim == a.ndim - 1 and b.shape == a.shape[:-1])


def _transposition(operation: str, trans: int | str) -> tuple[bool, bool]:
    """Whether to transpose, and whether to conjugate."""
    check_choice(operation, "trans", trans, (0, 1, 2, "N", "T", "C"))
    return trans not in (0, "N"), trans in (2, "C")


def cholesky(a: Any, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True) -> Array:
    """The upper, or `lower`, Cholesky factor, from that triangle of `a` alone."""
    return numpy_linalg.cholesky(a, upper=not lower, symmetrize_input=False)


def cho_factor(a: Any, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True) -> tuple[Array, bool]:
    """The Cholesky factor together with `lower`, as `cho_solve` takes them."""
    return cholesky(a, lower), lower


def cho_solve(c_and_lower: tuple[Any, bool], b: Any, overwrite_b: bool = False, check_finite: bool = True) -> Array:
    """Solves a @ x = b, given the Cholesky factor of `a` and whether it is the lower one."""
    return _cho_solve(c_and_lower[0], b, bool(c_and_lower[1]))


@fused("lower")
def _cho_solve(factor: Array, b: Array, lower: bool) -> Array:
    half = solve_triangular(factor, b, trans=0 if lower else 2, lower=lower)
    return solve_triangular(factor, half, trans=2 if lower else 0, lower=lower)


@fused("trans", "lower", "unit_diagonal")
def solve_triangular(
    a: Any,
    b: Any,
    trans: int | str = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    overwrite_b: bool = False,
    debug: Any = None,
    check_finite: bool = True,
) -> Array:
    """Solves a @ x = b from one triangle of `a`; `trans` 1 or "T" transposes `a`, and 2 or "C" also conjugates it."""
    (a, b), (transposed, conjugated) = inexact("solve_triangular", a, b), _transposition("solve_triangular", trans)
    solver = linalg.TriangularSolve(bool(lower), transposed, bool(unit_diagonal))
    return solve_columns("solve_triangular", solver, conjugate(a) if conjugated else a, b, _holds_vectors(a, b))


@fused("lower", "assume_a")
def solve(
    a: Any,
    b: Any,
    lower: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    debug: bool = False,
    check_finite: bool = True,
    assume_a: str = "gen",
) -> Array:
    """Solves a @ x = b. With `assume_a="pos"` it uses the Cholesky factor of the triangle that `lower` names."""
    check_choice("solve", "assume_a", assume_a, ("gen", "sym", "her", "pos"))
    a, b = inexact("solve", a, b)
    if assume_a == "pos":
        return solve_columns("solve", functools.partial(_solve_positive, lower=lower), a, b, _holds_vectors(a, b))
    return numpy_linalg.solve(a, b)


def _solve_positive(a: Array, b: Array, lower: bool) -> Array:
    """Differentiated as a system, which is cheaper than through the factor."""
    factor = cholesky(ops.stop_gradient(a), lower)

    def solve_transposed(_: Any, y: Array) -> Array:
        return conjugate(_cho_solve(factor, conjugate(y), lower))

    return custom_linear_solve(lambda x: a @ x, b, lambda _, y: _cho_solve(factor, y, lower), solve_transposed)


def inv(a: Any, overwrite_a: bool = False, check_finite: bool = True) -> Array:
    """The inverses of square matrices."""
    return numpy_linalg.inv(a)


def det(a: Any, overwrite_a: bool = False, check_finite: bool = True) -> Array:
    """The determinants of square matrices."""
    return numpy_linalg.det(a)


def lu_factor(a: Any, overwrite_a: bool = False, check_finite: bool = True) -> tuple[Array, Array]:
    """Both LU factors in one matrix, and the row swaps, as `lu_solve` takes them."""
    return lax_linalg.lu(*inexact("lu_factor", a))[:2]


@fused("trans")
def lu_solve(
    lu_and_piv: tuple[Any, Any], b: Any, trans: int = 0, overwrite_b: bool = False, check_finite: bool = True
) -> Array:
    """Solves a @ x = b from the results of `lu_factor`; `trans` 1 transposes `a`, and 2 also conjugates it."""
    (factors, b), swaps = inexact("lu_solve", lu_and_piv[0], b), gnp.asarray(lu_and_piv[1], dtypes.INT32)
    transposed, conjugated = _transposition("lu_solve", trans)
    order = lax_linalg.lu_pivots_to_permutation(swaps, square("lu_solve", factors).shape[-1])

    def solver(factors: Array, columns: Array) -> Array:
        return linalg.lu_solve(factors, gnp.broadcast_to(order, factors.shape[:-1]), columns, transposed)

    return solve_columns(
        "lu_solve", solver, conjugate(factors) if conjugated else factors, b, _holds_vectors(factors, b)
    )


@fused("permute_l")
def lu(a: Any, permute_l: bool = False, overwrite_a: bool = False, check_finite: bool = True) -> tuple[Array, ...]:
    """P, L and U with a = P @ L @ U; or with `permute_l`, P @ L and U."""
    factors, order = linalg.Lu()(*inexact("lu", a))
    m, n = factors.shape[-2:]
    lower = gnp.tril(factors, -1)[..., : min(m, n)] + gnp.eye(m, min(m, n), dtype=factors.dtype)
    upper = gnp.triu(factors)[..., : min(m, n), :]
    permutation = (order[..., None, :] == gnp.arange(m)[:, None]).astype(dtypes.real_part(factors.dtype))
    return (permutation @ lower, upper) if permute_l else (permutation, lower, upper)
