"""Straight-line Python for calling a jitted function on the same graph again, in place of walking it.

A node's version stands for its identity, its attributes and its metadata, so one comparison covers all three. What has
no version is checked part by part: plain containers, mutable static values, and the dicts that `vars` exposes.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from gradix import tree_util
from gradix_nn._graph.nodes import Node
from gradix_nn._graph.state import State
from gradix_nn._graph.static import MISSING, Frozen, can_change, frozen
from gradix_nn._graph.structure import ContainerDef, Definition, PytreeDef, Reference, VariableDef
from gradix_nn._graph.variables import latest_metadata_edit
from gradix_nn._transforms.boundary import Args, Arguments, Changes, Kwargs, apply_changes

Shortcut: TypeAlias = Callable[[Args, Kwargs], Any]  # The result of the call, or MISSING if it is for another graph.


class ShortcutWriter:
    """Users' keys and values reach the generated function as named objects, never as text.

    The function holds the nodes within modules, but not the `roots`, which it finds in its arguments.
    """

    def __init__(self, arguments: Arguments) -> None:
        self.roots: list[Node] = []
        self._lines: list[str] = []
        self._scope: dict[str, Any] = {"MISSING": MISSING, "frozen": frozen}
        self._names = (f"v{number}" for number in itertools.count())
        self._nodes: list[str] = []  # An expression for each node, by number.
        self._values: list[str] = []  # An expression for each leaf's value.
        self._dicts: list[dict[str, Any]] = []  # The attributes of each `Pytree`.
        self._edited: list[str] = []  # For each variable within a module, whether it has a new version.
        root = arguments.graphdef.root
        assert isinstance(root, ContainerDef)
        for name, value, definition in zip(("args", "kwargs"), (arguments.args, arguments.kwargs), root.children):
            self._guard(name, value, definition, is_held=False)
        any_is_edited = f"{self._constant(latest_metadata_edit)}[0] != {latest_metadata_edit[0]}"
        self._miss_if(f"{any_is_edited} and any({_tuple(self._edited)})")
        self._miss_if(f"{self._constant(self._dicts)} != {self._constant(list(map(dict, self._dicts)))}")

    def write(
        self, run: Callable[..., Any], first: Any, groups: Sequence[tuple[type, Sequence[int]]], changes: Changes
    ) -> Shortcut:
        """It calls `run` with `first` and, for each group, that type of tuple of those leaves. It expects `changes`."""
        guards, self._lines = self._lines, []
        make = self._constant(tuple.__new__)
        values = [(self._constant(kind), _tuple([self._values[i] for i in positions])) for kind, positions in groups]
        tuples = ", ".join(f"{make}({kind}, {items})" for kind, items in values)
        self._lines.append(f"changes, values = {self._constant(run)}({self._constant(first)}, {tuples})")
        general = f"return {self._constant(apply_changes)}({_tuple(self._nodes)}, changes, values)"
        if changes.edited or _defines_nodes(changes.result):
            self._lines.append(general)
        else:
            self._lines.append(f"if changes is not {self._constant(changes)}: {general}")
            results: list[str] = []
            result = self._expression(changes.result, results)
            targets = [f"{self._nodes[number]}._value" for number in changes.written]
            self._lines += [f"[{', '.join(targets + results)}] = values", f"return {result}"]
        # If the arguments are at fault, and not merely different, the general path will say how.
        body = ["try:", *[f" {line}" for line in guards], "except Exception: return MISSING", *self._lines]
        exec(compile("\n ".join(["def shortcut(args, kwargs):", *body]), "<gradix shortcut>", "exec"), self._scope)
        return self._scope.pop("shortcut")

    def _constant(self, value: Any) -> str:
        name = next(self._names)
        self._scope[name] = value
        return name

    def _assign(self, expression: str) -> str:
        name = next(self._names)
        self._lines.append(f"{name} = {expression}")
        return name

    def _unpack(self, expression: str, count: int) -> list[str]:
        names = list(itertools.islice(self._names, count))
        self._lines.append(f"[{', '.join(names)}] = {expression}")
        return names

    def _miss_if(self, condition: str) -> None:
        self._lines.append(f"if {condition}: return MISSING")

    def _guard(self, name: str, value: Any, definition: Definition, is_held: bool) -> None:
        """Checks that `name` has the definition that `value` has. `is_held` says that it is within a module."""
        match definition:
            case None:
                self._values.append(name := self._assign(name))
                self._miss_if(f"type({name}) is not {self._constant(type(value))}")
            case Frozen():
                self._guard_static(name, value)
            case Reference():
                self._miss_if(f"{name} is not {self._nodes[definition.number]}")
            case ContainerDef():
                self._guard_container(self._assign(name), value, definition, is_held)
            case _ if is_held:
                held = self._constant(value)
                self._miss_if(f"{name} is not {held}")
                self._guard_node(held, value, definition)
            case _:
                self.roots.append(value)
                self._guard_node(self._assign(name), value, definition)

    def _guard_static(self, name: str, value: Any) -> None:
        differs = f"frozen({name}) != {self._constant(frozen(value))}"
        self._miss_if(differs if can_change(value) else f"{name} is not {self._constant(value)} and {differs}")

    def _guard_node(self, name: str, node: Any, definition: VariableDef | PytreeDef) -> None:
        self._nodes.append(name)
        has_changed = f"{name}._node_version != {node._node_version}"
        if name in self._scope and isinstance(definition, VariableDef):
            self._edited.append(has_changed)
        else:
            self._miss_if(has_changed)
        static = definition.metadata if isinstance(definition, VariableDef) else definition.shell.static
        for value in filter(can_change, static.value.values()):
            self._guard_static(self._constant(value), value)
        if isinstance(definition, VariableDef):
            self._values.append(f"{name}._value")
            return
        self._dicts.append(vars(node))
        # The version vouches for which objects the attributes are, but not for what is in them.
        for value, child in zip(node._take_apart()[0], definition.children):
            if isinstance(child, (VariableDef, PytreeDef)):
                self._guard_node(self._constant(value), value, child)
            elif child is None:
                self._values.append(self._constant(value))
            elif isinstance(child, ContainerDef) or (isinstance(child, Frozen) and can_change(value)):
                self._guard(self._constant(value), value, child, is_held=True)

    def _guard_container(self, name: str, value: Any, definition: ContainerDef, is_held: bool) -> None:
        self._miss_if(f"type({name}) is not {self._constant(definition.type)}")
        if definition.type in (dict, State):
            mapping = name if definition.type is dict else self._assign(f"{name}.raw_mapping")
            self._miss_if(f"len({mapping}) != {len(value)}")
            parts = [f"{mapping}[{self._constant(key)}]" for key in definition.keys]
        elif definition.type in (tuple, list) or definition.aux.value is definition.type:  # Or a named tuple.
            parts = self._unpack(name, len(value))
        else:
            children, aux = self._unpack(f"{self._constant(tree_util.flatten_one_level)}({name})", 2)
            self._guard_static(aux, definition.aux.value)
            parts = self._unpack(children, len(definition.keys))
        for part, child, child_definition in zip(parts, tree_util.flatten_one_level(value)[0], definition.children):
            self._guard(part, child, child_definition, is_held)

    def _expression(self, definition: Any, leaves: list[str]) -> str:
        """Builds a result that has no new nodes, and adds the names of the values that it needs to `leaves`."""
        match definition:
            case None:
                leaves.append(next(self._names))
                return leaves[-1]
            case Frozen():
                return self._constant(definition.value)
            case Reference():
                return self._nodes[definition.number]
        parts = _tuple([self._expression(child, leaves) for child in definition.children])
        return parts if definition.type is tuple else f"{self._constant(definition.one_level().unflatten)}({parts})"


def _tuple(items: Sequence[str]) -> str:
    return "(" + "".join(f"{item}, " for item in items) + ")"


def _defines_nodes(definition: Definition) -> bool:
    if isinstance(definition, ContainerDef):
        return any(map(_defines_nodes, definition.children))
    return isinstance(definition, (VariableDef, PytreeDef))
