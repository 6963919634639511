"""Making arrays and rearranging their elements."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

from gradix._base import dtypes
from gradix._base.dtypes import DType
from gradix._base.source import located
from gradix._ir.types import ArrayType, Shape
from gradix._jit.devices import on_device
from gradix._primitives import shape as shapes
from gradix._sharding.constraints import auto_axes, takes_out_sharding
from gradix._tracing.array import Array
from gradix.lax._arguments import as_axes, as_axis, as_dtype, as_shape, cast, static_int, static_ints, with_size
from gradix.lax._arguments import operand as as_operand
from gradix.lax._elementwise import operands as as_operands
from gradix.lax._hot import fused_when_hot
from gradix.typing import ArrayLike, DTypeLike


def type_of(name: str, x: Any) -> ArrayType:
    """The type of an array, a number, or anything else that has a shape and a dtype."""
    if isinstance(x, Array) or not (hasattr(x, "shape") and hasattr(x, "dtype")):
        return as_operand(name, x).aval
    return ArrayType(tuple(x.shape), dtypes.canonicalize(x.dtype), getattr(x, "weak_type", False))


def dtype(x: Any) -> DType:
    """The canonical dtype of an array or a number."""
    return type_of("dtype", x).dtype


def full(shape: Sequence[int], fill_value: ArrayLike, dtype: DTypeLike | None = None, *, sharding: Any = None) -> Array:
    """An array of one repeated scalar, whose dtype is the default."""
    if type(fill_value) is complex and dtype is not None and (given := as_dtype("full", dtype)).kind not in "cb":
        raise TypeError(located(f"full cannot fill {given} with the complex number {fill_value}."))
    value = as_operand("full", fill_value) if dtype is None else cast("full", fill_value, as_dtype("full", dtype))
    if value.ndim:
        raise TypeError(located(f"full needs a scalar `fill_value`, got {value.aval}."))
    return on_device(shapes.broadcast_to(value, as_shape("full", shape)), sharding)


def full_like(
    x: Any, fill_value: ArrayLike, dtype: DTypeLike | None = None, shape: Shape | None = None, sharding: Any = None
) -> Array:
    """An array of one repeated scalar, with the shape and dtype of `x` unless they are given."""
    like = type_of("full_like", x)
    value = cast("full_like", fill_value, as_dtype("full_like", dtype, like.dtype), dtype is None and like.weak_type)
    return full(like.shape if shape is None else shape, value, sharding=sharding)


@takes_out_sharding
def empty(shape: Sequence[int], dtype: DTypeLike) -> Array:
    """An array whose values are not to be relied on."""
    return shapes.zeros(ArrayType(as_shape("empty", shape), as_dtype("empty", dtype)))


@takes_out_sharding
def broadcasted_iota(dtype: DTypeLike, shape: Sequence[int], dimension: int) -> Array:
    """An array in which each element is its own position along one axis."""
    sizes, element = as_shape("iota", shape), as_dtype("iota", dtype)
    if element not in dtypes.NUMBER:
        raise TypeError(located(f"iota needs a number dtype, got {element}."))
    return shapes.Iota(sizes, element, as_axis("iota", dimension, len(sizes)))()


def iota(dtype: DTypeLike, size: int) -> Array:
    """The numbers from 0 up to, but not including, `size`."""
    return broadcasted_iota(dtype, (size,), 0)


def broadcast_shapes(*shapes_: Sequence[int]) -> Shape:
    """The shape that arrays of all these shapes broadcast to."""
    return shapes.broadcast_shapes("broadcast_shapes", *[as_shape("broadcast_shapes", shape) for shape in shapes_])


@takes_out_sharding
def broadcast(operand: ArrayLike, sizes: Sequence[int]) -> Array:
    """The operand repeated along new leading axes of these sizes."""
    x = as_operand("broadcast", operand)
    return shapes.broadcast_to(x, as_shape("broadcast", sizes) + x.shape)


def broadcast_in_dim(
    operand: ArrayLike, shape: Sequence[int], broadcast_dimensions: Sequence[int], *, out_sharding: Any = None
) -> Array:
    """The operand stretched to `shape`, in which its axis `i` becomes axis `broadcast_dimensions[i]`."""
    if out_sharding is not None:
        return auto_axes(broadcast_in_dim, out_sharding=out_sharding)(operand, shape, broadcast_dimensions)
    x, sizes = as_operand("broadcast_in_dim", operand), as_shape("broadcast_in_dim", shape)
    kept = static_ints(broadcast_dimensions, "`broadcast_dimensions`")
    if len(set(kept)) != x.ndim or len(kept) != x.ndim or not all(0 <= axis < len(sizes) for axis in kept):
        raise TypeError(located(f"broadcast_in_dim needs an axis of {sizes} for each axis of {x.aval}, got {kept}."))
    x = shapes.transpose(x, sorted(range(x.ndim), key=kept.__getitem__))
    return x if x.shape == sizes else shapes.Broadcast(sizes, tuple(sorted(kept)))(x)


def broadcast_to_rank(x: ArrayLike, rank: int) -> Array:
    """The array with leading axes of size 1 added until there are `rank` axes."""
    return shapes.pad_rank(as_operand("broadcast_to_rank", x), static_int(rank, "the `rank` of broadcast_to_rank"))


def broadcast_like(arr: ArrayLike, like_arr: ArrayLike) -> Array:
    """The first array broadcast to the shape of the second."""
    x, sizes = as_operand("broadcast_like", arr), type_of("broadcast_like", like_arr).shape
    return broadcast_in_dim(x, sizes, range(len(sizes) - x.ndim, len(sizes)))


def reshape(
    operand: ArrayLike, new_sizes: Sequence[int], dimensions: Sequence[int] | None = None, *, out_sharding: Any = None
) -> Array:
    """The same elements in a new shape, after transposing by `dimensions` if that is given."""
    if out_sharding is not None:
        return auto_axes(reshape, out_sharding=out_sharding)(operand, new_sizes, dimensions)
    x = as_operand("reshape", operand) if dimensions is None else transpose(operand, dimensions)
    return shapes.reshape(x, as_shape("reshape", new_sizes))


def collapse(operand: ArrayLike, start_dimension: int, stop_dimension: int | None = None) -> Array:
    """The operand with a run of axes merged into one."""
    x = as_operand("collapse", operand)
    start, stop, _ = slice(start_dimension, stop_dimension).indices(x.ndim)
    if stop < start:
        raise ValueError(located(f"collapse got the backward range {start_dimension}:{stop_dimension} for {x.aval}."))
    return shapes.reshape(x, (*x.shape[:start], math.prod(x.shape[start:stop]), *x.shape[stop:]))


def expand_dims(array: ArrayLike, dimensions: Sequence[int]) -> Array:
    """The array with axes of size 1 at these positions of the result."""
    x, positions = as_operand("expand_dims", array), static_ints(dimensions, "the axes of expand_dims")
    ndim, sizes = x.ndim + len(positions), iter(x.shape)
    added = as_axes("expand_dims", positions, ndim)
    return shapes.reshape(x, tuple([1 if axis in added else next(sizes) for axis in range(ndim)]))


def squeeze(array: ArrayLike, dimensions: Sequence[int]) -> Array:
    """The array without these axes, which have size 1."""
    x = as_operand("squeeze", array)
    removed = as_axes("squeeze", dimensions, x.ndim)
    if any(x.shape[axis] != 1 for axis in removed):
        raise ValueError(located(f"squeeze can only remove axes of size 1, got axes {removed} of {x.aval}."))
    return shapes.reshape(x, tuple([size for axis, size in enumerate(x.shape) if axis not in removed]))


def transpose(operand: ArrayLike, permutation: Sequence[int]) -> Array:
    """The operand with axis `permutation[i]` as its axis `i`."""
    return shapes.transpose(as_operand("transpose", operand), static_ints(permutation, "the axes of transpose"))


def rev(operand: ArrayLike, dimensions: Sequence[int]) -> Array:
    """The operand reversed along these axes."""
    x = as_operand("rev", operand)
    return shapes.flip(x, as_axes("rev", dimensions, x.ndim, TypeError))


def concatenate(operands: Sequence[ArrayLike], dimension: int) -> Array:
    """Arrays of one dtype, joined along an axis that they have."""
    parts = as_operands("concatenate", *operands)
    if not parts:
        raise ValueError(located("concatenate needs at least one array."))
    return shapes.concatenate(parts, as_axis("concatenate", dimension, parts[0].ndim, TypeError))


def stack(operands: Sequence[ArrayLike], axis: int = 0) -> Array:
    """Arrays of one shape and dtype, joined along a new axis."""
    parts = as_operands("stack", *operands)
    if len({x.shape for x in parts}) != 1:
        raise ValueError(located(f"stack needs one or more arrays of the same shape, got {[x.shape for x in parts]}."))
    sizes, axis = parts[0].shape, as_axis("stack", axis, parts[0].ndim + 1)
    expand = shapes.Reshape((*sizes[:axis], 1, *sizes[axis:]))
    return shapes.concatenate([expand(x) for x in parts], axis)


@fused_when_hot
def split(operand: ArrayLike, sizes: Sequence[int], axis: int = 0) -> list[Array]:
    """Consecutive parts of these sizes, which add up to the size of the axis."""
    x, lengths = as_operand("split", operand), static_ints(sizes, "the sizes of split")
    axis = as_axis("split", axis, x.ndim)
    if sum(lengths) != x.shape[axis] or min(lengths, default=0) < 0:
        raise ValueError(located(f"split cannot cut axis {axis} of {x.aval} into parts of sizes {lengths}."))
    bounds = itertools.pairwise(itertools.accumulate(lengths, initial=0))
    return [shapes.slice_axis(x, axis, start, stop) for start, stop in bounds]


@fused_when_hot
def unstack(x: ArrayLike, axis: int = 0) -> tuple[Array, ...]:
    """The arrays that `stack` would join along this axis to give `x`."""
    whole = as_operand("unstack", x)
    axis = as_axis("unstack", axis, whole.ndim)
    drop = shapes.Reshape(with_size(whole.shape, axis))
    return tuple([drop(part) for part in split(whole, [1] * whole.shape[axis], axis)])


def tile(operand: ArrayLike, reps: Sequence[int]) -> Array:
    """The whole operand repeated `reps[i]` times along each axis `i`."""
    x, counts = as_operand("tile", operand), as_shape("tile", reps)
    if len(counts) != x.ndim:
        raise TypeError(located(f"tile needs a count for each axis of {x.aval}, got {counts}."))
    pairs = list(zip(counts, x.shape))
    repeated = broadcast_in_dim(x, tuple(itertools.chain(*pairs)), range(1, 2 * x.ndim, 2))
    return shapes.reshape(repeated, tuple(map(math.prod, pairs)))


def pad(operand: ArrayLike, padding_value: ArrayLike, padding_config: Sequence[tuple[int, int, int]]) -> Array:
    """Puts a scalar (before, after, between) the elements of each axis. A negative width at an end trims it."""
    x, value = as_operands("pad", operand, padding_value)
    widths = [static_ints(entry, "`padding_config`") for entry in padding_config]
    if len(widths) != x.ndim or any(len(entry) != 3 or entry[2] < 0 for entry in widths):
        raise ValueError(located(f"pad needs (low, high, interior >= 0) for each axis of {x.aval}, got {widths}."))
    padded = shapes.pad(x, [(max(low, 0), max(high, 0), gap) for low, high, gap in widths], value)
    ranges = [range(max(-low, 0), size + min(high, 0)) for size, (low, high, _) in zip(padded.shape, widths)]
    if any(kept.stop < kept.start for kept in ranges):
        raise ValueError(located(f"pad cannot trim {x.aval} by {widths}: a size would be negative."))
    return shapes.take_ranges(padded, ranges)
