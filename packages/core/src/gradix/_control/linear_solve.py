"""A linear solve that is differentiated through its equation, not through the solver's steps."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np

from gradix._base.records import dataclass
from gradix._base.source import located
from gradix._control.programs import check_signature, cut, linear_operands
from gradix._ir.evaluate import evaluate_program
from gradix._ir.program import Program
from gradix._ir.types import ArrayType
from gradix._primitives import elementwise as ops
from gradix._primitives.shape import materialise, zeros
from gradix._tracing.array import Array
from gradix._tracing.primitive import BatchAxis, Primitive, Tangent
from gradix._tracing.staging import replay
from gradix._transforms.batching import batch_program, stack_all
from gradix._transforms.flags import Flags, present
from gradix._transforms.jvp import jvp_flat


@dataclass(frozen=True)
class LinearSolve(Primitive):
    """linear_solve(*consts, *b) gives (*x, *aux) with A x = b. Every program takes the consts and a vector."""

    multiple_results: ClassVar[bool] = True
    # A solver and the product with A; then, if there is a solver for it, the same two for the transpose of A.
    maps: tuple[Program, ...]
    const_count: int

    @property
    def programs(self) -> tuple[Program, ...]:
        return self.maps

    def with_programs(self, programs: Sequence[Program]) -> Self:
        return replace(self, maps=tuple(programs))

    def infer(self, *operands: ArrayType) -> list[ArrayType]:
        for program in self.maps:
            check_signature("The operands of linear_solve", program.in_avals, operands)
        return self.maps[0].out_avals

    def evaluate(self, *operands: np.ndarray) -> list[np.ndarray]:
        return evaluate_program(self.maps[0], operands)

    def decompose(self, *operands: Array) -> list[Array]:
        return replay(self.maps[0], operands)

    def tangent(self, result: list[Array], primals: Sequence[Array], tangents: Sequence[Tangent]) -> list[Tangent]:
        """Solves A dx = db - dA x."""
        (consts, b), (dconsts, db) = cut(primals, self.const_count), cut(tangents, self.const_count)
        x, aux = cut(result, len(b))
        change = partial_tangents(self.maps[1], consts, dconsts, x)
        rhs = [ops.add_tangents(d, None if c is None else ops.neg(c)) for d, c in zip(db, change, strict=True)]
        if not present(rhs):
            return [None] * len(result)
        return self(*consts, *materialise(rhs, b))[: len(b)] + [None] * len(aux)

    def transpose(self, cotangent: Sequence[Tangent], *operands: Any) -> list[Tangent]:
        consts, b = cut(operands, self.const_count)
        if any(linear_operands(consts)):
            raise NotImplementedError(located("custom_linear_solve is linear in `b`, but not in its operator."))
        if len(self.maps) == 2:
            raise TypeError(located("Reverse mode through custom_linear_solve needs `transpose_solve` or `symmetric`."))
        given = [zeros(aval) if x is None else x for x, aval in zip(cotangent[: len(b)], self.maps[0].out_avals)]
        transposed = self.with_programs(self.maps[2:] + self.maps[:2])
        return [None] * len(consts) + transposed(*consts, *given)[: len(b)]

    def batch(self, axis: BatchAxis, operands: Sequence[Array], batched: Sequence[bool]) -> tuple[list[Array], Flags]:
        (consts, b), (mapped_consts, mapped_b) = cut(operands, self.const_count), cut(batched, self.const_count)
        flags = mapped_consts + [True] * len(b)
        maps = [batch_program(program, axis, flags, [True] * len(program.outputs))[0] for program in self.maps]
        results = self.with_programs(maps)(*consts, *stack_all(b, mapped_b, axis.size))
        return results, (True,) * len(results)


def partial_tangents(
    program: Program, consts: Sequence[Array], tangents: Sequence[Tangent], x: Sequence[Array]
) -> list[Tangent]:
    """How `program(*consts, *x)` changes with the consts alone."""
    if not present(tangents):
        return [None] * len(program.outputs)
    return jvp_flat(lambda *moving: replay(program, [*moving, *x]), consts, tangents)[1]
