"""Works out which elements a NumPy index picks, as slices if it is static and otherwise as pieces."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from gradix._base import dtypes
from gradix._base.errors import BroadcastError, NonConcreteBooleanIndexError
from gradix._base.records import dataclass
from gradix._base.source import located
from gradix._ir.types import Shape
from gradix._primitives import elementwise as ops
from gradix._primitives import shape as shapes
from gradix._primitives.indexing import Indexing
from gradix._tracing.array import Array, is_array_like
from gradix._tracing.core import Tracer
from gradix.lax._addressing import Pieces, as_index, index_dtype
from gradix.lax._arguments import host_value, static_int
from gradix.numpy._conversion import asarray


@dataclass(frozen=True, eq=False)
class Slice:
    """An index for `size` elements, `stride` apart, from a `start` that may be traced."""

    start: Any
    size: int
    stride: int = 1

    @property
    def step(self) -> int:
        return self.stride

    def __len__(self) -> int:
        return self.size


RUNS = (range, Slice)  # The entries that keep their axis.


class Subscripts(NamedTuple):
    """An index, with its ellipsis and masks spelt out."""

    entries: list[Any]  # For each axis of the array: a run, an integer in bounds, or an index array.
    index_shape: Shape  # What the index arrays broadcast to.
    position: int  # How many ranges come before the index arrays' axes in the result.
    shape: Shape  # Of the result.


def _entry(item: Any) -> Any:
    """One item of an index as None, Ellipsis, a slice, an integer, a NumPy mask or an array of integers."""
    if item is None or item is Ellipsis or type(item) in (slice, int, Slice):
        return item
    if isinstance(item, Sequence) and not isinstance(item, str):
        item = asarray(item, None if len(item) else int)
    if not is_array_like(item):
        if hasattr(item, "__index__"):
            return item.__index__()
        raise TypeError(located(f"An index is made of integers, slices, None, ... and arrays, but got {item!r}."))
    if isinstance(item, (int, np.integer)) and not isinstance(item, bool):
        return int(item)
    item = item if isinstance(item, np.ndarray) else asarray(item)
    if item.dtype != dtypes.BOOL:
        return item
    if isinstance(item, Tracer):
        fix = "Use `gradix.numpy.where(mask, x, y)`, which keeps the shape."
        raise NonConcreteBooleanIndexError(located(f"A boolean index must be known, but {item.origin()}.\n{fix}"))
    return host_value(item)


def _is_mask(entry: Any) -> bool:
    return isinstance(entry, np.ndarray) and entry.dtype == dtypes.BOOL


def _range(item: slice, size: int) -> range:
    try:
        return range(size)[item]
    except TypeError:
        if not any(isinstance(bound, Tracer) for bound in (item.start, item.stop, item.step)):
            raise TypeError(located(f"The bounds of a slice must be integers or None, got {item}.")) from None
    fix = "For a window of known size at a computed position, use `lax.dynamic_slice` or `lax.dynamic_update_slice`."
    raise IndexError(located(f"The bounds of a slice must be known, got {item}.\n{fix}"))


def _run(item: Slice, size: int) -> range | Slice:
    """A range, unless the start is traced."""
    count, step = static_int(item.size, "the size of a slice"), static_int(item.stride, "the stride of a slice")
    if count < 0 or step < 1:
        raise ValueError(located(f"A slice needs a size that is not negative and a positive stride, got {item}."))
    is_traced = isinstance(item.start, Tracer)
    start = 0 if is_traced else static_int(item.start, "the start of a slice")
    if count and not 0 <= start < size - (count - 1) * step:
        raise IndexError(located(f"{item} is out of bounds for an axis of size {size}."))
    if not is_traced:
        return range(start, start + count * step, step)
    if item.start.ndim:
        raise TypeError(located(f"The start of a slice must be a scalar, got {item.start.aval}."))
    return Slice(as_index("A slice", item.start, size, wrap=False), count, step)


def _spelt_out(items: list[Any], shape: Shape) -> list[Any]:
    """The items with a slice for each axis that they leave out. The ellipsis stays, since it separates arrays."""
    used = sum([item.ndim if _is_mask(item) else item is not None and item is not Ellipsis for item in items])
    ellipses = [i for i, item in enumerate(items) if item is Ellipsis]
    if used > len(shape):
        raise IndexError(located(f"Too many indices: an array of shape {shape} was indexed along {used} axes."))
    if len(ellipses) > 1:
        raise IndexError(located("An index can hold only one ellipsis."))
    at = ellipses[0] if ellipses else len(items)
    return [*items[:at], *[slice(None)] * (len(shape) - used), *items[at:]]


def parse(index: Any, shape: Shape, strict: bool = True, wrap: bool = True) -> Subscripts:
    """With `strict`, an integer out of range raises. With `wrap`, negative positions count from the end."""
    if isinstance(index, list):
        fix = "Use `x[array(seq)]` to pick along one axis, or `x[tuple(seq)]` for one item on each."
        raise TypeError(located(f"A list is ambiguous as an index. {fix}"))
    items = _spelt_out([_entry(item) for item in (index if isinstance(index, tuple) else (index,))], shape)
    entries: list[Any] = []
    sizes: list[int] = []  # Of the result's axes that come from slices and None.
    index_shapes: list[Shape] = []
    picks: list[tuple[int, int, int]] = []  # For each array or integer: its place among items, sizes and ranges.
    for place, item in enumerate(items):
        axis = len(entries)
        if item is None:
            sizes.append(1)
        elif type(item) in (slice, Slice):
            entries.append(_range(item, shape[axis]) if type(item) is slice else _run(item, shape[axis]))
            sizes.append(len(entries[-1]))
        elif item is not Ellipsis:
            picks.append((place, len(sizes), sum(type(entry) in RUNS for entry in entries)))
            found, index_shape = _picked(item, shape, axis, strict, wrap)
            entries += found
            index_shapes.append(index_shape)
    try:
        common = shapes.broadcast_shapes("Indexing", *index_shapes)
    except BroadcastError as error:
        raise ValueError(*error.args) from None
    adjacent = picks and picks[-1][0] - picks[0][0] == len(picks) - 1
    _, at, position = picks[0] if adjacent else (0, 0, 0)
    return Subscripts(entries, common, position, (*sizes[:at], *common, *sizes[at:]))


def _picked(item: Any, shape: Shape, axis: int, strict: bool, wrap: bool) -> tuple[list[Any], Shape]:
    """The entries for an integer, a mask or an index array, and the shape that they add to the result."""
    if _is_mask(item):
        if item.shape != shape[axis : axis + item.ndim]:
            raise IndexError(located(f"A boolean index of shape {item.shape} does not match {shape} from axis {axis}."))
        found = np.nonzero(item) if item.ndim else ()
        return [as_index("Indexing", i, n) for i, n in zip(found, item.shape)], (int(np.count_nonzero(item)),)
    size = shape[axis]
    if type(item) is int:
        if -size * wrap <= item < size:
            return [item % size], ()
        if strict:
            fix = "To clip or skip it, give `.at[...]` a `mode`."
            raise IndexError(located(f"index {item} is out of bounds for axis {axis} with size {size}. {fix}"))
    entry = as_index("Indexing", item, size, wrap)
    return [entry], entry.shape


def static_key(index: Any) -> tuple[Any, ...] | None:
    """A hashable form of an index made only of Python integers, slices of them, None and an ellipsis."""
    key = []
    for item in index if type(index) is tuple else (index,):
        if type(item) is slice:
            item = item.start, item.stop, item.step
            for bound in item:
                if bound is not None and type(bound) is not int:
                    return None
        elif type(item) is not int and item is not None and item is not Ellipsis:
            return None
        key.append(item)
    return tuple(key)


def slicing(subscripts: Subscripts, shape: Shape) -> list[Any] | None:
    """The primitives that read these subscripts in turn, if they hold no index arrays."""
    if 0 in subscripts.index_shape or any(isinstance(entry, (Array, Slice)) for entry in subscripts.entries):
        return None
    ranges = tuple([range(entry, entry + 1) if type(entry) is int else entry for entry in subscripts.entries])
    steps: list[Any] = [] if ranges == tuple(map(range, shape)) else [shapes.Slice(ranges)]
    return steps if tuple(map(len, ranges)) == subscripts.shape else [*steps, shapes.Reshape(subscripts.shape)]


@functools.lru_cache(4096)
def static_slicing(key: tuple[Any, ...], shape: Shape) -> Any:
    return slicing(parse(tuple([slice(*item) if type(item) is tuple else item for item in key]), shape), shape)


class Selection(NamedTuple):
    """Subscripts as pieces of the array."""

    pieces: Pieces
    pieces_shape: Shape
    order: list[int]  # Transposes the pieces to the order of the result.
    shape: Shape  # Of the result, which may have further axes of size 1.

    def from_pieces(self, pieces: Array) -> Array:
        return shapes.reshape(shapes.transpose(pieces, self.order), self.shape)

    def to_pieces(self, values: Array) -> Array:
        if not values.ndim:
            return shapes.broadcast_to(values, self.pieces_shape)
        ordered = shapes.reshape(
            shapes.broadcast_to(values, self.shape), tuple([self.pieces_shape[a] for a in self.order])
        )
        return shapes.transpose(ordered, np.argsort(self.order).tolist())


def _start(run: Any, dtype: dtypes.DType) -> Any:
    return run.start if type(run) is range else ops.convert(run.start, dtype)


def select(subscripts: Subscripts, shape: Shape, windows: bool = True) -> Selection:
    """A run becomes a window; if it is strided, or without `windows`, an index array along an axis of its own."""

    def is_listed(entry: Any) -> bool:
        return type(entry) in RUNS and (not windows or (entry.step != 1 and len(entry) > 1))

    entries, common = subscripts.entries, subscripts.index_shape
    strided = [len(entry) for entry in entries if is_listed(entry)]
    rank = len(common) + len(strided)
    strided_axes, window_axes = itertools.count(len(common)), itertools.count(rank)
    order, window_sizes = [], []
    indexed: dict[int, tuple[Array, int | None]] = {}  # For each axis, its index and any window.
    for axis, (entry, size) in enumerate(zip(entries, shape)):
        if is_listed(entry):
            order.append(next(strided_axes))
            steps = shapes.Iota((len(entry),) + (1,) * (rank - 1 - order[-1]), index_dtype(size))()
            indexed[axis] = ops.add(ops.mul(steps, entry.step), _start(entry, steps.dtype)), None
        elif type(entry) in RUNS:
            order.append(next(window_axes))
            window_sizes.append(len(entry))
            if len(entry) != size:
                indexed[axis] = as_index("Indexing", entry.start, size, wrap=False), len(entry)
        elif type(entry) is int:
            indexed[axis] = as_index("Indexing", entry, size), None
        else:
            indexed[axis] = shapes.reshape(entry, entry.shape + (1,) * len(strided)) if entry.ndim else entry, None
    indices = [index for index, _ in indexed.values()]
    if indices and max(index.ndim for index in indices) < rank:  # A scalar mask adds an axis but no array.
        indices[0] = shapes.pad_rank(indices[0], rank)
    order[subscripts.position : subscripts.position] = range(len(common))
    indexing = Indexing(tuple(indexed), tuple([window for _, window in indexed.values()]))
    return Selection(Pieces(indexing, indices), (*common, *strided, *window_sizes), order, subscripts.shape)
