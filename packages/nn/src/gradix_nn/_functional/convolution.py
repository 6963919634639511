"""Convolutions of inputs [batch..., space..., in] with kernels [window..., in / groups, out]."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from gradix import Array, lax
from gradix import numpy as gnp
from gradix_nn._functional.arguments import Pads


def spans(window: Sequence[int], dilation: Sequence[int]) -> tuple[int, ...]:
    """How far a dilated window reaches along each axis."""
    return tuple((size - 1) * step + 1 for size, step in zip(window, dilation))


def _wrap_around(x: Array, axis: int, low: int, high: int) -> Array:
    """Takes `low` and `high` elements off the ends of an axis, and adds them where they fall if it is a circle."""
    period = x.shape[axis] - low - high
    x = gnp.pad(x, [(-low % period, -high % period) if index == axis else (0, 0) for index in range(x.ndim)])
    return x.reshape(*x.shape[:axis], x.shape[axis] // period, period, *x.shape[axis + 1 :]).sum(axis)


def convolve(
    x: Array,
    kernel: Array,
    bias: Array | None,
    strides: Sequence[int],
    padding: str | Pads,
    dilation: Sequence[int],
    *,
    fill: str = "constant",
    overhangs: Pads = (),
    operation: Callable[..., Array] = lax.conv_general_dilated,
    **options: Any,
) -> Array:
    """`operation`, a convolution of `lax` that also gets `options`, plus a bias [out].

    `fill` is the mode of `pad` that gives the padding its values. `overhangs` transposes circular padding: that much
    of each end of the result is wrapped around.
    """
    rank = kernel.ndim - 2
    if x.ndim <= rank:
        raise ValueError(f"A convolution needs {rank} spatial axes and one of features, but its input is {x.shape}.")
    features = kernel.shape[-1 if options.get("transpose_kernel") else -2] * options.get("feature_group_count", 1)
    if x.shape[-1] != features:
        found = f"{x.shape[-1]}, and spatial axes of sizes {x.shape[-rank - 1 : -1]}"
        fix = "Channels come last in the layers of `gradix_nn`, and first in those of `gradix_nn.struct`."
        raise ValueError(f"The convolution was made for {features} input channels, but its input has {found}. {fix}")
    batch = x.shape[: -rank - 1]
    x = x.reshape(math.prod(batch), *x.shape[-rank - 1 :])
    if fill != "constant":
        if isinstance(padding, str):
            padding = tuple(lax.padtype_to_pads(x.shape[1:-1], spans(kernel.shape, dilation), strides, padding))
        x, padding = gnp.pad(x, ((0, 0), *padding, (0, 0)), fill), ((0, 0),) * rank
    image = (0, rank + 1, *range(1, rank + 1))
    layout = lax.ConvDimensionNumbers(image, (rank + 1, rank, *range(rank)), image)
    y = operation(x, kernel, strides, padding, rhs_dilation=dilation, dimension_numbers=layout, **options)
    for axis, (low, high) in enumerate(overhangs, 1):
        y = _wrap_around(y, axis, low, high)
    if bias is not None:
        y = y + gnp.expand_dims(bias, range(rank + 1))
    return y.reshape(*batch, *y.shape[1:])
