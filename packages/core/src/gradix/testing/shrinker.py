"""Makes a failing program small. Every step keeps the bounds and errors valid, so it cannot cause a false alarm."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from dataclasses import replace

from gradix.testing.program import Function, Pattern, Program, Statement, Value, values_of

MAX_ATTEMPTS = 300


def _substituted(pattern: Pattern, old: Value, new: Value) -> Pattern:
    if isinstance(pattern, Value):
        return new if pattern == old else pattern
    return tuple(_substituted(part, old, new) for part in pattern)


def _without(function: Function, gone: Statement, stand_in: Value | None = None) -> Function:
    """Drops a statement at any depth. Its targets become inputs, or its one target gives way to `stand_in`."""

    def renamed(pattern: Pattern) -> Pattern:
        return _substituted(pattern, values_of(gone.targets)[0], stand_in) if stand_in else pattern

    def rewritten(statement: Statement) -> Statement:
        old = values_of(gone.targets)[0]
        return replace(
            statement,
            expression=re.sub(rf"\b{old}\b", str(renamed(old)), statement.expression),
            operands=tuple(values_of(renamed(statement.operands))),
            functions=tuple(_without(f, gone, stand_in) for f in statement.functions),
        )

    body = tuple(rewritten(statement) for statement in function.body if statement.targets != gone.targets)
    return replace(function, body=body, results=renamed(function.results))


def _can_stand_for(new: Value, old: Value) -> bool:
    return (new.shape, new.dtype) == (old.shape, old.dtype) and new.bound <= old.bound and new.error <= old.error


def _simpler(program: Program) -> Iterator[Function]:
    """Functions that are a little simpler than the program's, the boldest first."""
    whole = program.function
    statements = list(whole.statements())
    yield from (f for statement in statements for f in statement.functions)
    for statement in program.body:
        yield from (replace(whole, results=value) for value in values_of(statement.targets))
    for statement in reversed(statements):
        yield _without(whole, statement)
        if isinstance(statement.targets, Value):
            yield from (
                _without(whole, statement, x) for x in statement.operands if _can_stand_for(x, statement.targets)
            )


def _size(program: Program) -> tuple[int, int]:
    return sum(1 for _ in program.function.statements()), len(program.outputs)


def shrink(program: Program, fails: Callable[[Program], bool]) -> Program:
    """A program no larger than this one that still `fails`, found in a limited number of attempts."""
    tried: set[str] = set()
    while True:
        for function in _simpler(program):
            outputs = tuple(dict.fromkeys(values_of(function.results)))
            candidate = replace(program, body=function.body, outputs=outputs).pruned()
            if len(tried) < MAX_ATTEMPTS and _size(candidate) < _size(program) and candidate.definitions() not in tried:
                tried.add(candidate.definitions())
                if fails(candidate):
                    program = candidate
                    break
        else:
            return program
