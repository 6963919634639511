"""Joining, splitting and repeating arrays."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from gradix._base import dtypes
from gradix._base.source import located
from gradix._ir.types import ArrayType
from gradix._primitives import elementwise as ops
from gradix._primitives import shape as shapes
from gradix._primitives.indexing import ROWS
from gradix._primitives.reduction import Cumulative
from gradix._sharding.constraints import takes_out_sharding
from gradix._tracing.array import Array
from gradix.lax import _shapes as lax
from gradix.lax._addressing import Pieces, as_index
from gradix.lax._arguments import (
    Axes,
    as_axis,
    as_dtype,
    as_shape,
    cast,
    host_value,
    known,
    operand,
    refuse_out,
    static_int,
    static_ints,
    with_size,
)
from gradix.lax._hot import fused_when_hot
from gradix.numpy._conversion import asarray
from gradix.numpy._indexing import take
from gradix.numpy._math import remainder
from gradix.numpy._promotion import promote_dtypes
from gradix.numpy._shapes import along, atleast_1d, atleast_2d, atleast_3d, broadcast_to, ravel
from gradix.typing import ArrayLike, DTypeLike


def _parts(name: str, arrays: Any, dtype: DTypeLike | None) -> list[Array]:
    parts = list(arrays)
    if not parts:
        raise ValueError(located(f"Need at least one array to {name}."))
    return promote_dtypes(name, *parts) if dtype is None else [cast(name, x, as_dtype(name, dtype)) for x in parts]


def concatenate(arrays: Any, axis: int | None = 0, dtype: DTypeLike | None = None) -> Array:
    """Arrays joined along an axis that they have, or flattened and joined if `axis` is None."""
    parts = _parts("concatenate", arrays, dtype)
    if axis is None:
        return shapes.concatenate([ravel(x) for x in parts], 0)
    if not parts[0].ndim:
        raise ValueError(located("Zero-dimensional arrays cannot be concatenated. Use `stack`."))
    return shapes.concatenate(parts, as_axis("concatenate", axis, parts[0].ndim))


def concat(arrays: Sequence[ArrayLike], /, *, axis: int | None = 0) -> Array:
    """`concatenate`, by its name in the array API standard."""
    return concatenate(arrays, axis)


def stack(arrays: Any, axis: int = 0, out: None = None, dtype: DTypeLike | None = None) -> Array:
    """Arrays of one shape, joined along a new axis."""
    refuse_out("stack", out)
    return lax.stack(_parts("stack", arrays, dtype), axis)


def vstack(tup: Any, dtype: DTypeLike | None = None) -> Array:
    """Arrays joined along their first axis; vectors count as rows."""
    return concatenate(map(atleast_2d, tup), 0, dtype)


def hstack(tup: Any, dtype: DTypeLike | None = None) -> Array:
    """Arrays joined along their second axis, or vectors joined end to end."""
    parts = [atleast_1d(x) for x in tup]
    return concatenate(parts, 1 if parts and parts[0].ndim > 1 else 0, dtype)


def dstack(tup: Any, dtype: DTypeLike | None = None) -> Array:
    """Arrays joined along their third axis, which matrices and vectors gain."""
    return concatenate(map(atleast_3d, tup), 2, dtype)


def column_stack(tup: Any) -> Array:
    """Arrays joined along their second axis; vectors count as columns."""
    parts = [operand("column_stack", x) for x in tup]
    return concatenate([x if x.ndim > 1 else shapes.reshape(x, (x.size, 1)) for x in parts], 1)


def append(arr: ArrayLike, values: ArrayLike, axis: int | None = None) -> Array:
    """`arr` followed by `values` along an axis, or with both flattened."""
    return concatenate([arr, values], axis)


def _block(arrays: Any) -> tuple[Array, int]:
    if isinstance(arrays, tuple):
        raise ValueError(located("block needs nested lists, but got a tuple."))
    if not isinstance(arrays, list):
        return operand("block", arrays), 0
    built = [_block(item) for item in arrays]
    if len({depth for _, depth in built}) != 1:
        raise ValueError(located("block needs lists that are not empty and are nested equally deep."))
    depth = built[0][1] + 1
    rank = max(depth, *[x.ndim for x, _ in built])
    return concatenate([shapes.pad_rank(x, rank) for x, _ in built], -depth), depth


@fused_when_hot
def block(arrays: Any) -> Array:
    """An array assembled from nested lists of blocks; the innermost lists run along the last axis."""
    return _block(arrays)[0]


def _split(name: str, ary: ArrayLike, indices_or_sections: Any, axis: int, even: bool) -> list[Array]:
    x = operand(name, ary)
    axis = as_axis(name, axis, x.ndim)
    size, cuts = x.shape[axis], static_ints(indices_or_sections, f"the `indices_or_sections` of {name}")
    if isinstance(indices_or_sections, Sequence) or np.ndim(indices_or_sections):
        spans = [range(size)[start:stop] for start, stop in itertools.pairwise((0, *cuts, size))]
        return [shapes.slice_axis(x, axis, span.start, span.stop) for span in spans]
    (count,) = cuts
    if count <= 0 or (even and size % count):
        raise ValueError(located(f"{name} cannot cut axis {axis} of {x.aval} into {count} equal parts."))
    return lax.split(x, [size // count + (part < size % count) for part in range(count)], axis)


def split(ary: ArrayLike, indices_or_sections: Any, axis: int = 0) -> list[Array]:
    """The array cut into so many equal parts, or at the given positions."""
    return _split("split", ary, indices_or_sections, axis, even=True)


def array_split(ary: ArrayLike, indices_or_sections: Any, axis: int = 0) -> list[Array]:
    """Like `split`, but the first parts may be longer by one."""
    return _split("array_split", ary, indices_or_sections, axis, even=False)


def vsplit(ary: ArrayLike, indices_or_sections: Any) -> list[Array]:
    """`split` along the first axis."""
    return split(ary, indices_or_sections, 0)


def hsplit(ary: ArrayLike, indices_or_sections: Any) -> list[Array]:
    """`split` along the second axis, or along a vector."""
    return split(ary, indices_or_sections, 0 if np.ndim(ary) == 1 else 1)


def dsplit(ary: ArrayLike, indices_or_sections: Any) -> list[Array]:
    """`split` along the third axis."""
    return split(ary, indices_or_sections, 2)


def unstack(x: ArrayLike, /, *, axis: int = 0) -> tuple[Array, ...]:
    """The arrays that `stack` would join along this axis to give `x`."""
    return lax.unstack(x, axis)


@fused_when_hot
def tile(A: ArrayLike, reps: Any) -> Array:
    """The whole array repeated so many times along each of its last axes."""
    counts = as_shape("tile", reps)
    x = shapes.pad_rank(operand("tile", A), len(counts))
    return lax.tile(x, (1,) * (x.ndim - len(counts)) + counts)


def resize(a: ArrayLike, new_shape: Any) -> Array:
    """An array of the given shape, filled with the elements of `a` over and over."""
    x, sizes = ravel(a), as_shape("resize", new_shape)
    if not x.size:
        return shapes.zeros(x.aval.with_shape(sizes))
    total = math.prod(sizes)
    return shapes.reshape(shapes.slice_axis(tile(x, -(-total // x.size)), 0, 0, total), sizes)


@takes_out_sharding
def repeat(a: ArrayLike, repeats: Any, axis: int | None = None, *, total_repeat_length: int | None = None) -> Array:
    """Each element repeated along an axis. Traced `repeats` need `total_repeat_length`, reached by the last element."""
    x, axis = along("repeat", a, axis)
    size = x.shape[axis]
    if total_repeat_length is None:
        counts = np.asarray(known(repeats, "`repeats` without `total_repeat_length`"))
        if counts.size != 1:
            if counts.shape != (size,) or (counts < 0).any():
                need = f"one count, or one for each of {size} elements, and none negative"
                raise ValueError(located(f"repeat needs {need}, got {counts}."))
            return take(x, np.repeat(np.arange(size), counts), axis)
        (count,) = as_shape("repeat", counts.reshape(()))
        kept = [a for a in range(x.ndim + 1) if a != axis + 1]
        stretched = lax.broadcast_in_dim(x, with_size(x.shape, axis, size, count), kept)
        return shapes.reshape(stretched, with_size(x.shape, axis, size * count))
    total = static_int(total_repeat_length, "`total_repeat_length`")
    lengths = broadcast_to(ops.minimum(as_index("repeat", asarray(repeats), total, wrap=False), total), size)
    starts = Pieces(ROWS, [ops.sub(Cumulative("add", 0)(lengths), lengths)])
    ones = shapes.full(ArrayType((size,), dtypes.INT32), 1)
    begun = Cumulative("add", 0)(starts.write(shapes.zeros(ones.aval.with_shape((total,))), ones, "add"))
    return take(x, ops.sub(begun, 1), axis, mode="clip")


def _roll_axis(x: Array, shift: Any, axis: int) -> Array:
    size = x.shape[axis]
    if not size:
        return x
    if host_value(shift) is None:
        wide = ops.convert(shift, dtypes.INT32) if shift.dtype.itemsize < 4 else shift
        steps = ops.convert(remainder(wide, size), dtypes.INT32)
        return take(x, ops.sub(lax.iota(dtypes.INT32, size), steps), axis, mode="promise_in_bounds")
    cut = -static_int(shift, "the `shift` of roll") % size
    return shapes.concatenate(lax.split(x, (cut, size - cut), axis)[::-1], axis) if cut else x


@fused_when_hot
def roll(a: ArrayLike, shift: Any, axis: Axes = None) -> Array:
    """The elements moved `shift` places along each axis, wrapping round; without axes, in flattened order."""
    x = operand("roll", a)
    if axis is None:
        return shapes.reshape(roll(ravel(x), shift, 0), x.shape)
    axes = static_ints(axis, "the axes of roll")
    shifts = list(shift) if isinstance(shift, Sequence) or np.ndim(shift) else [shift]
    (count,) = shapes.broadcast_shapes("roll", (len(shifts),), (len(axes),))
    for i in range(count):
        x = _roll_axis(x, shifts[i % len(shifts)], as_axis("roll", axes[i % len(axes)], x.ndim))
    return x
