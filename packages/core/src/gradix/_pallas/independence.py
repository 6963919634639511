"""Finds the axes of a grid whose steps can run in parallel and still give what running in order would."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from gradix._base import dtypes
from gradix._compiler.simplify import simplify
from gradix._control.programs import fixed_point
from gradix._ir.program import Program
from gradix._ir.prune import prune
from gradix._jit.placement import default_backend
from gradix._pallas.blocks import Blocks
from gradix._tracing.array import Array, scalar
from gradix._tracing.staging import replay, stage_closed


def fixed_indices(blocks: Blocks, parallel: Sequence[int]) -> dict[int, np.ndarray]:
    """For each axis of the array along which a task stays in one block, that block's index for every task.

    The tasks are numbered in row-major order over the axes `parallel`, as those are listed.
    """
    first = tuple([slice(None) if axis in parallel else slice(1) for axis in range(len(blocks.grid))])
    fixed = {axis: table[first] for axis, table in blocks.known_indices.items() if (table == table[first]).all()}
    return {axis: np.moveaxis(table, parallel, range(len(parallel))).ravel() for axis, table in fixed.items()}


def in_memory_order(blocks: Blocks, parallel: Sequence[int]) -> list[int]:
    """The axes in the order that makes tasks go through an array from its start to its end, if any does."""

    def moves(axis: int) -> list[bool]:
        return [bool(np.diff(table, axis=axis).any()) for table in blocks.known_indices.values()]

    return sorted(parallel, key=moves, reverse=True)


def disjoint_axes(grid: Sequence[int], written: Sequence[Blocks], candidates: Collection[int]) -> list[int]:
    """Those of the candidates along which tasks write to different blocks of every array."""
    parallel = sorted(candidates)
    while parallel:
        sizes = [grid[axis] for axis in parallel]
        positions = np.indices(sizes).reshape(len(sizes), math.prod(sizes))
        tables = [list(fixed_indices(blocks, parallel).values()) for blocks in written]
        kept = [axis for axis, own in zip(parallel, positions) if all(_determine(table, own) for table in tables)]
        if kept == parallel:
            break
        parallel = kept
    return parallel


def _determine(keys: Sequence[np.ndarray], values: np.ndarray) -> bool:
    """Whether tasks with equal keys have equal values."""
    order = np.lexsort([values, *keys])
    same_keys = np.all([np.diff(key[order]) == 0 for key in keys], axis=0)
    return not (same_keys & (np.diff(values[order]) != 0)).any()


class Step(NamedTuple):
    """A kernel as a program from (*operands, *scratch, *position) to the new contents of the inputs at `written`."""

    program: Program
    written: Sequence[int]
    scratch: range
    rank: int

    def forgetful_axes(self, limit: int) -> range:
        """The most leading axes, up to `limit`, such that scratch is dead whenever all the later ones restart."""
        if not self.scratch:
            return range(limit)
        general = self._restarting(self.rank)
        results = [position not in self.scratch for position in self.written]
        live = fixed_point(results, lambda flags: [prune(general, flags)[1][position] for position in self.written])
        for count in range(limit, 0, -1):
            reads = prune(general if count == self.rank else self._restarting(count), live)[1]
            if not any(reads[position] for position in self.scratch if position in self.written):
                return range(count)
        return range(0)

    def _restarting(self, count: int) -> Program:
        """The step at position zero along all but `count` axes, without the branches that it then cannot take."""
        known = [scalar(0, dtypes.INT32)] * (self.rank - count)

        def step(*inputs: Array) -> list[Array]:
            return replay(self.program, [*inputs[: len(inputs) - len(known)], *known])

        return simplify(stage_closed(step, self.program.in_avals), default_backend().machine)
