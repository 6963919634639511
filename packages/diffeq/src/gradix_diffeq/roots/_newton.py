"""Newton's method, and the chord method that keeps its first Jacobian."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import gradix as gx
import gradix.numpy as gnp
from gradix import Array
from gradix.flatten_util import ravel_pytree
from gradix.struct import field
from gradix_diffeq import _trees as trees
from gradix_diffeq.linear import AbstractLinearSolver
from gradix_diffeq.roots import max_norm
from gradix_diffeq.roots._interface import (
    RESULTS,
    AbstractRootFinder,
    Function,
    Options,
    Tags,
    require_known_options,
)
from gradix_diffeq.roots._jacobians import BY_SHAPE, checked_solver, linearise, solve_tree
from gradix_diffeq.roots._norms import relative_to


class NewtonState(NamedTuple):
    factors: Any  # Only where the Jacobian is kept.
    residual_size: Array  # Before the last step, in units of atol.
    step_size: Array  # Of the last step, in units of the tolerance.
    previous_step_size: Array
    steps: Array
    result: Any


class AbstractNewton(AbstractRootFinder):
    """Steps by solving with a Jacobian. Subclasses say at which point that is taken."""

    rtol: Any  # type: ignore[misc]
    atol: Any  # type: ignore[misc]
    norm: Callable[[Any], Any] = max_norm  # type: ignore[misc]
    kappa: Any = 1e-2
    linear_solver: AbstractLinearSolver = field(default=BY_SHAPE, converter=checked_solver)
    cauchy_termination: bool = True

    @abstractmethod
    def kept_factors(self, fn: Function, y: Any, args: Any) -> Any:
        """The factored Jacobian that all steps use, or None if each takes its own."""

    def init(
        self, fn: Function, y: Any, args: Any, options: Options, f_struct: Any, aux_struct: Any, tags: Tags
    ) -> NewtonState:
        require_known_options(self, options, "lower", "upper")
        unknown = gnp.full((), gnp.inf, gnp.finfo(ravel_pytree(y)[0].dtype).dtype)
        return NewtonState(self.kept_factors(fn, y, args), unknown, unknown, unknown, gnp.int32(0), RESULTS.successful)

    def step(
        self, fn: Function, y: Any, args: Any, options: Options, state: NewtonState, tags: Tags
    ) -> tuple[Any, NewtonState, Any]:
        if state.factors is None:
            factors, (residual, aux) = linearise(self.linear_solver, lambda x: fn(x, args), y)
        else:
            factors, (residual, aux) = state.factors, fn(y, args)
        is_root = max_norm(residual) == 0  # Then the Jacobian does not matter, and may be singular.
        change = trees.where(is_root, trees.zeros_like(y), solve_tree(self.linear_solver, factors, residual, y))
        new_y = _clip(trees.subtract(y, change), options)

        def size(tree: Any) -> Array:
            return gnp.asarray(self.norm(tree), state.step_size.dtype)

        residual_size = size(gx.tree.map(lambda r: relative_to(r, self.atol), residual))
        step_size = size(gx.tree.map(lambda a, b: relative_to(b - a, self.atol + self.rtol * gnp.abs(a)), y, new_y))
        failure = RESULTS.where(gnp.isfinite(max_norm(residual)), RESULTS.singular, RESULTS.nonfinite)
        result = RESULTS.where(gnp.isfinite(max_norm(change)), RESULTS.successful, failure)
        state = NewtonState(state.factors, residual_size, step_size, state.step_size, state.steps + 1, result)
        return new_y, state, aux

    def terminate(
        self, fn: Function, y: Any, args: Any, options: Options, state: NewtonState, tags: Tags
    ) -> tuple[Array, Any]:
        has_failed = state.result != RESULTS.successful
        if self.cauchy_termination:
            return has_failed | ((state.step_size < 1) & (state.residual_size < 1)), state.result
        # At a steady rate of contraction, the steps to come add up to `step_size * rate / (1 - rate)`.
        rate = state.step_size / state.previous_step_size
        is_negligible = state.step_size < 100 * float(gnp.finfo(rate.dtype).resolution)
        has_rate = state.steps >= 2
        has_converged = is_negligible | (has_rate & (state.step_size * rate < self.kappa * (1 - rate)))
        has_diverged = has_rate & ~(rate <= 2) & ~has_converged & ~has_failed
        result = RESULTS.where(has_diverged, RESULTS.nonlinear_divergence, state.result)
        return has_failed | has_converged | has_diverged, result


class Newton(AbstractNewton):
    """Newton's method, for pytrees. The options `lower` and `upper` bound the iterates.

    It stops when a step is within `atol + rtol * |y|` and the residual within `atol`, both measured by `norm`. With
    `cauchy_termination=False` it stops when the estimated distance to the root is below `kappa` times that tolerance,
    and gives up as soon as the steps grow.
    """

    def kept_factors(self, fn: Function, y: Any, args: Any) -> None:
        return None


class Chord(AbstractNewton):
    """Like `Newton`, but every step uses the Jacobian at the initial guess: cheaper steps, and more of them."""

    def kept_factors(self, fn: Function, y: Any, args: Any) -> Any:
        return linearise(self.linear_solver, lambda x: fn(x, args), y)[0]


def _clip(y: Any, options: Options) -> Any:
    for name, bound in ("lower", gnp.maximum), ("upper", gnp.minimum):
        if options.get(name) is not None:
            limits = gx.tree.broadcast(options[name], y)
            y = gx.tree.map(lambda x, limit, bound=bound: bound(x, limit).astype(x.dtype), y, limits)
    return y
