"""Discrete distributions, permutations and draws from arrays."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any

import ml_dtypes
import numpy as np

from gradix import numpy as gnp
from gradix._base import dtypes
from gradix._base.dtypes import DType
from gradix._base.source import located
from gradix._ir.types import Shape
from gradix._jit.jit import fused
from gradix._primitives import elementwise as ops
from gradix._sharding.constraints import takes_out_sharding
from gradix._tracing.array import Array, as_array, scalar
from gradix.lax._arguments import as_axis, as_shape
from gradix.random._continuous import gumbel, is_precise, sample_shape, unit_interval
from gradix.random._keys import random_bits, sample_dtype, split


@fused("shape", "mode", "out_sharding")
@takes_out_sharding
def bernoulli(key: Array, p: Any = 0.5, shape: Sequence[int] | None = None, mode: str = "low") -> Array:
    """Booleans that are true with probability `p`. Mode "high" draws twice, to be right for tiny `p`."""
    p = gnp.asarray(p)
    if p.dtype not in dtypes.FLOAT:
        raise TypeError(located(f"bernoulli: the probability `p` must have a float dtype, but it is {p.aval}."))
    shape = sample_shape("bernoulli", shape, p.shape)
    if not is_precise("bernoulli", mode):
        return ops.lt(unit_interval("bernoulli", key, shape, p.dtype), p)
    coarse, fine = unit_interval("bernoulli", key, (2, *shape), p.dtype)
    return ops.lt(fine * float(ml_dtypes.finfo(p.dtype).eps), ops.sub(p, coarse))


@fused("shape", "dtype", "out_sharding")
@takes_out_sharding
def rademacher(key: Array, shape: Sequence[int] = (), dtype: Any = None) -> Array:
    """Samples that are -1 or 1 with equal probability."""
    dtype = sample_dtype("rademacher", dtype, dtypes.INT64, dtypes.NUMBER - dtypes.UNSIGNED, "a signed")
    return ops.select(bernoulli(key, 0.5, shape), scalar(1, dtype), scalar(-1, dtype))


@takes_out_sharding
def randint(key: Array, shape: Sequence[int], minval: Any, maxval: Any, dtype: Any = None) -> Array:
    """Integers that are uniform in [minval, maxval), with the bounds clipped to the dtype.

    An empty range gives `minval`. As in JAX's stream, a range of more than 2**16 int32 values is drawn from 32 bits.
    """
    return _randint(key, shape, _bound(minval), _bound(maxval), dtype)


def _bound(value: Any) -> Any:
    """A Python integer as an array that holds it, even without x64."""
    if type(value) is not int or -(2**31) <= value < 2**31:
        return value
    return scalar(min(value, 2**64 - 1), dtypes.UINT64) if value > 0 else scalar(max(value, -(2**63)), dtypes.INT64)


def _clipped(bound: Array, dtype: DType) -> tuple[Array, Array]:
    """The nearest value of `dtype`, and whether the bound was above all of them."""
    if bound.dtype not in dtypes.INTEGER:
        bound = ops.convert(bound, dtypes.canonicalize(dtypes.INT64))
    own, wanted = np.iinfo(bound.dtype), np.iinfo(dtype)
    low, high = max(own.min, wanted.min), min(own.max, wanted.max)
    return ops.convert(ops.minimum(ops.maximum(bound, low), high), dtype), ops.gt(bound, high)


@fused("shape", "dtype")
def _randint(key: Array, shape: Sequence[int], minval: Any, maxval: Any, dtype: Any) -> Array:
    if dtype is not None and np.dtype(dtype) not in dtypes.INTEGER:
        raise TypeError(located(f"randint only accepts integer dtypes, but got {np.dtype(dtype)}."))
    dtype = dtypes.canonicalize(np.dtype(dtype or dtypes.INT64))
    (low, _), (high, includes_high) = _clipped(gnp.asarray(minval), dtype), _clipped(gnp.asarray(maxval), dtype)
    shape = sample_shape("randint", shape, low.shape, high.shape)
    width = max(32, 8 * dtype.itemsize)  # Fewer bits would leave a visible bias.
    unsigned = np.dtype(f"uint{width}")
    span = ops.add(
        ops.sub(ops.convert(high, unsigned), ops.convert(low, unsigned)), ops.convert(includes_high, unsigned)
    )
    span = ops.select(ops.le(high, low), 1, span)  # The dtype's whole range wraps to 0, and x % 0 is x.
    # The remainder of a number of twice the width, from those of its halves.
    upper, lower = (ops.rem(random_bits("randint", part, shape, width), span) for part in split(key))
    carry = ops.rem(ops.square(ops.rem(1 << width // 2, span)), span)
    return ops.add(low, ops.convert(ops.rem(ops.add(ops.mul(upper, carry), lower), span), dtype))


def _population(operation: str, items: Any) -> Array | int:
    """An array to draw from, or the integer `n` that stands for `arange(n)`."""
    if not isinstance(items, int):
        items = as_array(items, f"The population given to {operation}")
        if items.ndim:
            return items
        if items.dtype not in dtypes.INTEGER:
            raise TypeError(located(f"{operation} needs an integer or an array with an axis, but got {items.aval}."))
    if (count := operator.index(items)) < 0:
        raise ValueError(located(f"{operation}: the size of a population cannot be negative, but got {count}."))
    return count


@takes_out_sharding
def permutation(key: Array, x: Any, axis: int = 0, independent: bool = False) -> Array:
    """`x` shuffled along `axis`, or `arange(x)` shuffled if it is an integer.

    With `independent`, each line along the axis is shuffled in its own way.
    """
    items = _population("permutation", x)
    return _permutation(key, gnp.arange(items) if isinstance(items, int) else items, axis, independent)


@fused("axis", "independent")
def _permutation(key: Array, x: Array, axis: int, independent: bool) -> Array:
    axis = as_axis("permutation", axis, x.ndim)
    if x.ndim > 1 and not independent:
        return gnp.take(x, _permutation(key, gnp.arange(x.shape[axis]), 0, False), axis, mode="clip")
    # Sorts by random words until there have been three times the bits that it takes to tell elements apart.
    for _ in range(math.ceil(3 * math.log(max(1, x.size)) / math.log(2**32 - 1))):
        key, subkey = split(key)
        order = gnp.argsort(random_bits("permutation", subkey, x.shape, 32), axis)
        x = gnp.take_along_axis(x, order, axis, mode="clip")
    return x


def _largest(scores: Array, count: int) -> Array:
    """The positions of the largest scores along the last axis, in falling order."""
    return gnp.argsort(-scores)[..., :count]


def choice(
    key: Array,
    a: Any,
    shape: Sequence[int] = (),
    replace: bool = True,
    p: Any = None,
    axis: int = 0,
    mode: str | None = None,
) -> Array:
    """Draws from `a` along `axis`, which `shape` replaces, or from `arange(a)` if it is an integer.

    `p` holds a weight for each item. `mode` is that of `gumbel`, for weighted draws without replacement.
    """
    items = _population("choice", a)
    if isinstance(items, int):
        return _positions(key, items, shape, replace, p, mode)
    count = items.shape[as_axis("choice", axis, items.ndim)]
    return gnp.take(items, _positions(key, count, shape, replace, p, mode), axis, mode="clip")


@fused("count", "shape", "replace", "mode")
def _positions(key: Array, count: int, shape: Any, replace: bool, p: Any, mode: str | None) -> Array:
    shape, integer = as_shape("choice", shape), dtypes.canonicalize(dtypes.INT64)
    draws = math.prod(shape)
    if not draws:
        return gnp.zeros(shape, integer)
    if not count or (draws > count and not replace):
        raise ValueError(located(f"choice cannot take {draws} of {count} items{' without replacement' * bool(count)}."))
    if p is None:
        return randint(key, shape, 0, count) if replace else permutation(key, count)[:draws].reshape(shape)
    weights = gnp.asarray(p)
    if weights.shape != (count,):
        raise ValueError(located(f"choice: `p` must have one weight for each of {count} items, got {weights.aval}."))
    weights = weights.astype(gnp.result_type(weights, float))
    if not replace:
        return _largest(gumbel(key, (count,), weights.dtype, mode) + ops.log(weights), draws).reshape(shape)
    totals = gnp.cumsum(weights)
    levels = totals[-1] * (1 - unit_interval("choice", key, shape, totals.dtype))
    return gnp.searchsorted(totals, levels).astype(integer)


@fused("axis", "shape", "replace", "mode", "out_sharding")
@takes_out_sharding
def categorical(
    key: Array,
    logits: Any,
    axis: int = -1,
    shape: Sequence[int] | None = None,
    replace: bool = True,
    mode: str | None = None,
) -> Array:
    """Positions along `axis`, drawn with probabilities `softmax(logits)`. The other axes broadcast to `shape`."""
    logits = gnp.asarray(logits)
    if logits.dtype not in dtypes.FLOAT:
        raise ValueError(located(f"categorical: `logits` must have a float dtype, but it is {logits.aval}."))
    axis = as_axis("categorical", axis, logits.ndim)
    batch: Shape = logits.shape[:axis] + logits.shape[axis + 1 :]
    shape = sample_shape("categorical", shape, batch)
    extra, count = len(shape) - len(batch), logits.shape[axis]
    if replace:
        noise = gumbel(key, (*shape[: extra + axis], count, *shape[extra + axis :]), logits.dtype, mode)
        return gnp.argmax(ops.add(noise, logits), extra + axis)
    if (draws := math.prod(shape[:extra])) > count:
        raise ValueError(located(f"categorical cannot take {draws} of {count} categories without replacement."))
    scores = gnp.moveaxis(logits + gumbel(key, logits.shape, logits.dtype, mode), axis, -1)
    return gnp.moveaxis(_largest(scores, draws), -1, 0).reshape(shape)
