"""The rules that all loops share. Each transforms the body until the flags of the carries stop changing."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import chain, repeat
from typing import Any, NamedTuple, Self, TypeVar

from gradix._control.min_cut import cheapest_residuals
from gradix._control.programs import (
    avals_of,
    check_signature,
    cut,
    downstream,
    either,
    fixed_point,
    kept,
    linear_operands,
    negated,
    splitting,
    with_inputs,
    with_outputs,
)
from gradix._ir.program import Atom, Program, Var
from gradix._ir.prune import drop_inputs, prune
from gradix._primitives.elementwise import add_tangents
from gradix._primitives.shape import zeros
from gradix._tracing.array import Array
from gradix._tracing.primitive import BatchAxis, Primitive, Tangent
from gradix._tracing.staging import replay, stage_closed
from gradix._transforms.batching import batch_program, stack_copies
from gradix._transforms.flags import Flags, merge, partition, presence, present, spread
from gradix._transforms.jvp import jvp_program
from gradix._transforms.masks import unmasked
from gradix._transforms.residuals import without_effects
from gradix._transforms.split import HigherOrderPrimitive, Split, split_program
from gradix._transforms.transpose import pull_back, transpose_program

T = TypeVar("T")
# Such as `jvp_program`: it takes a program, flags for its inputs, and flags for the outputs that must have one.
Transformation = Callable[[Program, Flags, Flags], tuple[Any, Flags]]


class Loop(HigherOrderPrimitive):
    """Its body takes (*consts, *carries, *xs), like the loop itself, and gives (*carries, *ys)."""

    body: Any
    const_count: Any
    carry_count: Any

    @property
    def programs(self) -> tuple[Program, ...]:
        return (self.body,)

    def with_programs(self, programs: Sequence[Program]) -> Self:
        return replace(self, body=programs[0])  # type: ignore[type-var]

    def with_counts(self, body: Program, const_count: int, carry_count: int) -> Self:
        return replace(self, body=body, const_count=const_count)  # type: ignore[type-var]

    def rebuilt(self, body: Program, copies: Sequence[int]) -> Self:
        """The loop over a body that has `copies[k]` inputs in place of input `k`."""
        consts, carries, _ = self.groups(copies)
        return self.with_counts(body, sum(consts), sum(carries))

    def groups(self, operands: Sequence[T]) -> list[list[T]]:
        """The consts, carries and xs among anything that is laid out like the operands."""
        return cut(operands, self.const_count, self.carry_count)

    def steering(self) -> Flags:
        """The operands that decide how many steps there are."""
        return (False,) * len(self.body.inputs)

    def returned(self) -> Flags:
        """The outputs of the body that the loop gives."""
        return (True,) * len(self.body.outputs)

    def check_carries(self) -> None:
        carries, new_carries = self.groups(self.body.in_avals)[1], self.body.out_avals[: self.carry_count]
        check_signature(f"The carries that the body of {self.name} gives", carries, new_carries)

    def settle(self, transformation: Transformation, flags: Sequence[bool]) -> tuple[Any, Flags, Flags]:
        """The body transformed so that each carry leaves as it enters, with the flags of its inputs and outputs."""
        consts, carries, xs = self.groups(flags)
        ys = (False,) * (len(self.body.outputs) - self.carry_count)
        while True:
            inputs = (*consts, *carries, *xs)
            transformed, outputs = transformation(self.body, inputs, (*carries, *ys))
            if (settled := list(outputs[: self.carry_count])) == carries:
                return transformed, inputs, outputs
            carries = settled

    def run_with_fixed_carries_as_consts(self, operands: Sequence[Array]) -> list[Array]:
        """Runs the loop so that no carry which the body only hands on is batched needlessly or saved on every step."""
        carried = self.groups(self.body.inputs)[1]
        fixed = [after is before for before, after in zip(carried, self.body.outputs)]
        if not any(fixed):
            return self(*operands)

        def regrouped(items: Sequence[T]) -> list[T]:
            consts, carries, xs = self.groups(items)
            return [*consts, *kept(carries, fixed), *kept(carries, negated(fixed)), *xs]

        changes = [*negated(fixed), *[True] * (len(self.body.outputs) - len(fixed))]
        loop = self.with_programs([with_inputs(program, regrouped(program.inputs)) for program in self.programs])
        body = replace(loop.body, outputs=kept(loop.body.outputs, changes))
        results = loop.with_counts(body, self.const_count + sum(fixed), sum(negated(fixed)))(*regrouped(operands))
        return merge(changes, kept(self.groups(operands)[1], fixed), results)

    def prune(self, used: Sequence[bool], operand_count: int) -> tuple[Self, Flags, Sequence[bool]] | None:
        steering = self.steering()
        wanted, ys = cut(merge(self.returned(), repeat(False), used), self.carry_count)
        needed = either(wanted, self.groups(steering)[1])
        carries = fixed_point(needed, lambda flags: self.groups(prune(self.body, [*flags, *ys])[1])[1])
        body, read = prune(self.body, [*carries, *ys])
        consts, _, xs = self.groups(either(read, steering))
        operands = (*consts, *carries, *xs)
        return self.rebuilt(drop_inputs(body, operands), operands), operands, kept([*carries, *ys], self.returned())

    def jvp(self, primals: Sequence[Array], tangents: Sequence[Tangent]) -> tuple[list[Array], list[Tangent]]:
        body, inputs, outputs = self.settle(jvp_program, presence(tangents))
        tangents = [zeros(x.aval) if flag and dx is None else dx for x, dx, flag in zip(primals, tangents, inputs)]
        paired = Program(_paired(body.inputs, inputs), body.equations, _paired(body.outputs, outputs), body.debug_info)
        loop = self.rebuilt(body.derived(("paired", inputs), lambda: paired), [1 + flag for flag in inputs])
        results = iter(loop(*_paired([*primals, *present(tangents)], inputs)))
        pairs = [(next(results), next(results) if flag else None) for flag in kept(outputs, self.returned())]
        return [result for result, _ in pairs], [tangent for _, tangent in pairs]

    def batch_body(
        self, axis: BatchAxis, operands: Sequence[Array], batched: Sequence[bool]
    ) -> tuple[Program, list[Array], Flags]:
        """The batched body, the operands that it needs, and which results are batched."""
        body, inputs, outputs = self.settle(batching(axis), batched)
        operands = [x if was == now else stack_copies(x, axis.size) for x, was, now in zip(operands, batched, inputs)]
        return body, operands, tuple(kept(outputs, self.returned()))

    def split_body(self, unknown: Sequence[bool]) -> tuple[Split, Flags]:
        """The two parts of the body, and which of its inputs are unknown on some step."""
        return self.settle(splitting, unknown)[:2]

    def transpose_into(self, cotangents: Sequence[Any], running: Sequence[Tangent], *operands: Any) -> Sequence[Any]:
        """Splits the loop, runs the part that is not linear, and transposes the other."""
        linear = linear_operands(operands)
        parts = split_program(as_program(self, operands), linear)
        known = replay(without_effects(parts.known), partition(operands, linear)[0])
        arguments = [*known[len(known) - parts.residual_count :], *[None] * sum(linear)]
        results = pull_back(parts.unknown, arguments, kept(cotangents, parts.unknown_outputs), kept(running, linear))
        return spread(linear, map(unmasked, results))


def as_program(primitive: Primitive, operands: Sequence[Any]) -> Program:
    return stage_closed(primitive, avals_of(operands))


def batching(axis: BatchAxis) -> Transformation:
    return lambda program, batched, force: batch_program(program, axis, batched, force)


def _paired(items: Sequence[T], nonzero: Flags) -> list[T]:
    """Moves each tangent from the end to just behind its primal, so that consts, carries and xs stay together."""
    primals, tangents = cut(items, len(nonzero))
    return present(chain.from_iterable(zip(primals, spread(nonzero, tangents), strict=True)))


class Residuals(NamedTuple):
    """What the later part of a loop reads from the earlier part of the same step."""

    invariant: Program  # From the consts to the residuals that are the same on every step.
    varying: list[Var]
    recovery: Program  # From the invariant residuals, then the varying ones, to the values that were asked for.

    @classmethod
    def of(cls, step: Program, count: int, const_count: int, length: int, stored: Sequence[Atom] = ()) -> Residuals:
        """For the last `count` outputs of a step. The `stored` variables have been saved for every step anyway."""
        # Where no step runs, nothing is computed on its behalf: it might not end.
        varies = downstream(step, step.inputs[const_count:]) if length else _defined_by_a_step(step, const_count)
        existing = {*step.inputs[:const_count], *stored}

        def price(var: Var) -> int:
            # An array that exists is not free, because an enclosing loop may have to save it in turn.
            return var.aval.nbytes * (length if var in varies else 1) * (1 if var in existing else 2)

        _, recovery = cheapest_residuals(step, count, price)
        invariant, varying = partition(recovery.inputs, [var in varies for var in recovery.inputs])
        pure = [eq for eq in step.equations if varies.isdisjoint(eq.outputs) and eq.outputs]
        hoisted = with_outputs(Program(step.inputs[:const_count], pure, []), invariant)
        return cls(hoisted, varying, Program([*invariant, *varying], recovery.equations, recovery.outputs))


def _defined_by_a_step(step: Program, const_count: int) -> set[Atom]:
    return {*step.inputs[const_count:], *[var for equation in step.equations for var in equation.outputs]}


class TransposedStep(NamedTuple):
    """The transpose of a step whose linear inputs are consts, then carries, then xs.

    The program maps the known inputs, the cotangents of carries and ys, and the running cotangents of the consts to
    the cotangents of consts, carries and xs. The flags say which carries and xs have one.
    """

    program: Program
    const_count: int
    carries: Flags
    xs: Flags

    @classmethod
    def of(
        cls, step: Program, linear: Sequence[bool], const_count: int, carry_count: int, nonzero: Sequence[bool]
    ) -> TransposedStep:
        """The counts are of linear inputs, and `nonzero` says which outputs of the loop have a cotangent."""
        (carries, ys), xs = cut(nonzero, carry_count), [False] * (sum(linear) - const_count - carry_count)
        accumulate = [True] * const_count + [False] * carry_count + xs
        while True:
            force = [True] * const_count + carries + xs
            program, results = transpose_program(step, linear, carries + ys, force, accumulate)
            _, settled, rows = cut(results, const_count, carry_count)
            if settled == carries:
                return cls(program, const_count, tuple(carries), tuple(rows))
            carries = settled

    def initial(self, running: Sequence[Tangent], cotangents: Sequence[Tangent]) -> list[Array]:
        """The carries of the transposed loop, from the running cotangents of linear inputs and those of the results."""
        values = [*running[: self.const_count], *kept(cotangents, self.carries)]
        return [zeros(aval) if x is None else x for x, aval in zip(values, self.program.out_avals)]

    def final(self, running: Sequence[Tangent], results: Sequence[Array]) -> list[Tangent]:
        """The new running cotangents. A const to which no step adds anything keeps a symbolic zero."""
        (old_sums, others), (sums, rest) = cut(running, self.const_count), cut(results, self.const_count)
        inputs = self.program.inputs[len(self.program.inputs) - self.const_count :]
        steps = zip(inputs, self.program.outputs, old_sums, sums)
        consts = [old if before is after else new for before, after, old, new in steps]
        return [*consts, *map(add_tangents, others, spread(self.carries + self.xs, rest))]
