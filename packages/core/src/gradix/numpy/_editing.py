"""New arrays with some elements removed, inserted or replaced."""

from __future__ import annotations

from typing import Any

import numpy as np

from gradix._base import dtypes
from gradix._base.source import located
from gradix._primitives import elementwise as ops
from gradix._primitives import shape as shapes
from gradix._tracing.array import Array
from gradix.lax._arguments import Axes, as_axes, cast, check_choice, host_value, known, operand, with_size
from gradix.lax._hot import fused_when_hot
from gradix.numpy._conversion import asarray
from gradix.numpy._creation import arange, ones
from gradix.numpy._indexing import refuse_in_place, take
from gradix.numpy._joining import resize
from gradix.numpy._promotion import truth
from gradix.numpy._searching import true_positions
from gradix.numpy._shapes import along, broadcast_to, moveaxis, ravel
from gradix.numpy._sorting import argsort
from gradix.typing import ArrayLike


def _others(name: str, positions: Array, size: int) -> Array:
    """The positions below `size` that are not among some distinct ones."""
    return true_positions(name, ones(size, bool).at[positions].set(False), size - positions.size)


def delete(arr: ArrayLike, obj: Any, axis: int | None = None, *, assume_unique_indices: bool = False) -> Array:
    """The array without some slices along an axis. Traced positions need `assume_unique_indices`."""
    x, axis = along("delete", arr, axis)
    size = x.shape[axis]
    if assume_unique_indices and host_value(obj) is None:
        return take(x, _others("delete", ravel(obj), size), axis, mode="clip")
    if type(obj) is int and not -size <= obj < size:  # NumPy raises IndexError and JAX ValueError, and this is both.
        raise np.exceptions.AxisError(located(f"delete: index {obj} is out of bounds for an axis of size {size}."))
    return take(x, np.delete(np.arange(size), known(obj, "delete without `assume_unique_indices`")), axis)


@fused_when_hot
def insert(arr: ArrayLike, obj: Any, values: ArrayLike, axis: int | None = None) -> Array:
    """The array with values put in before the given positions along an axis."""
    x, axis = along("insert", arr, axis)
    size, new = x.shape[axis], shapes.pad_rank(cast("insert", values, x.dtype), x.ndim)
    before = asarray(np.arange(size)[obj] if isinstance(obj, slice) else obj)
    if before.ndim > 1 or (before.size and before.dtype not in dtypes.INTEGER):
        raise ValueError(located(f"insert needs a slice, an integer or a vector of them, got {before.aval}."))
    new = new if before.ndim else moveaxis(new, 0, axis)
    if type(obj) is int:  # Joining slices is much quicker than scattering.
        head = (slice(None),) * axis
        new = broadcast_to(new, with_size(x.shape, axis, new.shape[axis]))
        return ops.convert(
            shapes.concatenate([x[(*head, slice(obj))], new, x[(*head, slice(obj, None))]], axis), x.dtype, x.weak_type
        )
    before = ravel(before.astype(int))
    before = ops.select(before < 0, before + size, before).clip(0, size)
    positions = before + (arange(new.shape[axis]) if before.size == 1 else argsort(argsort(before)))
    total, leading = size + positions.size, (slice(None),) * axis
    result = shapes.zeros(x.aval.with_shape(with_size(x.shape, axis, total)))
    result = result.at[(*leading, positions)].set(new, unique_indices=True)
    return result.at[(*leading, _others("insert", positions, total))].set(x, unique_indices=True)


@fused_when_hot
def put(a: ArrayLike, ind: ArrayLike, v: ArrayLike, mode: str | None = None, *, inplace: bool = True) -> Array:
    """A new array with `v`, repeated as needed, at positions in flattened order. It needs `inplace=False`."""
    refuse_in_place("put", inplace)
    check_choice("put", "mode", mode, (None, "clip", "wrap"))
    x, positions, values = operand("put", a), ravel(ind), ravel(v)
    if not (x.size and positions.size and values.size):
        return x
    if mode is not None:
        positions = positions % x.size if mode == "wrap" else positions.clip(0, x.size - 1)
    return shapes.reshape(ravel(x).at[positions].set(resize(values, positions.shape)), x.shape)


@fused_when_hot
def place(arr: ArrayLike, mask: ArrayLike, vals: ArrayLike, *, inplace: bool = True) -> Array:
    """A new array with `vals` in turn, repeated as needed, where the mask holds. It needs `inplace=False`."""
    refuse_in_place("place", inplace)
    x, chosen, values = operand("place", arr), ravel(truth("place", mask)), ravel(vals)
    if chosen.size != x.size or not values.size:
        raise ValueError(located(f"place needs a mask of the size of {x.aval}, and at least one value."))
    spread = take(cast("place", values, x.dtype), chosen.cumsum() - 1, mode="wrap")
    return shapes.reshape(ops.select(chosen, spread, ravel(x)), x.shape)


def trim_zeros(filt: ArrayLike, trim: str = "fb", axis: Axes = None) -> Array:
    """A known array without the slices of zeros at the front ("f") and back ("b") of its axes."""
    x = operand("trim_zeros", filt)
    check_choice("trim_zeros", "trim", trim.lower(), ("f", "b", "fb", "bf"))
    found, ranges = np.nonzero(known(truth("trim_zeros", x), "trim_zeros")), list(map(range, x.shape))
    for a in as_axes("trim_zeros", axis, x.ndim):
        start, stop = (int(found[a].min()), int(found[a].max()) + 1) if found[a].size else (x.shape[a], 0)
        ranges[a] = range(start if "f" in trim.lower() else 0, stop if "b" in trim.lower() else x.shape[a])
    return shapes.take_ranges(x, ranges)
