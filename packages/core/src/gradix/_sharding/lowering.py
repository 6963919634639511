"""Running a per-device program for all the devices of a process at once, by batching it over them.

The devices become a leading dimension, which the compiler gives to the thread pool like any other, and each collective
becomes a reduction or an index map between the shards. No device waits for another in its process. Along an axis that
is spread over several processes, a collective also exchanges data with those.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from gradix._ir.program import Program
from gradix._ir.prune import prune
from gradix._ir.types import ArrayType, Shape
from gradix._primitives import shape
from gradix._sharding.exchange import SpreadAxis
from gradix._sharding.mesh import Axes, Mesh
from gradix._sharding.shardings import Layout, axes_in
from gradix._sharding.stacking import stacked_axes
from gradix._tracing.array import Array
from gradix._tracing.primitive import BatchAxis
from gradix._tracing.staging import replay, stage_closed
from gradix._transforms.batching import batch_flat, with_stacking


def for_process(mesh: Mesh, program: Program, inputs: Sequence[Layout], outputs: Sequence[Layout]) -> Program:
    """A per-device program as a function of the stacks of this process's shards."""
    ranges = mesh.local_ranges
    spread = {name for name in ranges if len(ranges[name]) < mesh.shape[name]}
    axes = [SpreadAxis.of(mesh, name) if name in spread else BatchAxis(len(ranges[name]), name) for name in ranges]

    def mapped_axes(layout: Layout) -> Axes:
        """Processes hold different shards along a spread axis, even where each has one and so no such dimension."""
        return mesh.ordered([*stacked_axes(mesh, layout), *spread.intersection(axes_in(layout))])

    def stack_shape(names: Axes, shard: ArrayType) -> Shape:
        return (*[len(ranges[name]) for name in names], *shard.shape)

    def run(*stacks: Array) -> list[Array]:
        operand_axes, result_axes = list(map(mapped_axes, inputs)), list(map(mapped_axes, outputs))
        operands = list(map(shape.reshape, stacks, map(stack_shape, operand_axes, program.in_avals)))
        results = over_devices(program, axes, operands, operand_axes, result_axes)
        return list(map(shape.reshape, results, stored(outputs, program.out_avals)))

    def stored(layouts: Sequence[Layout], shards: Sequence[ArrayType]) -> list[Shape]:
        return [stack_shape(stacked_axes(mesh, layout), x) for layout, x in zip(layouts, shards, strict=True)]

    avals = [x.with_shape(stack) for x, stack in zip(program.in_avals, stored(inputs, program.in_avals))]
    return prune(stage_closed(run, avals))[0]


def over_devices(
    program: Program,
    axes: Sequence[BatchAxis],
    stacks: Sequence[Array],
    inputs: Sequence[Axes],
    outputs: Sequence[Axes],
) -> list[Array]:
    """Each operand and result is stacked along its own axes among `axes`, in their order."""

    def run(*parts: Array) -> list[Array]:
        return replay(program, parts)

    function: Callable[..., list[Array]] = run
    for axis in reversed(axes):
        function = _along(function, axis, *[[axis.name in names for names in side] for side in (inputs, outputs)])
    return function(*stacks)


def _along(
    function: Callable[..., list[Array]], axis: BatchAxis, inputs: Sequence[bool], outputs: Sequence[bool]
) -> Callable[..., list[Array]]:
    def mapped(*stacks: Array) -> list[Array]:
        results, batched = batch_flat(function, axis, stacks, inputs)
        return [with_stacking(*result, axis.size) for result in zip(results, batched, outputs, strict=True)]

    return mapped
