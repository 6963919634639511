"""The reference evaluator: programs on NumPy, the oracle for everything compiled."""

from __future__ import annotations

import contextvars
from collections.abc import Sequence

import numpy as np

from gradix._base.dtypes import storage
from gradix._ir.program import Literal, Operation, Program, Var
from gradix._ir.types import ArrayType

# NumPy keeps its error state in a context variable; copying a context is ten times cheaper than `errstate`.
QUIET = contextvars.Context()
QUIET.run(np.seterr, all="ignore")


def _evaluate(operation: Operation, operands: Sequence[np.ndarray], types: Sequence[ArrayType]) -> list[np.ndarray]:
    result = operation.evaluate(*operands)
    results = result if operation.multiple_results else (result,)
    return [np.asarray(value, storage(aval.dtype), order="C") for value, aval in zip(results, types, strict=True)]


def evaluate_operation(
    operation: Operation, operands: Sequence[np.ndarray], types: Sequence[ArrayType]
) -> list[np.ndarray]:
    """The results of one operation as row-major arrays of the given types, with no warnings."""
    return QUIET.copy().run(_evaluate, operation, operands, types)


def evaluate_program(program: Program, arguments: Sequence[np.ndarray]) -> list[np.ndarray]:
    values: dict[Var, np.ndarray] = dict(zip(program.inputs, map(np.asarray, arguments), strict=True))

    def read(atom: Var | Literal) -> np.ndarray:
        return np.asarray(atom.value) if isinstance(atom, Literal) else values[atom]

    for equation in program.equations:
        types = [var.aval for var in equation.outputs]
        results = evaluate_operation(equation.primitive, [read(atom) for atom in equation.inputs], types)
        values.update(zip(equation.outputs, results, strict=True))
    return [read(atom) for atom in program.outputs]
