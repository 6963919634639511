"""How one array is cut into blocks, and put together again."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from gradix._base import dtypes
from gradix._base.pytree import tree_flatten
from gradix._base.source import located
from gradix._ir.debug_info import DebugInfo
from gradix._ir.evaluate import evaluate_program
from gradix._ir.prune import drop_inputs, prune
from gradix._ir.types import ArrayType, Shape
from gradix._pallas.checks import check_range
from gradix._pallas.language import Position, at_position
from gradix._pallas.specs import Blocked, BlockSpec, Element, Squeezed
from gradix._primitives import elementwise as ops
from gradix._primitives import shape as shapes
from gradix._primitives.indexing import Indexing, Scatter
from gradix._state.ref import Ref
from gradix._tracing.array import Array, from_numpy, scalar
from gradix._tracing.cells import loaded
from gradix._tracing.primitive import BatchAxis
from gradix._tracing.staging import replay, stage_call
from gradix._transforms.batching import batch_program
from gradix.lax._addressing import default_fill, index_dtype
from gradix.lax._arguments import static_int
from gradix.numpy._subscripts import Slice

POSITION = ArrayType((), dtypes.INT32)


class Dimension(NamedTuple):
    """One axis of an array. The block with index `i` starts at `i * unit`, once the axis has its `padding`."""

    size: int
    unit: int
    padding: tuple[int, int]
    is_squeezed: bool = False

    @classmethod
    def of(cls, entry: Any, length: int, what: str) -> Dimension:
        if entry is None or isinstance(entry, Squeezed):
            return cls(1, 1, (0, 0), is_squeezed=True)
        size = static_int(entry.block_size if isinstance(entry, (Blocked, Element)) else entry, "a block's size")
        if size < min(length, 1):
            raise ValueError(located(f"The block of {what} has a size of {size}, but sizes must be positive."))
        low, high = entry.padding if isinstance(entry, Element) else (0, 0)
        ragged = -(low + length + high) % max(size, 1)
        return cls(size, 1 if isinstance(entry, Element) else size, (low, high + ragged))


class Blocks:
    """The blocks of an array of type `aval`, under a `BlockSpec` whose index map is traced once."""

    def __init__(self, spec: Any, aval: ArrayType, what: str, grid: Sequence[Any], prefetched: Any = ()) -> None:
        spec = BlockSpec() if spec is None else spec
        if not isinstance(spec, BlockSpec):
            raise TypeError(located(f"The specification of {what} must be a BlockSpec, but it is {spec!r}."))
        entries = aval.shape if spec.block_shape is None else tuple(spec.block_shape)
        if len(entries) != aval.ndim:
            problem = f"The block shape {entries} of {what} must have as many dimensions as the array, {aval}"
            raise ValueError(located(f"{problem}."))
        self.aval, self.what, self.grid = aval, what, grid
        self.dimensions = [Dimension.of(entry, length, what) for entry, length in zip(entries, aval.shape)]
        self.padded_shape = tuple([length + sum(d.padding) for length, d in zip(aval.shape, self.dimensions)])
        self.block = ArrayType(tuple([d.size for d in self.dimensions if not d.is_squeezed]), aval.dtype)
        self._trace_index_map(spec.index_map or (lambda *_: (0,) * aval.ndim), prefetched)

    def _trace_index_map(self, index_map: Any, prefetched: Any) -> None:
        def indices(*ids: Array) -> Any:
            with at_position(Position(ids, self.grid, False)):
                return index_map(*ids, *prefetched)

        info = DebugInfo.of("pallas_call", index_map, tree_flatten(((0,) * len(self.grid), {}))[1])
        staged = stage_call(indices, [POSITION] * len(self.grid), info, stateful=True)
        found = staged.program.out_avals
        if len(found) != self.aval.ndim or any(x.ndim or x.dtype not in dtypes.INTEGER for x in found):
            problem = f"must return an integer scalar for each axis of {self.aval}, but it returned {found}"
            raise ValueError(located(f"The index map of {self.what} {problem}."))
        if staged.updates:
            raise ValueError(located(f"The index map of {self.what} must not write to a reference."))
        self._index_map, self._captured = staged.program, staged.captured

    def padded(self, x: Array, poisoned: bool) -> Array:
        """The array with whole blocks at its edges."""
        widths = [(*d.padding, 0) for d in self.dimensions]
        return x if self.padded_shape == x.shape else shapes.pad(x, widths, blank(x.dtype, poisoned))

    def unpadded(self, x: Array) -> Array:
        starts = [d.padding[0] for d in self.dimensions]
        return shapes.take_ranges(x, [range(start, start + n) for start, n in zip(starts, self.aval.shape)])

    def starts(self, ids: Sequence[Array]) -> list[Array]:
        """Where the block of a step begins along each axis."""
        indices = replay(self._index_map, [*loaded(self._captured), *ids])
        pairs = zip(indices, self.dimensions, self.padded_shape)
        return [ops.mul(ops.convert(index, index_dtype(length)), d.unit) for index, d, length in pairs]

    def check_bounds(self, starts: Sequence[Array]) -> None:
        for axis, (start, d, length) in enumerate(zip(starts, self.dimensions, self.padded_shape)):
            if d.size:
                check_range(start, start + (d.size - 1), length, f"Axis {axis} of the block of {self.what}")

    def slab(self, array: Ref, starts: Sequence[Array], cut: Collection[int]) -> Array:
        """The part of the array that is one block long on the axes `cut`, and whole on the others."""
        sizes = [d.size for d in self.dimensions]
        return array[tuple([Slice(starts[a], n) if a in cut else slice(None) for a, n in enumerate(sizes)])]

    def view(self, slab: Ref, starts: Sequence[Array], cut: Collection[int] = ()) -> Ref:
        """The kernel's block, within a slab."""

        def entry(axis: int, d: Dimension) -> Any:
            if axis in cut or d.size == slab.shape[axis]:
                return 0 if d.is_squeezed else slice(None)
            return starts[axis] if d.is_squeezed else Slice(starts[axis], d.size)

        return slab.at[tuple(itertools.starmap(entry, enumerate(self.dimensions)))]

    @functools.cached_property
    def known_indices(self) -> dict[int, np.ndarray]:
        """The block's index at every step, for each axis that is tiled by indices that depend on the step alone."""
        count, steps, tables = len(self._captured), math.prod(self.grid), {}
        ids = list(np.indices(self.grid, dtypes.INT32).reshape(len(self.grid), steps))
        for axis, d in enumerate(self.dimensions):
            program, reads = prune(self._index_map, [a == axis for a in range(self.aval.ndim)])
            if d.unit == d.size > 0 and not any(reads[:count]) and not program.effects:
                program = drop_inputs(program, [False] * count + [True] * len(ids))
                batched, _ = batch_program(program, BatchAxis(steps), [True] * len(ids), [True])
                tables[axis] = evaluate_program(batched, ids)[0].astype(np.int64).reshape(self.grid)
        return tables

    def assembled(self, initial: Array, slabs: Array, indices: dict[int, np.ndarray]) -> Array:
        """The array with the stacked `slabs` in it. They have distinct `indices` along the axes that are cut."""
        counts = {axis: self.padded_shape[axis] // self.dimensions[axis].size for axis in indices}
        is_inside = all(((table >= 0) & (table < counts[axis])).all() for axis, table in indices.items())
        if is_inside and math.prod(counts.values()) == len(slabs):
            places = np.ravel_multi_index(list(indices.values()), list(counts.values())) if counts else np.zeros(1)
            is_sorted = (np.diff(places) > 0).all()
            return _tiled(slabs if is_sorted else slabs[np.argsort(places)], counts, self.padded_shape)
        sizes = tuple([self.dimensions[axis].size for axis in indices])
        starts = [from_numpy(table.clip(-1, counts[a]) * n) for (a, table), n in zip(indices.items(), sizes)]
        return Scatter(Indexing(tuple(indices), sizes), unique=True)(initial, slabs, *starts)


def _tiled(slabs: Array, counts: dict[int, int], shape: Shape) -> Array:
    """The array that slabs cover in row-major order, with so many along each axis that is cut."""
    grid = shapes.reshape(slabs, (*[counts.get(axis, 1) for axis in range(len(shape))], *slabs.shape[1:]))
    order = [half * len(shape) + axis for axis in range(len(shape)) for half in (0, 1)]
    return shapes.reshape(shapes.transpose(grid, order), shape)


def blank(dtype: dtypes.DType, poisoned: bool) -> Array:
    """What memory holds where nothing was written: on the interpreter, a value that is unlikely to pass for data."""
    return scalar(default_fill(dtype) if poisoned and dtype in dtypes.NUMBER else 0, dtype)
