"""`cond` and `switch`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import gradix
from gradix_nn._graph.modes import in_any_mode
from gradix_nn._graph.structure import Walk
from gradix_nn._transforms.boundary import RESULT, Args, Arguments, Changes, Copies, Function, describe
from gradix_nn._transforms.loops import first_difference
from gradix_nn._transforms.prefixes import positions_of
from gradix_nn._transforms.wrappers import named_like


def _branch(name: str, choose: Callable[..., Any], branches: Sequence[Function], operands: Args) -> Any:
    if not branches:
        raise ValueError(f"{name} needs at least one branch.")
    arguments = Arguments(operands)
    changes: list[Changes] = []
    sources: list[list[int | None]] = []  # For each branch and each value that it gives: which operand that is.

    def run(function: Function, operands: dict[int, Any]) -> dict[int, Any]:
        values = list(operands.values())
        copies = Copies(arguments.graphdef, values)
        # A branch cannot know what the others change, so each returns all the state.
        outcome = copies.outcome(copies.call(function), returning=values)
        if changes and outcome.changes != changes[0]:
            place = describe(function, _difference(arguments, changes[0], outcome.changes))
            raise TypeError(f"{name}: the branches must give the same structure, but they differ at `{place}`.")
        positions = {id(value): position for position, value in enumerate(values)}
        changes.append(outcome.changes)
        sources.append([positions.get(id(value)) for value in outcome.values])
        return dict(zip(positions_of(function, outcome), outcome.values))

    pure = [named_like(function, functools.partial(run, function)) for function in branches]
    results = list(choose(pure, dict(zip(positions_of(branches[0], arguments), arguments.values))).values())
    for position, (source, *others) in enumerate(zip(*sources)):
        if source is not None and position < len(changes[0].written) and all(other == source for other in others):
            results[position] = arguments.values[source]  # So the variable does not count as changed.
    return arguments.apply(changes[0], results)


def _difference(arguments: Arguments, x: Changes, y: Changes) -> tuple[Any, ...]:
    first, second = dict(x.edited), dict(y.edited)
    for number in first | second:
        if first.get(number) != second.get(number):
            unchanged = Walk(arguments.nodes).define_contents(arguments.nodes[number], ())
            within = first_difference(first.get(number, unchanged), second.get(number, unchanged))
            return *arguments.node_paths[number], *within
    return RESULT, *first_difference(x.result, y.result)


@in_any_mode
def cond(pred: Any, true_fun: Function, false_fun: Function, *operands: Any) -> Any:
    """`gradix.lax.cond` with modules among the operands, which get the changes of the branch that is taken."""
    return _branch("cond", lambda pure, values: gradix.lax.cond(pred, *pure, values), [true_fun, false_fun], operands)


@in_any_mode
def switch(index: Any, branches: Sequence[Function], *operands: Any) -> Any:
    """`gradix.lax.switch` with modules among the operands, which get the changes of the branch that is taken."""
    return _branch("switch", lambda pure, values: gradix.lax.switch(index, pure, values), branches, operands)
