"""The choice of one branch among several."""

from __future__ import annotations

import collections
import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np

from gradix._base.dtypes import INT32
from gradix._base.records import dataclass
from gradix._control import divergence
from gradix._control.min_cut import cheapest_residuals
from gradix._control.programs import avals_of, check_signature, cut, either, kept, linear_operands, splitting
from gradix._ir.evaluate import evaluate_program
from gradix._ir.program import Atom, Program, Var
from gradix._ir.prune import drop_inputs, prune
from gradix._ir.types import ArrayType
from gradix._primitives.shape import zeros
from gradix._tracing.array import Array
from gradix._tracing.primitive import BatchAxis, Tangent
from gradix._tracing.staging import replay, stage_closed
from gradix._transforms.batching import batch_program
from gradix._transforms.flags import Flags, merge, partition, presence, present, spread
from gradix._transforms.jvp import jvp_program
from gradix._transforms.split import Defer, HigherOrderPrimitive, Split
from gradix._transforms.transpose import transpose_program

T = TypeVar("T")
Slot = tuple[ArrayType, int]  # The how-manyth residual of its type. Branches share slots.


@dataclass(frozen=True)
class Cond(HigherOrderPrimitive):
    """cond(index, *operands) runs one branch on the operands. The index is an int32 scalar, already in range."""

    branches: tuple[Program, ...]

    @property
    def programs(self) -> tuple[Program, ...]:
        return self.branches

    def with_programs(self, programs: Sequence[Program]) -> Self:
        return replace(self, branches=tuple(programs))

    def handing_on(self, count: int, operand_count: int, result_count: int) -> tuple[Self, int, int]:
        return self, operand_count, result_count

    def infer(self, index: ArrayType, *operands: ArrayType) -> list[ArrayType]:
        check_signature("The index of cond", [ArrayType((), INT32)], [index])
        for branch in self.branches:
            check_signature("The operands of cond", branch.in_avals, operands)
            check_signature("The results of each branch of cond", self.branches[0].out_avals, branch.out_avals)
        alternatives = zip(*[branch.out_avals for branch in self.branches], strict=True)
        return [avals[0].with_weak_type(all(aval.weak_type for aval in avals)) for avals in alternatives]

    def evaluate(self, index: np.ndarray, *operands: np.ndarray) -> list[np.ndarray]:
        return evaluate_program(self.branches[int(index)], operands)

    def prune(self, used: Sequence[bool], operand_count: int) -> tuple[Self, Flags, Flags] | None:
        pruned = [prune(branch, used) for branch in self.branches]
        read = functools.reduce(either, [flags for _, flags in pruned])
        return self.with_programs([drop_inputs(branch, read) for branch, _ in pruned]), (True, *read), tuple(used)

    def _alike(self, transform: Callable[[Program, Flags | None], tuple[T, Flags]]) -> tuple[list[T], Flags]:
        """Each branch transformed, with every result flagged that is flagged in any branch."""
        attempts = [transform(branch, None) for branch in self.branches]
        union = functools.reduce(either, [flags for _, flags in attempts])
        pairs = zip(self.branches, attempts, strict=True)
        return [done if flags == union else transform(branch, union)[0] for branch, (done, flags) in pairs], union

    def jvp(self, primals: Sequence[Array], tangents: Sequence[Tangent]) -> tuple[list[Array], list[Tangent]]:
        branches, nonzero = self._alike(lambda branch, force: jvp_program(branch, presence(tangents[1:]), force))
        results, result_tangents = cut(self.with_programs(branches)(*primals, *present(tangents)), len(nonzero))
        return results, spread(nonzero, result_tangents)

    def batch(self, axis: BatchAxis, operands: Sequence[Array], batched: Sequence[bool]) -> tuple[list[Array], Flags]:
        if batched[0]:
            return divergence.batch_cond(self, axis, operands, batched), (True,) * len(self.branches[0].outputs)
        branches, outputs = self._alike(lambda branch, force: batch_program(branch, axis, batched[1:], force))
        return self.with_programs(branches)(*operands), outputs

    def split(self, operands: Sequence[Array], unknown: Sequence[bool], defer: Defer) -> list[Array]:
        if unknown[0]:
            return defer(self, operands)
        splits, unknown_outputs = self._alike(lambda branch, force: splitting(branch, unknown[1:], force))
        halves = list(map(_Halves.of, splits))
        slots = list(dict.fromkeys([slot for half in halves for slot in half.slots]))
        known_operands, unknown_operands = partition(operands, unknown)
        known = self.with_programs([half.known(slots) for half in halves])(*known_operands)
        later, deferred = self.with_programs([half.unknown(slots) for half in halves]), []
        if any(unknown_outputs) or later.effects:
            # It gets the known operands themselves, so that no enclosing loop saves a copy. Pruning drops the unread.
            deferred = defer(later, [*known_operands, *known[len(known) - len(slots) :], *unknown_operands])
        return merge(unknown_outputs, known, deferred)

    def transpose_into(self, cotangents: Sequence[Any], running: Sequence[Tangent], *operands: Any) -> Sequence[Any]:
        linear = linear_operands(operands)
        given, accumulate = presence(cotangents), kept(presence(running), linear)
        branches, nonzero = self._alike(
            lambda branch, force: transpose_program(branch, linear[1:], given, force, accumulate)
        )
        results = self.with_programs(branches)(*partition(operands, linear)[0], *present([*cotangents, *running]))
        return spread(linear, spread(nonzero, results))


class _Halves(NamedTuple):
    """A split branch. Each half fills or takes all the slots, so that it has the same type in every branch."""

    parts: Split
    saving: Program  # The known part, giving the inputs of the recovery as its residuals.
    recovery: Program
    slots: dict[Slot, Var]  # For the residuals that are not operands.

    @classmethod
    def of(cls, parts: Split) -> _Halves:
        inputs = set(parts.known.inputs)
        saving, recovery = cheapest_residuals(
            parts.known, parts.residual_count, lambda var: var.aval.nbytes * (1 if var in inputs else 2)
        )
        slots, counts = {}, collections.Counter[ArrayType]()
        for var in recovery.inputs:
            if var not in inputs:
                aval = var.aval.with_weak_type(False)
                counts[aval] += 1
                slots[aval, counts[aval]] = var
        return cls(parts, saving, recovery, slots)

    def known(self, slots: Sequence[Slot]) -> Program:
        def branch(*inputs: Array) -> list[Array]:
            results, saved = cut(replay(self.saving, inputs), len(self.saving.outputs) - len(self.recovery.inputs))
            values = dict(zip(self.recovery.inputs, saved, strict=True))
            return results + [values[self.slots[slot]] if slot in self.slots else zeros(slot[0]) for slot in slots]

        return stage_closed(branch, self.saving.in_avals)

    def unknown(self, slots: Sequence[Slot]) -> Program:
        names = [*self.saving.inputs, *[self.slots.get(slot) or Var(slot[0]) for slot in slots]]

        def branch(*inputs: Array) -> list[Array]:
            values: dict[Atom, Array] = dict(zip(names, inputs, strict=False))
            residuals = replay(self.recovery, [values[var] for var in self.recovery.inputs])
            return replay(self.parts.unknown, [*residuals, *inputs[len(names) :]])

        return stage_closed(branch, avals_of([*names, *self.parts.unknown.inputs[self.parts.residual_count :]]))
