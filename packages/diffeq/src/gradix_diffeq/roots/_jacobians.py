"""Dense Jacobians of functions between pytrees."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import gradix as gx
import gradix.numpy as gnp
from gradix import Array
from gradix.flatten_util import ravel_pytree
from gradix_diffeq._trees import PyTree
from gradix_diffeq.linear import AbstractLinearSolver, AutoLinearSolver

BY_SHAPE = AutoLinearSolver(well_posed=None)


def jacobian(f: Callable[[Array], tuple[Array, Any]], x: Array) -> tuple[Array, Any]:
    """The Jacobian of a function between vectors, holomorphic if they are complex, and its second result."""
    return gx.jacfwd(f, has_aux=True, holomorphic=gnp.iscomplexobj(x))(x)


def linearise(solver: AbstractLinearSolver, f: Callable[[PyTree], tuple[PyTree, Any]], y: PyTree) -> tuple[PyTree, Any]:
    """The factored Jacobian of the first result of `f`, with both sides flattened, and `f(y)`."""
    flat, unravel = ravel_pytree(y)

    def flat_f(x: Array) -> tuple[Array, tuple[PyTree, Any]]:
        results = f(unravel(x))
        return ravel_pytree(results[0])[0].astype(x.dtype), results

    matrix, results = jacobian(flat_f, flat)
    return solver.factorise(matrix), results


def solve_tree(solver: AbstractLinearSolver, factors: PyTree, residual: PyTree, like: PyTree) -> PyTree:
    """The pytree shaped as `like` that the Jacobian maps to `residual`."""
    flat, unravel = ravel_pytree(like)
    return unravel(solver.solve(factors, ravel_pytree(residual)[0].astype(flat.dtype)))


def checked_solver(solver: Any) -> AbstractLinearSolver:
    if not isinstance(solver, AbstractLinearSolver):
        raise ValueError(f"`linear_solver` must be a solver from `gradix_diffeq.linear`, but it is {solver!r}.")
    return solver
