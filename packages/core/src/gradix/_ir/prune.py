"""Dead-code elimination."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import compress

from gradix._ir.program import Atom, Equation, Program


def prune(program: Program, wanted: Sequence[bool] | None = None) -> tuple[Program, tuple[bool, ...]]:
    """The program with only the wanted outputs and what they or its effects need, and which inputs it reads.

    It keeps all its inputs; `drop_inputs` removes them.
    """
    flags = (True,) * len(program.outputs) if wanted is None else tuple(wanted)
    return program.derived(("prune", flags), lambda: _prune(program, flags))


def _prune(program: Program, wanted: tuple[bool, ...]) -> tuple[Program, tuple[bool, ...]]:
    outputs = list(compress(program.outputs, wanted))
    live: set[Atom] = set(outputs)
    kept = []
    for equation in reversed(program.equations):
        primitive = equation.primitive
        used = [var in live for var in equation.outputs]
        if not any(used) and not primitive.effects:
            continue
        if pruned := primitive.prune(used, len(equation.inputs)):
            primitive, operands, results = pruned
            inputs, remaining = list(compress(equation.inputs, operands)), list(compress(equation.outputs, results))
            equation = Equation(primitive, inputs, remaining, equation.location)
        live.update(equation.inputs)
        kept.append(equation)
    pruned_program = Program(program.inputs, kept[::-1], outputs, program.debug_info)
    return pruned_program, tuple([var in live for var in program.inputs])


def drop_inputs(program: Program, keep: Sequence[bool]) -> Program:
    """The program without some inputs that it does not read."""
    if all(keep):
        return program
    inputs = list(compress(program.inputs, keep))

    def narrowed() -> Program:
        return Program(inputs, program.equations, program.outputs, program.debug_info and program.debug_info.then())

    return program.derived(("drop_inputs", tuple(keep)), narrowed)
