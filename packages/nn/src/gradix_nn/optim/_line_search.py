"""Transformations that choose the length of a step by evaluating the objective along it."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import gradix as gx
from gradix import lax
from gradix import numpy as gnp
from gradix_nn._options import accepted_keywords
from gradix_nn.optim._base import GradientTransformationExtraArgs, OptState, Params, Scalar, Updates, required
from gradix_nn.optim._tree_math import tree_add_scale, tree_cast_like, tree_conj, tree_scale, tree_vdot, tree_zeros_like
from gradix_nn.optim._tree_search import tree_get
from gradix_nn.optim._zoom import Point, Trial, Zoom, shortfall


class ZoomLinesearchInfo(NamedTuple):
    """How many steps were tried, and by how much the last one missed each condition."""

    num_linesearch_steps: gx.Array
    decrease_error: gx.Array
    curvature_error: gx.Array


class ScaleByZoomLinesearchState(NamedTuple):
    """The last step size, and the objective and its gradient after that step."""

    learning_rate: gx.Array
    value: gx.Array
    grad: Updates
    info: ZoomLinesearchInfo


class BacktrackingLinesearchInfo(NamedTuple):
    """How many steps were tried, and by how much the last one failed to decrease the objective."""

    num_linesearch_steps: gx.Array
    decrease_error: gx.Array


class ScaleByBacktrackingLinesearchState(NamedTuple):
    """The last step size, and the objective and perhaps its gradient after that step."""

    learning_rate: gx.Array
    value: gx.Array
    grad: Updates | None
    info: BacktrackingLinesearchInfo


class _Line:
    """The objective along `direction`. It is given those of the keyword arguments that it can take."""

    def __init__(self, value_fn: Callable[..., Scalar], params: Params, direction: Updates, extra_args: Any) -> None:
        self.params, self.direction = required(params, "A line search"), direction
        self.objective = functools.partial(value_fn, **accepted_keywords(value_fn, extra_args, positional=1))

    def at(self, step: Scalar) -> Params:
        return tree_cast_like(tree_add_scale(self.params, step, self.direction), self.params)

    def slope(self, grad: Updates) -> gx.Array:
        return tree_vdot(self.direction, tree_conj(grad)).real

    def move(self, step: Scalar) -> Updates:
        return tree_cast_like(tree_scale(step, self.direction), self.direction)


def _scalars(params: Params, *values: float) -> list[gx.Array]:
    """In the narrowest real dtype among the parameters, which widens none of them."""
    dtypes = [gnp.finfo(gnp.result_type(x)).dtype for x in gx.tree.leaves(params)]
    return [gnp.asarray(x, min(dtypes, key=lambda dtype: dtype.itemsize, default=float)) for x in values]


def _report_if(has_failed: gx.Array, info: Any) -> None:
    fields = ", ".join(f"{name}={{{name}}}" for name in info._fields)
    lax.cond(has_failed, lambda: gx.debug.print(f"The line search failed: {fields}", **info._asdict()), lambda: None)


def scale_by_zoom_linesearch(
    max_linesearch_steps: int,
    max_learning_rate: Scalar | None = None,
    tol: Scalar = 0.0,
    increase_factor: Scalar = 2.0,
    slope_rtol: Scalar = 1e-4,
    curv_rtol: Scalar = 0.9,
    approx_dec_rtol: Scalar | None = 1e-6,
    stepsize_precision: Scalar = 1e-5,
    initial_guess_strategy: str = "keep",
    verbose: bool = False,
) -> GradientTransformationExtraArgs:
    """Scales a descent direction to meet the strong Wolfe conditions. `update` needs `value`, `grad` and `value_fn`.

    The objective must fall by `slope_rtol` of what the slope predicts, and the slope must shrink to `curv_rtol` of its
    size, both to within `tol`. If the objective changes by under `approx_dec_rtol`, slopes alone decide. The search
    starts from the last step size ("keep") or from "one", and grows by `increase_factor`. Once its bracket is narrower
    than `stepsize_precision` it settles for the first condition. `verbose` prints failures.
    """
    if initial_guess_strategy not in ("keep", "one"):
        raise ValueError(f"`initial_guess_strategy` must be 'keep' or 'one', but got {initial_guess_strategy!r}.")
    max_step = gnp.inf if max_learning_rate is None else max_learning_rate
    zoom = Zoom(
        max_linesearch_steps, max_step, tol, increase_factor, slope_rtol, curv_rtol, approx_dec_rtol, stepsize_precision
    )

    def init(params: Params) -> ScaleByZoomLinesearchState:
        rate, value, *errors = _scalars(params, 1.0, gnp.inf, gnp.inf, gnp.inf)
        return ScaleByZoomLinesearchState(
            rate, value, tree_zeros_like(params), ZoomLinesearchInfo(gnp.zeros((), int), *errors)
        )

    def update(
        updates: Updates,
        state: ScaleByZoomLinesearchState,
        params: Params,
        *,
        value: Scalar,
        grad: Updates,
        value_fn: Callable[..., Scalar],
        **extra_args: Any,
    ) -> Any:
        line, dtype = _Line(value_fn, params, updates, extra_args), gnp.result_type(value, state.value)

        def trial(step: Scalar, value: Scalar, grad: Updates) -> Trial:
            point = Point(*[gnp.asarray(x, dtype) for x in (step, value, line.slope(grad))])
            return Trial(point, tree_cast_like(grad, state.grad))

        def evaluate(step: gx.Array) -> Trial:
            return trial(step, *gx.value_and_grad(line.objective)(line.at(step)))

        guess = state.learning_rate if initial_guess_strategy == "keep" else gnp.ones((), dtype)
        (point, grad), search = zoom.run(evaluate, trial(0.0, value, grad), guess)
        info = ZoomLinesearchInfo(search.trials, search.decrease_error, search.curvature_error)
        if verbose:
            _report_if(search.has_failed, info)
        reached = ScaleByZoomLinesearchState(point.step, point.value, grad, info)
        return line.move(point.step), tree_cast_like(reached, state)

    return GradientTransformationExtraArgs(init, update)


def scale_by_backtracking_linesearch(
    max_backtracking_steps: int,
    slope_rtol: Scalar = 1e-4,
    decrease_factor: Scalar = 0.8,
    increase_factor: Scalar = 1.5,
    max_learning_rate: Scalar = 1.0,
    atol: Scalar = 0.0,
    rtol: Scalar = 0.0,
    store_grad: bool = False,
    verbose: bool = False,
) -> GradientTransformationExtraArgs:
    """Shrinks a step until the objective falls by `slope_rtol` of what the slope predicts, to within the tolerances.

    It starts from `increase_factor` times the last step size. `update` needs `value`, `grad` and `value_fn`.
    """

    def init(params: Params) -> ScaleByBacktrackingLinesearchState:
        rate, value, error = _scalars(params, 1.0, gnp.inf, gnp.inf)
        grad = tree_zeros_like(params) if store_grad else None
        return ScaleByBacktrackingLinesearchState(
            rate, value, grad, BacktrackingLinesearchInfo(gnp.zeros((), int), error)
        )

    def update(
        updates: Updates,
        state: ScaleByBacktrackingLinesearchState,
        params: Params,
        *,
        value: Scalar,
        grad: Updates,
        value_fn: Callable[..., Scalar],
        **extra_args: Any,
    ) -> Any:
        line = _Line(value_fn, params, updates, extra_args)
        slope = line.slope(grad)

        def attempt(last: ScaleByBacktrackingLinesearchState) -> ScaleByBacktrackingLinesearchState:
            count = last.info.num_linesearch_steps
            grown = gnp.minimum(increase_factor * last.learning_rate, max_learning_rate)
            step = gnp.where(count == 0, grown, decrease_factor * last.learning_rate)
            reached = line.objective(line.at(step))
            info = BacktrackingLinesearchInfo(
                count + 1, shortfall(reached - (1 + rtol) * value - step * slope_rtol * slope)
            )
            return tree_cast_like(last._replace(learning_rate=step, value=reached, info=info), last)

        def goes_on(last: ScaleByBacktrackingLinesearchState) -> gx.Array:
            return (last.info.decrease_error > atol) & (last.info.num_linesearch_steps <= max_backtracking_steps)

        state = lax.while_loop(goes_on, attempt, state._replace(info=init(params).info))
        if verbose:
            _report_if(state.info.decrease_error > atol, state.info)
        step = gnp.where(gnp.isinf(state.info.decrease_error), 0, state.learning_rate)
        new_grad = gx.grad(line.objective)(line.at(step)) if store_grad else None
        return line.move(step), state._replace(learning_rate=step, grad=new_grad)

    return GradientTransformationExtraArgs(init, update)


def value_and_grad_from_state(value_fn: Callable[..., Scalar]) -> Callable[..., tuple[gx.Array, Updates]]:
    """Like `value_and_grad`, with a keyword `state` from which it takes what a line search has already computed."""

    def value_and_grad(params: Params, *fn_args: Any, state: OptState, **fn_kwargs: Any) -> tuple[gx.Array, Updates]:
        stored = value, grad = tree_get(state, "value"), tree_get(state, "grad")
        if value is None or grad is None:
            raise ValueError("The state holds no value and gradient. Use a line search that stores them.")

        def compute() -> Any:
            return tree_cast_like(gx.value_and_grad(value_fn)(params, *fn_args, **fn_kwargs), stored)

        is_stored = gnp.isfinite(value)
        if isinstance(is_stored, gx.core.Tracer):
            return lax.cond(is_stored, lambda: stored, compute)
        return stored if is_stored else compute()

    return value_and_grad
