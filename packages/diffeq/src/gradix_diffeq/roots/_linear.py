"""Dense Jacobians of functions between pytrees, factored once and solved with many times."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import gradix as gx
import gradix.numpy as gnp
from gradix import Array
from gradix.flatten_util import ravel_pytree
from gradix.scipy import linalg

Factors = tuple[Array, Array] | Array


def factorise(matrix: Array) -> Factors:
    """The LU factors of a square matrix, a number as it is, and the pseudo-inverse of any other matrix."""
    if matrix.shape == (1, 1):
        return matrix[0, 0]
    return linalg.lu_factor(matrix) if matrix.shape[0] == matrix.shape[1] else gnp.linalg.pinv(matrix)


def solve(factors: Factors, b: Array) -> Array:
    if isinstance(factors, tuple):
        return linalg.lu_solve(factors, b)
    return factors @ b if factors.ndim else b / factors


def jacobian(f: Callable[[Array], tuple[Array, Any]], x: Array) -> tuple[Array, Any]:
    """The Jacobian of a function between vectors, holomorphic if they are complex, and its second result."""
    return gx.jacfwd(f, has_aux=True, holomorphic=gnp.iscomplexobj(x))(x)


def linearise(f: Callable[[Any], tuple[Any, Any]], y: Any) -> tuple[Factors, tuple[Any, Any]]:
    """The factored Jacobian of the first result of `f`, with both sides flattened, and `f(y)`."""
    flat, unravel = ravel_pytree(y)

    def flat_f(x: Array) -> tuple[Array, tuple[Any, Any]]:
        results = f(unravel(x))
        return ravel_pytree(results[0])[0].astype(x.dtype), results

    matrix, results = jacobian(flat_f, flat)
    return factorise(matrix), results


def solve_tree(factors: Factors, residual: Any, like: Any) -> Any:
    """The pytree shaped as `like` that the Jacobian maps to `residual`."""
    flat, unravel = ravel_pytree(like)
    return unravel(solve(factors, ravel_pytree(residual)[0].astype(flat.dtype)))


def require_default_linear_solver(owner: object, linear_solver: Any) -> None:
    if linear_solver is not None:
        raise NotImplementedError(
            f"{type(owner).__name__}: `linear_solver` is not supported. Leave it out to get an LU factorisation, or "
            "least squares where the system is not square."
        )
