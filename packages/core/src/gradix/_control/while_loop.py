"""The loop that runs until a test fails."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from gradix._base.dtypes import BOOL
from gradix._control.programs import Flags, check_signature, cut, either, fixed_point
from gradix._ir.evaluate import evaluate_program
from gradix._ir.program import Program
from gradix._ir.prune import drop_inputs, prune
from gradix._ir.types import ArrayType
from gradix._tracing.primitive import Primitive


@dataclass(frozen=True)
class While(Primitive):
    """while(*consts, *carries) gives the carries. Both programs take all the operands."""

    multiple_results: ClassVar[bool] = True
    test: Program
    body: Program
    const_count: int
    checkpoints: int | None = None  # How many carries reverse mode may keep at once.

    @property
    def programs(self) -> tuple[Program, ...]:
        return self.test, self.body

    def with_programs(self, programs: Sequence[Program]) -> Self:
        return replace(self, test=programs[0], body=programs[1])

    def infer(self, *operands: ArrayType) -> list[ArrayType]:
        check_signature("The operands of while", self.body.in_avals, operands)
        check_signature("The inputs of the test of while", operands, self.test.in_avals)
        check_signature("The result of the test of while", [ArrayType((), BOOL)], self.test.out_avals)
        check_signature("The results of the body of while", operands[self.const_count :], self.body.out_avals)
        return self.body.out_avals

    def evaluate(self, *operands: np.ndarray) -> list[np.ndarray]:
        consts, carries = cut(operands, self.const_count)
        while evaluate_program(self.test, consts + carries)[0]:
            carries = evaluate_program(self.body, consts + carries)
        return carries

    def prune(self, used: Sequence[bool], operand_count: int) -> tuple[Self, Flags, Flags] | None:
        count = self.const_count
        test, tested = prune(self.test)
        carries = fixed_point(either(used, tested[count:]), lambda flags: prune(self.body, flags)[1][count:])
        body, read = prune(self.body, carries)
        consts = either(tested[:count], read[:count])
        operands = consts + carries
        test, body = drop_inputs(test, operands), drop_inputs(body, operands)
        return replace(self, test=test, body=body, const_count=sum(consts)), operands, carries
