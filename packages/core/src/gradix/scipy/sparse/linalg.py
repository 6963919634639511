"""Iterative solvers of A x = b, where `b` is any pytree and `A` a linear function of such, or a matrix.

Each begins at `x0` or zero, and stops once the residual is at most max(tol |b|, atol), or after `maxiter` steps, by
default ten for each unknown. `M` approximates the inverse of `A`. The derivatives of x are further solves, and so are
right only if these converge.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import gradix.numpy as gnp
from gradix import lax, tree
from gradix._base.source import located
from gradix._base.tracebacks import export_boundaries
from gradix._tracing.array import Array
from gradix.flatten_util import ravel_pytree
from gradix.lax._arguments import check_choice
from gradix.numpy._systems import inexact
from gradix.scipy.sparse import _krylov

__all__ = ["bicgstab", "cg", "gmres"]


def _as_function(name: str, operator: Any) -> Callable[[Any], Any]:
    if callable(operator):
        return operator
    if not hasattr(operator, "__matmul__"):
        raise TypeError(located(f"{name} needs a function or a matrix as its operator, got {type(operator).__name__}."))
    if len(shape := getattr(operator, "shape", (0, 0))) != 2 or shape[0] != shape[1]:
        raise ValueError(located(f"{name} needs a square matrix as its operator, got the shape {shape}."))
    return lambda x: operator @ x


def _solve(
    name: str, iterate: Callable[..., Array], A: Any, b: Any, x0: Any, M: Any, tol: Any, atol: Any, maxiter: Any
) -> Any:
    """The iterations see one flat vector, whatever the pytree."""
    b = tree.map(lambda leaf: inexact(name, leaf)[0], b)
    rhs, unravel = ravel_pytree(b)

    def flat(what: str, value: Any) -> Array:
        given, expected = (tree.map(gnp.shape, v) for v in (value, b))
        if tree.structure(value) != tree.structure(b) or given != expected:
            raise ValueError(located(f"{name}: {what} must have the shapes of b, {expected}, but has {given}."))
        return ravel_pytree(value)[0]

    def on_vectors(what: str, operator: Any) -> _krylov.Operator:
        function = _as_function(name, operator)
        return lambda x: flat(f"the result of {what}", function(unravel(x)))

    guess = None if x0 is None else lax.stop_gradient(flat("x0", x0)).astype(rhs.dtype)
    precondition = (lambda x: x) if M is None else on_vectors("M", M)

    def solve(multiply: _krylov.Operator, y: Array, precondition: _krylov.Operator, start: Array | None) -> Array:
        goal, limit = gnp.maximum(tol * gnp.linalg.norm(y), atol), 10 * y.size if maxiter is None else maxiter
        system = _krylov.System(multiply, precondition, y, goal, limit)
        return iterate(system, gnp.zeros_like(y) if start is None else start)

    forward = functools.partial(solve, precondition=precondition, start=guess)
    backward = functools.partial(solve, precondition=precondition, start=None)
    is_symmetric = name == "cg" and not gnp.iscomplexobj(rhs)
    return unravel(lax.custom_linear_solve(on_vectors("A", A), rhs, forward, backward, is_symmetric))


def cg(
    A: Any, b: Any, x0: Any = None, *, tol: float = 1e-5, atol: float = 0.0, maxiter: int | None = None, M: Any = None
) -> tuple[Any, None]:
    """Conjugate gradients, for a Hermitian positive definite `A`. Returns `(x, None)`."""
    return _solve("cg", _krylov.conjugate_gradients, A, b, x0, M, tol, atol, maxiter), None


def bicgstab(
    A: Any, b: Any, x0: Any = None, *, tol: float = 1e-5, atol: float = 0.0, maxiter: int | None = None, M: Any = None
) -> tuple[Any, None]:
    """Stabilised biconjugate gradients, for any `A`. Returns `(x, None)`."""
    return _solve("bicgstab", _krylov.biconjugate_gradients, A, b, x0, M, tol, atol, maxiter), None


def gmres(
    A: Any,
    b: Any,
    x0: Any = None,
    *,
    tol: float = 1e-5,
    atol: float = 0.0,
    restart: int = 20,
    maxiter: int | None = None,
    M: Any = None,
    solve_method: str = "batched",
) -> tuple[Any, Array]:
    """The generalised minimal residual method, for any `A`. `maxiter` counts cycles of `restart` products.

    An "incremental" cycle ends as soon as it meets the tolerance, and a "batched" one goes on to gain accuracy.
    Returns x, and -1 if that holds NaN or else 0.
    """
    check_choice("gmres", "solve_method", solve_method, ("batched", "incremental"))
    if restart < 1:
        raise ValueError(located(f"gmres needs a positive `restart`, got {restart}."))
    iterate = functools.partial(_krylov.minimal_residuals, restart=restart, stops_early=solve_method == "incremental")
    x = _solve("gmres", iterate, A, b, x0, M, tol, atol, maxiter)
    return x, gnp.where(gnp.isnan(ravel_pytree(x)[0]).any(), -1, 0)


export_boundaries(__name__)
