"""Limits on updates."""

from __future__ import annotations

from typing import Any, NamedTuple

import gradix as gx
from gradix import numpy as gnp
from gradix_nn.optim._base import GradientTransformation, Params, Scalar, Updates, stateless
from gradix_nn.optim._numerics import abs_sq
from gradix_nn.optim._scaling import with_params
from gradix_nn.optim._tree_math import tree_clip, tree_norm

_SMALLEST_DIVISOR = 1e-6


class ZeroNansState(NamedTuple):
    """For each leaf, whether its last update held a NaN."""

    found_nan: Any


def clip(max_delta: Scalar) -> GradientTransformation:
    """Limits each element to `[-max_delta, max_delta]`."""
    return stateless(lambda updates, _: tree_clip(updates, -max_delta, max_delta))


def clip_by_global_norm(max_norm: Scalar) -> GradientTransformation:
    """Shrinks all updates by one factor, so that their joint norm is at most `max_norm`."""

    def clipped(updates: Updates, params: Params) -> Updates:
        norm = tree_norm(updates)
        is_within = norm <= max_norm
        factor = gnp.where(is_within, 1, max_norm / gnp.where(is_within, 1, norm))
        return gx.tree.map(lambda g: (g * factor).astype(gnp.result_type(g)), updates)

    return stateless(clipped)


def clip_by_block_rms(threshold: Scalar) -> GradientTransformation:
    """Shrinks each leaf so that its root mean square is at most `threshold`."""

    def clipped(g: Any) -> Any:
        return g / gnp.maximum(1.0, gnp.sqrt(gnp.mean(abs_sq(g))) / threshold)

    return stateless(lambda updates, _: gx.tree.map(clipped, updates))


def _unit_norms(x: Any, axis: int | tuple[int, ...] | None) -> gx.Array:
    """The norm of the weights into each output of a layer. A vector is a single unit."""
    if axis is None and sum(size != 1 for size in gnp.shape(x)) > 1:
        if x.ndim > 5:
            raise ValueError(f"adaptive_grad_clip needs `axis` for a parameter of shape {x.shape}.")
        axis = 0 if x.ndim <= 3 else tuple(range(x.ndim - 1))
    return gnp.sqrt(gnp.sum(abs_sq(x), axis, keepdims=True))


def adaptive_grad_clip(
    clipping: Scalar, eps: Scalar = 1e-3, axis: int | tuple[int, ...] | None = None
) -> GradientTransformation:
    """Limits the norm of each unit's update to `clipping` times that of its weights, which counts as at least `eps`."""

    def clipped(g: Any, p: Any) -> Any:
        norm, limit = _unit_norms(g, axis), clipping * gnp.maximum(_unit_norms(p, axis), eps)
        return gnp.where(norm < limit, g, g * (limit / gnp.maximum(norm, _SMALLEST_DIVISOR)))

    return with_params("adaptive_grad_clip", clipped)


def keep_params_nonnegative() -> GradientTransformation:
    """Shortens the updates that would make a parameter negative. It belongs at the end of a chain."""
    return with_params("keep_params_nonnegative", lambda g, p: gnp.where(p + g < 0, -p, g))


def zero_nans() -> GradientTransformation:
    """Replaces NaN with zero, and records in its state where it did."""

    def update(updates: Updates, state: ZeroNansState, params: Params = None) -> Any:
        found = gx.tree.map(lambda g: gnp.isnan(g).any(), updates)
        return gx.tree.map(lambda g: gnp.where(gnp.isnan(g), 0, g), updates), ZeroNansState(found)

    return GradientTransformation(lambda p: ZeroNansState(gx.tree.map(lambda _: gnp.zeros((), bool), p)), update)
