"""Unconstrained minimisation, after Nocedal and Wright, "Numerical Optimization", chapters 3 and 6."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import gradix.numpy as gnp
from gradix import lax, tree
from gradix._base.source import located
from gradix._base.tracebacks import export_boundaries
from gradix._tracing.array import Array
from gradix._transforms.gradients import value_and_grad
from gradix.numpy._systems import epsilon, inexact
from gradix.typing import ArrayLike

__all__ = ["OptimizeResults", "minimize"]

_DECREASE, _FLATTENING = 1e-4, 0.9  # The constants of Wolfe's two conditions.
_NARROWINGS = 30
_OPTIONS = "maxiter", "gtol", "norm", "line_search_maxiter"
_CONVERGED, _OUT_OF_STEPS, _NO_ACCEPTABLE_STEP, _NO_BRACKET, _UNDEFINED = 0, 1, 3, 5, -1

Objective = Callable[[Array], tuple[Array, Array]]


class OptimizeResults(NamedTuple):
    """The point found, with its value `fun`, gradient `jac` and estimated inverse Hessian, and the work that it took.

    `status` is 0 on convergence, 1 after `maxiter` steps, 3 if a line search found no acceptable step, 5 if the
    function kept falling along a line, and -1 if it is not defined at the start.
    """

    x: Array
    success: Array
    status: Array
    fun: Array
    jac: Array
    hess_inv: Array
    nfev: Array
    njev: Array
    nit: Array


class _Trial(NamedTuple):
    """A point on a line."""

    step: Array
    value: Array
    slope: Array


class _Search(NamedTuple):
    """An acceptable step lies between `best` and `other`, whose step is infinite until one has been bracketed."""

    best: _Trial
    other: _Trial
    gradient: Array  # At `best`.
    step: Array  # The next to try.
    count: Any = 0
    is_found: Any = False


def _choose(condition: Array, if_true: Any, if_false: Any) -> Any:
    return tree.map(lambda x, y: gnp.where(condition, x, y), if_true, if_false)


def _interpolated(a: _Trial, b: _Trial) -> Array:
    """The minimum of the cubic through two trials, kept away from both; or else their middle."""
    width = b.step - a.step
    d1 = a.slope + b.slope - 3 * (b.value - a.value) / width
    d2 = gnp.sign(width) * gnp.sqrt(d1 * d1 - a.slope * b.slope)
    fraction = 1 - (b.slope + d2 - d1) / (b.slope - a.slope + 2 * d2)
    return a.step + width * gnp.where(gnp.isfinite(fraction), gnp.clip(fraction, 0.1, 0.9), 0.5)


def _line_search(objective: Objective, at: OptimizeResults, direction: Array, first: Array, doublings: int) -> _Search:
    """Looks for a step that meets the strong Wolfe conditions, by doubling and then by narrowing a bracket."""
    origin = _Trial(gnp.zeros_like(at.fun), at.fun, at.jac @ direction)
    noise = 4 * epsilon(at.fun) * abs(at.fun)  # Near a minimum, only slopes can still tell points apart.

    def attempt(search: _Search) -> _Search:
        value, gradient = objective(at.x + search.step * direction)
        trial, best = _Trial(search.step, value, gradient @ direction), search.best
        bound = gnp.minimum(origin.value + _DECREASE * trial.step * origin.slope, best.value) + noise
        is_better = (value <= bound) & gnp.isfinite(value) & gnp.isfinite(trial.slope)
        has_turned = trial.slope * gnp.sign(search.other.step - best.step) >= 0
        other = _choose(is_better, _choose(has_turned, best, search.other), trial)
        best, gradient = _choose(is_better, (trial, gradient), (best, search.gradient))
        step = gnp.where(gnp.isinf(other.step), 2 * best.step, _interpolated(best, other))
        is_found = is_better & (abs(trial.slope) <= -_FLATTENING * origin.slope)
        return _Search(best, other, gradient, step, search.count + 1, is_found)

    def goes_on(search: _Search) -> Array:
        return ~search.is_found & (search.count < doublings + gnp.where(gnp.isinf(search.other.step), 0, _NARROWINGS))

    return lax.while_loop(
        goes_on, attempt, _Search(origin, origin._replace(step=origin.step + math.inf), at.jac, first)
    )


def _updated_inverse(inverse: Array, moved: Array, change: Array) -> Array:
    """The BFGS update, as two outer products. Without positive curvature the estimate stays."""
    curvature, image = moved @ change, inverse @ change
    half = gnp.outer(moved / curvature, (1 + change @ image / curvature) / 2 * moved - image)
    return gnp.where(curvature > 0, inverse + half + half.T, inverse)


def _bfgs(
    objective: Objective,
    x0: Array,
    maxiter: int | None = None,
    norm: float = math.inf,
    gtol: float = 1e-5,
    line_search_maxiter: int = 10,
) -> OptimizeResults:
    limit = 200 * x0.size if maxiter is None else maxiter

    def is_flat(gradient: Array) -> Array:
        return gnp.linalg.norm(gradient, norm) < gtol

    def step(state: tuple[OptimizeResults, Array]) -> tuple[OptimizeResults, Array]:
        at, last_drop = state
        direction = -(at.hess_inv @ at.jac)
        expected = 2.02 * last_drop / -(at.jac @ direction)  # The step that would repeat the last drop in value.
        first = gnp.where(expected > 0, gnp.minimum(expected, 1), 1)
        search = _line_search(objective, at, direction, first, line_search_maxiter)
        moved, success, calls = search.best.step * direction, is_flat(search.gradient), at.nfev + search.count
        failure = gnp.where(gnp.isinf(search.other.step), _NO_BRACKET, _NO_ACCEPTABLE_STEP)
        status = gnp.where(success, _CONVERGED, gnp.where(search.is_found, _OUT_OF_STEPS, failure))
        inverse = _updated_inverse(at.hess_inv, moved, search.gradient - at.jac)
        found = at.x + moved, success, status, search.best.value, search.gradient, inverse, calls, calls, at.nit + 1
        return OptimizeResults(*found), at.fun - search.best.value

    value, gradient = objective(x0)
    is_defined, one = gnp.isfinite(value) & gnp.isfinite(gradient).all(), gnp.asarray(1)
    status = gnp.where(is_defined, gnp.where(is_flat(gradient), _CONVERGED, _OUT_OF_STEPS), _UNDEFINED)
    identity = gnp.eye(x0.size, dtype=x0.dtype)
    start = OptimizeResults(x0, status == _CONVERGED, status, value, gradient, identity, one, one, one - 1)
    state = start, gnp.linalg.norm(gradient) / 2
    return lax.while_loop(lambda s: (s[0].status == _OUT_OF_STEPS) & (s[0].nit < limit), step, state)[0]


def minimize(
    fun: Callable[..., Any],
    x0: ArrayLike,
    args: tuple[Any, ...] = (),
    *,
    method: str,
    tol: float | None = None,
    options: Mapping[str, Any] | None = None,
) -> OptimizeResults:
    """Minimises the scalar `fun(x, *args)` over a real vector, from `x0`. The only `method` is "BFGS".

    The `options` are `maxiter`; `gtol`, which defaults to `tol` or 1e-5 and bounds the gradient's norm of order `norm`;
    and `line_search_maxiter`, the number of times that a step may be doubled.
    """
    if method.lower() != "bfgs":
        raise ValueError(located(f"minimize has no method {method!r}. Use 'BFGS'."))
    if not isinstance(args, tuple):
        raise TypeError(located(f"The `args` of minimize must be a tuple, got {type(args).__name__}."))
    (start,) = inexact("minimize", x0)
    if start.ndim != 1 or gnp.iscomplexobj(start):
        raise ValueError(located(f"minimize needs a real vector as `x0`, got {start.aval}."))
    for option in options or ():
        if option not in _OPTIONS:
            raise TypeError(located(f"minimize has no option {option!r}. It has {', '.join(map(repr, _OPTIONS))}."))
    objective = value_and_grad(lambda x: gnp.asarray(fun(x, *args), x.dtype))
    return _bfgs(objective, start, **{**({} if tol is None else {"gtol": tol}), **(options or {})})


export_boundaries(__name__)
