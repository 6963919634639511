"""Loops whose number of steps is known only when they run."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np

from gradix._base.dtypes import BOOL, INT32
from gradix._base.records import dataclass
from gradix._base.source import located
from gradix._control import checkpointing, divergence
from gradix._control.loop import Loop, TransposedStep, batching
from gradix._control.programs import (
    avals_of,
    check_signature,
    cut,
    kept,
    linear_operands,
    negated,
    share_captured,
    with_inputs,
    with_outputs,
)
from gradix._control.scan import map_examples
from gradix._ir.evaluate import evaluate_program
from gradix._ir.program import Program, Var
from gradix._ir.prune import prune
from gradix._ir.types import ArrayType
from gradix._primitives import elementwise as ops
from gradix._tracing.array import Array, scalar
from gradix._tracing.primitive import BatchAxis, Tangent
from gradix._tracing.staging import replay, stage, stage_closed
from gradix._transforms.batching import batch_program, uses_axis
from gradix._transforms.call import Call
from gradix._transforms.flags import Flags, merge, partition, presence, spread
from gradix._transforms.residuals import without_effects
from gradix._transforms.split import Defer, Split

COUNT = ArrayType((), INT32)


class UnboundedLoop(Loop):
    """It has no xs or ys. Nothing could hold the residuals of all its steps, so its unknown part recomputes them."""

    checkpoints: Any  # How many carries reverse mode may keep at once; None leaves it to their size.

    @property
    def carry_count(self) -> int:
        return len(self.body.outputs)

    def infer(self, *operands: ArrayType) -> list[ArrayType]:
        check_signature(f"The operands of {self.name}", self.body.in_avals, operands)
        self.check_carries()
        return kept(self.body.out_avals, self.returned())

    def counting(self, operands: Sequence[Array]) -> tuple[Array, list[Array]]:
        """Runs the loop, and gives the number of steps with the results."""
        raise NotImplementedError

    def is_steered_by(self, flags: Sequence[bool]) -> bool:
        return any(kept(flags, self.steering()))

    def split(self, operands: Sequence[Array], unknown: Sequence[bool], defer: Defer) -> list[Array]:
        parts, unknown = self.split_body(unknown)
        if self.is_steered_by(unknown):
            return defer(self, operands)
        known_body = with_outputs(parts.known, parts.known.outputs[: self.carry_count - len(parts.unknown.outputs)])
        count, known = self.rebuilt(known_body, negated(unknown)).counting(partition(operands, unknown)[0])
        deferred = []
        if parts.unknown.outputs or parts.unknown.effects:
            repeat = Repeat(_recomputing(self.body, parts, unknown), self.const_count + 1, self.checkpoints)
            deferred = kept(defer(repeat, [count, *operands]), parts.unknown_outputs)
        return merge(parts.unknown_outputs, known, deferred)


def _recomputing(body: Program, parts: Split, unknown: Flags) -> Program:
    """The whole body again, after a count, without the effects that its known part has already had."""

    def step(_count: Array, *inputs: Array) -> list[Array]:
        known_inputs, unknown_inputs = partition(inputs, unknown)
        known = replay(without_effects(parts.known), known_inputs)
        deferred = replay(parts.unknown, [*known[len(known) - parts.residual_count :], *unknown_inputs])
        return merge(parts.unknown_outputs, known, deferred)

    return parts.unknown.derived("recomputing", lambda: stage_closed(step, [COUNT, *body.in_avals]))


@dataclass(frozen=True)
class While(UnboundedLoop):
    """while(*consts, *carries) steps until the test fails, and gives the carries. Both programs take all operands."""

    test: Program
    body: Program
    const_count: int
    checkpoints: int | None = None

    @property
    def programs(self) -> tuple[Program, ...]:
        return self.test, self.body

    def with_programs(self, programs: Sequence[Program]) -> Self:
        return replace(self, test=programs[0], body=programs[1])

    def rebuilt(self, body: Program, copies: Sequence[int]) -> Self:
        test = prune(self.test)[0]
        inputs = [Var(var.aval) if copy else var for var, count in zip(test.inputs, copies) for copy in range(count)]
        test = test.derived(("copies", tuple(copies)), lambda: with_inputs(test, inputs))
        return replace(super().rebuilt(body, copies), test=test)

    def steering(self) -> Flags:
        return prune(self.test)[1]

    def infer(self, *operands: ArrayType) -> list[ArrayType]:
        check_signature("The inputs of the test of while", self.body.in_avals, self.test.in_avals)
        check_signature("The result of the test of while", [ArrayType((), BOOL)], self.test.out_avals)
        return super().infer(*operands)

    def evaluate(self, *operands: np.ndarray) -> list[np.ndarray]:
        consts, carries = cut(operands, self.const_count)
        while evaluate_program(self.test, consts + carries)[0]:
            carries = evaluate_program(self.body, consts + carries)
        return carries

    def counting(self, operands: Sequence[Array]) -> tuple[Array, list[Array]]:
        consts, carries = cut(operands, self.const_count)
        count, *results = run_while(
            lambda _, *state: replay(self.test, [*consts, *state])[0],
            lambda steps, *state: [ops.add(steps, 1), *replay(self.body, [*consts, *state])],
            [scalar(0, INT32), *carries],
            self.checkpoints,
        )
        return count, results

    def batch(self, axis: BatchAxis, operands: Sequence[Array], batched: Sequence[bool]) -> tuple[list[Array], Flags]:
        # The first test often settles it, and then the body need not be batched at all.
        if not batch_program(self.test, axis, batched)[1][0]:
            test, (diverges,) = batch_program(self.test, axis, self.settle(batching(axis), batched)[1])
            if not diverges:
                body, operands, outputs = self.batch_body(axis, operands, batched)
                return replace(self, test=test, body=body)(*operands), outputs
        return divergence.batch_while(self, axis, operands, batched), (True,) * self.carry_count

    def transpose_into(self, cotangents: Sequence[Any], running: Sequence[Tangent], *operands: Any) -> Sequence[Any]:
        if self.is_steered_by(self.split_body(linear_operands(operands))[1]):
            problem = "A while loop whose test depends on the values being transposed is not linear in them"
            raise NotImplementedError(located(f"{problem}. For a solver, use `gradix.lax.custom_linear_solve`."))
        return super().transpose_into(cotangents, running, *operands)


def run_while(
    test: Callable[..., Array],
    step: Callable[..., Sequence[Array]],
    carries: Sequence[Array],
    checkpoints: int | None = None,
) -> list[Array]:
    """A loop from two functions of the carries, which may close over other arrays."""
    avals = avals_of(carries)
    programs, consts = share_captured([stage(lambda *state: [test(*state)], avals), stage(step, avals)])
    return While(programs[0], programs[1], len(consts), checkpoints)(*consts, *carries)


@dataclass(frozen=True)
class CountedLoop(UnboundedLoop):
    """Its first const is the number of steps. It runs as the ordinary loops that `decompose` gives."""

    body: Program
    const_count: int
    checkpoints: int | None

    def steering(self) -> Flags:
        return (True, *[False] * (len(self.body.inputs) - 1))

    def infer(self, *operands: ArrayType) -> list[ArrayType]:
        check_signature(f"The count of {self.name}", [COUNT], operands[:1])
        return super().infer(*operands)

    def decomposed(self) -> Program:
        return self.body.derived(self, lambda: stage_closed(self.decompose, self.body.in_avals))

    def evaluate(self, *operands: np.ndarray) -> list[np.ndarray]:
        return evaluate_program(self.decomposed(), operands)

    def batch(self, axis: BatchAxis, operands: Sequence[Array], batched: Sequence[bool]) -> tuple[list[Array], Flags]:
        if not batched[0]:
            body, operands, outputs = self.batch_body(axis, operands, batched)
            return replace(self, body=body)(*operands), outputs
        if uses_axis(self.body, axis.name):
            problem = f"A loop with a collective over {axis.name!r}, whose examples stop at different steps,"
            raise NotImplementedError(located(f"{problem} cannot be differentiated inside vmap. Do it outside."))
        return map_examples(self, axis, operands, batched), (True,) * sum(self.returned())


@dataclass(frozen=True)
class Repeat(CountedLoop):
    """repeat(count, *consts, *carries) gives the carries. It is a linearised while loop.

    Its residuals are the count and the initial values of the carries that are not linear, which it steps again.
    """

    def counting(self, operands: Sequence[Array]) -> tuple[Array, list[Array]]:
        return operands[0], self(*operands)

    def handing_on(self, count: int, operand_count: int, result_count: int) -> tuple[Self, int, int]:
        return self, operand_count, result_count

    def decompose(self, *operands: Array) -> list[Array]:
        consts, carries = cut(operands, self.const_count)
        return run_steps(operands[0], lambda _, *state: replay(self.body, [*consts, *state]), carries, self.checkpoints)

    def transpose_into(self, cotangents: Sequence[Any], running: Sequence[Tangent], *operands: Any) -> Sequence[Any]:
        linear = linear_operands(operands)
        parts, flags = self.split_body(linear)
        const_count, carry_count = map(sum, cut(flags, self.const_count))
        cotangents = kept(cotangents, parts.unknown_outputs)
        residuals = [False] * parts.residual_count
        step = TransposedStep.of(
            parts.unknown, residuals + [True] * sum(flags), const_count, carry_count, presence(cotangents)
        )
        known, backward = partition(operands, flags)[0], step.initial(kept(running, flags), cotangents)

        def both_ways(*inputs: Array) -> list[Array]:
            state, accumulated, later = cut(inputs, len(known), const_count)
            forward, saved = cut(replay(without_effects(parts.known), state), self.carry_count - carry_count)
            return forward + replay(step.program, saved + later + accumulated)

        body = stage_closed(both_ways, avals_of(known + backward))
        unwind = Unwind(body, self.const_count - const_count, self.checkpoints, self.carry_count - carry_count)
        results = spread(flags, step.final(kept(running, flags), unwind(*known, *backward)))
        return spread(linear, kept(results, linear))


def run_steps(
    count: Array, step: Callable[..., Sequence[Array]], carries: Sequence[Array], checkpoints: int | None = None
) -> list[Array]:
    """The carries after `step(index, *carries)` for each index below `count`."""
    return run_while(
        lambda index, *_: ops.lt(index, count),
        lambda index, *state: [ops.add(index, 1), *step(index, *state)],
        [scalar(0, INT32), *carries],
        checkpoints,
    )[1:]


@dataclass(frozen=True)
class Unwind(CountedLoop):
    """unwind(count, *consts, *forward, *backward) gives the backward carries. It is a transposed `Repeat`.

    Step `k` takes the forward carries from step `k - 1` and the backward ones from step `k + 1`. The forward carries
    never depend on the backward ones. Its JVP and its batched form are again of this kind.
    """

    forward_count: int

    def rebuilt(self, body: Program, copies: Sequence[int]) -> Self:
        forward = cut(copies, self.const_count, self.forward_count)[1]
        return replace(super().rebuilt(body, copies), forward_count=sum(forward))

    def returned(self) -> Flags:
        return tuple([position >= self.forward_count for position in range(self.carry_count)])

    def decompose(self, *operands: Array) -> list[Array]:
        consts, forward, backward = cut(operands, self.const_count, self.forward_count)
        return checkpointing.unwind(self.body, consts, forward, backward, self.checkpoints)

    def split(self, operands: Sequence[Array], unknown: Sequence[bool], defer: Defer) -> list[Array]:
        """Reverse mode over reverse mode would need more than two sweeps, so it differentiates the ordinary loops."""
        return Call(self.decomposed(), self.name).split(operands, unknown, defer)
