"""Programs that apply a transformation to a whole other program."""

from __future__ import annotations

import itertools
import math
import random
from collections.abc import Iterator
from dataclasses import replace

from gradix.testing.program import Function, Program, Statement, Value, is_inexact, values_of

# A derivative's error is not tracked. It is taken to be this much, relative to the largest of its elements.
DERIVATIVE_ERROR = {"float32": 3e-4, "complex64": 3e-4, "float64": 1e-10, "complex128": 1e-10}
BATCH_SIZES = (2, 3, 5, 9, 17, 33)
MAX_BATCHED_STEPS = 3_000
MAX_BATCHED_ELEMENTS = 300_000


def inexact(values: tuple[Value, ...] | list[Value]) -> tuple[Value, ...]:
    return tuple(value for value in values if is_inexact(value.dtype))


def all_values(program: Program) -> list[Value]:
    statements = list(program.function.statements())
    parameters = tuple(function.parameters for statement in statements for function in statement.functions)
    return [*program.inputs, *values_of((tuple(statement.targets for statement in statements), parameters))]


class Wrapper:
    """Makes a program into a function of some of its inputs, for one statement of a new program to transform."""

    def __init__(self, program: Program, parameters: tuple[Value, ...], results: tuple[Value, ...]) -> None:
        values = all_values(program)
        self.program = program
        self.largest = max(value.size for value in values)
        self.numbers: Iterator[int] = itertools.count(1000 * (max(value.number for value in values) // 1000 + 1))
        self.f = Function(f"f{next(self.numbers)}", parameters, program.body, results).pruned()

    def like(self, values: tuple[Value, ...]) -> tuple[Value, ...]:
        return tuple(Value(next(self.numbers), value.shape, value.dtype) for value in values)

    def derivatives(self, values: tuple[Value, ...]) -> tuple[Value, ...]:
        scale = 1 + math.sqrt(max(self.largest, self.program.steps)) / 8  # It may be a sum of many terms that cancel.
        return tuple(replace(x, bound=scale, error=scale * DERIVATIVE_ERROR[x.dtype]) for x in self.like(values))

    def wrap(self, targets: tuple[Value, ...], expression: str, operands: tuple[Value, ...], cost: int) -> Program:
        body = (Statement(targets, expression, operands, (self.f,)),)
        return replace(self.program, body=body, outputs=targets, steps=self.program.steps * cost)


def is_differentiable(program: Program) -> bool:
    """Whether it has derivatives on which all implementations agree. In float64 no value comes that near a kink."""
    smooth = program.x64 or not any(statement.has_kink for statement in program.function.statements())
    return program.differentiable and smooth and bool(inexact(program.inputs) and inexact(program.outputs))


def has_forward_mode(program: Program) -> bool:
    reverse_only = any("with_custom_vjp" in statement.expression for statement in program.function.statements())
    return is_differentiable(program) and not reverse_only


def forward(program: Program) -> Program | None:
    """The program's tangents, from its inputs and their tangents."""
    if not has_forward_mode(program):
        return None
    primals, results = inexact(program.inputs), inexact(program.outputs)
    wrapper = Wrapper(program, primals, results)
    tangents = wrapper.like(primals)
    expression = f"gx.jvp({wrapper.f}, {primals}, {tangents})[1]"
    return wrapper.wrap(wrapper.derivatives(results), expression, primals + tangents, 3)


def reverse(program: Program) -> Program | None:
    """The cotangents of the program's inputs, from those inputs and the cotangents of its outputs."""
    if not is_differentiable(program):
        return None
    primals, results = inexact(program.inputs), inexact(program.outputs)
    wrapper = Wrapper(program, primals, results)
    cotangents = wrapper.like(results)
    expression = f"gx.vjp({wrapper.f}, *{primals})[1]({cotangents})"
    return wrapper.wrap(wrapper.derivatives(primals), expression, primals + cotangents, 4)


def batched(program: Program | None) -> Program | None:
    """The program under `vmap`, with some of its inputs mapped and the rest shared."""
    if program is None or not program.inputs:
        return None
    rng = random.Random(program.seed)
    mapped = tuple(x for x in program.inputs if random.Random(f"{program.seed} {x}").random() < 0.6)
    mapped = mapped or tuple(program.inputs)
    wrapper = Wrapper(program, mapped, program.outputs)
    room = min(MAX_BATCHED_STEPS // program.steps, MAX_BATCHED_ELEMENTS // max(wrapper.largest, 1))
    size = min(rng.choice(BATCH_SIZES), room)
    if size < 2:
        return None
    arguments, targets = (
        tuple(replace(x, number=next(wrapper.numbers), shape=(size, *x.shape)) for x in values)
        for values in (mapped, program.outputs)
    )
    return wrapper.wrap(targets, f"gx.vmap({wrapper.f})(*{arguments})", arguments, size)
