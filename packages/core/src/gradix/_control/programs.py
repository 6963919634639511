"""What the rules of loops and branches share: flags, fixed points and small edits of programs."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from itertools import compress
from typing import Any, TypeVar

from gradix._base.source import located
from gradix._ir.program import Atom, Program, Var
from gradix._ir.prune import prune
from gradix._ir.types import ArrayType
from gradix._tracing.array import Array
from gradix._transforms.flags import Flags
from gradix._transforms.split import Split, split_program

T = TypeVar("T")


def either(first: Iterable[bool], second: Iterable[bool]) -> Flags:
    return tuple([a or b for a, b in zip(first, second, strict=True)])


def negated(flags: Iterable[bool]) -> Flags:
    return tuple([not flag for flag in flags])


def kept(values: Iterable[T], flags: Iterable[bool]) -> list[T]:
    return list(compress(values, flags))


def cut(values: Sequence[T], *counts: int) -> list[list[T]]:
    """Consecutive runs of the given lengths, and then the rest."""
    runs, start = [], 0
    for count in counts:
        runs.append(list(values[start : start + count]))
        start += count
    return [*runs, list(values[start:])]


def fixed_point(flags: Iterable[bool], step: Callable[[Flags], Iterable[bool]]) -> Flags:
    """The least superset of `flags` to which `step` adds nothing."""
    current = tuple(flags)
    while (grown := either(current, step(current))) != current:
        current = grown
    return current


def splitting(program: Program, unknown: Sequence[bool], force: Flags | None) -> tuple[Split, Flags]:
    """`split_program` in the form of the other transformations, which give the flags of the outputs too."""
    parts = split_program(program, unknown, force)
    return parts, parts.unknown_outputs


def avals_of(values: Iterable[Any]) -> list[ArrayType]:
    """The types of arrays or atoms, among which there may be the bare types of linear operands."""
    return [x if isinstance(x, ArrayType) else x.aval for x in values]


def linear_operands(operands: Iterable[Any]) -> Flags:
    return tuple([isinstance(x, ArrayType) for x in operands])


def check_signature(what: str, expected: Sequence[ArrayType], given: Sequence[ArrayType]) -> None:
    if len(expected) != len(given) or not all(map(ArrayType.matches, expected, given)):
        wanted, found = (", ".join(map(str, avals)) for avals in (expected, given))
        raise TypeError(located(f"{what} must be ({wanted}), not ({found})."))


def with_inputs(program: Program, inputs: Sequence[Var]) -> Program:
    """The same computation with its inputs in another order, perhaps among some that it does not read."""
    return Program(inputs, program.equations, program.outputs, program.debug_info)


def with_outputs(program: Program, outputs: Sequence[Atom]) -> Program:
    """What it takes to compute some of a program's values, and its effects."""
    info = program.debug_info and program.debug_info.then()
    return prune(Program(program.inputs, program.equations, outputs, info))[0]


def share_captured(staged: Sequence[tuple[Program, Sequence[Array]]]) -> tuple[list[Program], list[Array]]:
    """Makes each program begin with the values that any of them captured."""
    everything = {id(x): x for _, captured in staged for x in captured}

    def widened(program: Program, captured: Sequence[Array]) -> Program:
        own = dict(zip(map(id, captured), program.inputs, strict=False))
        shared = [own.get(key) or Var(x.aval) for key, x in everything.items()]
        return with_inputs(program, [*shared, *program.inputs[len(captured) :]])

    return [widened(*pair) for pair in staged], list(everything.values())


def downstream(program: Program, sources: Iterable[Var]) -> set[Atom]:
    """The variables that may depend on the given ones, or on an effect."""
    reached: set[Atom] = set(sources)
    for equation in program.equations:
        if not reached.isdisjoint(equation.inputs) or equation.primitive.effects:
            reached.update(equation.outputs)
    return reached
