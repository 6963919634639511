"""Finding elements. Where their number depends on the data, `size` fixes it so that traced arrays work too."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gradix._base import dtypes
from gradix._base.source import located
from gradix._ir.types import ArrayType
from gradix._primitives import elementwise as ops
from gradix._primitives import shape as shapes
from gradix._primitives.indexing import ROWS, Gather
from gradix._tracing.array import Array, from_numpy
from gradix.lax._arguments import (
    as_dtype,
    as_shape,
    cast,
    check_choice,
    host_value,
    known,
    operand,
    refuse_out,
    static_int,
    with_size,
)
from gradix.lax._hot import fused_when_hot
from gradix.numpy._creation import arange, ones, zeros
from gradix.numpy._indexing import take, take_along_axis
from gradix.numpy._joining import stack
from gradix.numpy._logic import isnan
from gradix.numpy._promotion import default_int, promote_dtypes, truth
from gradix.numpy._shapes import along, broadcast_arrays, ravel
from gradix.typing import ArrayLike, DTypeLike


def result_size(name: str, mask: Array, size: Any) -> int:
    """`size`, or if that is None the number of true elements, which must then be known."""
    if size is None:
        return int(np.count_nonzero(known(mask, f"{name} without `size`")))
    count = static_int(size, f"the `size` of {name}")
    if count < 0:
        raise ValueError(located(f"{name} needs a `size` that is not negative, got {count}."))
    return count


def true_positions(name: str, mask: Array, size: Any) -> Array:
    """Where a boolean vector is true, cut to `size` or padded with the vector's length, which is out of bounds."""
    count, values, dtype = result_size(name, mask, size), host_value(mask), default_int()
    if values is not None:
        found = np.flatnonzero(values)[:count]
        return from_numpy(np.pad(found, (0, count - found.size), constant_values=mask.size), dtype)
    slots = ops.select(mask, mask.cumsum() - 1, count)
    return shapes.full(ArrayType((count,), dtype), mask.size).at[slots].set(arange(mask.size), unique_indices=True)


def nonzero(a: ArrayLike, *, size: int | None = None, fill_value: Any = None) -> tuple[Array, ...]:
    """The positions of the elements that are not zero, one vector for each axis, padded with `fill_value` or 0."""
    mask = truth("nonzero", a)
    if not mask.ndim:
        raise ValueError(located("nonzero needs an array with at least one axis. Use `atleast_1d`."))
    fills = fill_value if isinstance(fill_value, tuple) else (0 if fill_value is None else fill_value,) * mask.ndim
    if len(fills) != mask.ndim or any(np.ndim(fill) for fill in fills):
        raise ValueError(located(f"nonzero needs a scalar `fill_value` or {mask.ndim} of them, got {fill_value}."))
    flat = true_positions("nonzero", ravel(mask), size)
    coordinates = _unravelled(flat, mask.shape)
    return tuple(
        [ops.select(flat < mask.size, i, cast("nonzero", fill, i.dtype)) for i, fill in zip(coordinates, fills)]
    )


def flatnonzero(a: ArrayLike, *, size: int | None = None, fill_value: Any = None) -> Array:
    """The positions in flattened order of the elements that are not zero."""
    return nonzero(ravel(a), size=size, fill_value=fill_value)[0]


def argwhere(a: ArrayLike, *, size: int | None = None, fill_value: Any = None) -> Array:
    """A row of coordinates for each element that is not zero."""
    x = operand("argwhere", a)
    return stack(nonzero(shapes.pad_rank(x, 1), size=size, fill_value=fill_value), 1)[:, : x.ndim]


def mask_indices(n: int, mask_func: Callable[..., Array], k: int = 0, *, size: int | None = None) -> tuple[Array, ...]:
    """The positions in an n by n matrix that a function such as `triu` keeps."""
    return nonzero(mask_func(ones((n, n)), k), size=size)


def compress(
    condition: ArrayLike,
    a: ArrayLike,
    axis: int | None = None,
    *,
    size: int | None = None,
    fill_value: ArrayLike = 0,
    out: None = None,
) -> Array:
    """The slices along an axis for which a vector of conditions holds."""
    refuse_out("compress", out)
    mask, (x, axis) = truth("compress", condition), along("compress", a, axis)
    length = x.shape[axis]
    if mask.ndim != 1 or (size is None and known(mask, "compress without `size`")[length:].any()):
        raise ValueError(located(f"compress needs a vector of up to {length} conditions, got {mask.aval}."))
    mask = mask[:length]
    positions = true_positions("compress", mask, size)
    if not length:
        return shapes.broadcast_to(cast("compress", fill_value, x.dtype), with_size(x.shape, axis, positions.size))
    return take(x, ops.select(positions < mask.size, positions, length), axis, fill_value=fill_value)


def extract(condition: ArrayLike, arr: ArrayLike, *, size: int | None = None, fill_value: ArrayLike = 0) -> Array:
    """The elements for which the condition holds, in flattened order."""
    return compress(ravel(condition), ravel(arr), size=size, fill_value=fill_value)


@fused_when_hot
def searchsorted(
    a: ArrayLike, v: ArrayLike, side: str = "left", sorter: ArrayLike | None = None, *, method: str = "scan"
) -> Array:
    """Where each value would go in a sorted vector: before its equals, or after them if `side` is "right".

    Every `method` gives the same answer, here by one unrolled binary search for each value.
    """
    check_choice("searchsorted", "side", side, ("left", "right"))
    check_choice("searchsorted", "method", method, ("scan", "scan_unrolled", "sort", "compare_all"))
    table, values = promote_dtypes("searchsorted", a, v)
    if table.ndim != 1:
        raise ValueError(located(f"searchsorted needs a vector to search in, got {table.aval}."))
    table = table if sorter is None else table[sorter]
    found, remaining = zeros(values.shape, dtypes.INT32), table.size

    def precedes(position: Array) -> Array:
        entry = Gather(ROWS)(table, position)
        before = ops.lt(entry, values) if side == "left" else ops.le(entry, values)
        if values.dtype not in dtypes.INEXACT:
            return before
        return before | (isnan(values) & ~isnan(entry) if side == "left" else isnan(values))

    while remaining:  # The answer lies in [found, found + remaining].
        step = (remaining + 1) // 2
        found = ops.select(precedes(found + (step - 1)), found + step, found)
        remaining //= 2
    return found


@fused_when_hot
def digitize(x: ArrayLike, bins: ArrayLike, right: bool = False, *, method: str | None = None) -> Array:
    """The number of the bin of each value, for monotonic edges. With `right`, bins include their right edge."""
    edges, side = operand("digitize", bins), "left" if right else "right"
    rising = searchsorted(edges, x, side, method=method or "scan")
    if not edges.size:
        return rising
    return ops.select(edges[-1] >= edges[0], rising, edges.size - searchsorted(edges[::-1], x, side))


def _unravelled(flat: Array, shape: Sequence[int]) -> list[Array]:
    coordinates = []
    for size in reversed(shape):
        coordinates.append(ops.rem(flat, max(size, 1)))
        flat = ops.div(flat, max(size, 1))
    return coordinates[::-1]


@fused_when_hot
def unravel_index(indices: ArrayLike, shape: Any) -> tuple[Array, ...]:
    """The coordinates of positions in flattened order. Negative ones count from the end, and the rest are clipped."""
    flat, sizes = operand("unravel_index", indices), as_shape("unravel_index", shape)
    if flat.dtype not in dtypes.INTEGER:
        raise TypeError(located(f"unravel_index needs integers, got {flat.aval}."))
    flat, last = flat if flat.dtype.itemsize >= 4 else flat.astype(int), max(math.prod(sizes) - 1, 0)
    is_negative = flat < 0  # Those are unravelled from the far corner, since the size may not fit their dtype.
    steps = ops.minimum(ops.select(is_negative, ~flat, flat), min(last, dtypes.highest(flat.dtype)))
    return tuple([ops.select(is_negative, max(n - 1, 0) - i, i) for i, n in zip(_unravelled(steps, sizes), sizes)])


def _within(name: str, index: Array, size: int, mode: str) -> Array:
    check_choice(name, "mode", mode, ("raise", "wrap", "clip"))
    if index.dtype not in dtypes.INTEGER:
        raise TypeError(located(f"{name} needs integers, got {index.aval}."))
    if mode == "raise" and known((index < 0) | (index >= size), f'{name} in mode "raise"').any():
        raise ValueError(located(f"{name} got an index outside the range from 0 to {size - 1}."))
    index = index if index.dtype.itemsize >= 4 else index.astype(int)
    return index % size if mode == "wrap" else index.clip(0, size - 1)


@fused_when_hot
def ravel_multi_index(
    multi_index: Sequence[ArrayLike],
    dims: Sequence[int],
    mode: str = "raise",
    order: str = "C",
    *,
    dtype: DTypeLike | None = None,
) -> Array:
    """The positions in flattened order of coordinates. Traced ones need the mode "clip" or "wrap"."""
    name = "ravel_multi_index"
    check_choice(name, "order", order, ("C", "F"))
    sizes, flat = as_shape(name, dims), zeros((), as_dtype(name, dtype, int))
    if len(sizes) != len(multi_index) or math.prod(sizes) - 1 > dtypes.highest(flat.dtype):
        raise ValueError(
            located(f"{name} needs a coordinate for each axis of {sizes}, and a size within {flat.dtype}.")
        )
    for index, size in list(zip(multi_index, sizes))[:: 1 if order == "C" else -1]:
        flat = ops.add(ops.mul(flat, size), ops.convert(_within(name, operand(name, index), size, mode), flat.dtype))
    return flat


@fused_when_hot
def choose(a: ArrayLike, choices: Any, out: None = None, mode: str = "raise") -> Array:
    """Each element from the choice that `a` numbers. Traced numbers need the mode "clip" or "wrap"."""
    refuse_out("choose", out)
    which, *options = broadcast_arrays(_within("choose", operand("choose", a), len(choices), mode), *choices)
    return take_along_axis(stack(options), which[None], 0, mode="clip")[0]
