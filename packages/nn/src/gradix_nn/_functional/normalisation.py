"""Means and variances, and normalising by them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from gradix import Array, lax
from gradix import numpy as gnp
from gradix_nn._functional.arguments import widened


class Moments(NamedTuple):
    """Statistics that broadcast against the array they describe. Without a mean, the variance is taken about zero."""

    mean: Array | None
    variance: Array


def _squared_magnitude(x: Array) -> Array:
    return gnp.square(x.real) + gnp.square(x.imag) if gnp.iscomplexobj(x) else gnp.square(x)


def moments(
    x: Array,
    axes: Sequence[int],
    mask: Array | None = None,
    axis_name: Any = None,
    axis_index_groups: Any = None,
    is_centred: bool = True,
) -> Moments:
    """In at least float32, over `axes` and the mapped axis `axis_name`, of the elements that `mask` selects."""

    def across_mapped_axis(part: Array) -> Array:
        return part if axis_name is None else lax.pmean(part, axis_name, axis_index_groups=axis_index_groups)

    def average(terms: Array) -> Array:
        if mask is None:
            return across_mapped_axis(gnp.mean(terms, tuple(axes), keepdims=True))
        selected = gnp.broadcast_to(gnp.asarray(mask, bool), terms.shape)
        total = gnp.sum(terms, tuple(axes), keepdims=True, where=selected)
        count = gnp.sum(selected, tuple(axes), total.real.dtype, keepdims=True)
        return across_mapped_axis(total) / across_mapped_axis(count)

    x = widened(x)
    if not is_centred:
        return Moments(None, average(_squared_magnitude(x)))
    # E[x²] - E[x]² cancels catastrophically unless x is first moved near zero. The result is the same for any pivot,
    # so the pivot needs no derivative, and `drift` makes up for its rounding.
    pivot = average(lax.stop_gradient(x))
    offsets = x - pivot
    drift = average(offsets)
    return Moments(pivot + drift, gnp.maximum(average(_squared_magnitude(offsets)) - _squared_magnitude(drift), 0))


def group_moments(
    x: Array, axes: Sequence[int], channel_axis: int, groups: int, mask: Array | None = None, **options: Any
) -> Moments:
    """`moments` over `axes` and over each of `groups` runs of neighbouring channels."""
    before, channels, after = x.shape[:channel_axis], x.shape[channel_axis], x.shape[channel_axis + 1 :]
    if channels % groups:
        raise ValueError(f"The {channels} channels of an input of shape {x.shape} do not make {groups} equal groups.")
    grouped = (*before, groups, channels // groups, *after)
    mask = None if mask is None else gnp.broadcast_to(mask, x.shape).reshape(grouped)
    within = [axis + (axis >= channel_axis) for axis in {*axes, channel_axis}]

    def for_each_channel(statistic: Any) -> Array:
        shape = (*statistic.shape[:channel_axis], channels, *statistic.shape[channel_axis + 2 :])
        return gnp.repeat(statistic, channels // groups, channel_axis + 1).reshape(shape)

    return Moments(*map(for_each_channel, moments(x.reshape(grouped), sorted(within), mask, **options)))


def along(values: Array, x: Array, axes: Sequence[int]) -> Array:
    """`values`, one for each position on `axes` of x, in a shape that broadcasts against x."""
    shape = [size if axis in axes else 1 for axis, size in enumerate(x.shape)]
    if values.size != math.prod(shape):
        problem = f"an input of shape {x.shape} has {math.prod(shape)} on its axes {tuple(axes)}"
        raise TypeError(f"The normalisation layer was made for {values.size} features, but {problem}.")
    return values.reshape(shape)


def normalise(
    x: Array, statistics: Moments, epsilon: float, scale: Array | None, bias: Array | None, feature_axes: Sequence[int]
) -> Array:
    """(x - mean) / sqrt(variance + epsilon) * scale + bias, where scale and bias lie along `feature_axes`."""
    factor = lax.rsqrt(statistics.variance + epsilon)
    if scale is not None:
        factor = factor * along(scale, x, feature_axes)
    y = (x if statistics.mean is None else x - statistics.mean) * factor
    return y if bias is None else y + along(bias, x, feature_axes)


def moving_average(average: Array, latest: Any, momentum: Any) -> Array:
    """The next value of a running statistic, in its shape and dtype."""
    return (momentum * average + (1 - momentum) * latest.reshape(average.shape)).astype(average.dtype)
