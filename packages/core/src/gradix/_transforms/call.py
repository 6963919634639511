"""Calls of programs. Their rules transform the program once, however often it is called."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from typing import Any, ClassVar, Self

import numpy as np

from gradix._base.records import dataclass
from gradix._base.source import located
from gradix._ir.evaluate import evaluate_program
from gradix._ir.program import Atom, Literal, Program
from gradix._ir.prune import drop_inputs, prune
from gradix._ir.types import ArrayType
from gradix._tracing.array import Array, ConcreteArray
from gradix._tracing.primitive import BatchAxis, Tangent
from gradix._tracing.staging import replay
from gradix._transforms.batching import batch_program
from gradix._transforms.flags import Flags, merge, partition, presence, present, spread
from gradix._transforms.jvp import jvp_program
from gradix._transforms.masks import Cotangent
from gradix._transforms.split import Defer, HigherOrderPrimitive, split_program
from gradix._transforms.transpose import pack, transpose_with_layouts, unpack


@dataclass(frozen=True)
class ProgramCall(HigherOrderPrimitive):
    """Computes what its program does. Subclasses differ in how they are differentiated."""

    carries_masks: ClassVar[bool] = True
    program: Program

    @property
    def programs(self) -> tuple[Program, ...]:
        return (self.program,)

    def with_programs(self, programs: Sequence[Program]) -> Self:
        return replace(self, program=programs[0])

    def handing_on(self, count: int, operand_count: int, result_count: int) -> tuple[Self, int, int]:
        return self, operand_count, result_count

    def bind_derived(self, program: Program, operands: Sequence[Array]) -> list[Array]:
        """Calls a transformation of the program."""
        return self.with_programs([program])(*operands)

    def infer(self, *operands: ArrayType) -> list[ArrayType]:
        expected = self.program.in_avals
        if len(operands) != len(expected) or not all(map(ArrayType.matches, operands, expected)):
            raise TypeError(located(f"{self.name} takes operands of types {expected}, but got {list(operands)}."))
        return self.program.out_avals

    def evaluate(self, *operands: np.ndarray) -> list[np.ndarray]:
        return evaluate_program(self.program, operands)

    def decompose(self, *operands: Array) -> list[Array]:
        return replay(self.program, operands)

    def prune(self, used: Sequence[bool], operand_count: int) -> tuple[Self, Flags, Sequence[bool]] | None:
        pruned, read = prune(self.program, used)
        if all(used) and all(read):
            return None
        return self.with_programs([drop_inputs(pruned, read)]), read, used

    def jvp(self, primals: Sequence[Array], tangents: Sequence[Tangent]) -> tuple[list[Array], list[Tangent]]:
        program, nonzero = jvp_program(self.program, presence(tangents))
        results = self.bind_derived(program, [*primals, *present(tangents)])
        return results[: len(nonzero)], spread(nonzero, results[len(nonzero) :])

    def batch(self, axis: BatchAxis, operands: Sequence[Array], batched: Sequence[bool]) -> tuple[list[Array], Flags]:
        program, batched_results = batch_program(self.program, axis, batched)
        return self.bind_derived(program, operands), batched_results

    def transpose_into(
        self, cotangents: Sequence[Cotangent], running: Sequence[Tangent], *operands: Any
    ) -> list[Cotangent]:
        linear = [isinstance(x, ArrayType) for x in operands]
        arrays, layouts = pack(cotangents)
        accumulate = tuple(compress(presence(running), linear))
        program, result_layouts = transpose_with_layouts(self.program, linear, layouts, accumulate=accumulate)
        results = self.bind_derived(program, [*partition(operands, linear)[0], *arrays, *present(running)])
        return spread(linear, unpack(result_layouts, results))


@dataclass(frozen=True)
class Call(ProgramCall):
    """What a jitted function binds under another transformation. The compiler inlines it."""

    label: str
    platform: str | None = None  # Where it runs, if it is not inlined and its `jit` named a back end.
    is_builtin: bool = False  # Of gradix's own function. Its program is shared, and has the lines of its first caller.

    def decompose(self, *operands: Array) -> list[Array]:
        return replay(self.program, operands, keeps_lines=not self.is_builtin)

    def split(self, operands: Sequence[Array], unknown: Sequence[bool], defer: Defer) -> list[Array]:
        parts = split_program(self.program, unknown)
        known_operands, unknown_operands = partition(operands, unknown)
        known = self._bind_forwarding(parts.known, known_operands)
        residuals = known[len(known) - parts.residual_count :]
        deferred = []
        if parts.unknown.outputs or parts.unknown.effects:
            deferred = defer(self.with_programs([parts.unknown]), [*residuals, *unknown_operands])
        return merge(parts.unknown_outputs, known, deferred)

    def _bind_forwarding(self, program: Program, operands: Sequence[Array]) -> list[Array]:
        """Calls a program only for the outputs that it computes, so that no residual is copied or saved twice."""
        computing = program.derived("computing", lambda: _computing(program))
        values: dict[Atom, Array] = dict(zip(program.inputs, operands, strict=True))
        if computing.equations:
            values.update(zip(computing.outputs, self.bind_derived(computing, operands), strict=True))
        return [ConcreteArray(a.aval, a.value) if type(a) is Literal else values[a] for a in program.outputs]


@dataclass(frozen=True)
class CallWithRules(ProgramCall):
    """A program with rules of the user's, which hold for exactly its operands and results.

    So it is never pruned, and a transformation of the program is an ordinary call.
    """

    label: str

    @property
    def parameters(self) -> dict[str, Any]:
        return {"label": self.label, "program": self.program}

    def bind_derived(self, program: Program, operands: Sequence[Array]) -> list[Array]:
        return Call(program, self.label)(*operands)

    def prune(self, used: Sequence[bool], operand_count: int) -> None:
        return None


def _computing(program: Program) -> Program:
    inputs = set(program.inputs)
    outputs = [atom for atom in dict.fromkeys(program.outputs) if type(atom) is not Literal and atom not in inputs]
    return Program(program.inputs, program.equations, outputs, program.debug_info)
