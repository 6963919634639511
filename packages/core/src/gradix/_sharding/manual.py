"""The one partitioned primitive: a program for each device."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np

from gradix._base.records import dataclass
from gradix._base.source import located
from gradix._control.programs import avals_of, check_signature, cut, kept, linear_operands
from gradix._ir.evaluate import evaluate_program
from gradix._ir.program import Atom, Literal, Program
from gradix._ir.prune import drop_inputs, prune
from gradix._ir.types import ArrayType
from gradix._primitives import elementwise as ops
from gradix._primitives import shape
from gradix._sharding.collectives import pool
from gradix._sharding.lowering import over_devices
from gradix._sharding.mesh import Axes, BaseMesh, manual_scope
from gradix._sharding.reshard import check_not_mapped
from gradix._sharding.retyping import Retyped, retyped, with_varying_outputs
from gradix._sharding.shardings import (
    Layout,
    PartitionSpec,
    axes_in,
    local_shape,
    nested,
    replicated,
    restricted,
    whole_shape,
)
from gradix._sharding.stacking import factors
from gradix._sharding.types import layout_in, refined, refined_like
from gradix._tracing.array import Array, ConcreteArray
from gradix._tracing.primitive import BatchAxis, Tangent
from gradix._tracing.staging import replay, stage_closed
from gradix._transforms.batching import batch_program
from gradix._transforms.flags import Flags, merge, partition, presence, present, spread
from gradix._transforms.jvp import jvp_program
from gradix._transforms.split import Defer, split_program
from gradix._transforms.transpose import transpose_program


@dataclass(frozen=True)
class Region:
    """The mesh axes along which a program is written for one device. If it is checked, its types track variance."""

    mesh: BaseMesh
    axes: Axes
    is_checked: bool

    def scope(self) -> contextlib.AbstractContextManager[None]:
        return manual_scope(self.mesh, self.axes, self.is_checked)

    def unnamed(self, layout: Layout) -> Axes:
        return tuple([name for name in self.axes if name not in axes_in(layout)])

    def _others(self, aval: ArrayType) -> Layout:
        return restricted(layout_in(aval), set(self.mesh.axis_names) - set(self.axes))

    def part(self, whole: ArrayType, layout: Layout) -> ArrayType:
        """The type of one device's part of an operand."""
        aval = whole.plain.with_shape(local_shape(self.mesh, layout, whole.shape))
        varying = {*whole.varying, *axes_in(layout)} if self.is_checked else whole.varying
        return refined(aval, self.mesh, self._others(whole), varying)

    def whole(self, part: ArrayType, layout: Layout) -> ArrayType:
        aval = part.plain.with_shape(whole_shape(self.mesh, layout, part.shape))
        return refined(aval, self.mesh, nested(layout, self._others(part)), part.varying - set(self.axes))


@dataclass(frozen=True)
class ShardMap(Retyped):
    """Runs a program on each device's parts of the operands, and joins the parts of the results.

    Along an axis that its layout does not name, an operand is shared, and a result is that of the first device.
    """

    program: Program
    region: Region
    inputs: tuple[Layout, ...]
    outputs: tuple[Layout, ...]

    @property
    def parameters(self) -> dict[str, Any]:
        in_specs, out_specs = (tuple([PartitionSpec(*x) for x in layouts]) for layouts in (self.inputs, self.outputs))
        sizes = {name: self.region.mesh.shape[name] for name in self.region.axes}
        return {"mesh": sizes, "in_specs": in_specs, "out_specs": out_specs, "program": self.program}

    @property
    def programs(self) -> tuple[Program, ...]:
        return (self.program,)

    def with_programs(self, programs: Sequence[Program]) -> Self:
        return replace(self, program=programs[0])

    def _over(self, program: Program, inputs: Sequence[Layout], outputs: Sequence[Layout]) -> Self:
        return replace(self, program=program, inputs=tuple(inputs), outputs=tuple(outputs))

    def infer(self, *operands: ArrayType) -> list[ArrayType]:
        wholes = list(map(self.region.whole, self.program.in_avals, self.inputs))
        check_signature("The operands of shard_map", wholes, operands)
        return list(map(self.region.whole, self.program.out_avals, self.outputs))

    def evaluate(self, *operands: np.ndarray) -> list[np.ndarray]:
        avals = [aval.plain for aval in map(self.region.whole, self.program.in_avals, self.inputs)]
        return evaluate_program(self.program.derived(self, lambda: stage_closed(self.decompose, avals)), operands)

    def decompose(self, *operands: Array) -> list[Array]:
        """On whole arrays. Only the reference needs this: `jit` inlines the program, and keeps the shards apart."""
        mesh = self.region.mesh

        def stacked(x: Array, layout: Layout) -> Array:
            sizes, order = factors(mesh, layout, local_shape(mesh, layout, x.shape))
            return shape.transpose(shape.reshape(x, sizes), order)

        def joined(x: Array, layout: Layout, part: ArrayType) -> Array:
            order = np.argsort(factors(mesh, layout, part.shape)[1]).tolist()
            return shape.reshape(shape.transpose(x, order), whole_shape(mesh, layout, part.shape))

        sizes = {name: mesh.shape[name] for name in self.region.axes}
        axes = [BatchAxis(size, name) for name, size in sizes.items()]
        results = over_devices(self.program, axes, list(map(stacked, operands, self.inputs)), *self.named_axes())
        return list(map(joined, results, self.outputs, self.program.out_avals))

    def named_axes(self) -> tuple[list[Axes], list[Axes]]:
        return list(map(axes_in, self.inputs)), list(map(axes_in, self.outputs))

    def for_types(self, operands: Sequence[ArrayType]) -> Self:
        parts = map(self.region.part, operands, self.inputs)
        with self.region.scope():
            return self.with_programs([retyped(self.program, list(map(refined_like, self.program.in_avals, parts)))])

    def prune(self, used: Sequence[bool], operand_count: int) -> tuple[Self, Flags, Sequence[bool]]:
        program, read = prune(self.program, used)
        return self._over(drop_inputs(program, read), kept(self.inputs, read), kept(self.outputs, used)), read, used

    def jvp(self, primals: Sequence[Array], tangents: Sequence[Tangent]) -> tuple[list[Array], list[Tangent]]:
        with self.region.scope():
            program, nonzero = jvp_program(self.program, presence(tangents))
        inputs, outputs = kept(self.inputs, presence(tangents)), kept(self.outputs, nonzero)
        both = self._over(program, [*self.inputs, *inputs], [*self.outputs, *outputs])
        results, slopes = cut(both(*primals, *present(tangents)), len(nonzero))
        return results, spread(nonzero, slopes)

    def batch(self, axis: BatchAxis, operands: Sequence[Array], batched: Sequence[bool]) -> tuple[list[Array], Flags]:
        check_not_mapped(axis, axes_in(map(axes_in, self.inputs + self.outputs)), "the specs of shard_map")
        manual, others = partition(axis.mesh_axes, [name not in self.region.axes for name in axis.mesh_axes])
        count = self.region.mesh.count(manual)
        if axis.size % count:
            raise ValueError(located(f"vmap: {axis.size} examples cannot be split over {count} devices of {manual}."))
        with self.region.scope():
            inner = replace(axis, size=axis.size // count, mesh_axes=tuple(others))
            program, flags = batch_program(self.program, inner, batched)

        def widened(layouts: Sequence[Layout], mapped: Sequence[bool]) -> list[Layout]:
            return [(tuple(manual), *layout) if flag else layout for layout, flag in zip(layouts, mapped, strict=True)]

        mapped = self._over(program, widened(self.inputs, batched), widened(self.outputs, flags))
        return (mapped.for_types(avals_of(operands)) if manual else mapped)(*operands), flags

    def split(self, operands: Sequence[Array], unknown: Sequence[bool], defer: Defer) -> list[Array]:
        with self.region.scope():
            parts = split_program(self.program, unknown)
        (now, later), (now_in, later_in) = partition(operands, unknown), partition(self.inputs, unknown)
        now_out, later_out = partition(self.outputs, parts.unknown_outputs)
        known, residuals, layouts = self._over(parts.known, now_in, now_out)._saving(now)
        deferred = []
        if parts.unknown.outputs or parts.unknown.effects:
            types = [self.region.part(x.aval, layout) for x, layout in zip(residuals, layouts)]
            with self.region.scope():
                program = _reshaping(parts.unknown, [*types, *parts.unknown.in_avals[len(types) :]], None)
            deferred = defer(self._over(program, [*layouts, *later_in], later_out), [*residuals, *later])
        return merge(parts.unknown_outputs, known, deferred)

    def _saving(self, operands: Sequence[Array]) -> tuple[list[Array], list[Array], list[Layout]]:
        """Runs a program whose last outputs are residuals without layouts. Gives results, residuals and layouts."""
        region, program, count = self.region, self.for_types(avals_of(operands)).program, len(self.outputs)
        outputs, residuals = cut(program.outputs, count)
        found: dict[Atom, tuple[Array, Layout]] = dict(zip(program.inputs, zip(operands, self.inputs), strict=True))
        found |= {x: (ConcreteArray(x.aval, x.value), replicated(x.aval.ndim)) for x in residuals if type(x) is Literal}
        # The parts of a computed residual are stacked along a new dimension.
        computed = [x for x in dict.fromkeys(residuals) if x not in found]
        varying = [[a for a in region.axes if a in x.aval.varying or not region.is_checked] for x in computed]
        layouts = [(tuple(axes), *[()] * x.aval.ndim) for x, axes in zip(computed, varying)]
        shapes = [x.aval.shape for x in outputs] + [(1, *x.aval.shape) for x in computed]
        with region.scope():
            saving = _reshaping(
                Program(program.inputs, program.equations, outputs + computed), program.in_avals, shapes
            )
        results = []
        if saving.outputs or saving.effects:
            results = self._over(saving, self.inputs, [*self.outputs, *layouts])(*operands)
        found.update(zip(computed, zip(results[count:], layouts), strict=True))
        return results[:count], [found[x][0] for x in residuals], [found[x][1] for x in residuals]

    def transpose(self, cotangent: Sequence[Tangent], *operands: Any) -> list[Tangent]:
        linear, given = linear_operands(operands), presence(cotangent)
        (known, _), (known_in, linear_in) = partition(operands, linear), partition(self.inputs, linear)
        program = self.for_types(avals_of(operands)).program
        with self.region.scope():
            if self.region.is_checked:
                program = with_varying_outputs(program, list(map(axes_in, self.outputs)))
            program, nonzero = transpose_program(program, linear, given)
            inputs, outputs = kept(self.outputs, given), kept(linear_in, nonzero)
            if not self.region.is_checked:
                program = self._between_copies(program, inputs, outputs)
        results = self._over(program, [*known_in, *inputs], outputs)(*known, *present(cotangent))
        return spread(linear, spread(nonzero, results))

    def _between_copies(self, transposed: Program, inputs: Sequence[Layout], outputs: Sequence[Layout]) -> Program:
        """Unchecked, each device has its own copy of what is shared. Copies divide a cotangent and pool theirs."""

        def divided(x: Array, layout: Layout) -> Array:
            copies = self.region.mesh.count(self.region.unnamed(layout))
            return ops.div(x, copies) if copies > 1 else x

        def pooled(x: Array, layout: Layout) -> Array:
            return pool(x, self.region.unnamed(layout))

        def run(*arguments: Array) -> list[Array]:
            known, cotangents = cut(arguments, len(arguments) - len(inputs))
            return list(map(pooled, replay(transposed, [*known, *map(divided, cotangents, inputs)]), outputs))

        return stage_closed(run, transposed.in_avals)


def _reshaping(program: Program, inputs: Sequence[ArrayType], outputs: Sequence[tuple[int, ...]] | None) -> Program:
    """The program for inputs of other types and outputs of other shapes, all with the same numbers of elements."""

    def run(*arguments: Array) -> list[Array]:
        results = replay(program, [shape.reshape(x, aval.shape) for x, aval in zip(arguments, program.in_avals)])
        return results if outputs is None else list(map(shape.reshape, results, outputs))

    return stage_closed(run, inputs)
