"""Lets a value be written straight into a result that only rearranges it, as a grid of tiles does a loop's rows."""

from __future__ import annotations

import collections
import math
from collections.abc import Sequence
from dataclasses import replace

from gradix._base.records import dataclass
from gradix._compiler.index import Index, Point, row_major_strides, unflatten, weighted_sum
from gradix._compiler.sources import Memory, Part
from gradix._control.scan import Scan
from gradix._ir.program import Atom, Equation, Program
from gradix._ir.prune import prune
from gradix._primitives.shape import Reshape, Transpose
from gradix.backend.kernel import Buffer


@dataclass(eq=False)
class Tiles(Memory):
    """Stacked rows that lie on a grid with these sizes and steps. Their own first stride is zero."""

    grid: Sequence[int] = ()
    steps: Sequence[int] = ()

    def _start(self, row: Index) -> Index:
        return weighted_sum(unflatten(row, self.grid), self.steps)

    def locate(self, point: Point) -> tuple[Buffer, Index]:
        return self.buffer, super().locate(point)[1] + self._start(point[0])

    def row(self, index: Index) -> Memory:
        first = super().row(index)
        return replace(first, offset=first.offset + self._start(index))


def with_rows_as_results(program: Program, results: Sequence[Memory]) -> tuple[Program, list[Memory]]:
    """The program that gives such rows in place of their rearrangement, and where each of its results goes."""
    producers: dict[Atom, Equation] = {var: equation for equation in program.equations for var in equation.outputs}
    uses = collections.Counter([*program.outputs, *[x for equation in program.equations for x in equation.inputs]])
    outputs, places = list(program.outputs), list(results)
    for position, atom in enumerate(program.outputs):
        views = []
        while uses[atom] == 1 and atom in producers and isinstance(producers[atom].primitive, (Reshape, Transpose)):
            views.append(producers[atom])
            atom = views[-1].inputs[0]
        is_moved = views and uses[atom] == 1 and _is_stack_of_rows(atom, producers.get(atom))
        if is_moved and (place := _place(atom, views, results[position])):
            outputs[position], places[position] = atom, place
        elif views and _merges_axes(views[0]) and uses[atom := views[0].inputs[0]] == 1 and atom in producers:
            outputs[position], places[position] = atom, _reshaped(results[position], atom)
    if outputs == list(program.outputs):
        return program, places
    return prune(Program(program.inputs, program.equations, outputs, program.debug_info))[0], places


def _is_stack_of_rows(atom: Atom, producer: Equation | None) -> bool:
    if producer is None or not isinstance(producer.primitive, Scan):
        return False
    return atom in producer.outputs[producer.primitive.carry_count :] and atom.aval.shape[0] > 1 and atom.aval.size > 0


def _merges_axes(view: Equation) -> bool:
    """Loops over the result would then have to divide each position to find it in the operand."""
    before, after = (sum(size > 1 for size in atom.aval.shape) for atom in (*view.inputs, *view.outputs))
    return isinstance(view.primitive, Reshape) and after < before


def _reshaped(result: Memory, atom: Atom) -> Memory:
    part = Part(atom.aval)
    return replace(result, part=part, strides=part.strides())


def _place(rows: Atom, views: Sequence[Equation], result: Memory) -> Memory | None:
    """Undoes the views, last first, on the size and stride of each axis."""
    transposes = [view for view in views if isinstance(view.primitive, Transpose)]
    if not transposes:
        return _reshaped(result, rows)
    if len(transposes) > 1:
        return None
    moved = transposes[0].outputs[0].aval.shape
    by_origin = sorted(zip(transposes[0].primitive.permutation, moved, row_major_strides(moved), strict=True))
    axes = [(size, stride) for _, size, stride in by_origin if size > 1]
    strides = [0] * rows.aval.ndim
    for axis in range(rows.aval.ndim - 1, 0, -1):
        if rows.aval.shape[axis] > 1:
            size, strides[axis] = axes.pop()
            if size != rows.aval.shape[axis]:
                return None
    grid, steps = zip(*axes, strict=True)
    assert math.prod(grid) == rows.aval.shape[0]
    is_row_scattered = any(n > 1 for n in rows.aval.shape[1:]) and 1 not in strides
    if is_row_scattered:
        return None
    return Tiles(result.writer, Part(rows.aval), result.buffer, tuple(strides), grid=grid, steps=steps)
