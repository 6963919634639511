"""Running a per-device program for all the devices of a process at once, by batching it over them.

The devices become a leading dimension, which the compiler gives to the thread pool like any other, and each collective
becomes a reduction or an index map between the shards. No device waits for another, so none can hang.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence

from gradix._base.source import located
from gradix._ir.program import Program
from gradix._ir.prune import prune
from gradix._primitives import shape
from gradix._sharding.mesh import Axes, Mesh
from gradix._sharding.shardings import Layout
from gradix._sharding.stacking import stacked_axes
from gradix._tracing.array import Array
from gradix._tracing.primitive import BatchAxis
from gradix._tracing.staging import replay, stage_closed
from gradix._transforms.batching import batch_flat, stack_copies


def for_process(mesh: Mesh, program: Program, inputs: Sequence[Layout], outputs: Sequence[Layout]) -> Program:
    """A per-device program as a function of the stacks of this process's shards."""
    if mesh.is_multi_process:
        raise NotImplementedError(located("Programs cannot yet run on the devices of several processes."))
    sizes = {name: len(positions) for name, positions in mesh.local_ranges.items()}
    operand_axes, result_axes = ([stacked_axes(mesh, layout) for layout in side] for side in (inputs, outputs))
    avals = [x.with_shape((*map(sizes.__getitem__, a), *x.shape)) for x, a in zip(program.in_avals, operand_axes)]
    stacked = stage_closed(lambda *stacks: over_devices(program, sizes, stacks, operand_axes, result_axes), avals)
    return prune(stacked)[0]


def over_devices(
    program: Program,
    sizes: Mapping[Hashable, int],
    stacks: Sequence[Array],
    inputs: Sequence[Axes],
    outputs: Sequence[Axes],
) -> list[Array]:
    """Each operand and result is stacked along its own axes among `sizes`, in their order."""

    def run(*parts: Array) -> list[Array]:
        return replay(program, parts)

    function: Callable[..., list[Array]] = run
    for name, size in reversed(list(sizes.items())):
        function = _along(
            function, BatchAxis(size, name), [name in axes for axes in inputs], [name in a for a in outputs]
        )
    return function(*stacks)


def _along(
    function: Callable[..., list[Array]], axis: BatchAxis, inputs: Sequence[bool], outputs: Sequence[bool]
) -> Callable[..., list[Array]]:
    def placed(x: Array, has_axis: bool, needs_axis: bool) -> Array:
        if has_axis == needs_axis:
            return x
        return stack_copies(x, axis.size) if needs_axis else shape.reshape(shape.slice_axis(x, 0, 0, 1), x.shape[1:])

    return lambda *stacks: list(map(placed, *batch_flat(function, axis, stacks, inputs), outputs))
