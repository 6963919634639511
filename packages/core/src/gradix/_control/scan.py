"""The loop with a known number of steps."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np

from gradix._base.dtypes import storage
from gradix._base.records import dataclass
from gradix._control.loop import Loop, Residuals, TransposedStep, as_program
from gradix._control.programs import (
    avals_of,
    check_signature,
    cut,
    downstream,
    either,
    kept,
    linear_operands,
    negated,
    with_inputs,
    with_outputs,
)
from gradix._ir.evaluate import evaluate_program
from gradix._ir.program import Atom, Program
from gradix._ir.types import ArrayType
from gradix._primitives.shape import move_axis
from gradix._tracing.array import Array
from gradix._tracing.primitive import BatchAxis, Primitive, Tangent
from gradix._tracing.staging import replay, stage_closed
from gradix._transforms.batching import uses_axis
from gradix._transforms.flags import Flags, merge, partition, presence, present, spread
from gradix._transforms.split import Defer, Split


@dataclass(frozen=True)
class Scan(Loop):
    """scan(*consts, *carries, *xs) gives (*carries, *ys). The body sees one row of each x and gives one of each y.

    With no carries the steps are independent: it is a map over examples.
    """

    body: Program
    length: int
    const_count: int
    carry_count: int
    reverse: bool = False

    def with_counts(self, body: Program, const_count: int, carry_count: int) -> Self:
        return replace(self, body=body, const_count=const_count, carry_count=carry_count)

    def handing_on(self, count: int, operand_count: int, result_count: int) -> tuple[Self, int, int]:
        return replace(self, carry_count=self.carry_count + count), self.const_count, 0

    def stacked(self, aval: ArrayType) -> ArrayType:
        return aval.with_shape((self.length, *aval.shape))

    def infer(self, *operands: ArrayType) -> list[ArrayType]:
        consts, carries, xs = self.groups(self.body.in_avals)
        check_signature("The operands of scan", [*consts, *carries, *map(self.stacked, xs)], operands)
        self.check_carries()
        new_carries, ys = cut(self.body.out_avals, self.carry_count)
        return [*new_carries, *map(self.stacked, ys)]

    def evaluate(self, *operands: np.ndarray) -> list[np.ndarray]:
        consts, carries, xs = self.groups(operands)
        ys = [np.empty((self.length, *y.shape), storage(y.dtype)) for y in self.body.out_avals[self.carry_count :]]
        for step in range(self.length)[:: -1 if self.reverse else 1]:
            results = evaluate_program(self.body, [*consts, *carries, *[x[step] for x in xs]])
            carries, rows = cut(results, self.carry_count)
            for y, row in zip(ys, rows, strict=True):
                y[step] = row
        return [*carries, *ys]

    def batch(self, axis: BatchAxis, operands: Sequence[Array], batched: Sequence[bool]) -> tuple[list[Array], Flags]:
        body, stacked, outputs = self.batch_body(axis, operands, batched)
        if self.is_example_map and _holds_map(body, axis.size) and not uses_axis(self.body, axis.name):
            # The examples part ways along this axis too. It goes outside, as it does in memory.
            return map_examples(self, axis, operands, batched), (True,) * len(outputs)
        results = replace(self, body=body)(*_steps_first(stacked, batched, self.const_count + self.carry_count))
        return _steps_first(results, outputs, self.carry_count), outputs

    @property
    def is_example_map(self) -> bool:
        """Whether it only applies one loop or branch to each example."""
        return not self.carry_count and [bool(eq.primitive.programs) for eq in self.body.equations] == [True]

    def split(self, operands: Sequence[Array], unknown: Sequence[bool], defer: Defer) -> list[Array]:
        parts, unknown = self.split_body(unknown)
        known_operands, unknown_operands = partition(operands, unknown)
        known, invariant, stacked, recovery = self.rebuilt(parts.known, negated(unknown))._saving(parts, known_operands)
        deferred: list[Array] = []
        if parts.unknown.outputs or parts.unknown.effects:
            # Residuals come first in the parts; among the operands, the stacked ones go last with the other xs.
            later = self.rebuilt(_after_recovery(parts, recovery, len(invariant)), unknown)
            later = replace(later, const_count=len(invariant) + later.const_count)
            deferred = defer(later, [*invariant, *unknown_operands, *stacked])
        return merge(parts.unknown_outputs, known, deferred)

    def _saving(self, parts: Split, operands: list[Array]) -> tuple[list[Array], list[Array], list[Array], Program]:
        """Runs the known part: its results, the invariant and the stacked residuals, and their recovery."""
        (consts, _, xs), rows = self.groups(operands), self.groups(self.body.inputs)[2]
        outputs = self.body.outputs[: len(self.body.outputs) - parts.residual_count]
        stored = [*rows, *outputs[self.carry_count :]]
        plan = Residuals.of(self.body, parts.residual_count, self.const_count, self.length, stored)
        extra = kept(plan.varying, negated(map(set(stored).__contains__, plan.varying)))
        body = with_outputs(self.body, [*outputs, *extra])
        results = replace(self, body=body)(*operands) if body.outputs or body.effects else []
        arrays: dict[Atom, Array] = dict(zip([*stored, *extra], [*xs, *results[self.carry_count :]], strict=True))
        return results, replay(plan.invariant, consts), [arrays[var] for var in plan.varying], plan.recovery

    def transpose_into(self, cotangents: Sequence[Any], running: Sequence[Tangent], *operands: Any) -> Sequence[Any]:
        linear = linear_operands(operands)
        if not self._carries_are_linear(linear):
            return super().transpose_into(cotangents, running, *operands)
        (consts, _, xs), (linear_consts, _, linear_xs) = self.groups(operands), self.groups(linear)
        flags = [*linear_consts, *[True] * self.carry_count, *linear_xs]
        step = TransposedStep.of(self.body, flags, sum(linear_consts), self.carry_count, presence(cotangents))
        consts, xs = partition(consts, linear_consts)[0], partition(xs, linear_xs)[0]
        carries, rows = step.initial(kept(running, flags), cotangents), present(cotangents[self.carry_count :])

        known_consts, known_rows, later, given, sums = cut(
            step.program.inputs, len(consts), len(xs), sum(step.carries), len(rows)
        )
        body = with_inputs(step.program, [*known_consts, *sums, *later, *known_rows, *given])
        backward = Scan(body, self.length, len(consts), len(carries), not self.reverse)
        results = spread(flags, step.final(kept(running, flags), backward(*consts, *carries, *xs, *rows)))
        return spread(linear, kept(results, linear))

    def _carries_are_linear(self, linear: Flags) -> bool:
        """A carry that starts as a known array, and later depends on a linear value, starts at zero."""

        def reach(body: Program, inputs: Flags, force: Flags) -> tuple[None, Flags]:
            return None, either(force, map(downstream(body, kept(body.inputs, inputs)).__contains__, body.outputs))

        return all(self.groups(self.settle(reach, linear)[1])[1])


def map_examples(
    primitive: Primitive, axis: BatchAxis, operands: Sequence[Array], batched: Sequence[bool]
) -> list[Array]:
    """Applies a primitive to one example after another, which the compiler gives to lanes and threads."""
    avals = [x.aval.with_shape(x.shape[mapped:]) for x, mapped in zip(operands, batched, strict=True)]
    body = as_program(primitive, avals)
    (shared, mapped), (consts, rows) = partition(operands, batched), partition(body.inputs, batched)
    return Scan(with_inputs(body, consts + rows), axis.size, len(shared), 0)(*shared, *mapped)


def _holds_map(program: Program, size: int) -> bool:
    inner = [equation.primitive for equation in program.equations]
    return any(isinstance(scan, Scan) and scan.is_example_map and scan.length == size for scan in inner)


def _steps_first(arrays: Sequence[Array], batched: Sequence[bool], start: int) -> list[Array]:
    """Swaps the mapped axis and the axis of the steps, in the arrays from `start` on."""
    return [move_axis(x, 0, 1) if k >= start and batched[k] else x for k, x in enumerate(arrays)]


def _after_recovery(parts: Split, recovery: Program, invariant_count: int) -> Program:
    """The unknown part, taking the invariant residuals, its own inputs, and then the varying residuals."""
    own = parts.unknown.inputs[parts.residual_count :]

    def step(*inputs: Array) -> list[Array]:
        invariant, unknown, varying = cut(inputs, invariant_count, len(own))
        return replay(parts.unknown, [*replay(recovery, invariant + varying), *unknown])

    invariant, varying = cut(recovery.inputs, invariant_count)
    return stage_closed(step, avals_of([*invariant, *own, *varying]))
