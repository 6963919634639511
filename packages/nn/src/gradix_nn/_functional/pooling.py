"""Reductions over sliding windows of inputs [batch..., space..., features]."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from gradix import Array, lax
from gradix import numpy as gnp
from gradix_nn._functional.arguments import Ints, Padding, as_pads, per_axis


def pool(
    inputs: Array,
    init: Any,
    reduce_fn: Callable[[Array, Array], Array],
    window_shape: Sequence[int],
    strides: Ints | None,
    padding: Padding,
) -> Array:
    """Folds `reduce_fn` over each window of inputs [batch..., space..., features], from `init`, which also pads.

    `strides` are 1 by default. `padding` is "VALID", "SAME" or (before, after) for each spatial axis.
    """
    rank = len(window_shape)
    batch_rank = gnp.ndim(inputs) - rank - 1
    if batch_rank < 0:
        raise ValueError(f"Pooling needs {rank} spatial axes and one of features, but got shape {gnp.shape(inputs)}.")

    def for_all_axes(spatial: Sequence[Any], other: Any) -> tuple[Any, ...]:
        return (*[other] * batch_rank, *spatial, other)

    window, steps = for_all_axes(window_shape, 1), for_all_axes(per_axis("strides", strides or None, rank), 1)
    pads = padding if isinstance(padding, str) else for_all_axes(as_pads(padding, rank), (0, 0))
    return lax.reduce_window(inputs, init, reduce_fn, window, steps, pads)


def _extremes(x: Array) -> tuple[Any, Any]:
    dtype = gnp.result_type(x)
    if dtype == gnp.bool_:
        return False, True
    if gnp.issubdtype(dtype, gnp.integer):
        return dtype.type(gnp.iinfo(dtype).min), dtype.type(gnp.iinfo(dtype).max)
    return -math.inf, math.inf


def max_pool(
    inputs: Array, window_shape: Sequence[int], strides: Ints | None = None, padding: Padding = "VALID"
) -> Array:
    """The largest value in each window. The arguments are those of `pool`."""
    return pool(inputs, _extremes(inputs)[0], lax.max, window_shape, strides, padding)


def min_pool(
    inputs: Array, window_shape: Sequence[int], strides: Ints | None = None, padding: Padding = "VALID"
) -> Array:
    """The smallest value in each window. The arguments are those of `pool`."""
    return pool(inputs, _extremes(inputs)[1], lax.min, window_shape, strides, padding)


def avg_pool(
    inputs: Array,
    window_shape: Sequence[int],
    strides: Ints | None = None,
    padding: Padding = "VALID",
    count_include_pad: bool = True,
) -> Array:
    """The mean of each window, in which padding counts as zeros unless `count_include_pad` is False."""
    inputs = gnp.asarray(inputs, gnp.result_type(inputs, 1.0))
    sums = pool(inputs, 0.0, lax.add, window_shape, strides, padding)
    if count_include_pad:
        return sums / math.prod(window_shape)
    ones = gnp.ones((*inputs.shape[-len(window_shape) - 1 : -1], 1), sums.dtype)
    return sums / gnp.broadcast_to(pool(ones, 0.0, lax.add, window_shape, strides, padding), sums.shape)
