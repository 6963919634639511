"""Sharding propagation: a layout for every variable of a flattened program, from those that are given.

Layouts only ever grow, and spread forwards and backwards along links. Links that need no communication, such as those
between elementwise arrays of one shape, are followed to their end before any product or broadcast has its say.
"""

from __future__ import annotations

import collections
import copy
import heapq
from collections.abc import Callable, Hashable, Sequence
from functools import partial

from gradix._control.cond import Cond
from gradix._control.loop import Loop
from gradix._control.programs import avals_of
from gradix._control.scan import Scan
from gradix._ir.program import Atom, Equation, Literal, Program, nested_equations
from gradix._primitives import shape
from gradix._primitives.elementwise import Elementwise
from gradix._sharding.custom import CustomPartitioned, running_users_code
from gradix._sharding.flatten import Boundary, Constraint, Enter
from gradix._sharding.halos import Roll, SplitDimensions
from gradix._sharding.mesh import Axes, BaseMesh
from gradix._sharding.rules import Link, extended, suggestions
from gradix._sharding.shardings import Layout, axes_in, nested, replicated, restricted

_PASS_THROUGH = (Elementwise, shape.Transpose, shape.Reshape, Constraint, Roll)
_FIRST, _LATER = range(2)


def steps_link(equation: Equation) -> Link | None:
    """The leading dimensions of the xs and the ys of a scan, if the devices can divide its steps among them."""
    scan = equation.primitive
    if not isinstance(scan, Scan) or scan.carry_count or scan.effects - {"check"} or _has_manual_part(scan.body):
        return None
    shapes = [x.aval.shape for x in (*equation.inputs, *equation.outputs)]
    labels = [tuple([None if k < scan.const_count or a else 0 for a in range(len(x))]) for k, x in enumerate(shapes)]
    return Link(labels, shapes, len(equation.inputs))


def _has_manual_part(program: Program) -> bool:
    return any(isinstance(equation.primitive, (Boundary, CustomPartitioned)) for equation in nested_equations(program))


class Propagation:
    """`propagation[atom]` is the layout in which the program would best have that value."""

    def __init__(self, program: Program, mesh: BaseMesh, inputs: Sequence[Layout | None]) -> None:
        self.mesh = mesh
        self._layouts: dict[Atom, Layout] = {}
        self._usable: set[Hashable] | None = None
        self._open: dict[Atom, Sequence[bool]] = {}
        self._visits: list[Callable[[], None]] = []
        self._watchers: dict[Atom, list[tuple[int, int]]] = collections.defaultdict(list)
        self._queue: list[tuple[int, int]] = []
        for var, layout in zip(program.inputs, inputs, strict=True):
            if layout is not None:
                self._fix(var, layout, [False] * len(layout))
        self._add_program(program)
        self._queued = set(self._queue)
        heapq.heapify(self._queue)
        while self._queue:
            self._queued.remove(entry := heapq.heappop(self._queue))
            self._visits[entry[1]]()

    def __getitem__(self, atom: Atom) -> Layout:
        layout = self._layouts.get(atom) or replicated(atom.aval.ndim)
        return layout if self._usable is None else restricted(layout, self._usable)

    def split_dimensions(self) -> SplitDimensions:
        return {(atom.aval.shape, k) for atom, layout in self._layouts.items() for k, axes in enumerate(layout) if axes}

    def without(self, axes: Axes) -> Propagation:
        """The same findings, for a part of the program in which these axes are taken."""
        view = copy.copy(self)
        view._usable = set(self.mesh.axis_names if self._usable is None else self._usable) - set(axes)
        return view

    def _grown(self, atom: Atom, offered: Layout) -> Layout:
        layout = list(self[atom])
        for dimension, is_open in enumerate(self._open.get(atom) or [True] * len(layout)):
            if is_open:
                size = atom.aval.shape[dimension]
                layout[dimension] = extended(self.mesh, layout[dimension], offered[dimension], axes_in(layout), size)
        return tuple(layout)

    def _fix(self, atom: Atom, layout: Layout, is_open: Sequence[bool]) -> None:
        self._layouts[atom] = self._grown(atom, layout)
        self._open[atom] = is_open

    def _offer(self, atom: Atom, offered: Layout) -> None:
        if any(offered) and type(atom) is not Literal and (layout := self._grown(atom, offered)) != self[atom]:
            self._layouts[atom] = layout
            for entry in self._watchers[atom]:
                if entry not in self._queued:
                    self._queued.add(entry)
                    heapq.heappush(self._queue, entry)

    def _watch(self, atoms: Sequence[Atom], priority: int, visit: Callable[[], None]) -> None:
        entry = priority, len(self._visits)
        self._visits.append(visit)
        self._queue.append(entry)
        for atom in atoms:
            self._watchers[atom].append(entry)

    def _link(self, atoms: Sequence[Atom], link: Link, priority: int) -> None:
        def visit() -> None:
            layouts = [self[atom] for atom in atoms]
            if any(map(any, layouts)):
                for atom, layout in zip(atoms, link.layouts(link.choose(self.mesh, layouts))):
                    self._offer(atom, layout)

        self._watch(atoms, priority, visit)

    def _tie(self, *atoms: Atom) -> None:
        """Links the trailing dimensions of values that are handed over, of which the last has the fewest."""
        rank, shapes = atoms[-1].aval.ndim, [atom.aval.shape for atom in atoms]
        labels = [(*[None] * (len(sizes) - rank), *range(rank)) for sizes in shapes]
        self._link(atoms, Link(labels, shapes, len(atoms) - 1), _FIRST)

    def _add_program(self, program: Program) -> None:
        for equation in program.equations:
            self._add(equation)

    def _add(self, equation: Equation) -> None:
        primitive, atoms = equation.primitive, [*equation.inputs, *equation.outputs]
        if isinstance(primitive, Loop):
            self._add_loop(primitive, equation)
        elif isinstance(primitive, Cond):
            self._add_cond(primitive, equation)
        elif isinstance(primitive, Boundary):
            whole, part = atoms if type(primitive) is Enter else reversed(atoms)
            self._watch(atoms, _FIRST, partial(self._cross, primitive, whole, part))
        elif isinstance(primitive, CustomPartitioned) and primitive.rule is None:
            self._watch(atoms, _LATER, partial(self._ask, primitive, equation))
        else:
            self._add_plain(equation, atoms)

    def _add_plain(self, equation: Equation, atoms: Sequence[Atom]) -> None:
        primitive = equation.primitive
        if isinstance(primitive, Constraint):
            self._fix(equation.outputs[0], primitive.layout, primitive.open)
        link = suggestions(primitive, avals_of(equation.inputs), avals_of(equation.outputs))
        if isinstance(primitive, _PASS_THROUGH):
            whole = [k for k, atom in enumerate(atoms) if atom.aval.size == atoms[-1].aval.size]
            narrowed = Link([link.labels[k] for k in whole], [link.shapes[k] for k in whole], len(whole) - 1)
            self._link([atoms[k] for k in whole], narrowed, _FIRST)
        self._link(atoms, link, _LATER)

    def _add_loop(self, loop: Loop, equation: Equation) -> None:
        if steps := steps_link(equation):
            self._link([*equation.inputs, *equation.outputs], steps, _FIRST)
        for operand, *inputs in zip(equation.inputs, *[program.inputs for program in loop.programs]):
            self._tie(operand, *inputs)
        carries = loop.groups(loop.body.inputs)[1]
        for k, (result, output) in enumerate(zip(equation.outputs, loop.body.outputs, strict=True)):
            self._tie(result, output, *carries[k : k + 1])
        for program in loop.programs:
            self._add_program(program)

    def _add_cond(self, cond: Cond, equation: Equation) -> None:
        for atoms in zip(*[branch.inputs for branch in cond.branches], equation.inputs[1:]):
            self._tie(*atoms)
        for atoms in zip(*[branch.outputs for branch in cond.branches], equation.outputs):
            self._tie(*atoms)
        for branch in cond.branches:
            self._add_program(branch)

    def _cross(self, boundary: Boundary, whole: Atom, part: Atom) -> None:
        self._offer(whole, nested(boundary.layout, self[part]))
        self._offer(part, restricted(self[whole], set(self.mesh.axis_names) - set(boundary.region.axes)))

    def _ask(self, custom: CustomPartitioned, equation: Equation) -> None:
        known = [[self[atom] for atom in atoms] for atoms in (equation.inputs, equation.outputs)]
        with running_users_code():
            layouts = custom.partitioner.result_layouts(self.mesh, *known)
        for var, layout in zip(equation.outputs, layouts, strict=True):
            self._offer(var, layout)
