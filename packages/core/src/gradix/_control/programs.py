"""What the rules of loops and branches share: flags, fixed points and small edits of programs."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from itertools import compress
from typing import Any, TypeAlias, TypeVar

from gradix._base.source import located
from gradix._ir.program import Program, Var
from gradix._ir.types import ArrayType
from gradix._tracing.array import Array

T = TypeVar("T")
Flags: TypeAlias = tuple[bool, ...]


def either(first: Iterable[bool], second: Iterable[bool]) -> Flags:
    return tuple([a or b for a, b in zip(first, second, strict=True)])


def negated(flags: Iterable[bool]) -> Flags:
    return tuple([not flag for flag in flags])


def present(values: Iterable[Any]) -> Flags:
    return tuple([value is not None for value in values])


def kept(values: Iterable[T], flags: Iterable[bool]) -> list[T]:
    return list(compress(values, flags))


def cut(values: Sequence[T], *counts: int) -> list[list[T]]:
    """Consecutive runs of the given lengths, and then the rest."""
    runs, start = [], 0
    for count in counts:
        runs.append(list(values[start : start + count]))
        start += count
    return [*runs, list(values[start:])]


def spread(flags: Iterable[bool], values: Iterable[Any], others: Iterable[Any] | None = None) -> list[Any]:
    """The inverse of `kept`: `values` at the flagged places, and `others` or None at the rest."""
    flagged, rest = iter(values), iter(others or ())
    return [next(flagged) if flag else next(rest, None) for flag in flags]


def fixed_point(flags: Iterable[bool], step: Callable[[Flags], Iterable[bool]]) -> Flags:
    """The least superset of `flags` to which `step` adds nothing."""
    current = tuple(flags)
    while (grown := either(current, step(current))) != current:
        current = grown
    return current


def check_signature(what: str, expected: Sequence[ArrayType], given: Sequence[ArrayType]) -> None:
    if len(expected) != len(given) or not all(map(ArrayType.matches, expected, given)):
        raise TypeError(
            located(f"{what} must be ({', '.join(map(str, expected))}), not ({', '.join(map(str, given))}).")
        )


def with_inputs(program: Program, inputs: Sequence[Var]) -> Program:
    """The same computation with its inputs in another order, perhaps among some that it does not read."""
    return Program(inputs, program.equations, program.outputs, program.debug_info)


def share_captured(staged: Sequence[tuple[Program, Sequence[Array]]]) -> tuple[list[Program], list[Array]]:
    """Makes each program begin with the values that any of them captured."""
    everything = {id(x): x for _, captured in staged for x in captured}

    def widened(program: Program, captured: Sequence[Array]) -> Program:
        own = dict(zip(map(id, captured), program.inputs, strict=False))
        shared = [own.get(key) or Var(x.aval) for key, x in everything.items()]
        return with_inputs(program, [*shared, *program.inputs[len(captured) :]])

    return [widened(*pair) for pair in staged], list(everything.values())
