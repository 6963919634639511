"""From a program over whole arrays to one `ShardMap`, whose program has the collectives that the layouts call for."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from gradix._base.config import config
from gradix._control.cond import Cond
from gradix._control.loop import Loop
from gradix._control.programs import avals_of
from gradix._ir.program import Atom, Equation, Literal, Program
from gradix._ir.prune import prune
from gradix._sharding.custom import CustomPartitioned, Inspect, running_users_code
from gradix._sharding.flatten import Constraint, Enter, Leave, flattened, split_constants
from gradix._sharding.halos import with_halos
from gradix._sharding.manual import Region, ShardMap
from gradix._sharding.mesh import Axes, BaseMesh
from gradix._sharding.moves import moved
from gradix._sharding.propagation import Propagation, steps_link
from gradix._sharding.reshard import Reshard, explicitly
from gradix._sharding.rules import Part, compute, splits
from gradix._sharding.shardings import Layout, from_layout, local_shape, nested, replicated, translated
from gradix._sharding.types import sharding_in
from gradix._tracing.array import Array, ConcreteArray
from gradix._tracing.staging import for_each_equation, replay, stage_closed


def partitioned(program: Program, mesh: BaseMesh, inputs: Sequence[Layout | None]) -> ShardMap:
    """An input without a layout is replicated, and each device reads whichever part of it suits.

    The result takes the program's `split_constants` after its inputs, so that no process needs the whole of one.
    """
    constants = split_constants(program)
    inputs = [*inputs, *[translated(x.stacking.sharding, mesh, x.aval.ndim) for x in constants]]

    def as_typed(results: list[Array]) -> list[Array]:
        """Along explicit axes, a result is split as its type says."""
        typed = [explicitly(sharding_in(aval, mesh)) for aval in program.out_avals]
        return [Reshard(s)(x) if s.mesh.explicit_axes else x for x, s in zip(results, typed, strict=True)]

    with config.override("mesh", mesh):
        flat = flattened(program, mesh, as_typed, constants)
        wanted = Propagation(flat, mesh, inputs)
        if (framed := with_halos(flat, wanted.split_dimensions())) is not flat:
            flat, wanted = framed, Propagation(framed, mesh, inputs)
        given = [layout or replicated(aval.ndim) for layout, aval in zip(inputs, flat.in_avals, strict=True)]
        outputs = [wanted[atom] for atom in flat.outputs]
        local = prune(_for_one_device(flat, wanted, given, outputs))[0]
    local.debug_info = program.debug_info
    return ShardMap(local, Region(mesh, mesh.axis_names, is_checked=False), tuple(given), tuple(outputs))


def _for_one_device(
    program: Program, wanted: Propagation, inputs: Sequence[Layout], outputs: Sequence[Layout]
) -> Program:
    def run(*parts: Array) -> list[Array]:
        values = _Values(wanted, program, parts, inputs)
        for_each_equation(program, values.add)
        return values.read(program.outputs, outputs)

    pairs = zip(program.in_avals, inputs, strict=True)
    return stage_closed(run, [x.with_shape(local_shape(wanted.mesh, layout, x.shape)) for x, layout in pairs])


class _Values:
    """One device's part of each variable of a program, in each layout that it has been needed in."""

    def __init__(
        self, wanted: Propagation, program: Program, parts: Sequence[Array], layouts: Sequence[Layout]
    ) -> None:
        self.wanted, self.mesh, self.parameters = wanted, wanted.mesh, set(program.inputs)
        self.versions: dict[Atom, dict[Layout, Array]] = {}
        self._write(program.inputs, layouts, parts)

    def _write(self, atoms: Sequence[Atom], layouts: Sequence[Layout], parts: Sequence[Array]) -> None:
        self.versions.update({atom: {layout: x} for atom, layout, x in zip(atoms, layouts, parts, strict=True)})

    def read(self, atoms: Sequence[Atom], layouts: Sequence[Layout]) -> list[Array]:
        return [self._version(atom, layout) for atom, layout in zip(atoms, layouts, strict=True)]

    def _version(self, atom: Atom, layout: Layout) -> Array:
        if type(atom) is Literal:
            return moved(ConcreteArray(atom.aval, atom.value), self.mesh, replicated(atom.aval.ndim), layout)
        versions = self.versions[atom]
        if layout in versions:
            return versions[layout]
        source, x = next(iter(versions.items()))
        x = moved(x, self.mesh, source, layout)
        if atom not in self.parameters:  # A gathered weight is not kept from the forward pass to the backward one.
            versions[layout] = x
        return x

    def _layouts(self, atoms: Sequence[Atom]) -> list[Layout]:
        return [self.wanted[atom] for atom in atoms]

    def add(self, equation: Equation) -> None:
        primitive, inputs, outputs = equation.primitive, equation.inputs, equation.outputs
        match primitive:
            case Constraint():
                layouts = self._layouts(outputs)
                results = self.read(inputs, layouts)
            case Enter(layout=manual):
                layouts = self._layouts(outputs)
                results = self.read(inputs, [nested(manual, layouts[0])])
            case Leave(layout=manual):
                layouts = [nested(manual, self.wanted[inputs[0]])]
                results = self.read(inputs, self._layouts(inputs))
            case Inspect():
                with running_users_code():
                    primitive.report(from_layout(self.mesh, self.wanted[inputs[0]]))
                layouts, results = [], []
            case Loop():
                layouts, results = self._loop(primitive, equation)
            case Cond():
                layouts, results = self._cond(primitive, equation)
            case CustomPartitioned():
                layouts, results = self._custom(primitive, equation)
            case _:
                layouts, results = self._plain(primitive, equation)
        self._write(outputs, layouts, results)

    def _plain(self, primitive: Any, equation: Equation) -> tuple[list[Layout], list[Array]]:
        mesh, count = self.mesh, len(equation.inputs)
        link = splits(primitive, avals_of(equation.inputs), avals_of(equation.outputs))
        chosen = link.choose(mesh, self._layouts([*equation.inputs, *equation.outputs]))
        layouts, partial = link.layouts(chosen), link.partial_axes(chosen)
        shape = local_shape(mesh, layouts[count], link.shapes[count]) if equation.outputs else ()
        result = compute(primitive, Part(mesh, layouts, partial, shape), *self.read(equation.inputs, layouts[:count]))
        if not partial:
            return layouts[count:], result if primitive.multiple_results else [result]
        (target,), combiner = self._layouts(equation.outputs), getattr(primitive, "combiner", "add")
        return [target], [moved(result, mesh, layouts[count], target, partial, combiner)]

    def _loop(self, loop: Loop, equation: Equation) -> tuple[list[Layout], list[Array]]:
        steps: Axes = ()
        if link := steps_link(equation):
            steps = link.choose(self.mesh, self._layouts([*equation.inputs, *equation.outputs])).get(0, ())
            loop = replace(equation.primitive, length=equation.primitive.length // self.mesh.count(steps))
        wanted = self.wanted.without(steps)
        consts, carries, xs = loop.groups(inputs := [wanted[var] for var in loop.body.inputs])
        ys = [wanted[atom] for atom in loop.body.outputs[len(carries) :]]
        tests = [_for_one_device(test, wanted, inputs, [()]) for test in loop.programs[:-1]]
        local = loop.with_programs([*tests, _for_one_device(loop.body, wanted, inputs, carries + ys)])
        operands = self.read(equation.inputs, [*consts, *carries, *[(steps, *row) for row in xs]])
        return [*carries, *[(steps, *row) for row in ys]], local(*operands)

    def _cond(self, cond: Cond, equation: Equation) -> tuple[list[Layout], list[Array]]:
        inputs, outputs = self._layouts(equation.inputs), self._layouts(equation.outputs)
        branches = [_for_one_device(branch, self.wanted, inputs[1:], outputs) for branch in cond.branches]
        return outputs, cond.with_programs(branches)(*self.read(equation.inputs, inputs))

    def _custom(self, custom: CustomPartitioned, equation: Equation) -> tuple[list[Layout], list[Array]]:
        layouts, count = self._layouts([*equation.inputs, *equation.outputs]), len(equation.inputs)
        if custom.rule is not None:  # The callback is offered no split of a factor that needs replication.
            pairs = zip([*custom.rule.operands, *custom.rule.results], layouts, strict=True)
            layouts = [tuple([() if label is None else axes for label, axes in zip(*pair)]) for pair in pairs]
        with running_users_code():
            program, inputs, outputs = custom.partitioner.partition(self.mesh, layouts[:count], layouts[count:])
        return outputs, replay(flattened(program, self.mesh, list), self.read(equation.inputs, inputs))
