"""Reading and writing rectangular windows."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from gradix._base.source import located
from gradix._ir.types import Shape
from gradix._primitives import elementwise as ops
from gradix._primitives import shape as shapes
from gradix._primitives.indexing import Indexing, WindowStart
from gradix._tracing.array import Array
from gradix.lax._addressing import Pieces, as_index
from gradix.lax._arguments import as_axis, as_shape, host_value, static_int, static_ints, with_size
from gradix.lax._arguments import operand as as_operand
from gradix.lax._elementwise import operands as as_operands
from gradix.lax._hot import fused_when_hot
from gradix.lax._shapes import expand_dims
from gradix.typing import ArrayLike


def slice(
    operand: ArrayLike, start_indices: Sequence[int], limit_indices: Sequence[int], strides: Sequence[int] | None = None
) -> Array:
    """The elements from each start up to each limit. The bounds are known and lie within the operand."""
    x = as_operand("slice", operand)
    given = start_indices, limit_indices, (1,) * x.ndim if strides is None else strides
    starts, limits, steps = (static_ints(values, "a bound of slice") for values in given)
    if not len(starts) == len(limits) == len(steps) == x.ndim or not all(
        0 <= start <= limit <= size and step > 0 for start, limit, step, size in zip(starts, limits, steps, x.shape)
    ):
        need = f"0 <= start <= limit <= size and a positive stride for each axis of {x.aval}"
        raise TypeError(located(f"slice needs {need}, got starts {starts}, limits {limits} and strides {steps}."))
    return shapes.take_ranges(x, map(range, starts, limits, steps))


def slice_in_dim(
    operand: ArrayLike, start_index: int | None, limit_index: int | None, stride: int = 1, axis: int = 0
) -> Array:
    """A slice along one axis. Negative bounds count from the end."""
    x = as_operand("slice_in_dim", operand)
    axis = as_axis("slice_in_dim", axis, x.ndim)

    def bound(index: int | None, default: int) -> int:
        position = default if index is None else static_int(index, "a bound of slice_in_dim")
        return position + x.shape[axis] if position < 0 else position

    starts = with_size((0,) * x.ndim, axis, bound(start_index, 0))
    limits = with_size(x.shape, axis, bound(limit_index, x.shape[axis]))
    return slice(x, starts, limits, with_size((1,) * x.ndim, axis, stride))


def index_in_dim(operand: ArrayLike, index: int, axis: int = 0, keepdims: bool = True) -> Array:
    """The elements at one known position along an axis."""
    x, position = as_operand("index_in_dim", operand), static_int(index, "the index of index_in_dim")
    axis = as_axis("index_in_dim", axis, x.ndim)
    size = x.shape[axis]
    if not -size <= position < size:
        raise IndexError(located(f"index {position} is out of bounds for axis {axis} with size {size}."))
    taken = shapes.slice_axis(x, axis, position % size, position % size + 1)
    return taken if keepdims else shapes.reshape(taken, with_size(x.shape, axis))


def _window_starts(name: str, x: Array, starts: Any, sizes: Shape, wrap: bool | Sequence[bool]) -> list[int | Array]:
    """Where a window starts along each axis: an integer that keeps it inside, or a traced index."""
    if len(sizes) != x.ndim or any(size > limit for size, limit in zip(sizes, x.shape)):
        raise TypeError(located(f"{name} needs a window that fits in {x.aval}, got one of shape {sizes}."))
    if len(starts) != x.ndim:
        raise TypeError(located(f"{name} needs a start index for each axis of {x.aval}, got {len(starts)}."))
    found: list[int | Array] = []
    for start, size, limit, wraps in zip(starts, sizes, x.shape, np.broadcast_to(wrap, x.ndim)):
        index = as_index(name, start, limit, wraps)
        if index.ndim:
            raise TypeError(located(f"{name} needs scalar start indices, got {index.aval}."))
        value: Any = host_value(index)
        if size == limit and value != 0:
            WindowStart(x.shape, len(found), 0)(index)  # Only `checkify` looks at it, since the window cannot move.
            value = 0
        found.append(index if value is None or not 0 <= value <= limit - size else int(value))
    return found


def _window(x: Array, starts: Sequence[int | Array], sizes: Shape) -> Pieces:
    axes = tuple([axis for axis in range(x.ndim) if sizes[axis] != x.shape[axis]])
    indices = [as_index("", start, x.shape[a]) if type(start := starts[a]) is int else start for a in axes]
    return Pieces(Indexing(axes, tuple([sizes[axis] for axis in axes])), indices)  # type: ignore[arg-type]


@fused_when_hot
def dynamic_slice(
    operand: ArrayLike,
    start_indices: Any,
    slice_sizes: Sequence[int],
    *,
    allow_negative_indices: bool | Sequence[bool] = True,
) -> Array:
    """A window of known shape at computed positions, which are moved as needed to keep it inside the operand."""
    x, sizes = as_operand("dynamic_slice", operand), as_shape("dynamic_slice", slice_sizes)
    starts = _window_starts("dynamic_slice", x, start_indices, sizes, allow_negative_indices)
    ranges = [range(start, start + size) for start, size in zip(starts, sizes) if isinstance(start, int)]
    return shapes.take_ranges(x, ranges) if len(ranges) == x.ndim else _window(x, starts, sizes).read(x)


@fused_when_hot
def dynamic_update_slice(
    operand: ArrayLike, update: ArrayLike, start_indices: Any, *, allow_negative_indices: bool | Sequence[bool] = True
) -> Array:
    """The operand with a window replaced by `update`. The positions are moved as needed to keep it inside."""
    x, values = as_operands("dynamic_update_slice", operand, update)
    if x.dtype != values.dtype:
        raise TypeError(located(f"dynamic_update_slice needs operands of one dtype, got {x.aval} and {values.aval}."))
    starts = _window_starts("dynamic_update_slice", x, start_indices, values.shape, allow_negative_indices)
    if values.shape == x.shape:
        return ops.convert(values, x.dtype, x.weak_type and values.weak_type)
    indexing, indices = _window(x, starts, values.shape)
    inside = [
        index if type(starts[axis]) is int else WindowStart(x.shape, axis, limit)(index)
        for axis, index, limit in zip(indexing.axes, indices, indexing.limits(x.shape), strict=True)
    ]
    return Pieces(indexing, inside).write(x, values, None)


@fused_when_hot
def dynamic_slice_in_dim(
    operand: ArrayLike, start_index: ArrayLike, slice_size: int, axis: int = 0, *, allow_negative_indices: bool = True
) -> Array:
    """`dynamic_slice` along one axis."""
    x = as_operand("dynamic_slice_in_dim", operand)
    axis = as_axis("dynamic_slice_in_dim", axis, x.ndim)
    starts = [start_index if a == axis else 0 for a in range(x.ndim)]
    return dynamic_slice(x, starts, with_size(x.shape, axis, slice_size), allow_negative_indices=allow_negative_indices)


@fused_when_hot
def dynamic_index_in_dim(
    operand: ArrayLike, index: ArrayLike, axis: int = 0, keepdims: bool = True, *, allow_negative_indices: bool = True
) -> Array:
    """The elements at one computed position along an axis, which is clipped to its bounds."""
    taken = dynamic_slice_in_dim(operand, index, 1, axis, allow_negative_indices=allow_negative_indices)
    return taken if keepdims else shapes.reshape(taken, with_size(taken.shape, axis % taken.ndim))


@fused_when_hot
def dynamic_update_slice_in_dim(
    operand: ArrayLike, update: ArrayLike, start_index: ArrayLike, axis: int, *, allow_negative_indices: bool = True
) -> Array:
    """`dynamic_update_slice` along one axis."""
    x = as_operand("dynamic_update_slice_in_dim", operand)
    axis = as_axis("dynamic_update_slice_in_dim", axis, x.ndim)
    starts = [start_index if a == axis else 0 for a in range(x.ndim)]
    return dynamic_update_slice(x, update, starts, allow_negative_indices=allow_negative_indices)


@fused_when_hot
def dynamic_update_index_in_dim(
    operand: ArrayLike, update: ArrayLike, index: ArrayLike, axis: int, *, allow_negative_indices: bool = True
) -> Array:
    """The operand with the elements at one computed position replaced. `update` may lack that axis."""
    x, values = as_operands("dynamic_update_index_in_dim", operand, update)
    values = values if values.ndim == x.ndim else expand_dims(values, (axis,))
    return dynamic_update_slice_in_dim(x, values, index, axis, allow_negative_indices=allow_negative_indices)
