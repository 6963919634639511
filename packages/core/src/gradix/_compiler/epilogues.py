"""Hands a library the bias that follows a product, where adding it would otherwise be a pass of its own."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from gradix._compiler.launches import Launch
from gradix._compiler.loop_axes import uses_in
from gradix._ir.program import Equation, Program
from gradix._ir.types import ArrayType
from gradix._primitives import elementwise as ops
from gradix._primitives.dot import Dot
from gradix._primitives.reduction import Reduce
from gradix.backend.interface import Library


class BiasedProduct(Launch):
    """A product, plus a third operand that runs along the result's last axis."""

    def infer(self, *operands: ArrayType) -> Any:
        return super().infer(*operands[:2])

    def evaluate(self, *operands: Any) -> Any:
        return super().evaluate(*operands[:2]) + operands[2]


def with_biases(program: Program, library: Library) -> Program:
    fused = dict(_fusions(program, library))
    equations = []
    for equation in program.equations:
        if inner := equation.primitive.programs:
            primitive = equation.primitive.with_programs([with_biases(body, library) for body in inner])
            equations.append(replace(equation, primitive=primitive))
        elif kept := fused.get(equation, equation):
            equations.append(kept)
    return replace(program, equations=equations)


def _fusions(program: Program, library: Library) -> Iterator[tuple[Equation, Equation | None]]:
    """Equations with their replacements. The product moves down to the sum, where the bias is sure to exist."""
    uses, taken = uses_in(program), set()
    for product in program.equations:
        if not _takes_bias(product, library) or len(uses[product.outputs[0]]) != 1:
            continue
        ((total, slot),), shape = uses[product.outputs[0]], product.outputs[0].aval.shape
        if total is None or total.primitive is not ops.add or total in taken:
            continue
        bias, (result,) = total.inputs[1 - slot], total.outputs
        is_row = result.aval.shape == shape and bias.aval.shape[-1:] == (bias.aval.size,) == shape[-1:]
        # A loop that reads the sum adds the bias for nothing.
        is_read = any(user and isinstance(user.primitive, (ops.Elementwise, Reduce)) for user, _ in uses[result])
        if is_row and not is_read:
            taken.add(total)
            primitive = BiasedProduct(product.primitive.routine, product.primitive.dtype)
            yield product, None
            yield total, Equation(primitive, (*product.inputs, bias), total.outputs, product.location)


def _takes_bias(equation: Equation, library: Library) -> bool:
    """Whether this is one product whose columns are the result's last axis."""
    launch = equation.primitive
    if type(launch) is not Launch or not isinstance(launch.routine, Dot) or launch.dtype is not None:
        return False
    batch, rows, columns, _ = launch.routine.roles()
    return (
        not batch
        and [launch.routine.out[-1]] in (rows, columns)
        and equation.outputs[0].aval.dtype in library.bias_dtypes
    )
