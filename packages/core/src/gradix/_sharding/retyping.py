"""Programs restaged for inputs of refined types, with each implicit change of variance written out as a `Vary`.

Tracing lets a value that the devices share meet one that varies. Only transposition must see where: it sums there.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from typing import Any, Self

from gradix._base.config import config
from gradix._control.cond import Cond
from gradix._control.loop import Loop
from gradix._control.programs import avals_of, kept
from gradix._control.while_loop import While
from gradix._ir.program import Program
from gradix._ir.types import ArrayType
from gradix._sharding.collectives import OverNamedAxis, OwnPart, Vary, pool, vary
from gradix._sharding.types import refined, refined_like, varying_in, with_varying
from gradix._tracing.array import Array
from gradix._tracing.core import Trace, Tracer, running_under
from gradix._tracing.primitive import Primitive, Tangent
from gradix._tracing.staging import replay, stage_closed
from gradix._transforms.call import ProgramCall
from gradix._transforms.custom_vjp import CustomLinear
from gradix._transforms.split import HigherOrderPrimitive

Varying = frozenset[Hashable]


class Retyped(HigherOrderPrimitive):
    """A primitive that knows how to restage its own programs."""

    def for_types(self, operands: Sequence[ArrayType]) -> Self:
        raise NotImplementedError


def _key(avals: Sequence[ArrayType]) -> Hashable:
    return "retyped", config.checked_axes, *avals


def retyped(program: Program, avals: Sequence[ArrayType]) -> Program:
    def run(*inputs: Array) -> list[Array]:
        with _Casting():
            return replay(program, inputs)

    key = _key(avals)
    result = program.derived(key, lambda: stage_closed(run, avals))
    return result.derived(key, lambda: result)


def with_varying_outputs(program: Program, varying: Sequence[Iterable[Hashable]]) -> Program:
    """For a program that has been retyped. Its first outputs vary at least along these axes."""
    wanted = [*map(frozenset, varying), *[frozenset()] * (len(program.outputs) - len(varying))]
    if all(axes <= aval.varying for axes, aval in zip(wanted, program.out_avals, strict=True)):
        return program

    def widened() -> Program:
        result = stage_closed(lambda *inputs: list(map(vary, replay(program, inputs), wanted)), program.in_avals)
        return result.derived(_key(program.in_avals), lambda: result)

    return program.derived(("varying outputs", config.checked_axes, tuple(wanted)), widened)


def for_types(primitive: Any, operands: Sequence[ArrayType]) -> tuple[Primitive, Sequence[Varying]] | None:
    """A primitive's programs restaged for these operands, and the variance that each operand must have."""
    if isinstance(primitive, Loop):
        return _loop_for_types(primitive, operands)
    if isinstance(primitive, Cond):
        return _cond_for_types(primitive, operands)
    if isinstance(primitive, Retyped):
        return primitive.for_types(operands), [aval.varying for aval in operands]
    if isinstance(primitive, ProgramCall):
        program = retyped(primitive.program, list(map(refined_like, primitive.program.in_avals, operands)))
        return primitive.with_programs([program]), [aval.varying for aval in operands]
    return None


def _widened(avals: Iterable[ArrayType], axes: Varying) -> list[ArrayType]:
    return [with_varying(aval, aval.varying | axes) for aval in avals]


def _cond_for_types(cond: Cond, operands: Sequence[ArrayType]) -> tuple[Cond, list[Varying]]:
    """Where the devices may take different branches, everything varies."""
    divergent = operands[0].varying
    inputs = _widened(map(refined_like, cond.branches[0].in_avals, operands[1:]), divergent)
    branches = [retyped(branch, inputs) for branch in cond.branches]
    outputs = [divergent | varying_in(avals) for avals in zip(*[branch.out_avals for branch in branches])]
    cond = cond.with_programs([with_varying_outputs(branch, outputs) for branch in branches])
    return cond, [divergent, *[aval.varying for aval in inputs]]


def _loop_for_types(loop: Loop, operands: Sequence[ArrayType]) -> tuple[Loop, list[Varying]]:
    """Widens the carries until the body gives what it takes. Where the devices may stop apart, everything varies."""
    consts, carries, xs = loop.groups(operands)
    rows = [x.with_shape(x.shape[1:]) for x in xs]
    inputs = list(map(refined_like, loop.body.in_avals, [*consts, *carries, *rows]))
    while True:
        programs = [retyped(program, inputs) for program in loop.programs]
        steering = programs[0].out_avals if isinstance(loop, While) else kept(inputs, loop.steering())
        consts, carries, rows = loop.groups(inputs)
        settled = _widened([*consts, *map(_joined, carries, programs[-1].out_avals), *rows], varying_in(steering))
        if settled == inputs:
            break
        inputs = settled
    programs[-1] = with_varying_outputs(programs[-1], [aval.varying for aval in carries])
    return loop.with_programs(programs), [aval.varying for aval in inputs]


def _joined(before: ArrayType, after: ArrayType) -> ArrayType:
    split = before if before.layout else after
    return refined(before, split.mesh, split.layout, before.varying | after.varying)


def _needed(primitive: Primitive, operands: Sequence[ArrayType]) -> Sequence[Varying]:
    if isinstance(primitive, (CustomLinear, OwnPart)):  # The operands of the first need not vary alike.
        return [aval.varying for aval in operands]
    own = {primitive.axis_name} & set(config.checked_axes) if isinstance(primitive, OverNamedAxis) else set()
    return [varying_in(operands) | own] * len(operands)


def _pooling(linear: CustomLinear, operands: Sequence[ArrayType]) -> CustomLinear:
    """A custom rule may give each device's own term of the cotangent of a value that they share."""

    def pooled(x: Tangent, aval: ArrayType) -> Tangent:
        return None if x is None else pool(x, sorted(x.aval.varying - aval.varying, key=str), invariant=True)

    tangents = operands[linear.residual_count :]
    return replace(linear, backward=lambda *inputs: list(map(pooled, linear.backward(*inputs), tangents)))


class _Casting(Trace):
    __slots__ = ("casts",)

    def __init__(self) -> None:
        super().__init__()
        self.casts: dict[tuple[int, Varying], tuple[Array, Array]] = {}  # One cast gives one sum for all its uses.

    def _cast(self, x: Array, axes: Varying) -> Array:
        if axes <= x.aval.varying or not isinstance(x, Tracer):
            return x
        if (id(x), axes) not in self.casts:
            self.casts[id(x), axes] = x, vary(x, axes)
        return self.casts[id(x), axes][1]

    def process(self, primitive: Primitive, operands: Sequence[Any]) -> Any:
        avals = avals_of(operands)
        with running_under(self.parent):
            if isinstance(primitive, Vary):
                return self._cast(operands[0], avals[0].varying | {primitive.axis_name})
            if isinstance(primitive, CustomLinear):
                primitive = _pooling(primitive, avals)
            primitive, needed = for_types(primitive, avals) or (primitive, _needed(primitive, avals))
            return self.parent.process(primitive, list(map(self._cast, operands, needed)))
