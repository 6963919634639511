"""How mutable objects cross into a transformation, and how changes to them come back.

Outside, the arguments are taken apart into a `GraphDef` and values. Inside, copies are built around the traced values
and the function runs on those. What it changed in them is described, with its result, as `Changes` and values. Outside
again, the changes are made to the originals. Every transformation is these steps around one of gradix's own.
"""

from __future__ import annotations

import dataclasses
import inspect
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any, TypeAlias

import gradix
from gradix import tree_util
from gradix_nn._graph.nodes import Path, format_path
from gradix_nn._graph.static import Frozen
from gradix_nn._graph.structure import Builder, Contents, Definition, GraphDef, PytreeDef, VariableDef, Walk
from gradix_nn._graph.variables import Variable, raw_value_of

Args: TypeAlias = tuple[Any, ...]
Kwargs: TypeAlias = dict[str, Any]
Function: TypeAlias = Callable[..., Any]

ARGS, KWARGS, RESULT = 0, 1, 2  # The first key of each path.


@tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Changes:
    """What a call did, apart from the values, which come in the order of the fields."""

    written: tuple[int, ...]  # The numbers of the variables that only have a new value.
    edited: tuple[tuple[int, VariableDef | PytreeDef], ...]  # Nodes with other changes, and what they now are.
    result: Definition


class Leaves:
    """The leaves that one walk met."""

    def __init__(self, walk: Walk) -> None:
        self.leaves, self.paths, self.aliases = walk.leaves, walk.paths, walk.aliases
        self.values = list(map(raw_value_of, walk.leaves))


class Arguments(Leaves):
    """The arguments of a call, taken apart."""

    def __init__(self, args: Args, kwargs: Kwargs | None = None) -> None:
        self.args, self.kwargs, walk = args, kwargs or {}, Walk()
        self.graphdef = walk.graphdef((self.args, self.kwargs), all_are_state=True)
        self.nodes, self.node_paths = walk.nodes, walk.node_paths
        super().__init__(walk)

    def apply(self, changes: Changes, values: Sequence[Any]) -> Any:
        return apply_changes(self.nodes, changes, values)


def apply_changes(nodes: Sequence[Any], changes: Changes, values: Sequence[Any]) -> Any:
    """Makes the changes to the nodes of the arguments, and returns the function's result."""
    for number, value in zip(changes.written, values):
        nodes[number]._replace_value(value)
    builder = Builder.of(values[len(changes.written) :], nodes)
    for number, definition in changes.edited:
        builder.refill(nodes[number], definition)
    return builder.build(changes.result)


class Outcome(Leaves):
    """The changes that a call made, and its result, taken apart."""

    def __init__(self, changes: Changes, walk: Walk) -> None:
        self.changes = changes
        super().__init__(walk)


class Copies(Arguments):
    """The arguments as the function sees them, around the values that the transformation supplies."""

    def __init__(self, graphdef: GraphDef, values: Sequence[Any]) -> None:
        super().__init__(*Builder.of(values).build(graphdef.root))
        self._before = self._snapshots()

    def _snapshots(self) -> list[tuple[VariableDef | PytreeDef, Contents]]:
        walk, snapshots = Walk(self.nodes), []
        for node in self.nodes:
            start = len(walk.leaves)
            definition = walk.define_contents(node, ())
            snapshots.append((definition, Contents(list(map(raw_value_of, walk.leaves[start:])))))
        return snapshots

    def call(self, function: Function) -> Any:
        args = [unmarked(x) for x in self.args]
        return function(*args, **{name: unmarked(x) for name, x in self.kwargs.items()})

    def outcome(self, result: Any, returning: Iterable[Any] = ()) -> Outcome:
        """Only what has changed is in it, and what holds any of the values in `returning`."""
        wanted = set(map(id, gradix.tree.leaves(list(returning))))
        written: list[int] = []
        edited: list[int] = []
        for number, (before, after) in enumerate(zip(self._before, self._snapshots())):
            if before != after or not wanted.isdisjoint(map(id, before[1].leaves)):
                is_written = isinstance(self.nodes[number], Variable) and before[0] == after[0]
                (written if is_written else edited).append(number)
        walk = Walk(self.nodes)
        contents = [(i, walk.define_contents(self.nodes[i], self.node_paths[i])) for i in written + edited]
        definition = walk.define(result, (RESULT,), all_are_state=True)
        return Outcome(Changes(tuple(written), tuple(contents[len(written) :]), definition), walk)


def run_pure(function: Function, graphdef: GraphDef, values: Sequence[Any]) -> tuple[Changes, list[Any]]:
    """The function as a pure one, of pytrees."""
    copies = Copies(graphdef, values)
    outcome = copies.outcome(copies.call(function))
    return outcome.changes, outcome.values


@tree_util.register_static
class StaticArgument(Frozen):
    """An argument that is part of the `GraphDef`, and reaches the function as it is."""

    __slots__ = ()


def unmarked(argument: Any) -> Any:
    return argument.value if type(argument) is StaticArgument else argument


def marked_static(args: Args, positions: Collection[int]) -> Args:
    chosen = {i + len(args) if i < 0 else i for i in positions}
    return tuple([as_static(x, i) if i in chosen else x for i, x in enumerate(args)])


def as_static(value: Any, which: int | str) -> StaticArgument:
    try:
        hash(value)
    except TypeError:
        problem = f"argument {which!r} is of type {type(value).__name__}. Pass a hashable value, such as a tuple"
        raise ValueError(f"Non-hashable static arguments are not supported: {problem}.") from None
    return StaticArgument(value)


def positional_names(function: Function) -> list[str]:
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):  # A builtin without a signature.
        return []
    return [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]


def by_position(function: Function, args: Args, kwargs: Kwargs, count: int = 0) -> tuple[Args, Kwargs]:
    """The arguments with keywords turned into positions where they can be, and with defaults up to `count`."""
    if not kwargs and len(args) >= count:
        return args, kwargs
    names = positional_names(function)
    count = max([count, *[position + 1 for position, name in enumerate(names) if name in kwargs]])
    rest = dict(kwargs)
    for name in names[len(args) : count]:
        value = rest.pop(name, inspect.signature(function).parameters[name].default)
        if value is inspect.Parameter.empty:
            raise TypeError(f"{getattr(function, '__name__', 'The function')}() is missing the argument {name!r}.")
        args = (*args, value)
    return args, rest


def describe_all(function: Function, paths: Sequence[Path]) -> list[str]:
    """Paths as the function's own code would write them."""
    names = dict(enumerate(positional_names(function)))

    def describe_one(path: Path) -> str:
        if path[0] == RESULT:
            return "result" + format_path(path[1:])
        return (names.get(path[1], f"args[{path[1]}]") if path[0] == ARGS else path[1]) + format_path(path[2:])

    return list(map(describe_one, paths))


def describe(function: Function, path: Path) -> str:
    return describe_all(function, [path])[0]
