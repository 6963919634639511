"""Transformations that divide the updates by a root of their accumulated squares."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import gradix as gx
from gradix import lax
from gradix import numpy as gnp
from gradix_nn.optim._base import (
    GradientTransformation,
    Params,
    Scalar,
    Updates,
    map_present,
    safe_increment,
    zero_count,
)
from gradix_nn.optim._numerics import abs_sq, update_moment, update_moment_per_elem_norm
from gradix_nn.optim._numerics import bias_correction as unbiased
from gradix_nn.optim._tree_math import tree_cast_like, tree_full_like, tree_zeros_like


class ScaleByRssState(NamedTuple):
    """The sum of the squares of all updates."""

    sum_of_squares: Updates


class ScaleByRmsState(NamedTuple):
    """The second moment."""

    nu: Updates


class ScaleByRmsWithCountState(NamedTuple):
    """The number of steps and the second moment."""

    count: gx.Array  # type: ignore[assignment]
    nu: Updates


class ScaleByRStdDevState(NamedTuple):
    """The first and second moments."""

    mu: Updates
    nu: Updates


class ScaleByRStdDevWithCountState(NamedTuple):
    """The number of steps, and the first and second moments."""

    count: gx.Array  # type: ignore[assignment]
    mu: Updates
    nu: Updates


class ScaleByAdaDeltaState(NamedTuple):
    """The second moments of the incoming and of the outgoing updates."""

    e_g: Updates
    e_x: Updates


class FactoredState(NamedTuple):
    """Second moments by row and by column, or else in full. What a parameter does not use has the shape (1,)."""

    count: gx.Array  # type: ignore[assignment]
    v_row: Updates
    v_col: Updates
    v: Updates


def scale_by_rss(initial_accumulator_value: Scalar = 0.1, eps: Scalar = 1e-7) -> GradientTransformation:
    """Divides by the root of the sum of all squared updates so far."""

    def update(updates: Updates, state: ScaleByRssState, params: Params = None) -> Any:
        sums = map_present(lambda g, total: abs_sq(g) + total, updates, state.sum_of_squares)
        scaled = map_present(lambda g, total: gnp.where(total > 0, lax.rsqrt(total + eps), 0.0) * g, updates, sums)
        return scaled, ScaleByRssState(sums)

    return GradientTransformation(lambda p: ScaleByRssState(tree_full_like(p, initial_accumulator_value)), update)


def _scale_by_spread(
    kind: Any, decay: Scalar, eps: Scalar, initial_scale: Scalar, eps_in_sqrt: bool
) -> GradientTransformation:
    """The fields of the state's class `kind` decide the rest: `mu` centres the moment, and `count` removes its bias."""

    def init(params: Params) -> Any:
        fields = {"nu": tree_full_like(params, initial_scale), "count": zero_count()}
        return kind(*[tree_zeros_like(params) if name == "mu" else fields[name] for name in kind._fields])

    def divided(g: Any, square: Any, mean: Any = None) -> Any:
        variance = square if mean is None else square - abs_sq(mean)
        return g * lax.rsqrt(variance + eps) if eps_in_sqrt else g / (gnp.sqrt(variance) + eps)

    def update(updates: Updates, state: Any, params: Params = None) -> Any:
        moments = {"nu": update_moment_per_elem_norm(updates, state.nu, decay, 2)}
        if "mu" in kind._fields:
            moments["mu"] = update_moment(updates, state.mu, decay, 1)
        state, estimates = state._replace(**moments), list(moments.values())
        if "count" in kind._fields:
            state = state._replace(count=safe_increment(state.count))
            estimates = unbiased(estimates, decay, state.count)
        return map_present(divided, updates, *estimates), state

    return GradientTransformation(init, update)


def scale_by_rms(
    decay: Scalar = 0.9,
    eps: Scalar = 1e-8,
    initial_scale: Scalar = 0.0,
    eps_in_sqrt: bool = True,
    bias_correction: bool = False,
) -> GradientTransformation:
    """Divides by the root of a moving average of the squared updates."""
    kind = ScaleByRmsWithCountState if bias_correction else ScaleByRmsState
    return _scale_by_spread(kind, decay, eps, initial_scale, eps_in_sqrt)


def scale_by_stddev(
    decay: Scalar = 0.9,
    eps: Scalar = 1e-8,
    initial_scale: Scalar = 0.0,
    eps_in_sqrt: bool = True,
    bias_correction: bool = False,
) -> GradientTransformation:
    """Divides by a moving standard deviation of the updates."""
    kind = ScaleByRStdDevWithCountState if bias_correction else ScaleByRStdDevState
    return _scale_by_spread(kind, decay, eps, initial_scale, eps_in_sqrt)


def scale_by_adadelta(rho: Scalar = 0.9, eps: Scalar = 1e-6) -> GradientTransformation:
    """Scales by the ratio of the root mean squares of past outgoing and of incoming updates."""

    def update(updates: Updates, state: ScaleByAdaDeltaState, params: Params = None) -> Any:
        e_g = update_moment_per_elem_norm(updates, state.e_g, rho, 2)
        scaled = map_present(lambda g, a, b: gnp.sqrt(a + eps) / gnp.sqrt(b + eps) * g, updates, state.e_x, e_g)
        return scaled, ScaleByAdaDeltaState(e_g, update_moment_per_elem_norm(scaled, state.e_x, rho, 2))

    return GradientTransformation(lambda p: ScaleByAdaDeltaState(tree_zeros_like(p), tree_zeros_like(p)), update)


def _power_decay(step: Scalar, exponent: Scalar = 0.8) -> gx.Array:
    return 1.0 - gnp.asarray(step + 1, gnp.float32) ** -exponent


def _unzipped(like: Any, tuples: Any, count: int) -> list[Any]:
    """`count` trees, from one that has a tuple in the place of each leaf of `like`."""
    return [gx.tree.map(lambda _, parts, i=i: parts[i], like, tuples) for i in range(count)]


def scale_by_factored_rms(
    factored: bool = True,
    decay_rate: Scalar = 0.8,
    step_offset: int = 0,
    min_dim_size_to_factor: int = 128,
    epsilon: Scalar = 1e-30,
    decay_rate_fn: Callable[[Scalar, Scalar], Scalar] = _power_decay,
) -> GradientTransformation:
    """Like `scale_by_rms`, but keeps only the means along the two longest axes of a large parameter."""

    def factored_axes(x: Any) -> list[int]:
        """The longest axis and the next, or neither."""
        axes = np.argsort(gnp.shape(x))[:-3:-1].tolist()
        return axes if factored and len(axes) == 2 and x.shape[axes[1]] >= min_dim_size_to_factor else []

    def moments_at_rest(x: Any) -> list[gx.Array]:
        means = [x.shape[:axis] + x.shape[axis + 1 :] for axis in factored_axes(x)]
        shapes = [*means, (1,)] if means else [(1,), (1,), gnp.shape(x)]
        return [gnp.zeros(shape, gnp.result_type(x)) for shape in shapes]

    def init(params: Params) -> FactoredState:
        return FactoredState(zero_count(), *_unzipped(params, gx.tree.map(moments_at_rest, params), 3))

    def update(updates: Updates, state: FactoredState, params: Params = None) -> Any:
        decay = decay_rate_fn(state.count - step_offset, decay_rate)

        def averaged(square: Any, moment: Any) -> Any:
            return tree_cast_like(update_moment(square, moment, decay, 1), moment)

        def of_leaf(g: Any, v_row: Any, v_col: Any, v: Any) -> tuple[Any, ...]:
            square = abs_sq(g) + epsilon
            if not factored_axes(g):
                v = averaged(square, v)
                return g * lax.rsqrt(v), v_row, v_col, v
            longest, second = factored_axes(g)
            v_row, v_col = averaged(square.mean(longest), v_row), averaged(square.mean(second), v_col)
            rows, columns = gnp.expand_dims(v_row, longest), gnp.expand_dims(v_col, second)
            return g * lax.rsqrt(rows / rows.mean(second, keepdims=True)) * lax.rsqrt(columns), v_row, v_col, v

        scaled, *moments = _unzipped(updates, map_present(of_leaf, updates, *state[1:]), 4)
        return scaled, FactoredState(safe_increment(state.count), *moments)

    return GradientTransformation(init, update)
