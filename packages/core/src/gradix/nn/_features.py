"""Encoding and scaling of features."""

from __future__ import annotations

import operator
from typing import Any

from gradix import numpy as gnp
from gradix._base import dtypes
from gradix._base.source import located
from gradix._jit.jit import fused
from gradix._primitives import elementwise as ops
from gradix._primitives import shape
from gradix._sharding.constraints import takes_out_sharding
from gradix._tracing.array import Array
from gradix.lax._arguments import as_axis, check_choice
from gradix.numpy._promotion import promote_inexact
from gradix.scipy._exponential_sums import Axis


@fused("num_classes", "dtype", "axis", "out_sharding")
@takes_out_sharding
def one_hot(x: Any, num_classes: int, *, dtype: Any = None, axis: int = -1) -> Array:
    """A new axis of size `num_classes` that holds 1 at position `x` and 0 elsewhere; all 0 if `x` is out of range."""
    if operator.index(num_classes) < 0:
        raise ValueError(located(f"one_hot: num_classes cannot be negative, but got {num_classes}."))
    x = gnp.asarray(x)
    axis = as_axis("one_hot", axis, x.ndim + 1)
    if x.dtype.itemsize < 4:  # It may not be able to count the classes.
        x = x.astype(dtypes.FLOAT32 if x.dtype in dtypes.FLOAT else dtypes.INT32)
    classes = shape.Iota((*x.shape[:axis], num_classes, *x.shape[axis:]), x.dtype, axis)()
    return ops.eq(shape.pad_rank(x, x.ndim + 1, axis), classes).astype(float if dtype is None else dtype)


@fused("axis", "algorithm")
def standardize(
    x: Any,
    axis: Axis = -1,
    mean: Any = None,
    variance: Any = None,
    epsilon: Any = 1e-5,
    where: Any = None,
    *,
    algorithm: str = "fast",
) -> Array:
    """(x - mean) / sqrt(variance + epsilon), by default with the statistics of the elements `where` along `axis`.

    The "fast" variance is mean(x²) - mean², which cancels if the mean is large; the "stable" one centres `x` first.
    """
    check_choice("standardize", "algorithm", algorithm, ("fast", "stable"))
    (x,) = promote_inexact("standardize", x)

    def average(values: Array) -> Array:
        return gnp.mean(values, axis, keepdims=True, where=where)

    mean = average(x) if mean is None else mean
    if variance is None and algorithm == "stable":
        variance = average(gnp.square(x - mean))
    elif variance is None:
        variance = gnp.maximum(average(gnp.square(x)) - gnp.square(mean), 0)
    return (x - mean) * ops.rsqrt(*promote_inexact("standardize", variance + epsilon))
