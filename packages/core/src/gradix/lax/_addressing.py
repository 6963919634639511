"""Index arrays in the form that primitives take, and what becomes of indices that are out of bounds."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from gradix._base import dtypes
from gradix._base.dtypes import DType
from gradix._base.source import located
from gradix._ir.types import ArrayType
from gradix._primitives import elementwise as ops
from gradix._primitives import shape as shapes
from gradix._primitives.indexing import Gather, Indexing, Scatter
from gradix._primitives.reduction import Reduce
from gradix._tracing.array import Array, from_numpy, scalar
from gradix.lax._arguments import cast, combiner_for, host_value


class GatherScatterMode(enum.Enum):
    """What happens at an index that is out of bounds.

    CLIP moves it to the nearest valid one. With FILL_OR_DROP a read gives a fill value and a write is skipped.
    With PROMISE_IN_BOUNDS a read is clipped and a write is skipped.
    """

    CLIP = enum.auto()
    FILL_OR_DROP = enum.auto()
    PROMISE_IN_BOUNDS = enum.auto()

    @classmethod
    def from_any(cls, mode: str | GatherScatterMode | None) -> GatherScatterMode:
        """The mode with this name; None stands for "fill"."""
        found = mode if isinstance(mode, cls) else _MODES.get(mode)
        if found is None:
            raise ValueError(located(f'`mode` must be "clip", "fill", "drop" or "promise_in_bounds", got {mode!r}.'))
        return found


_MODES: dict[Any, GatherScatterMode] = {
    "clip": GatherScatterMode.CLIP,
    "promise_in_bounds": GatherScatterMode.PROMISE_IN_BOUNDS,
    **dict.fromkeys((None, "fill", "drop"), GatherScatterMode.FILL_OR_DROP),
}
Mode = str | GatherScatterMode | None


def index_dtype(size: int) -> DType:
    """The narrowest dtype in which primitives can index an axis of this size."""
    return dtypes.INT32 if size < 2**31 else dtypes.INT64


def as_index(name: str, index: Any, size: int, wrap: bool = True) -> Array:
    """Integers of any dtype as positions along an axis of this size. With `wrap`, negative ones count from the end."""
    dtype = index_dtype(size)
    far = max(size, 2**30)  # Up to here an index out of bounds keeps its value, for `checkify` to report.
    if type(index) is int:
        return scalar(max(-far, min(index + size if wrap and index < 0 else index, far)), dtype)
    values = host_value(index)
    given = index.dtype if values is None or isinstance(index, Array) else values.dtype
    if given not in dtypes.INTEGER:
        raise TypeError(located(f"{name} needs integer indices, got dtype {given}. Convert with `.astype(int)`."))
    if values is not None:
        if not values.ndim:
            return as_index(name, int(values), size, wrap)
        if values.size and (values.min() < 0 or values.max() > size):
            signed = np.minimum(values, far, dtype=np.uint64) if given in dtypes.UNSIGNED else values
            values = signed.astype(np.int64)
            values = np.clip(np.where(values < 0, values + size, values) if wrap else values, -far, far)
        return from_numpy(values, dtype)
    if given in dtypes.UNSIGNED:
        limited = ops.minimum(index, size) if dtypes.highest(given) > dtypes.highest(dtype) else index
        return ops.convert(limited, dtype)
    if given.itemsize < dtype.itemsize:
        index = ops.convert(index, dtype)
    return ops.select(ops.lt(index, 0), ops.add(index, size), index) if wrap else index


def default_fill(dtype: DType) -> Any:
    """What a read out of bounds gives: the value least likely to pass for data."""
    if dtype in dtypes.INEXACT:
        return np.nan
    return dtypes.lowest(dtype) if dtype in dtypes.SIGNED else dtypes.highest(dtypes.storage(dtype))


class Pieces(NamedTuple):
    """Some pieces of an array, to be read or written."""

    indexing: Indexing
    indices: Sequence[Array]

    def _known_inside(self, x: Array) -> bool:
        pairs = zip(map(host_value, self.indices), self.indexing.limits(x.shape))
        return all(i is not None and (not i.size or (i.min() >= 0 and i.max() <= limit)) for i, limit in pairs)

    def read(self, x: Array, mode: Mode = "promise_in_bounds", fill_value: Any = None) -> Array:
        mode = GatherScatterMode.from_any(mode)
        gather = Gather(self.indexing, clips=mode is GatherScatterMode.CLIP)
        if mode is not GatherScatterMode.FILL_OR_DROP or self._known_inside(x):
            return gather(x, *self.indices)
        if fill_value is None:
            fill: Array = scalar(default_fill(x.dtype), x.dtype, x.weak_type)
        else:
            fill = cast("`fill_value`", fill_value, x.dtype, x.weak_type)
        if fill.ndim:
            raise ValueError(located(f"`fill_value` must be a scalar, got {fill.aval}."))
        if min(self.indexing.limits(x.shape)) < 0:
            return shapes.broadcast_to(fill, self.indexing.pieces_shape(x.shape, self.indices))
        return ops.select(self.indexing.in_bounds(x.shape, self.indices), gather(x, *self.indices), fill)

    def write(self, x: Array, values: Array, combiner: str | None, mode: Mode = None, unique: bool = False) -> Array:
        combiner = combiner and combiner_for(combiner, x.dtype)
        clip = GatherScatterMode.from_any(mode) is GatherScatterMode.CLIP and not self._known_inside(x)
        indices = self.indexing.clamped(x.shape, self.indices) if clip else self.indices
        single = all(index.size == 1 for index in indices)
        return Scatter(self.indexing, combiner, single or (unique and not clip))(x, values, *indices)

    def apply(self, x: Array, function: Any, mode: Mode = None, unique: bool = False) -> Array:
        """Applies an elementwise function once for every piece that covers an element."""
        ones = shapes.full(ArrayType(self.indexing.pieces_shape(x.shape, self.indices), dtypes.INT32), 1)
        counts = self.write(shapes.zeros(ArrayType(x.shape, dtypes.INT32)), ones, "add", mode, unique)

        def step(state: tuple[Array, Array]) -> tuple[Array, Array]:
            values, left = state
            applied = cast("apply", function(values), x.dtype, x.weak_type)
            return ops.select(ops.gt(left, 0), applied, values), ops.sub(left, 1)

        if not x.size or all(index.size == 1 for index in self.indices):
            return step((x, counts))[0]
        from gradix.lax import while_loop

        unfinished = Reduce("or", tuple(range(x.ndim)))
        return while_loop(lambda state: unfinished(ops.gt(state[1], 0)), step, (x, counts))[0]


def along_axis(indices: Array, axis: int) -> Pieces:
    """One element for each index: at that position along `axis`, and at the index's own along the other axes."""
    later = range(axis + 1, indices.ndim)
    positions = [own_positions(indices.shape, a) for a in later]
    return Pieces(Indexing((axis, *later), (None,) * (len(later) + 1), batch=axis), [indices, *positions])


def own_positions(shape: tuple[int, ...], axis: int) -> Array:
    """The positions along one axis, in a shape that broadcasts against `shape`."""
    sizes = tuple([size if a == axis else 1 for a, size in enumerate(shape)])
    return shapes.Iota(sizes, index_dtype(shape[axis]), axis)()
