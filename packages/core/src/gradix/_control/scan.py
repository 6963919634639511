"""The loop with a known number of steps."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Self, TypeVar

import numpy as np

from gradix._base.dtypes import storage
from gradix._control.programs import Flags, check_signature, cut, fixed_point
from gradix._ir.evaluate import evaluate_program
from gradix._ir.program import Program
from gradix._ir.prune import drop_inputs, prune
from gradix._ir.types import ArrayType
from gradix._tracing.primitive import Primitive

T = TypeVar("T")


@dataclass(frozen=True)
class Scan(Primitive):
    """scan(*consts, *carries, *xs) gives (*carries, *ys). The body sees one row of each x and gives one of each y.

    With no carries the steps are independent: it is a map over examples.
    """

    multiple_results: ClassVar[bool] = True
    body: Program
    length: int
    const_count: int
    carry_count: int
    reverse: bool = False

    def groups(self, operands: Sequence[T]) -> list[list[T]]:
        """The consts, carries and xs among anything that is laid out like the operands."""
        return cut(operands, self.const_count, self.carry_count)

    def stacked(self, aval: ArrayType) -> ArrayType:
        return aval.with_shape((self.length, *aval.shape))

    @property
    def programs(self) -> tuple[Program, ...]:
        return (self.body,)

    def with_programs(self, programs: Sequence[Program]) -> Self:
        return replace(self, body=programs[0])

    def infer(self, *operands: ArrayType) -> list[ArrayType]:
        consts, carries, xs = self.groups(self.body.in_avals)
        new_carries, ys = cut(self.body.out_avals, self.carry_count)
        check_signature("The operands of scan", [*consts, *carries, *map(self.stacked, xs)], operands)
        check_signature("The carries that the body of scan gives", carries, new_carries)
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

    def prune(self, used: Sequence[bool], operand_count: int) -> tuple[Self, Flags, Flags] | None:
        used_carries, ys = cut(used, self.carry_count)
        carries = fixed_point(used_carries, lambda flags: self.groups(prune(self.body, [*flags, *ys])[1])[1])
        body, read = prune(self.body, [*carries, *ys])
        consts, _, xs = self.groups(read)
        operands = (*consts, *carries, *xs)
        pruned = replace(self, body=drop_inputs(body, operands), const_count=sum(consts), carry_count=sum(carries))
        return pruned, operands, (*carries, *ys)
