"""The choice of one branch among several."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from gradix._base.dtypes import INT32
from gradix._control.programs import Flags, check_signature, either
from gradix._ir.evaluate import evaluate_program
from gradix._ir.program import Program
from gradix._ir.prune import drop_inputs, prune
from gradix._ir.types import ArrayType
from gradix._tracing.primitive import Primitive


@dataclass(frozen=True)
class Cond(Primitive):
    """cond(index, *operands) runs one branch on the operands. The index is an int32 scalar, already in range."""

    multiple_results: ClassVar[bool] = True
    branches: tuple[Program, ...]

    @property
    def programs(self) -> tuple[Program, ...]:
        return self.branches

    def with_programs(self, programs: Sequence[Program]) -> Self:
        return replace(self, branches=tuple(programs))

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
