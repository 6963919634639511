"""Runs a kernel over its grid: a map over the parallel axes, whose every task loops over the others."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

from gradix import lax
from gradix._base import dtypes
from gradix._control.callback import calls_back
from gradix._pallas.blocks import Blocks
from gradix._pallas.independence import Step, disjoint_axes, fixed_indices, in_memory_order
from gradix._pallas.scratch import Temporary
from gradix._primitives import shape as shapes
from gradix._state.ref import Ref
from gradix._tracing.array import Array, scalar
from gradix._tracing.cells import call_discharged
from gradix._tracing.staging import replay


@dataclass
class Sweep:
    """Each task owns a *slab* of every array that is written: the blocks that its steps could visit."""

    step: Step
    grid: Sequence[Any]
    blocks: Sequence[Blocks]  # For each operand of the step.
    temporaries: Sequence[Temporary]
    promised: Collection[int]  # The axes along which the kernel says that scratch carries nothing.
    checked: bool

    def __post_init__(self) -> None:
        self.written = [position for position in self.step.written if position < len(self.blocks)]
        is_known = all(type(size) is int and size > 0 for size in self.grid)
        self.parallel = self._parallel_axes() if is_known and not calls_back(self.step.program) else []
        if self.written:
            self.parallel = in_memory_order(self.blocks[self.written[0]], self.parallel)
        self.cuts = {k: fixed_indices(self.blocks[k], self.parallel) if is_known else {} for k in self.written}

    def _parallel_axes(self) -> list[int]:
        written = [self.blocks[position] for position in self.written]
        disjoint = disjoint_axes(self.grid, written, [axis for axis, size in enumerate(self.grid) if size > 1])
        doubtful = [axis for axis in disjoint if axis not in self.promised]
        if not doubtful:
            return disjoint
        safe = {*self.promised, *self.step.forgetful_axes(doubtful[-1] + 1)}
        return disjoint_axes(self.grid, written, safe.intersection(disjoint))

    def run(self, *operands: Array) -> list[Array]:
        """The last contents of the operands that are `written`."""
        padded = [blocks.padded(x, self.checked) for blocks, x in zip(self.blocks, operands, strict=True)]
        arrays, count = list(map(Ref.holding, padded)), math.prod([self.grid[axis] for axis in self.parallel])
        if self.parallel:
            stacks = lax.map(lambda number: self._task(arrays, number), shapes.Iota((count,), dtypes.INT32)())
        else:
            stacks = [shapes.pad_rank(slab, slab.ndim + 1) for slab in self._task(arrays, scalar(0, dtypes.INT32))]
        return [
            self.blocks[k].unpadded(self.blocks[k].assembled(padded[k], slabs, self.cuts[k]))
            for k, slabs in zip(self.written, stacks, strict=True)
        ]

    def _task(self, arrays: Sequence[Ref], number: Array) -> list[Array]:
        first, slabs = self._first_position(number), list(arrays)
        for k, cut in self.cuts.items():
            slabs[k] = Ref.holding(self.blocks[k].slab(arrays[k], self.blocks[k].starts(first), cut))
        scratch = [temporary.allocate() for temporary in self.temporaries]
        self._loops(first, 0, lambda ids: self._visit(slabs, [cell for own in scratch for cell in own], ids))
        for temporary, cells in zip(self.temporaries, scratch, strict=True):
            temporary.release(cells)
        return [slabs[k].load() for k in self.written]

    def _first_position(self, number: Array) -> list[Array]:
        ids: list[Array] = [scalar(0, dtypes.INT32)] * len(self.grid)
        for axis in self.parallel[:0:-1]:
            ids[axis], number = lax.rem(number, self.grid[axis]), lax.div(number, self.grid[axis])
        if self.parallel:
            ids[self.parallel[0]] = number
        return ids

    def _loops(self, ids: list[Array], axis: int, visit: Callable[[list[Array]], None]) -> None:
        if axis == len(self.grid):
            return visit(ids)
        size = self.grid[axis]
        if axis in self.parallel or (type(size) is int and size == 1):
            return self._loops(ids, axis + 1, visit)

        def step(i: Array, _: None) -> None:
            self._loops([*ids[:axis], i, *ids[axis + 1 :]], axis + 1, visit)

        return lax.fori_loop(scalar(0, dtypes.INT32), size, step, None)

    def _visit(self, slabs: Sequence[Ref], scratch: Sequence[Any], ids: Sequence[Array]) -> None:
        views = []
        for k, (blocks, slab) in enumerate(zip(self.blocks, slabs, strict=True)):
            starts = blocks.starts(ids)
            if self.checked:
                blocks.check_bounds(starts)
            views.append(blocks.view(slab, starts, self.cuts.get(k, ())))
        call_discharged(lambda *xs: replay(self.step.program, xs), [*views, *scratch, *ids], self.step.written)
