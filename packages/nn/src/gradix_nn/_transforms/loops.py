"""`while_loop` and `fori_loop`."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import gradix
from gradix_nn._graph.modes import in_any_mode
from gradix_nn._graph.nodes import Path, format_path
from gradix_nn._graph.structure import Builder, ContainerDef, Definition, GraphDef, PytreeDef, Walk
from gradix_nn._graph.variables import raw_value_of
from gradix_nn._transforms.boundary import Function
from gradix_nn._transforms.prefixes import Position
from gradix_nn._transforms.wrappers import named_like


def check_carry(loop: str, expected: GraphDef, carry: Any) -> Walk:
    """Takes apart the carry that a body has returned, which must have the structure that it was given."""
    walk = Walk()
    found = walk.graphdef(carry, all_are_state=True)
    if found != expected:
        place = format_path(first_difference(expected.root, found.root))
        problem = f"the body must keep the structure of the carry, but it changes `carry{place}`"
        raise ValueError(f"{loop}: {problem}. Only the values of arrays and variables can change from step to step.")
    return walk


def first_difference(x: Definition, y: Definition) -> Path:
    if isinstance(x, PytreeDef) and isinstance(y, PytreeDef):
        first_static, second_static = x.shell.static, y.shell.static
        static = {*first_static.value, *second_static.value} - {*first_static.equal_entries(second_static.value)}
        if names := static | {*x.shell.names} ^ {*y.shell.names}:
            return (min(names),)
    if isinstance(x, (PytreeDef, ContainerDef)) and isinstance(y, type(x)) and x.keys == y.keys:
        for key, first, second in zip(x.keys, x.children, y.children):
            if first != second:
                return key, *first_difference(first, second)
    return ()


class _Loop:
    """Carries the values of a graph, and puts the last ones into the nodes that the body hands on."""

    def __init__(self, name: str, body: Function, init: Any) -> None:
        self._name, self._body, self._walk = name, body, Walk()
        self._graphdef = self._walk.graphdef(init, all_are_state=True)
        self._replaced: set[int] = set()  # The numbers of nodes.
        self._changed: set[int] = set()  # The positions of leaves.

    def build(self, carry: dict[int, Any]) -> Any:
        return Builder.of(list(carry.values())).build(self._graphdef.root)

    def _step(self, *arguments: Any) -> dict[int, Any]:
        *index, carry = arguments
        values = list(carry.values())
        builder = Builder.of(values)
        after = check_carry(self._name, self._graphdef, self._body(*index, builder.build(self._graphdef.root)))
        new_values = list(map(raw_value_of, after.leaves))
        self._replaced.update(i for i, (x, y) in enumerate(zip(builder.nodes, after.nodes)) if x is not y)
        self._changed.update(i for i, (x, y) in enumerate(zip(values, new_values)) if x is not y)
        return dict(zip(carry, new_values))

    def run(self, loop: Callable[[Function, dict[int, Any]], dict[int, Any]]) -> Any:
        leaves = enumerate(zip(self._walk.paths, self._walk.leaves))
        init: dict[int, Any] = {
            Position(i, functools.partial(format_path, path)): raw_value_of(x) for i, (path, x) in leaves
        }
        final = loop(named_like(self._body, self._step), init)
        values = [final[i] if i in self._changed else x for i, x in init.items()]
        kept = {i: node for i, node in enumerate(self._walk.nodes) if i not in self._replaced}
        return Builder.of(values, recycled=kept).build(self._graphdef.root)


@in_any_mode
def while_loop(cond_fun: Function, body_fun: Function, init_val: Any) -> Any:
    """`gradix.lax.while_loop` with modules in the carry. Those that the body hands on are changed in place."""
    loop = _Loop("while_loop", body_fun, init_val)
    condition = named_like(cond_fun, lambda carry: cond_fun(loop.build(carry)))
    return loop.run(lambda step, init: gradix.lax.while_loop(condition, step, init))


@in_any_mode
def fori_loop(lower: Any, upper: Any, body_fun: Function, init_val: Any, *, unroll: int | bool | None = None) -> Any:
    """`gradix.lax.fori_loop` with modules in the carry. Those that the body hands on are changed in place."""
    loop = _Loop("fori_loop", body_fun, init_val)
    return loop.run(lambda step, init: gradix.lax.fori_loop(lower, upper, step, init, unroll=unroll))
