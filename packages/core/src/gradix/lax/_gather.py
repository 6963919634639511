"""Gathers and scatters described by XLA's dimension numbers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gradix._base.source import located
from gradix._ir.types import Shape
from gradix._jit.jit import fused
from gradix._primitives import elementwise as ops
from gradix._primitives import shape as shapes
from gradix._primitives.indexing import Indexing
from gradix._tracing.array import Array
from gradix.lax._addressing import Mode, Pieces, as_index, own_positions
from gradix.lax._arguments import as_axes, as_shape, named
from gradix.lax._arguments import operand as as_operand
from gradix.lax._hot import fused_when_hot
from gradix.lax._shapes import unstack
from gradix.typing import ArrayLike

if TYPE_CHECKING:
    from gradix.lax import _signatures as signatures


class GatherDimensionNumbers(NamedTuple):
    """How `gather` reads its operands. The last axis of the indices holds the coordinates of one slice."""

    offset_dims: tuple[int, ...]  # The axes of the result that run within a slice.
    collapsed_slice_dims: tuple[int, ...]  # The axes of the operand, sliced to size 1, that the result lacks.
    start_index_map: tuple[int, ...]  # For each coordinate, the axis of the operand that it is for.
    operand_batching_dims: tuple[int, ...] = ()  # Axes of the operand that run in step with ...
    start_indices_batching_dims: tuple[int, ...] = ()  # ... these axes of the indices.


class ScatterDimensionNumbers(NamedTuple):
    """How a scatter reads its operands. Each field mirrors the one of `GatherDimensionNumbers` in its place."""

    update_window_dims: tuple[int, ...]
    inserted_window_dims: tuple[int, ...]
    scatter_dims_to_operand_dims: tuple[int, ...]
    operand_batching_dims: tuple[int, ...] = ()
    scatter_indices_batching_dims: tuple[int, ...] = ()


def _pieces(name: str, x: Array, indices: Array, numbers: Any, sizes: Shape) -> tuple[Pieces, list[int]]:
    """The slices as pieces, and for each axis of the pieces the axis of the result or updates that it is."""
    within, collapsed, mapped, batched, partners = map(tuple, numbers)
    grid, dropped = indices.shape[:-1], collapsed + batched
    valid = (
        indices.shape[-1:] == (len(mapped),)
        and len(sizes) == x.ndim == len(within) + len(dropped)
        and len(batched) == len(partners)
        and all(_are_axes(axes, x.ndim) for axes in (dropped, mapped + batched))
        and _are_axes(partners, len(grid))
        and _are_axes(within, len(grid) + len(within))
        and list(within) == sorted(within)
        and all(x.shape[axis] == grid[partner] for axis, partner in zip(batched, partners))
        and all(sizes[axis] == 1 for axis in collapsed)
        and all(size <= limit for size, limit in zip(sizes, x.shape))
    )
    if not valid:
        given = f"the operand {x.aval}, the indices {indices.aval} and slices of shape {sizes}"
        raise TypeError(located(f"{name}: {numbers} does not fit {given}."))
    starts = {axis: as_index(name, i, x.shape[axis], wrap=False) for axis, i in zip(mapped, unstack(indices, -1))}
    starts |= {axis: own_positions(grid, partner) for axis, partner in zip(batched, partners)}
    axes = tuple([a for a in range(x.ndim) if a in starts or a in dropped or sizes[a] < x.shape[a] or not mapped])
    origin = shapes.broadcast_to(as_index(name, 0, 1), () if mapped else grid)
    indexing = Indexing(axes, tuple([None if axis in dropped else sizes[axis] for axis in axes]))
    others = [axis for axis in range(len(grid) + len(within)) if axis not in within]
    return Pieces(indexing, [starts.get(axis, origin) for axis in axes]), [*others, *within]


def _are_axes(axes: Sequence[int], ndim: int) -> bool:
    return len(set(axes) & set(range(ndim))) == len(axes)


@fused_when_hot
def gather(
    operand: ArrayLike,
    start_indices: ArrayLike,
    dimension_numbers: GatherDimensionNumbers,
    slice_sizes: Sequence[int],
    *,
    unique_indices: bool = False,
    indices_are_sorted: bool = False,
    mode: Mode = None,
    fill_value: Any = None,
) -> Array:
    """A slice of shape `slice_sizes` at each vector of coordinates. By default they are clipped to their bounds."""
    x, indices = as_operand("gather", operand), as_operand("gather", start_indices)
    pieces, places = _pieces("gather", x, indices, dimension_numbers, as_shape("gather", slice_sizes))
    return shapes.transpose(pieces.read(x, mode or "promise_in_bounds", fill_value), np.argsort(places).tolist())


def _windows(name: str, x: Array, indices: ArrayLike, numbers: Any, updates: Shape) -> tuple[Pieces, list[int]]:
    within, inserted, _, batched, _ = numbers
    lengths = iter([size for axis, size in enumerate(updates) if axis in within])
    sizes = tuple([1 if axis in (*inserted, *batched) else next(lengths, -1) for axis in range(x.ndim)])
    pieces, places = _pieces(name, x, as_operand(name, indices), numbers, sizes)
    if len(places) != len(updates):
        raise TypeError(located(f"{name} needs updates with {len(places)} axes, got the shape {updates}."))
    return pieces, places


def _scatter(name: str, combiner: str | None, doc: str, negate: bool = False) -> signatures.Scatter:
    @fused("dimension_numbers", "indices_are_sorted", "unique_indices", "mode")
    def function(
        operand: ArrayLike,
        scatter_indices: ArrayLike,
        updates: ArrayLike,
        dimension_numbers: ScatterDimensionNumbers,
        *,
        indices_are_sorted: bool = False,
        unique_indices: bool = False,
        mode: Mode = None,
    ) -> Array:
        x, values = as_operand(name, operand), as_operand(name, updates)
        if x.dtype != values.dtype:
            raise TypeError(located(f"{name} needs updates of the dtype of {x.aval}, got {values.aval}."))
        if not x.size:  # No window is inside it.
            return x
        pieces, places = _windows(name, x, scatter_indices, dimension_numbers, values.shape)
        values = shapes.transpose(ops.neg(values) if negate else values, places)
        return pieces.write(x, values, combiner, mode, unique_indices)

    return named(function, name, f"{doc} By default, a window that is not wholly inside is skipped.")


scatter = _scatter("scatter", None, "The operand with windows replaced by updates; where they overlap the last wins.")
scatter_add = _scatter("scatter_add", "add", "The operand with updates added to windows.")
scatter_sub = _scatter("scatter_sub", "add", "The operand with updates subtracted from windows.", negate=True)
scatter_mul = _scatter("scatter_mul", "mul", "The operand with windows multiplied by updates.")
scatter_min = _scatter("scatter_min", "min", "The operand with windows lowered to updates that are less.")
scatter_max = _scatter("scatter_max", "max", "The operand with windows raised to updates that are greater.")


def scatter_apply(
    operand: ArrayLike,
    scatter_indices: ArrayLike,
    func: Callable[[Array], Array],
    dimension_numbers: ScatterDimensionNumbers,
    *,
    update_shape: Sequence[int] = (),
    indices_are_sorted: bool = False,
    unique_indices: bool = False,
    mode: Mode = None,
) -> Array:
    """The operand with an elementwise function applied to each window that updates of `update_shape` would cover."""
    x = as_operand("scatter_apply", operand)
    pieces, _ = _windows("scatter_apply", x, scatter_indices, dimension_numbers, tuple(update_shape))
    return pieces.apply(x, func, mode, unique_indices)


def index_take(src: ArrayLike, idxs: Sequence[ArrayLike], axes: Sequence[int]) -> Array:
    """The elements at positions given by one vector for each of `axes`, along a new first axis. Positions wrap."""
    x = as_operand("index_take", src)
    over = as_axes("index_take", axes, x.ndim)
    if len(idxs) != len(over) or not all(x.shape[a] for a in over):
        raise TypeError(located(f"index_take needs a vector for each of the axes {over} of {x.aval}, and none empty."))
    indices = [as_index("index_take", as_operand("index_take", i) % x.shape[a], x.shape[a]) for i, a in zip(idxs, over)]
    return Pieces(Indexing(over, (None,) * len(over)), indices).read(x)
