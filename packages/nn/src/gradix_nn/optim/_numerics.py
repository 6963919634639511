"""Norms whose gradients are finite at zero, and running moments."""

from __future__ import annotations

from typing import Any

import gradix as gx
from gradix import numpy as gnp
from gradix_nn.optim._base import Scalar, map_present


def abs_sq(x: Any) -> Any:
    return (x.conj() * x).real if gnp.iscomplexobj(x) else x * x


def safe_norm(x: Any, min_norm: Scalar, ord: Any = None, axis: Any = None, keepdims: bool = False) -> gx.Array:
    """`maximum(linalg.norm(x), min_norm)`, with a gradient of zero and not NaN where `x` is zero."""
    is_small = gnp.linalg.norm(x, ord, axis, keepdims=True) <= min_norm
    norm = gnp.linalg.norm(gnp.where(is_small, 1, x), ord, axis, keepdims)
    return gnp.where(is_small.reshape(norm.shape), min_norm, norm)


def safe_root_mean_squares(x: Any, min_rms: Scalar) -> gx.Array:
    """`maximum(sqrt(mean(|x|**2)), min_rms)`, with a gradient of zero and not NaN where `x` is zero."""
    mean_square = gnp.mean(abs_sq(x))
    is_small = gnp.sqrt(mean_square) <= min_rms
    return gnp.where(is_small, min_rms, gnp.sqrt(gnp.where(is_small, 1, mean_square)))


def update_moment(updates: Any, moments: Any, decay: Scalar, order: float) -> Any:
    """One step of the exponential moving average of `updates**order`."""
    return map_present(lambda g, m: (1 - decay) * (g if order == 1 else g**order) + decay * m, updates, moments)


def update_moment_per_elem_norm(updates: Any, moments: Any, decay: Scalar, order: float) -> Any:
    """Like `update_moment`, but of the modulus where the updates are complex."""

    def power(g: Any) -> Any:
        return abs_sq(g) if order == 2 else (gnp.abs(g) if gnp.iscomplexobj(g) else g) ** order

    return update_moment(gx.tree.map(power, updates), moments, decay, 1)


def update_infinity_moment(updates: Any, moments: Any, decay: Scalar, eps: Scalar) -> Any:
    """One step of the decaying maximum of `|updates| + eps`."""
    return map_present(lambda g, m: gnp.maximum(gnp.abs(g) + eps, decay * m), updates, moments)


def bias_correction(moment: Any, decay: Scalar, count: Scalar) -> Any:
    """A moving average that began at zero `count` steps ago, divided by the total weight of its terms."""
    weight = gnp.asarray(1 - decay**count)  # Before any cast: in bfloat16, 0.999 is 1.
    return gx.tree.map(lambda m: m / weight.astype(gnp.result_type(m)), moment)
