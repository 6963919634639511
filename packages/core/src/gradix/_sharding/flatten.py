"""The first step of partitioning: a program without calls, in which every variable stands in one place only.

A `shard_map` is inlined too, between an `Enter` for each operand and a `Leave` for each result.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from gradix._base.records import dataclass
from gradix._control.callback import Callback, HostFunction
from gradix._control.cond import Cond
from gradix._control.scan import Scan
from gradix._control.while_loop import While
from gradix._ir.program import Program
from gradix._ir.prune import prune
from gradix._ir.types import ArrayType
from gradix._sharding.collectives import AxisIndex, Vary
from gradix._sharding.custom import CustomPartitioned
from gradix._sharding.manual import Region, ShardMap
from gradix._sharding.mesh import Axes, BaseMesh
from gradix._sharding.reshard import Reshard
from gradix._sharding.shardings import Layout, PartitionSpec, Sharding, local_shape, restricted, translated, whole_shape
from gradix._tracing.array import Array, ConcreteArray
from gradix._tracing.core import Trace, running_under
from gradix._tracing.primitive import AxisRule, Primitive
from gradix._tracing.staging import replay, stage_closed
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


def flattened(program: Program, mesh: BaseMesh, finish: Callable[[list[Array]], list[Array]]) -> Program:
    """With plain types, and layouts on this mesh. `finish` is applied to the results."""

    def run(*inputs: Array) -> list[Array]:
        with _Flattening(mesh, ()) as trace:
            return trace.constants(finish(replay(prune(program)[0], inputs)))

    return prune(stage_closed(run, [aval.plain for aval in program.in_avals]))[0]


class _Flattening(Trace):
    __slots__ = ("manual", "mesh")

    def __init__(self, mesh: BaseMesh, manual: Axes) -> None:
        super().__init__()
        self.mesh, self.manual = mesh, manual

    def constants(self, values: Sequence[Any]) -> list[Array]:
        with running_under(self.parent):
            return [self._constant(x) if type(x) is ConcreteArray else x for x in values]

    def _constant(self, x: ConcreteArray) -> Array:
        """Every device has the whole of a constant. Its sharding only says how to work on it."""
        if type(x.buffer) is not Placed or not x.buffer.is_sharded:
            return ConcreteArray(x.aval.plain, x.buffer)
        whole = ConcreteArray(x.aval.plain, x.buffer.fetch())
        return self._constrained(whole, x.buffer.stacking.sharding, is_hint=True)

    def _constrained(self, x: Array, sharding: Sharding, is_hint: bool = False) -> Array:
        layout = translated(sharding, self.mesh, x.ndim)
        if layout is None:
            return x
        entries = [*sharding.spec, *[None] * x.ndim][: x.ndim]
        is_open = tuple([is_hint or entry is PartitionSpec.UNCONSTRAINED for entry in entries])
        return Constraint(restricted(layout, set(self.mesh.axis_names) - set(self.manual)), is_open)(x)

    def _inner(self, program: Program) -> Program:
        def run(*inputs: Array) -> list[Array]:
            with _Flattening(self.mesh, self.manual) as trace:
                return trace.constants(replay(program, inputs))

        return stage_closed(run, [aval.plain for aval in program.in_avals])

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
            return primitive.with_programs(list(map(self._inner, primitive.programs)))(*operands)

    def _inlined(self, mapped: ShardMap, operands: Sequence[Array]) -> list[Array]:
        region = mapped.region
        parts = [Enter(region, layout)(x) for layout, x in zip(mapped.inputs, operands, strict=True)]
        with _Flattening(self.mesh, (*self.manual, *region.axes)) as trace:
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
