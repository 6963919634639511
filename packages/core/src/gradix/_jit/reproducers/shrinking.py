"""Delta debugging of programs. Every candidate is well typed and keeps its source locations."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from gradix._ir.program import Atom, Equation, Literal, Program, Var
from gradix._jit.reproducers.file import stand_in
from gradix._jit.reproducers.operations import is_listed
from gradix._sharding.custom import Inspect
from gradix._tracing.primitive import Primitive
from gradix._tracing.staging import StagingTrace, replay


class _Inliner(StagingTrace):
    __slots__ = ()

    def process(self, primitive: Primitive, operands: Sequence[Any]) -> Any:
        if isinstance(primitive, Inspect):  # Its decomposition would call the user's function.
            return []
        if not is_listed(primitive):
            with contextlib.suppress(Exception):  # Then this may be the failure in question.
                if (result := primitive.decompose(*operands)) is not None:
                    return result
        if primitive.programs:
            primitive = primitive.with_programs(list(map(inlined, primitive.programs)))
        return super().process(primitive, operands)


def inlined(program: Program) -> Program:
    """The program without calls, custom rules and the like, which the compiler would begin by decomposing too."""
    with _Inliner() as trace:
        return trace.finish(replay(program, [trace.new_input(aval.plain) for aval in program.in_avals]))[0]


def shrink(program: Program, fails: Callable[[Program], bool], deadline: float) -> Program:
    """A program that still `fails`. Unless `time.monotonic` reaches the deadline, no one piece can be left out."""
    while True:
        for candidate in _smaller(program):
            if time.monotonic() > deadline:
                return program
            if fails(candidate):
                program = candidate
                break
        else:
            return program


def _spans(count: int) -> Iterator[range]:
    """Halves, then quarters, and so on down to single positions."""
    step = count
    while step > 1:
        step = (step + 1) // 2
        yield from (range(start, min(start + step, count)) for start in reversed(range(0, count, step)))


def _outside(items: Sequence[Any], span: range) -> list[Any]:
    return [*items[: span.start], *items[span.stop :]]


def _smaller(program: Program) -> Iterator[Program]:
    """The boldest first."""
    equations = program.equations
    for span in _spans(len(equations)):
        read = [atom for equation in equations[span.start : span.stop] for atom in equation.inputs]
        yield _closed(_outside(equations, span), [*program.outputs, *read])
    for inner in (inner for equation in equations for inner in equation.primitive.programs):
        yield _closed(inner.equations, inner.outputs)
    for span in _spans(len(program.outputs)):
        yield _closed(equations, _outside(program.outputs, span))
    yield from (_bypassing(program, span) for span in _spans(len(equations)))  # What follows still reads an argument.
    yield from _with_smaller_bodies(program)
    for position, equation in enumerate(equations):
        if any(isinstance(atom, Literal) for atom in equation.inputs):
            operands = [Var(atom.aval) if isinstance(atom, Literal) else atom for atom in equation.inputs]
            changed = [*equations[:position], replace(equation, inputs=operands), *equations[position + 1 :]]
            yield _closed(changed, program.outputs)


def _closed(equations: Sequence[Equation], wanted: Sequence[Atom]) -> Program:
    """The equations as a program that takes whatever they lack, and gives those wanted values that they compute."""
    defined: set[Atom] = {var for equation in equations for var in equation.outputs}
    read = dict.fromkeys(atom for equation in equations for atom in equation.inputs)
    inputs = [atom for atom in read if isinstance(atom, Var) and atom not in defined]
    return Program(inputs, equations, [atom for atom in dict.fromkeys(wanted) if atom in defined])


def _with_smaller_bodies(program: Program) -> Iterator[Program]:
    for position, equation in enumerate(program.equations):
        bodies = equation.primitive.programs
        for which, body in enumerate(bodies):
            for smaller in _smaller_bodies(body):
                primitive = equation.primitive.with_programs([*bodies[:which], smaller, *bodies[which + 1 :]])
                equations = list(program.equations)
                equations[position] = replace(equation, primitive=primitive)
                yield Program(program.inputs, equations, program.outputs)


def _smaller_bodies(body: Program) -> Iterator[Program]:
    """These keep their signature."""
    count = len(body.equations)
    if count:
        yield from (_bypassing(body, span) for span in (range(count), *_spans(count)))
    yield from _with_smaller_bodies(body)


def _bypassing(body: Program, span: range) -> Program:
    """Each result of the equations in `span` gives way to the latest variable of its type, or else to a constant."""
    latest: dict[Any, Atom] = {(var.aval.shape, var.aval.dtype): var for var in body.inputs}
    substitutes: dict[Atom, Atom] = {}
    equations = []
    for position, equation in enumerate(body.equations):
        if position not in span:
            equations.append(replace(equation, inputs=[substitutes.get(atom, atom) for atom in equation.inputs]))
        for var in equation.outputs:
            key = var.aval.shape, var.aval.dtype
            if position in span:
                substitutes[var] = latest.get(key) or stand_in(var.aval, position)
            else:
                latest[key] = var
    return Program(body.inputs, equations, [substitutes.get(atom, atom) for atom in body.outputs])
