"""Batching: each mapped value is one array with the mapped axis in front."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any

from gradix._ir.debug_info import DebugInfo
from gradix._ir.program import Program
from gradix._primitives.shape import broadcast_to, reshape, slice_axis
from gradix._tracing.array import Array
from gradix._tracing.core import Trace, Tracer, state
from gradix._tracing.primitive import BatchAxis, Primitive
from gradix._tracing.staging import derived_from, replay, stage_closed
from gradix._transforms.flags import Flags, as_flags


class Collective(Primitive):
    """Works across the examples of a named axis, so it concerns that axis even if no operand is mapped."""

    axis_name: Hashable


class BatchTracer(Tracer):
    """Stands for one example of `stacked`."""

    __slots__ = ("stacked",)

    def __init__(self, owner: BatchTrace, stacked: Array) -> None:
        aval = stacked.aval
        self.owner, self.stacked, self.aval = owner, stacked, aval.with_shape(aval.shape[1:])

    def origin(self) -> str:
        return f"it differs between the examples of {self.owner.debug_info or 'a vmap'}"


class BatchTrace(Trace):
    __slots__ = ("axis",)
    maps_examples = True

    def __init__(self, axis: BatchAxis, debug_info: DebugInfo | None = None) -> None:
        super().__init__(debug_info)
        self.axis = axis

    def wrap(self, values: Sequence[Array], batched: Sequence[bool]) -> list[Array]:
        return [BatchTracer(self, x) if mapped else x for x, mapped in zip(values, batched, strict=True)]

    def unwrap(self, values: Sequence[Any]) -> tuple[list[Array], list[bool]]:
        batched = [type(x) is BatchTracer and x.owner is self for x in values]
        return [x.stacked if mapped else x for x, mapped in zip(values, batched)], batched

    def process(self, primitive: Primitive, operands: Sequence[Any]) -> Any:
        values, batched = self.unwrap(operands)
        axis, state.trace = self.axis, self.parent
        try:
            if True not in batched and (axis.name is None or not _concerns(primitive, axis.name)):
                return self.parent.process(primitive, operands)
            outcome = primitive.batch(axis, values, batched)
            if outcome is None:
                result = primitive.with_batch_axis(axis.size)(*stack_all(values, batched, axis.size))
                outcome = result, [True] * len(result) if primitive.multiple_results else True
        finally:
            state.trace = self
        if primitive.multiple_results:
            return self.wrap(*outcome)
        return BatchTracer(self, outcome[0]) if outcome[1] else outcome[0]


def stack_copies(x: Array, size: int) -> Array:
    """A value that all the examples share, as a batched one."""
    return broadcast_to(x, (size, *x.shape))


def stack_all(values: Sequence[Array], batched: Sequence[bool], size: int) -> list[Array]:
    return [x if mapped else stack_copies(x, size) for x, mapped in zip(values, batched)]


def with_stacking(x: Array, has_axis: bool, needs_axis: bool, size: int) -> Array:
    """Adds the mapped axis, or drops it from a value that is known to be the same for all the examples."""
    if has_axis == needs_axis:
        return x
    return stack_copies(x, size) if needs_axis else reshape(slice_axis(x, 0, 0, 1), x.shape[1:])


def named_axes() -> tuple[BatchAxis, ...]:
    """The named axes in scope, innermost first. What a function traces to may depend on their sizes."""
    found, trace = [], state.trace
    while trace.parent is not trace:
        if type(trace) is BatchTrace and trace.axis.name is not None:
            found.append(trace.axis)
        trace = trace.parent
    return tuple(found)


def uses_axis(program: Program, name: Hashable) -> bool:
    """Whether the program holds a collective over the named axis, at any depth."""
    if name is None:
        return False
    return program.derived(("uses_axis", name), lambda: any(_concerns(eq.primitive, name) for eq in program.equations))


def _concerns(primitive: Primitive, name: Hashable) -> bool:
    if isinstance(primitive, Collective):
        return primitive.axis_name == name
    return any(uses_axis(program, name) for program in primitive.programs)


def batch_flat(
    function: Callable[..., Sequence[Array]],
    axis: BatchAxis,
    values: Sequence[Array],
    batched: Sequence[bool],
    debug_info: DebugInfo | None = None,
) -> tuple[list[Array], list[bool]]:
    """The results of a function from arrays to a list of arrays for every example, and which of them are batched."""
    with BatchTrace(axis, debug_info) as trace:
        return trace.unwrap(function(*trace.wrap(values, batched)))


def batch_program(
    program: Program, axis: BatchAxis, batched: Sequence[bool], force: Sequence[bool] | None = None
) -> tuple[Program, Flags]:
    """The program for inputs of which some have the mapped axis, and which outputs have it. `force` adds it."""
    flags = tuple(batched), as_flags(force, len(program.outputs))
    return program.derived(("batch", axis, flags), lambda: _batch_program(program, axis, *flags))


def _batch_program(program: Program, axis: BatchAxis, batched: Flags, force: Flags) -> tuple[Program, Flags]:
    batched_outputs: list[bool] = []

    def mapped(*inputs: Array) -> list[Array]:
        results, flags = batch_flat(lambda *xs: replay(program, xs), axis, inputs, batched)
        batched_outputs.extend(flag or forced for flag, forced in zip(flags, force, strict=True))
        return stack_all(results, [flag or not forced for flag, forced in zip(flags, force)], axis.size)

    avals = [x.with_shape((axis.size, *x.shape)) if b else x for x, b in zip(program.in_avals, batched, strict=True)]
    return derived_from(program, "vmap", stage_closed(mapped, avals)), tuple(batched_outputs)
