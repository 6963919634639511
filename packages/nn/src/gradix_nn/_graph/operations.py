"""Splitting, merging, updating and copying graphs."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, MutableMapping
from typing import Any, TypeVar, Unpack, overload

import gradix
from gradix import tree_util
from gradix_nn._graph.filters import Filter, to_predicate
from gradix_nn._graph.modes import Mode, in_any_mode
from gradix_nn._graph.module import selected_modules, set_attributes
from gradix_nn._graph.nodes import Key, Node, Path, children, format_path, is_container, reachable
from gradix_nn._graph.pytree import Pytree, data, has_data
from gradix_nn._graph.state import (
    Entry,
    FlatState,
    State,
    entries_of,
    from_flat_state,
    map_state,
    nested,
    one_or_several,
    partition,
)
from gradix_nn._graph.static import MISSING, is_array
from gradix_nn._graph.structure import Builder, GraphDef, VariableDef, Walk
from gradix_nn._graph.variables import Variable
from gradix_nn._options import accepted_keywords

Graph = TypeVar("Graph")


@in_any_mode
def flatten(node: Graph, /) -> tuple[GraphDef[Graph], FlatState]:
    """The structure of a graph, and its variables and arrays with their paths."""
    walk = Walk()
    return walk.graphdef(node), FlatState(zip(walk.paths, walk.leaves))


@in_any_mode
def graphdef(node: Graph, /) -> GraphDef[Graph]:
    """The structure of a graph, without its state."""
    return Walk().graphdef(node)


@overload
def state(node: Any, only: Filter = ..., /, **mode: Unpack[Mode]) -> State: ...
@overload
def state(node: Any, a: Filter, b: Filter, /, **mode: Unpack[Mode]) -> tuple[State, State]: ...
@overload
def state(node: Any, *filters: Filter, **mode: Unpack[Mode]) -> Any: ...
@in_any_mode
def state(node: Any, *filters: Filter) -> Any:
    """The graph's own variables and arrays, as one `State` or as one for each filter.

    A shared variable appears once, at its first path in sorted order.
    """
    return one_or_several([from_flat_state(part) for part in partition(flatten(node)[1], filters or [...])])


@overload
def split(node: Graph, only: Filter = ..., /, **mode: Unpack[Mode]) -> tuple[GraphDef[Graph], State]: ...
@overload
def split(node: Graph, a: Filter, b: Filter, /, **mode: Unpack[Mode]) -> tuple[GraphDef[Graph], State, State]: ...
@overload
def split(node: Any, *filters: Filter, **mode: Unpack[Mode]) -> tuple[Any, ...]: ...
@in_any_mode
def split(node: Any, *filters: Filter) -> tuple[Any, ...]:
    """The `GraphDef`, followed by the states that `state` gives. The filters must select everything between them."""
    definition, entries = flatten(node)
    return definition, *[from_flat_state(part) for part in partition(entries, filters or [...], is_exhaustive=True)]


class _Merger(Builder):
    def __init__(self, entries: list[Entry], shares_variables: bool) -> None:
        super().__init__(self._take)
        self._shares_variables = shares_variables
        self._whole = nested(entries)
        self.untaken = dict(entries)

    def _take(self, path: Path) -> Any:
        if path in self.untaken:
            return self.untaken.pop(path)
        # A file may have turned positions into strings, and a plain value may be a dict itself.
        value, found = self._whole, []
        for key in path:
            if not isinstance(value, dict) or (key not in value and str(key) not in value):
                fix = "Pass all the states that `split` gave."
                raise ValueError(f"merge: Incorrect number of leaves: no state has `{format_path(path)}`. {fix}")
            found.append(key if key in value else str(key))
            value = value[found[-1]]
        for taken, _ in entries_of(value, tuple(found)):
            del self.untaken[taken]
        return value

    def variable(self, definition: VariableDef, value: Any) -> Variable:
        if not isinstance(value, Variable):
            return super().variable(definition, value)
        return value if self._shares_variables else value.copy()


def merge(graphdef: GraphDef[Graph], /, *states: Any, copy: bool = False) -> Graph:
    """A new graph from what `split` gave. It holds the states' own variables, or copies of them if `copy`."""
    if not isinstance(graphdef, GraphDef):
        raise TypeError(
            f"merge takes a GraphDef and then states, but its first argument is a {type(graphdef).__name__}."
        )
    merger = _Merger([entry for part in states for entry in entries_of(part)], not copy)
    node = merger.build(graphdef.root)
    if merger.untaken:
        extra = format_path(next(iter(merger.untaken)))
        raise ValueError(f"merge: Incorrect number of leaves: the states have `{extra}`, but the GraphDef does not.")
    return node


def update(node: Any, state: Any, /, *states: Any) -> None:
    """Writes states, or nested dicts of values, into a graph. Its variables keep their identity."""
    _updated(node, nested([entry for part in (state, *states) for entry in entries_of(part)]), ())


def _updated(old: Any, new: Any, path: Path) -> Any:
    """`old`, changed in place where it can be."""
    if isinstance(old, Variable):
        if isinstance(new, Variable):
            old.update_from_state(new)
        else:
            old._replace_value(new)
        return old
    has_children = isinstance(old, Pytree) or (old is not None and is_container(old))
    if not isinstance(new, dict):
        if has_children and has_data(old):
            problem = f"`{format_path(path)}` is a {type(old).__name__}, but the state has a {type(new).__name__} there"
            raise ValueError(f"update: {problem}.")
        return new
    if not has_children:
        if old is not MISSING:
            raise ValueError(f"update: the state has {list(new)} within `{format_path(path)}`, which is a leaf.")
        return new
    present = dict(children(old))
    new = {int(key) if key not in present and str(key).isdecimal() else key: x for key, x in new.items()}
    updated = {key: _updated(present.get(key, MISSING), x, (*path, key)) for key, x in new.items()}
    return _with_children(old, {key: x for key, x in updated.items() if x is not present.get(key, MISSING)}, path)


def _with_children(parent: Any, changes: dict[Key, Any], path: Path) -> Any:
    """The parent with some children replaced: itself if it is mutable, and otherwise a copy."""
    if isinstance(parent, Pytree):
        for key, value in changes.items():
            setattr(parent, str(key), data(value) if has_data(value) else value)
    elif isinstance(parent, (list, MutableMapping)):
        for key, value in changes.items():
            parent[key] = value
    elif changes:
        present = dict(children(parent))
        if unknown := changes.keys() - present.keys():
            raise ValueError(f"The {type(parent).__name__} at `{format_path(path)}` has no place for {unknown}.")
        return _one_level(parent).unflatten(list((present | changes).values()))
    return parent


def _one_level(container: Any) -> tree_util.PyTreeDef:
    return tree_util.tree_structure(container, is_leaf=lambda x: x is not container)


def pop(node: Any, *filters: Filter) -> Any:
    """Deletes the attributes that hold selected variables, and returns those as one state for each filter."""
    if not filters:
        raise ValueError("pop needs a filter that says which variables to take out.")
    parts = partition([entry for entry in flatten(node)[1] if isinstance(entry[1], Variable)], filters)
    popped = {id(variable): path for part in parts for path, variable in part}
    owners = [owner for _, owner in reachable(node) if isinstance(owner, Pytree)]
    places = [(owner, name, id(x)) for owner in owners for name, x in vars(owner).items() if id(x) in popped]
    if stuck := popped.keys() - {variable for _, _, variable in places}:
        raise ValueError(f"Cannot pop `{format_path(popped[stuck.pop()])}`, which is not an attribute of a module.")
    for owner, name, _ in places:
        delattr(owner, name)
    return one_or_several([from_flat_state(part) for part in parts])


@in_any_mode
def clone(node: Graph, variables: bool = True, *, arrays: bool = False) -> Graph:
    """A copy of a graph, with new variables unless `variables` is false, and with new arrays if `arrays`."""
    if arrays and not variables:
        raise ValueError("clone: `arrays=True` needs `variables=True`, since shared variables share their arrays.")
    definition, entries = flatten(node)
    if arrays:
        entries = gradix.tree.map(lambda x: x.copy() if is_array(x) else x, entries)
    return merge(definition, entries, copy=variables)


@in_any_mode
def map_leaves(f: Callable[[Path, Any], Any], node: Graph, /) -> Graph:
    """A new graph with `f(path, leaf)` in the place of each variable and array."""
    definition, whole = split(node)
    return merge(definition, map_state(f, whole))


@in_any_mode
def recursive_map(f: Callable[[Path, Any], Any], node: Any, /) -> Any:
    """A copy of a graph in which everything, children first, is replaced by `f(path, value)`. Variables are shared."""
    results: dict[int, tuple[Node, Any]] = {}

    def visit(path: Path, value: Any) -> Any:
        if id(value) in results:
            return results[id(value)][1]
        if isinstance(value, Node):
            results[id(value)] = value, value  # For a cycle that leads back here.
        mapped = {key: (child, visit((*path, key), child)) for key, child in _state_children(value)}
        result = f(path, _with_children(value, {key: y for key, (x, y) in mapped.items() if y is not x}, path))
        if isinstance(value, Node):
            results[id(value)] = value, result
        return result

    return visit((), clone(node, variables=False))


def _state_children(value: Any) -> list[tuple[Key, Any]]:
    """Static containers are shared with the original graph, and so are left alone."""
    is_module = isinstance(value, Pytree)
    return [(key, x) for key, x in children(value) if not (is_module and is_container(x) and not has_data(x))]


def find_duplicates(node: Any, /, *, only: Filter = ...) -> list[list[Path]]:
    """For each module or variable that is referred to more than once, its paths."""
    walk, is_selected = Walk(), to_predicate(only)
    walk.define(node, ())
    groups: dict[int, list[Path]] = {}
    for path, shared in walk.aliases:
        if is_selected(path, shared):
            number = walk.numbers[id(shared)]
            groups.setdefault(number, [walk.node_paths[number]]).append(path)
    return [groups[number] for number in sorted(groups)]


def set_metadata(node: Any, /, *, only: Filter = Variable, **metadata: Any) -> None:
    """Sets metadata in each selected variable of a graph."""
    for variable in flatten(node)[1].filter(only).leaves:
        if isinstance(variable, Variable):
            variable.set_metadata(**metadata)


@in_any_mode
def view(node: Graph, /, *, only: Filter = ..., raise_if_not_found: bool = True, **kwargs: Any) -> Graph:
    """A copy that shares the variables, in which each module's `set_view` has been given the keywords that it takes."""
    result, unused = clone(node, variables=False), set(kwargs)
    for module in selected_modules(result, only):
        if set_view := getattr(module, "set_view", None):
            taken = accepted_keywords(set_view, kwargs)
            set_view(**taken)
            unused -= taken.keys()
    if unused and raise_if_not_found:
        raise ValueError(f"Unused keys found in view: no module's `set_view` takes {sorted(unused)}.")
    return result


@in_any_mode
def with_attributes(node: Graph, /, *, only: Filter = ..., raise_if_not_found: bool = True, **attributes: Any) -> Graph:
    """A copy that shares the variables, changed as `Module.set_attributes` would change it."""
    result = clone(node, variables=False)
    set_attributes(result, only, raise_if_not_found, attributes)
    return result


class _PureCall:
    """Records attributes and items, up to the call of what they lead to."""

    def __init__(self, graphdef_state: tuple[Any, ...], steps: tuple[Callable[[Any], Any], ...] = ()) -> None:
        self._graphdef_state, self._steps = graphdef_state, steps

    def __getattr__(self, name: str) -> _PureCall:
        return _PureCall(self._graphdef_state, (*self._steps, operator.attrgetter(name)))

    def __getitem__(self, key: Key) -> _PureCall:
        return _PureCall(self._graphdef_state, (*self._steps, operator.itemgetter(key)))

    def __call__(self, *args: Any, **kwargs: Any) -> tuple[Any, tuple[Any, ...]]:
        node = merge(*self._graphdef_state, copy=True)
        method = functools.reduce(lambda value, step: step(value), self._steps, node)
        return method(*args, **kwargs), split(node)


def call(graphdef_state: tuple[Any, ...], /) -> Any:
    """Stands for a split graph: `call((graphdef, state)).method(x)` gives the result and the pair after the call."""
    return _PureCall(graphdef_state)
