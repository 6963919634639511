"""Limited-memory BFGS (Nocedal and Wright, Numerical Optimization, algorithm 7.4)."""

from __future__ import annotations

from typing import Any, NamedTuple

import gradix as gx
from gradix import lax
from gradix import numpy as gnp
from gradix_nn.optim._base import (
    GradientTransformation,
    GradientTransformationExtraArgs,
    Params,
    Scalar,
    ScalarOrSchedule,
    Updates,
    chain,
    identity,
    required,
    safe_increment,
    zero_count,
)
from gradix_nn.optim._line_search import scale_by_zoom_linesearch
from gradix_nn.optim._scaling import scale_by_learning_rate
from gradix_nn.optim._tree_math import (
    tree_add_scale,
    tree_cast_like,
    tree_norm,
    tree_scale,
    tree_sub,
    tree_vdot,
    tree_where,
    tree_zeros_like,
)


class ScaleByLBFGSState(NamedTuple):
    """The last parameters and gradient, and rings of their past changes and of the changes' inverse products."""

    count: gx.Array  # type: ignore[assignment]
    params: Params
    updates: Updates
    diff_params_memory: Params
    diff_updates_memory: Updates
    weights_memory: gx.Array


def _inverse_hessian_times(vector: Updates, memory: Any, oldest_first: gx.Array, initial_scale: Scalar) -> Updates:
    """The two-loop recursion. An empty slot has weight zero, and so no effect."""

    def recalled(slot: gx.Array) -> Any:
        return gx.tree.map(lambda ring: ring[slot], memory)

    def project(q: Updates, slot: gx.Array) -> tuple[Updates, gx.Array]:
        step, change, weight = recalled(slot)
        alpha = weight * tree_vdot(step, q).real
        return tree_cast_like(tree_add_scale(q, -alpha, change), q), alpha

    def correct(r: Updates, slot_and_alpha: Any) -> tuple[Updates, None]:
        slot, alpha = slot_and_alpha
        step, change, weight = recalled(slot)
        return tree_cast_like(tree_add_scale(r, alpha - weight * tree_vdot(change, r).real, step), r), None

    q, alphas = lax.scan(project, vector, oldest_first, reverse=True)
    return lax.scan(correct, tree_cast_like(tree_scale(initial_scale, q), q), (oldest_first, alphas))[0]


def scale_by_lbfgs(memory_size: int = 10, scale_init_precond: bool = True) -> GradientTransformation:
    """Multiplies the gradient by the inverse Hessian that the last `memory_size` steps suggest.

    The estimate starts from the identity, which `scale_init_precond` scales to the latest curvature.
    """
    if memory_size < 1:
        raise ValueError(f"scale_by_lbfgs: `memory_size` must be at least 1, but got {memory_size}.")

    def init(params: Params) -> ScaleByLBFGSState:
        def rings() -> Any:
            return gx.tree.map(lambda x: gnp.zeros((memory_size, *gnp.shape(x)), gnp.result_type(x)), params)

        latest = tree_zeros_like(params), tree_zeros_like(params)
        return ScaleByLBFGSState(zero_count(), *latest, rings(), rings(), gnp.zeros(memory_size))

    @gx.jit  # So that calls outside `jit` do not trace the loops again.
    def update(updates: Updates, state: ScaleByLBFGSState, params: Params = None) -> Any:
        has_history = state.count > 0
        changes = tree_sub((required(params, "scale_by_lbfgs"), updates), (state.params, state.updates))
        step, change = tree_where(has_history, changes, tree_zeros_like(changes))
        curvature, squared_change = tree_vdot(change, step).real, tree_norm(change, squared=True)
        entry = step, change, gnp.where(curvature == 0, 0.0, 1 / curvature)
        newest = (state.count - 1) % memory_size
        memory = gx.tree.map(lambda ring, x: ring.at[newest].set(x), state[3:], entry)
        scale = gnp.where(squared_change > 0, curvature / squared_change, 1.0)
        scale = gnp.where(has_history, scale, gnp.minimum(1.0, 1 / tree_norm(updates))) if scale_init_precond else 1.0
        direction = _inverse_hessian_times(updates, memory, (newest + 1 + gnp.arange(memory_size)) % memory_size, scale)
        return direction, ScaleByLBFGSState(safe_increment(state.count), params, updates, *memory)

    return GradientTransformation(init, update)


_ZOOM = scale_by_zoom_linesearch(max_linesearch_steps=20, initial_guess_strategy="one")


def lbfgs(
    learning_rate: ScalarOrSchedule | None = None,
    memory_size: int = 10,
    scale_init_precond: bool = True,
    linesearch: GradientTransformation | None = _ZOOM,
) -> GradientTransformationExtraArgs:
    """L-BFGS. With a line search, call `update(grad, state, params, value=value, grad=grad, value_fn=f)`."""
    return chain(
        scale_by_lbfgs(memory_size, scale_init_precond),
        scale_by_learning_rate(1.0 if learning_rate is None else learning_rate),
        identity() if linesearch is None else linesearch,
    )
