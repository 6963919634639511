"""Trading residuals for recomputation."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from gradix._base.dtypes import INEXACT
from gradix._base.source import describe
from gradix._ir.program import Atom, Equation, Program, Var
from gradix._ir.prune import prune
from gradix._ir.verify import checked
from gradix._primitives import elementwise as ops
from gradix._primitives import shape
from gradix._primitives.indexing import WindowStart

_CHEAP_KINDS = (shape.Broadcast, shape.Iota, shape.Reshape, shape.Slice, shape.Transpose, ops.Convert, WindowStart)
_CHEAP_ROWS = frozenset(
    {ops.neg, ops.add, ops.sub, ops.mul, ops.square, ops.abs, ops.minimum, ops.maximum, ops.select}
    | {ops.lt, ops.le, ops.bitwise_not, ops.bitwise_and, ops.bitwise_or}
)


def recompute(known: Program, residual_count: int, chosen: Callable[[Equation], bool]) -> tuple[Program, Program]:
    """Saves the operands of the chosen equations rather than their results.

    The residuals are the last outputs of `known`. It gives `known` with the new residuals in their place,
    and the program from the new residuals to the old.
    """
    first = len(known.outputs) - residual_count
    residuals = known.outputs[first:]
    saved = dict.fromkeys(_variables(*residuals))
    repeated = []
    for equation in reversed(known.equations):
        if any(var in saved for var in equation.outputs) and chosen(equation):
            for var in equation.outputs:
                saved.pop(var, None)
            saved.update(dict.fromkeys(_variables(*equation.inputs)))
            repeated.append(equation)
    saving, _ = prune(Program(known.inputs, known.equations, [*known.outputs[:first], *saved]))
    return checked(saving), Program(list(saved), repeated[::-1], residuals)


def is_cheap(equation: Equation) -> bool:
    """Whether repeating the equation costs less than a trip through memory, and is safe."""
    primitive = equation.primitive
    if primitive in (ops.eq, ops.ne):  # A recomputed float may be contracted differently, and then equals no saved one.
        return equation.inputs[0].aval.dtype not in INEXACT
    return isinstance(primitive, _CHEAP_KINDS) or (isinstance(primitive, ops.Row) and primitive in _CHEAP_ROWS)


def cheap_to_recompute(known: Program, residual_count: int) -> set[Equation]:
    """The equations that cost less than a trip through memory, and whose repetition needs no more to be saved."""
    at_hand = set(known.outputs[len(known.outputs) - residual_count :])
    chosen = set()
    for equation in known.equations:
        if is_cheap(equation):
            (result,), missing = equation.outputs, set(_variables(*equation.inputs)) - at_hand
            if not missing:
                at_hand.add(result)
            if len(missing) <= 1 and sum([var.aval.nbytes for var in missing]) <= result.aval.nbytes:
                chosen.add(equation)
    return chosen


def without_effects(program: Program) -> Program:
    """A program that computes the same values, and may run again after the effects have happened once."""
    return program.derived("without_effects", lambda: _without_effects(program)) if program.effects else program


def _without_effects(program: Program) -> Program:
    equations = []
    for equation in program.equations:
        primitive = equation.primitive
        if not primitive.effects:
            equations.append(equation)
        elif equation.outputs:
            pure = primitive.with_programs(list(map(without_effects, primitive.programs)))
            if pure.effects:
                problem = f"The gradient of this loop recomputes its steps, but {primitive.name} cannot run twice"
                raise NotImplementedError(f"{describe(equation.location)}: {problem}. Use `scan`, which saves them.")
            equations.append(replace(equation, primitive=pure))
    return prune(Program(program.inputs, equations, program.outputs))[0]


def _variables(*atoms: Atom) -> list[Var]:
    return [atom for atom in atoms if type(atom) is Var]
