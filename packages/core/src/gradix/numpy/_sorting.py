"""Sorting and order statistics. NaN sorts after everything else, and every sort is stable."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from gradix._base import dtypes
from gradix._base.source import located
from gradix._jit.jit import fused
from gradix._primitives import elementwise as ops
from gradix._primitives import shape as shapes
from gradix._primitives.reduction import Cumulative
from gradix._sharding.constraints import takes_out_sharding
from gradix._tracing.array import Array
from gradix.lax._addressing import along_axis
from gradix.lax._arguments import (
    Axes,
    as_axes,
    as_axis,
    as_dtype,
    cast,
    check_choice,
    index_dtype_for,
    named,
    operand,
    refuse_out,
    static_int,
)
from gradix.lax._hot import fused_when_hot
from gradix.lax._shapes import broadcast_in_dim
from gradix.lax._sorting import first_in_order, sorting_order
from gradix.numpy import _reductions as reductions
from gradix.numpy._conversion import asarray
from gradix.numpy._promotion import default_int, promote_one
from gradix.numpy._shapes import along, moveaxis
from gradix.typing import ArrayLike

if TYPE_CHECKING:
    from gradix.numpy import _signatures as signatures


def _refuse_algorithm(name: str, kind: None, order: None) -> None:
    if kind is not None or order is not None:
        raise TypeError(located(f"{name} supports neither `kind` nor `order`; it is always stable."))


@fused_when_hot
def sort(
    a: ArrayLike,
    axis: int | None = -1,
    *,
    kind: None = None,
    order: None = None,
    stable: bool = True,
    descending: bool = False,
) -> Array:
    """The elements in order along an axis, or flattened if `axis` is None."""
    _refuse_algorithm("sort", kind, order)
    x, axis = along("sort", a, axis)
    return along_axis(sorting_order([x], axis, descending), axis).read(x)


@fused_when_hot
def argsort(
    a: ArrayLike,
    axis: int | None = -1,
    *,
    kind: None = None,
    order: None = None,
    stable: bool = True,
    descending: bool = False,
    dtype: Any = None,
) -> Array:
    """The positions that put the elements in order along an axis, or flattened if `axis` is None."""
    _refuse_algorithm("argsort", kind, order)
    x, axis = along("argsort", a, axis)
    dtype = index_dtype_for("argsort", x.shape[axis] - 1, as_dtype("argsort", dtype, int))
    return ops.convert(sorting_order([x], axis, descending), dtype)


@fused_when_hot
def lexsort(keys: Any, axis: int = -1) -> Array:
    """The positions that sort by several keys of one shape, the last being the most significant."""
    arrays = [operand("lexsort", key) for key in keys][::-1]
    if not arrays:
        raise TypeError(located("lexsort needs at least one key."))
    if len({key.shape for key in arrays}) > 1:
        raise ValueError(located(f"lexsort needs keys of one shape, got {[key.shape for key in arrays[::-1]]}."))
    if not arrays[0].ndim:
        return asarray(0, int)
    return ops.convert(sorting_order(arrays, as_axis("lexsort", axis, arrays[0].ndim)), default_int())


@fused_when_hot
def sort_complex(a: ArrayLike) -> Array:
    """The elements as complex numbers, in the order of their real and then their imaginary parts."""
    x = promote_one("sort_complex", sort(a), dtypes.INEXACT)
    return ops.convert(x, dtypes.COMPLEX128 if dtypes.real_part(x.dtype) == dtypes.FLOAT64 else dtypes.COMPLEX64)


@fused_when_hot
def argpartition(a: ArrayLike, kth: int, axis: int = -1) -> Array:
    """Positions that put the `kth` least element in its place, with none greater before it and none less after."""
    x, axis = along("argpartition", a, axis)
    if not -x.shape[axis] <= static_int(kth, "the `kth` of a partition") < x.shape[axis]:
        raise ValueError(located(f"`kth` is {kth}, which is out of bounds for axis {axis} of {x.aval}."))
    return ops.convert(sorting_order([x], axis), dtypes.INT32)


@fused_when_hot
def partition(a: ArrayLike, kth: int, axis: int = -1) -> Array:
    """The elements with the `kth` least in its sorted place, none greater before it and none less after."""
    x, axis = along("partition", a, axis)
    return along_axis(argpartition(x, kth, axis), axis).read(x)


@fused_when_hot
def top_k(
    a: ArrayLike, k: int, /, *, axis: int = -1, mode: str = "largest", sorted: bool = True
) -> tuple[Array, Array]:
    """The `k` "largest" or "smallest" elements along an axis, the most extreme first, and their positions."""
    check_choice("top_k", "mode", mode, ("largest", "smallest"))
    return first_in_order("top_k", a, k, axis, descending=mode == "largest")


def _interpolated(rows: Array, q: Array, count: Array, method: str) -> Array:
    """Quantiles along the last axis of sorted rows, of which the first `count` elements count."""
    position = ops.mul(q, ops.sub(count, 1))
    if method == "inverted_cdf":
        position = ops.sub(ops.ceil(ops.mul(q, count)), 1)
    position = ops.minimum(ops.maximum(position, 0), ops.maximum(ops.sub(count, 1), 0))

    def at(rounded: Array) -> Array:
        places = shapes.broadcast_to(ops.convert(rounded, dtypes.INT32), (*rows.shape[:-1], q.size))
        return along_axis(places, rows.ndim - 1).read(rows)

    if method not in ("linear", "midpoint"):
        return at({"higher": ops.ceil, "nearest": ops.round_even}.get(method, ops.floor)(position))
    low, high = at(ops.floor(position)), at(ops.ceil(position))
    share = ops.sub(position, ops.floor(position)) if method == "linear" else shapes.full(position.aval, 0.5)
    blend = ops.add(ops.mul(low, ops.sub(1, share)), ops.mul(high, share))
    return ops.select(ops.eq(share, 0), low, blend)  # Keeps an infinite element from meeting a weight of zero.


def _weighted(rows: Array, weights: Array, q: Array) -> Array:
    """The first element of each sorted row at which the share of its weights reaches each quantile."""
    last = rows.ndim - 1
    reached = Cumulative("add", last)(weights)[..., None, :]
    short = ops.bitwise_or(ops.lt(ops.div(reached, reached[..., -1:]), q[:, None]), ops.eq(reached, 0))
    return along_axis(reductions.sum(short, -1, dtypes.INT32), last).read(rows)


@fused("name", "axis", "method", "keepdims", "skip_nan")
def _quantile(
    name: str, a: ArrayLike, q: Array, axis: Axes, method: str, keepdims: bool, skip_nan: bool, weights: Any = None
) -> Array:
    check_choice(name, "method", method, ("linear", "lower", "higher", "midpoint", "nearest", "inverted_cdf"))
    given = promote_one(name, a, dtypes.INEXACT)
    if given.dtype in dtypes.COMPLEX or q.ndim > 1:
        raise ValueError(located(f"{name} needs real data and a scalar or vector `q`, got {given.aval} and {q.aval}."))
    x, over = ops.convert(given, dtypes.accumulator(given.dtype)), as_axes(name, axis, given.ndim)
    kept = tuple([size for a, size in enumerate(x.shape) if a not in over])

    def as_rows(y: Array) -> Array:
        moved = moveaxis(y, over, range(len(kept), x.ndim))
        return shapes.reshape(moved, (*kept, math.prod(moved.shape[len(kept) :])))

    rows, levels = as_rows(x), shapes.reshape(ops.convert(q, x.dtype), (q.size,))
    if not rows.shape[-1]:
        rows = shapes.full(x.aval.with_shape((*kept, 1)), math.nan)
    in_order = along_axis(sorting_order([rows], len(kept)), len(kept))
    rows = in_order.read(rows)
    count = reductions.sum(ops.eq(rows, rows), -1, x.dtype, keepdims=True)
    if weights is None:
        found = _interpolated(rows, levels, count, method)
    else:
        spread = in_order.read(as_rows(spread_weights(name, cast(name, weights, x.dtype), x, axis)))
        found = _weighted(rows, ops.select(ops.eq(rows, rows), spread, 0), levels)
    if not skip_nan:
        found = ops.select(ops.eq(rows[..., -1:], rows[..., -1:]), found, math.nan)
    shape = q.shape + (reductions.kept_shape(x.shape, over) if keepdims else kept)
    return ops.convert(shapes.reshape(shapes.move_axis(found, len(kept), 0), shape), given.dtype)


def spread_weights(name: str, weights: Array, x: Array, axis: Axes) -> Array:
    """Weights for each element of `x`, from ones that have its shape or the shape of the given axes."""
    if weights.shape == x.shape:
        return weights
    over = as_axes(name, axis, x.ndim)
    if weights.shape != tuple([x.shape[a] for a in over]):
        raise ValueError(located(f"{name} needs weights shaped like {x.aval} or its axes {axis}, got {weights.aval}."))
    return broadcast_in_dim(weights, x.shape, over)


def _quantile_function(name: str, whole: int, doc: str, skip_nan: bool = False) -> signatures.Quantile:
    def function(
        a: ArrayLike,
        q: Any,
        axis: Axes = None,
        out: None = None,
        overwrite_input: bool = False,
        method: str = "linear",
        keepdims: bool = False,
        *,
        weights: ArrayLike | None = None,
    ) -> Array:
        refuse_out(name, out)
        if weights is not None and method != "inverted_cdf":
            raise ValueError(located(f'{name} supports `weights` only with method="inverted_cdf".'))
        return _quantile(name, a, asarray(q, float) / whole, axis, method, keepdims, skip_nan, weights)

    return named(function, name, doc)


def _median_function(name: str, doc: str, skip_nan: bool = False) -> signatures.Median:
    def function(
        a: ArrayLike, axis: Axes = None, out: None = None, overwrite_input: bool = False, keepdims: bool = False
    ) -> Array:
        refuse_out(name, out)
        return _quantile(name, a, asarray(0.5), axis, "midpoint", keepdims, skip_nan)

    return named(function, name, doc)


quantile = _quantile_function("quantile", 1, "The values below which the shares `q` of the elements lie.")
percentile = takes_out_sharding(
    _quantile_function("percentile", 100, "The values below which `q` percent of the elements lie.")
)
nanquantile = _quantile_function("nanquantile", 1, "`quantile` of the elements that are not NaN.", skip_nan=True)
nanpercentile = _quantile_function(
    "nanpercentile", 100, "`percentile` of the elements that are not NaN.", skip_nan=True
)
median = _median_function("median", "The middle element over the given axes, or the mean of the middle two.")
nanmedian = _median_function("nanmedian", "`median` of the elements that are not NaN.", skip_nan=True)
