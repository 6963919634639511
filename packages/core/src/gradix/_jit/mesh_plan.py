"""Which mesh a program runs on, and how its arguments and results are laid out there."""

from __future__ import annotations

import collections
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

from gradix._base.config import config
from gradix._base.source import located
from gradix._ir.program import Atom, Equation, Literal, Program, nested_equations
from gradix._ir.types import ArrayType
from gradix._jit.declared_shardings import Argument, requested_outputs
from gradix._jit.reproducers.catching import Task, diagnosing
from gradix._jit.sharded_arrays import committed_sharding, is_first_device, stacking_of
from gradix._sharding.collectives import AxisIndex, OverNamedAxis, OwnPart
from gradix._sharding.flatten import split_constants
from gradix._sharding.fused_sums import with_fused_sums
from gradix._sharding.lowering import for_process
from gradix._sharding.manual import ShardMap
from gradix._sharding.mesh import BaseMesh, Mesh
from gradix._sharding.partition import partitioned
from gradix._sharding.reshard import Reshard
from gradix._sharding.shardings import Layout, Sharding, from_layout, translated
from gradix._tracing.array import ConcreteArray
from gradix._tracing.staging import stage_closed
from gradix.backend.placed import Placed

Given: TypeAlias = tuple[Sharding | None, ...]  # For each argument, the sharding that it is committed to.


def given_shardings(program: Program, arguments: Sequence[Any]) -> Given | None:
    """None if neither the program nor its arguments have to do with a mesh."""
    stand_ins = (committed_sharding(x) for x in arguments if type(x) is not ConcreteArray)
    is_sharded = any(map(stacking_of, arguments)) or any(s and not is_first_device(s) for s in stand_ins)
    return tuple(map(committed_sharding, arguments)) if is_sharded or meshes_in(program) else None


class Meshes(NamedTuple):
    mapped: BaseMesh | None  # Of the first `shard_map`.
    every: tuple[BaseMesh, ...]

    def __bool__(self) -> bool:
        return bool(self.every)


def meshes_in(program: Program) -> Meshes:
    def search() -> Meshes:
        mapped, every = [], []
        for equation in program.equations:
            primitive = equation.primitive
            own = [primitive.region.mesh] if isinstance(primitive, ShardMap) else []
            inner = list(map(meshes_in, primitive.programs))
            mapped += own + [meshes.mapped for meshes in inner if meshes.mapped]
            every += own + [mesh for meshes in inner for mesh in meshes.every] + [*_constant_meshes(equation.inputs)]
            if isinstance(primitive, Reshard):
                every.append(primitive.sharding.mesh)
        return Meshes(next(iter(mapped), None), tuple(dict.fromkeys([*every, *_constant_meshes(program.outputs)])))

    return program.derived("meshes", search)


def _constant_meshes(atoms: Sequence[Atom]) -> Iterator[Mesh]:
    for atom in atoms:
        value: Any = atom.value if type(atom) is Literal else None
        if type(value) is Placed and value.is_sharded:
            yield value.stacking.sharding.mesh


def _common_mesh(program: Program, given: Given) -> Mesh:
    """That of a `shard_map`, or else the one with the most axes, in terms of which the others' shardings are put."""
    found = meshes_in(program)
    named = [*[sharding.mesh for sharding in given if sharding], *found.every]
    concrete = [mesh for mesh in named if isinstance(mesh, Mesh)] or [config.mesh]
    if not isinstance(concrete[0], Mesh):
        raise ValueError(
            located(f"A program over {named[0]} needs devices. Pass it sharded arrays, or use `set_mesh`.")
        )
    for mesh in named:
        if mesh.size != concrete[0].size or getattr(mesh, "flat_devices", None) not in (None, concrete[0].flat_devices):
            both = " and ".join(str([*map(str, getattr(m, "flat_devices", [m]))]) for m in (concrete[0], mesh))
            fix = "Put all arrays on one mesh with `gradix.device_put`."
            raise ValueError(located(f"Received incompatible devices for jitted computation: {both}. {fix}"))
    axes = (found.mapped or max(named, key=lambda mesh: len(mesh.axis_names))).shape_tuple
    arguments = named[: len(named) - len(found.every)]
    fitting = (m for m in (*arguments, config.mesh, *found.every) if m and m.shape_tuple == axes and not m.manual_axes)
    model = next(fitting, found.mapped or named[0])
    return Mesh(concrete[0].devices.reshape(model.axis_sizes), model.axis_names, model.axis_types)


class MeshPlan:
    """A program as one `ShardMap`. A result that its mesh cannot lay out as `requested` is moved after the call."""

    def __init__(self, program: Program, given: Given, name: str) -> None:
        self.program, self.given, self.name, self.mesh = program, given, name, _common_mesh(program, given)
        declared = {eq.inputs[0]: eq.primitive.sharding for eq in program.equations if type(eq.primitive) is Argument}
        self.expected = [self._agreed(var.aval, own, declared.get(var)) for var, own in zip(program.inputs, given)]
        layouts = [
            translated(s, self.mesh, x.ndim) if s else None
            for s, x in zip(self.expected, program.in_avals, strict=True)
        ]
        known = [(position, layout) for position, layout in enumerate(layouts) if layout is not None]
        self._task = Task(program, "partition", mesh=self.mesh, layouts=known)
        with diagnosing(self._task, self.mesh.backend, name):
            self.mapped = partitioned(program, self.mesh, layouts)
        self.constants = [ConcreteArray(x.aval, x) for x in split_constants(program)]  # The last operands of `mapped`.
        self.operand_types = [*program.in_avals, *[x.aval for x in self.constants]]
        shardings = [*self.expected, *map(committed_sharding, self.constants)]
        self.inputs = list(map(self._spelled, self.mapped.inputs, shardings))
        self.requested = [self._on_devices(sharding) for sharding in requested_outputs(program)]
        self.outputs = list(map(self._output, self.mapped.outputs, self.requested, program.out_avals))

    @property
    def input_shardings(self) -> list[Sharding]:
        return [expected or used for expected, used in zip(self.expected, self.inputs)]

    @property
    def output_shardings(self) -> list[Sharding]:
        return [requested or made for requested, made in zip(self.requested, self.outputs)]

    def _on_devices(self, sharding: Any) -> Sharding | None:
        if sharding is None or isinstance(sharding.mesh, Mesh):
            return sharding
        mesh = sharding.mesh
        return sharding.update(mesh=Mesh(self.mesh.devices.reshape(mesh.axis_sizes), mesh.axis_names, mesh.axis_types))

    def _agreed(self, aval: ArrayType, own: Sharding | None, declared: Sharding | None) -> Sharding | None:
        own, declared = self._on_devices(own), self._on_devices(declared)
        if own and declared and not own.is_equivalent_to(declared, aval.ndim):
            problem = f"Sharding passed to jit does not match the sharding on the respective arg, {aval}"
            fix = "Move it with `gradix.device_put`, or leave it out of `in_shardings`."
            raise ValueError(located(f"{problem}: it has {own}, and `in_shardings` has {declared}. {fix}"))
        return own or declared

    def _spelled(self, layout: Layout, *candidates: Sharding | None) -> Sharding:
        fitting = (s for s in candidates if s and len(s.spec) <= len(layout))
        same = (s for s in fitting if translated(s, self.mesh, len(layout)) == layout)
        return next(same, None) or from_layout(self.mesh, layout)

    def _output(self, layout: Layout, requested: Sharding | None, aval: ArrayType) -> Sharding:
        if aval.mesh and not requested:
            return self._spelled(layout, self._on_devices(from_layout(aval.mesh, _on(aval.mesh, self.mesh, layout))))
        arguments = [] if self.mesh.explicit_axes else [s for s in self.expected if s and s.mesh == self.mesh]
        return self._spelled(layout, requested, *arguments)

    def stacked(self) -> Program:
        with diagnosing(self._task, self.mesh.backend, self.name):
            return over_stacks(self.mapped)

    def listing(self) -> Program:
        return stage_closed(self.mapped, [aval.plain for aval in self.operand_types])

    def communication(self) -> str:
        """A line for each kind of collective: how many the program has, and the bytes of one device's operands."""
        totals: dict[tuple[str, Any], list[int]] = collections.defaultdict(list)
        for equation in filter(_communicates, nested_equations(self.mapped.program)):
            size = sum([atom.aval.nbytes for atom in equation.inputs])
            totals[equation.primitive.name, equation.primitive.axis_name].append(size)
        lines = [f"{name} over {axis!r}: {len(n)} with {sum(n)} bytes" for (name, axis), n in totals.items()]
        return "\n".join([f"on {self.mesh}", *lines])


def over_stacks(mapped: ShardMap) -> Program:
    """A partitioned program as one for all of this process's devices, on the stacks of their shards."""
    assert isinstance(mapped.region.mesh, Mesh)
    return with_fused_sums(for_process(mapped.region.mesh, mapped.program, mapped.inputs, mapped.outputs))


def _on(other: BaseMesh, mesh: BaseMesh, layout: Layout) -> Layout:
    return translated(from_layout(mesh, layout), other, len(layout)) or ((),) * len(layout)


def _communicates(equation: Equation) -> bool:
    return isinstance(equation.primitive, OverNamedAxis) and not isinstance(equation.primitive, (AxisIndex, OwnPart))


def planned(program: Program, given: Given, name: str) -> MeshPlan:
    """Remembered for as long as the program lives."""
    return program.derived(("plan", given, config.mesh), lambda: MeshPlan(program, given, name))
