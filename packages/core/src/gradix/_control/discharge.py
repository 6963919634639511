"""Loops and branches whose programs have borrowed references. What they write is carried along as values."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, TypeVar

from gradix._control.cond import Cond
from gradix._control.loop import Loop
from gradix._control.programs import cut, with_inputs
from gradix._tracing.array import Array
from gradix._tracing.cells import loaded, stored
from gradix._tracing.staging import Updates, discharged

T = TypeVar("T")


def run_loop(loop: Loop, operands: Sequence[Any], updates: Updates) -> list[Array]:
    """A written reference among the consts becomes a carry, and one among the xs is rebuilt from its new rows."""
    if not updates:
        return loop.run_with_fixed_carries_as_consts(loaded(operands))
    body, written = discharged(loop.body, updates)
    carried = [position for position in written if position < loop.const_count]

    def regrouped(items: Sequence[T]) -> list[T]:
        consts, carries, xs = loop.groups(items)
        return [*[x for k, x in enumerate(consts) if k not in carried], *carries, *[consts[k] for k in carried], *xs]

    y_count = len(loop.body.outputs) - loop.carry_count
    carries, ys, contents, rows = cut(body.outputs, loop.carry_count, y_count, len(carried))
    pure = loop.with_programs([with_inputs(program, regrouped(program.inputs)) for program in loop.programs])
    body = replace(pure.body, outputs=[*carries, *contents, *ys, *rows])
    pure = pure.with_counts(body, loop.const_count - len(carried), loop.carry_count + len(carried))
    results = pure.run_with_fixed_carries_as_consts(regrouped(loaded(operands)))
    last, final, stacked, rebuilt = cut(results, loop.carry_count, len(carried), y_count)
    return stored([*last, *stacked, *final, *rebuilt], operands, written)


def discharged_cond(cond: Cond, updates: Updates) -> tuple[Cond, Sequence[int]]:
    """Each branch also gives every reference that any of them writes. Those are at the returned positions."""
    if not updates:
        return cond, ()
    written = sorted({k for branch in cond.branches for k, var in enumerate(branch.inputs) if var in updates})
    branches = [
        replace(branch, outputs=[*branch.outputs, *[updates.get(branch.inputs[k], branch.inputs[k]) for k in written]])
        for branch in cond.branches
    ]
    return cond.with_programs(branches), written
