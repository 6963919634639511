"""Splitting a computation into what is known now and a program for the rest.

In reverse mode the tangents are unknown, so the rest is the linear part. The known values that it reads are residuals.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any, ClassVar, NamedTuple, Self, TypeAlias

from gradix._base.source import located
from gradix._ir.program import Atom, Program, Var
from gradix._ir.prune import prune
from gradix._ir.verify import checked
from gradix._primitives.elementwise import add_tangents
from gradix._tracing.array import Array, ConcreteArray
from gradix._tracing.core import state
from gradix._tracing.primitive import Primitive, Tangent
from gradix._tracing.staging import StagedTracer, StagingTrace, derived_from, replay
from gradix._transforms.flags import Flags, as_flags, merge, partition
from gradix._transforms.residuals import cheap_to_recompute, recompute

Defer: TypeAlias = Callable[[Primitive, Sequence[Array]], list[Array]]


class HigherOrderPrimitive(Primitive):
    """A primitive that holds programs, of which a part may be known even though some operand is not."""

    multiple_results: ClassVar[bool] = True
    carries_masks: ClassVar[bool] = False  # Whether `transpose_into` takes and gives masked cotangents.

    def split(self, operands: Sequence[Array], unknown: Sequence[bool], defer: Defer) -> list[Array]:
        """The results, where only the types of the unknown operands may be read.

        It calls primitives for the known part, effects included, and hands the rest to `defer(primitive, operands)`.
        """
        return defer(self, operands)

    def handing_on(self, count: int, operand_count: int, result_count: int) -> tuple[Self, int, int]:
        """Makes room for values that pass through each run of a program in turn, once those take and give them.

        It also gives the position of the first among the operands, and among the results.
        """
        problem = f"A backward rule cannot use a reference from within {self.name}"
        raise NotImplementedError(located(f"{problem}. Call its function outside, or return a cotangent instead."))

    def transpose_into(self, cotangents: Sequence[Any], running: Sequence[Tangent], *operands: Any) -> Sequence[Any]:
        """`transpose`, added to the running cotangent of each operand. An override can accumulate in place."""
        return [add_tangents(*both) for both in zip(running, self.transpose(cotangents, *operands), strict=True)]


class SplitTrace(StagingTrace):
    """Records the primitives that depend on its inputs, and hands all others to its parent."""

    __slots__ = ()
    records_function: ClassVar[bool] = False

    def is_unknown(self, x: Any) -> bool:
        return type(x) is StagedTracer and x.owner is self

    def atom(self, x: Any) -> Atom:
        if type(x) is StagedTracer:
            if x.owner is not self:
                self.captured[id(x.variable)] = x, x.variable  # Both parts give a residual the same name.
            return x.variable
        if type(x) is ConcreteArray and type(self.parent) is StagingTrace:
            return super().atom(x)
        entry = self.captured.get(id(x))
        if entry is None:
            entry = self.captured[id(x)] = x, Var(x.aval)
        return entry[1]

    def process(self, primitive: Primitive, operands: Sequence[Any]) -> Any:
        state.trace = self.parent
        try:
            for x in operands:
                if type(x) is StagedTracer and x.owner is self:
                    break
            else:
                return self.parent.process(primitive, operands)
            if isinstance(primitive, HigherOrderPrimitive):
                return primitive.split(operands, list(map(self.is_unknown, operands)), super().process)
            return super().process(primitive, operands)
        finally:
            state.trace = self


class Split(NamedTuple):
    known: Program  # From the known inputs to the known outputs, then the residuals.
    unknown: Program  # From the residuals, then the unknown inputs, to the unknown outputs.
    unknown_outputs: Flags
    residual_count: int


def split_program(program: Program, unknown: Sequence[bool], force: Sequence[bool] | None = None) -> Split:
    """The two parts of a program some of whose inputs are unknown. `force` makes an output unknown.

    The unknown part recomputes cheap values where that saves a residual, so not all of it need be linear.
    """
    flags = tuple(unknown), as_flags(force, len(program.outputs))
    return program.derived(("split", flags), lambda: _with_few_residuals(program, _split_program(program, *flags)))


def _split_program(program: Program, unknown: Flags, force: Flags) -> Split:
    known_avals, unknown_avals = partition(program.in_avals, unknown)
    with StagingTrace() as now, SplitTrace() as later:
        results = replay(program, merge(unknown, map(now.new_input, known_avals), map(later.new_input, unknown_avals)))
    unknown_outputs = tuple([forced or later.is_unknown(x) for x, forced in zip(results, force, strict=True)])
    known_results, unknown_results = partition(results, unknown_outputs)
    deferred, residuals = without_dead_code(*later.finish(unknown_results))
    known, _ = now.finish(known_results + residuals)
    return Split(known, deferred, unknown_outputs, len(residuals))


def without_dead_code(deferred: Program, residuals: Sequence[Array]) -> tuple[Program, list[Array]]:
    """The unknown part pruned, and the residuals that it still reads."""
    pruned, used = prune(deferred)
    count = len(residuals)
    inputs = [*compress(pruned.inputs[:count], used), *pruned.inputs[count:]]
    return Program(inputs, pruned.equations, pruned.outputs), list(compress(residuals, used))


def _with_few_residuals(source: Program, split: Split) -> Split:
    count, deferred = split.residual_count, split.unknown
    known, recovery = recompute(split.known, count, cheap_to_recompute(split.known, count).__contains__)
    inputs, equations = [*recovery.inputs, *deferred.inputs[count:]], [*recovery.equations, *deferred.equations]
    deferred = checked(Program(inputs, equations, deferred.outputs))
    known, deferred = derived_from(source, "its known part", known), derived_from(source, "its linear part", deferred)
    return Split(known, deferred, split.unknown_outputs, len(recovery.inputs))
