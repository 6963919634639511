"""The loop that runs a root finder, and the derivative of its result."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import gradix as gx
import gradix.numpy as gnp
from gradix import Array, lax
from gradix.flatten_util import ravel_pytree
from gradix.struct import Module, field, filter_eval_shape, filter_jit
from gradix_diffeq import _trees as trees
from gradix_diffeq.linear import SVD, AbstractLinearSolver
from gradix_diffeq.roots._interface import RESULTS, AbstractRootFinder, Function, Options, Solution, Tags
from gradix_diffeq.roots._jacobians import BY_SHAPE, checked_solver, jacobian


class Outcome(NamedTuple):
    state: Any
    steps: Array
    is_done: Array
    result: Any


Search = Callable[[Any, int | None], tuple[Any, Outcome]]  # From a guess and a number of checkpoints.


class ImplicitAdjoint(Module):
    """Differentiates a root by the implicit function theorem, with one linear solve and none of the iterates."""

    linear_solver: AbstractLinearSolver = field(default=BY_SHAPE, converter=checked_solver)

    def apply(self, search: Search, residual: Callable[[Any], Any], guess: Any) -> tuple[Any, Outcome]:
        start, unravel = ravel_pytree(guess)

        def flat_residual(x: Array) -> Array:
            return ravel_pytree(residual(unravel(x)))[0].astype(x.dtype)

        def flat_search(_: Any, x: Array) -> tuple[Array, Outcome]:
            root, outcome = search(unravel(x), None)
            return ravel_pytree(root)[0], outcome

        def normal_equations(x: Array) -> Array:
            value, pull_back = gx.vjp(flat_residual, x)
            return gnp.conj(pull_back(gnp.conj(value))[0])

        is_square = gx.eval_shape(flat_residual, start).shape == start.shape
        # With fewer equations than unknowns, the normal equations are square but singular.
        solver = SVD() if not is_square and self.linear_solver == BY_SHAPE else self.linear_solver

        def tangent_solve(linear: Callable[[Array], Array], b: Array) -> Array:
            matrix = jacobian(lambda x: (linear(x), None), gnp.zeros_like(b))[0]
            return solver.solve(solver.factorise(matrix), b)

        equations = flat_residual if is_square else normal_equations
        root, outcome = lax.custom_root(equations, start, flat_search, tangent_solve, has_aux=True)
        return unravel(root), outcome


class RecursiveCheckpointAdjoint(Module):
    """Differentiates the iterations themselves, keeping at most `checkpoints` of them."""

    checkpoints: int | None = None

    def apply(self, search: Search, residual: Callable[[Any], Any], guess: Any) -> tuple[Any, Outcome]:
        return search(guess, self.checkpoints)


_IMPLICIT = ImplicitAdjoint()


@filter_jit
def root_find(
    fn: Callable[[Any, Any], Any],
    solver: AbstractRootFinder,
    y0: Any,
    args: Any = None,
    options: Options | None = None,
    *,
    has_aux: bool = False,
    max_steps: int | None = 256,
    adjoint: ImplicitAdjoint | RecursiveCheckpointAdjoint = _IMPLICIT,
    throw: bool = True,
    tags: Tags = frozenset(),
) -> Solution:
    """Finds a pytree `y` like the guess `y0` for which `fn(y, args)` is zero.

    `options` go to the solver. With `has_aux`, `fn` returns a pair whose second item, taken at the root, becomes the
    solution's `aux`. A failure raises, unless `throw` is False: then read the solution's `result`. The root is
    differentiable in `args` and in whatever `fn` closes over.
    """
    if not isinstance(solver, AbstractRootFinder):
        raise ValueError(f"root_find: `solver` must be a root finder such as `Newton(rtol, atol)`, but got {solver!r}.")
    options = options or {}
    guess = _inexact(y0)

    def function(y: Any, args: Any) -> tuple[Any, Any]:
        value, aux = fn(y, args) if has_aux else (fn(y, args), None)
        return _inexact(value), aux

    def search(y: Any, checkpoints: int | None) -> tuple[Any, Outcome]:
        return _iterate(function, solver, y, args, options, tags, max_steps, checkpoints)

    root, outcome = adjoint.apply(search, lambda y: function(y, args)[0], guess)
    result = RESULTS.where(outcome.is_done, outcome.result, RESULTS.nonlinear_max_steps_reached)
    aux = function(root, args)[1] if has_aux else None
    root, aux, stats = solver.postprocess(function, root, aux, args, options, outcome.state, tags, result)
    if throw:
        root = result.error_if(root, result != RESULTS.successful)
    return Solution(root, result, aux, {"num_steps": outcome.steps, "max_steps": max_steps, **stats}, outcome.state)


class _Displacement(Module):
    """`fn(y) - y`, as a pytree so that equal functions share compiled code."""

    fn: Callable[[Any, Any], Any]
    has_aux: bool

    def __call__(self, y: Any, args: Any) -> Any:
        image, aux = self.fn(y, args) if self.has_aux else (self.fn(y, args), None)
        displacement = trees.subtract(image, y)
        return (displacement, aux) if self.has_aux else displacement


def fixed_point(
    fn: Callable[[Any, Any], Any],
    solver: AbstractRootFinder,
    y0: Any,
    args: Any = None,
    options: Options | None = None,
    *,
    has_aux: bool = False,
    max_steps: int | None = 256,
    adjoint: ImplicitAdjoint | RecursiveCheckpointAdjoint = _IMPLICIT,
    throw: bool = True,
    tags: Tags = frozenset(),
) -> Solution:
    """Finds a `y` that equals `fn(y, args)`. The other arguments are those of `root_find`."""
    arguments = _Displacement(fn, has_aux), solver, y0, args, options
    return root_find(*arguments, has_aux=has_aux, max_steps=max_steps, adjoint=adjoint, throw=throw, tags=tags)


def _inexact(tree: Any) -> Any:
    return gx.tree.map(lambda x: gnp.asarray(x, gnp.result_type(x, float)), tree)


def _iterate(
    fn: Function,
    solver: AbstractRootFinder,
    guess: Any,
    args: Any,
    options: Options,
    tags: Tags,
    max_steps: int | None,
    checkpoints: int | None,
) -> tuple[Any, Outcome]:
    def assess(y: Any, state: Any, steps: Array) -> tuple[Any, Outcome]:
        is_done, result = solver.terminate(fn, y, args, options, state, tags)
        return y, Outcome(state, steps, gnp.asarray(is_done), result)

    def should_go_on(carry: tuple[Any, Outcome]) -> Array:
        outcome = carry[1]
        return ~outcome.is_done if max_steps is None else ~outcome.is_done & (outcome.steps < max_steps)

    def step(carry: tuple[Any, Outcome]) -> tuple[Any, Outcome]:
        y, state, _ = solver.step(fn, carry[0], args, options, carry[1].state, tags)
        return assess(y, state, carry[1].steps + 1)

    f_struct, aux_struct = filter_eval_shape(fn, guess, args)
    state = solver.init(fn, guess, args, options, f_struct, aux_struct, tags)
    return lax.while_loop(should_go_on, step, assess(guess, state, gnp.int32(0)), checkpoints=checkpoints)
