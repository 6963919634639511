"""The first step of partitioning: a program without calls, in which every variable stands in one place only.

A `shard_map` is inlined too, between an `Enter` for each operand and a `Leave` for each result.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from gradix._base.records import dataclass
from gradix._control.callback import Callback, HostFunction
from gradix._control.cond import Cond
from gradix._control.programs import avals_of, cut, share_captured
from gradix._control.scan import Scan
from gradix._control.while_loop import While
from gradix._ir.program import Literal, Program, nested_equations
from gradix._ir.prune import prune
from gradix._ir.types import ArrayType
from gradix._sharding.collectives import AxisIndex, Vary
from gradix._sharding.custom import CustomPartitioned
from gradix._sharding.manual import Region, ShardMap
from gradix._sharding.mesh import Axes, BaseMesh
from gradix._sharding.reshard import Reshard
from gradix._sharding.shardings import (
    Layout,
    PartitionSpec,
    Sharding,
    local_shape,
    replicated,
    restricted,
    translated,
    whole_shape,
)
from gradix._tracing.array import Array, ConcreteArray
from gradix._tracing.core import Trace, running_under
from gradix._tracing.primitive import AxisRule, Primitive
from gradix._tracing.staging import replay, stage, stage_closed
from gradix.backend.placed import Placed


@dataclass(frozen=True)
class Constraint(Primitive):
    """An identity whose result has a layout, except that it may be split further in the `open` dimensions."""

    layout: Layout
    open: tuple[bool, ...]

    def infer(self, x: ArrayType) -> ArrayType:
        return x

    def axes(self, x: ArrayType) -> AxisRule:
        return AxisRule.aligned(x.ndim)


@dataclass(frozen=True)
class Boundary(Primitive):
    region: Region
    layout: Layout


class Enter(Boundary):
    def infer(self, x: ArrayType) -> ArrayType:
        return x.with_shape(local_shape(self.region.mesh, self.layout, x.shape))


class Leave(Boundary):
    def infer(self, x: ArrayType) -> ArrayType:
        return x.with_shape(whole_shape(self.region.mesh, self.layout, x.shape))


def split_constants(program: Program) -> list[Placed]:
    """The arrays that a program closes over, at any depth, of which a device holds only a part."""
    atoms = [*program.outputs]
    for equation in nested_equations(program):
        atoms += [*equation.inputs, *[atom for inner in equation.primitive.programs for atom in inner.outputs]]
    values: list[Any] = [atom.value for atom in atoms if type(atom) is Literal]
    placed = dict.fromkeys([x for x in values if type(x) is Placed and x.is_sharded])
    return [x for x in placed if not x.stacking.sharding.is_fully_replicated]


def flattened(
    program: Program, mesh: BaseMesh, finish: Callable[[list[Array]], list[Array]], hoisted: Sequence[Placed] = ()
) -> Program:
    """With plain types, and layouts on this mesh. `finish` is applied to the results.

    The `hoisted` constants become its last inputs.
    """

    def run(*inputs: Array) -> list[Array]:
        arguments, constants = cut(inputs, len(program.inputs))
        with _Flattening(mesh, (), dict(zip(hoisted, constants))) as trace:
            return trace.constants(finish(replay(prune(program)[0], arguments)))

    return prune(stage_closed(run, [aval.plain for aval in (*program.in_avals, *avals_of(hoisted))]))[0]


class _Flattening(Trace):
    __slots__ = ("hoisted", "manual", "mesh")

    def __init__(self, mesh: BaseMesh, manual: Axes, hoisted: Mapping[Placed, Array]) -> None:
        super().__init__()
        self.mesh, self.manual, self.hoisted = mesh, manual, hoisted

    def constants(self, values: Sequence[Any]) -> list[Array]:
        with running_under(self.parent):
            return [self._constant(x) if type(x) is ConcreteArray else x for x in values]

    def _constant(self, x: ConcreteArray) -> Array:
        """Every device has the whole of a constant that is not hoisted. Its sharding only says how to work on it."""
        if type(x.buffer) is not Placed or not x.buffer.is_sharded:
            return ConcreteArray(x.aval.plain, x.buffer)
        if x.buffer in self.hoisted:
            return self.hoisted[x.buffer]
        whole = ConcreteArray(x.aval.plain, x.buffer.fetch())
        return self._constrained(whole, x.buffer.stacking.sharding, is_hint=True)

    def _constrained(self, x: Array, sharding: Sharding, is_hint: bool = False) -> Array:
        layout = translated(sharding, self.mesh, x.ndim)
        if layout is None:
            return x
        entries = [*sharding.spec, *[None] * x.ndim][: x.ndim]
        is_open = tuple([is_hint or entry is PartitionSpec.UNCONSTRAINED for entry in entries])
        return Constraint(restricted(layout, set(self.mesh.axis_names) - set(self.manual)), is_open)(x)

    def _with_flat_programs(self, primitive: Primitive, operands: Sequence[Array]) -> list[Array]:
        """A loop or a branch takes the hoisted constants that it reads as operands. No other primitive can."""
        hoisted = self.hoisted if isinstance(primitive, (Scan, While, Cond)) else {}

        def staged(program: Program) -> tuple[Program, list[Array]]:
            def run(*inputs: Array) -> list[Array]:
                with _Flattening(self.mesh, self.manual, hoisted) as trace:
                    return trace.constants(replay(program, inputs))

            return stage(run, [aval.plain for aval in program.in_avals])

        programs, captured = share_captured(list(map(staged, primitive.programs)))
        primitive = primitive.with_programs(programs)
        if isinstance(primitive, Cond):
            return primitive(operands[0], *captured, *operands[1:])
        if isinstance(primitive, (Scan, While)):
            primitive = replace(primitive, const_count=len(captured) + primitive.const_count)
        return primitive(*captured, *operands)

    def process(self, primitive: Primitive, operands: Sequence[Any]) -> Any:
        is_foreign = isinstance(primitive, ShardMap) and primitive.region.mesh.shape_tuple != self.mesh.shape_tuple
        if (is_foreign or _is_composite(primitive)) and (result := primitive.decompose(*operands)) is not None:
            return result
        operands = self.constants(operands)
        with running_under(self.parent):
            if isinstance(primitive, Reshard):
                return self._constrained(operands[0], primitive.sharding)
            if isinstance(primitive, ShardMap):
                return self._inlined(primitive, operands)
            if isinstance(primitive, Callback) and self.manual:
                return _on_each_device(primitive, self.manual, operands)
            return self._with_flat_programs(primitive, operands) if primitive.programs else primitive(*operands)

    def _inlined(self, mapped: ShardMap, operands: Sequence[Array]) -> list[Array]:
        region = mapped.region
        parts = [Enter(region, layout)(x) for layout, x in zip(mapped.inputs, operands, strict=True)]
        hoisted = {constant: Enter(region, replicated(x.ndim))(x) for constant, x in self.hoisted.items()}
        with _Flattening(self.mesh, (*self.manual, *region.axes), hoisted) as trace:
            results = trace.constants(replay(mapped.program, parts))
        return [Leave(region, layout)(x) for layout, x in zip(mapped.outputs, results, strict=True)]


def _is_composite(primitive: Primitive) -> bool:
    """Whether it may have a decomposition that can be split in more ways than it can itself."""
    if isinstance(primitive, (Scan, While, Cond, ShardMap, CustomPartitioned, Boundary)):
        return False
    return isinstance(primitive, Vary) or type(primitive).axes is Primitive.axes or bool(primitive.programs)


def _on_each_device(callback: Callback, axes: Axes, operands: Sequence[Array]) -> list[Array]:
    """With its position as an operand, each device makes its own call, even if the others are the same for all."""
    host, count, positions = callback.host, len(operands), [AxisIndex(name)() for name in axes]
    types = [x.aval for x in (*operands, *positions)]
    ignoring = HostFunction(lambda values, results: host.function(values[:count], results), types, host.result_types)
    return replace(callback, host=ignoring, vmap_method=None)(*operands, *positions)
