"""Options such as `in_axes`, which say something about each leaf of the arguments or the result: its *spec*."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from gradix_nn._graph.filters import Filter, PathIn, first_match, to_predicate
from gradix_nn._graph.nodes import Path, children, format_path, is_container, reachable
from gradix_nn._graph.pytree import Pytree
from gradix_nn._graph.state import State, entries_of
from gradix_nn._graph.static import MISSING
from gradix_nn._graph.variables import Variable, raw_value_of
from gradix_nn._transforms.boundary import Arguments, Function, Leaves, describe


class Carry:
    """In the axes of `scan`, marks what passes from each step to the next."""


class StateSpecs(Mapping[Filter, Any]):
    """The specs of a module's variables: each gets that of the first filter to select it."""

    def __init__(self, specs: Mapping[Filter, Any] | Iterable[tuple[Filter, Any]], /) -> None:
        if isinstance(specs, State):
            specs = [(PathIn(path), raw_value_of(spec)) for path, spec in entries_of(specs)]
        self._pairs = tuple(specs.items() if isinstance(specs, Mapping) else specs)
        self._predicates = [to_predicate(filter) for filter, _ in self._pairs]

    def map_prefix(self, path: Path, variable: Any) -> Any:
        """The spec of the variable at a path within the module."""
        position = first_match(self._predicates, path, variable)
        if position is None:
            problem = f"No filter of {self} selects `{format_path(path)}` ({type(variable).__name__})"
            raise ValueError(f"{problem}. Add `...` as the last filter.")
        return self._pairs[position][1]

    @property
    def filters(self) -> tuple[Filter, ...]:
        """The filters, in order."""
        return tuple(self)

    def __getitem__(self, filter: Filter) -> Any:
        return dict(self._pairs)[filter]

    def __iter__(self) -> Iterator[Filter]:
        return (filter for filter, _ in self._pairs)

    def __len__(self) -> int:
        return len(self._pairs)

    def __hash__(self) -> int:
        return hash(self._pairs)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({dict(self._pairs)})"


class StateAxes(StateSpecs):
    """Stands for a module in `in_axes` or `out_axes`, and maps filters to an axis, None or `Carry`."""

    @property
    def axes(self) -> tuple[Any, ...]:
        """The axis of each filter."""
        return tuple(self.values())


class StateSharding(StateSpecs):
    """Stands for a module among shardings or partition specs, and maps filters to one."""

    @property
    def shardings(self) -> tuple[Any, ...]:
        """The sharding of each filter."""
        return tuple(self.values())


def _is_spec(prefix: Any) -> bool:
    return prefix is None or not is_container(prefix)


def specs_in(prefix: Any) -> Iterator[Any]:
    """Each spec that a prefix can give."""
    prefix = raw_value_of(prefix)
    if isinstance(prefix, StateSpecs):
        yield from (spec for _, spec in prefix._pairs)
    elif _is_spec(prefix):
        yield prefix
    else:
        for _, child in _prefix_children(prefix):
            yield from specs_in(child)


def _prefix_children(prefix: Any) -> Iterable[tuple[Any, Any]]:
    if isinstance(prefix, Pytree):
        values, shell = prefix._take_apart()
        return zip(map(prefix._node_key, shell.names), values)
    return children(prefix)


def _matched(prefix: Any, tree: Any, option: str, path: Path = ()) -> Any:
    """The prefix as nested dicts, once it is known to fit the tree."""
    prefix = raw_value_of(prefix)
    if _is_spec(prefix):
        return prefix
    parts, subtrees = dict(_prefix_children(prefix)), dict(children(tree))
    # A module is matched by its state, which lacks the static attributes.
    if parts.keys() - subtrees.keys() if isinstance(tree, Pytree) else parts.keys() != subtrees.keys():
        problem = (
            f"`{option}{format_path(path)}` has the entries {list(parts)}, but the value there has {list(subtrees)}"
        )
        raise ValueError(f"{option} must be a tree prefix of the corresponding value: {problem}.")
    return {key: _matched(part, subtrees[key], option, (*path, key)) for key, part in parts.items()}


class Prefix:
    """The specs for one call of a function."""

    def __init__(self, function: Function, arguments: Arguments, option: str, of_args: Any, of_kwargs: Any) -> None:
        self._function = function
        self._trees = [_matched(of_args, arguments.args, option), _matched(of_kwargs, arguments.kwargs, option)]
        self._first: dict[int, tuple[Path, Any]] = {}  # Where each variable was first met, and its spec there.
        self.of_arguments = self.specs(arguments)

    def add_result(self, option: str, prefix: Any, result: Any) -> None:
        self._trees[2:] = [_matched(prefix, result, option)]

    def _find(self, path: Path) -> tuple[Any, int]:
        """The entry of the prefix that covers a path, or MISSING, and how many keys lead to it."""
        entry, depth = self._trees[path[0]], 1
        while type(entry) is dict and depth < len(path):
            entry, depth = entry.get(path[depth], MISSING), depth + 1
        return entry, depth

    def spec(self, path: Path, leaf: Any) -> Any:
        entry, depth = self._find(path)
        if entry is MISSING or type(entry) is dict:
            raise ValueError(f"The prefix needs one entry for `{describe(self._function, path)}`.")
        return entry.map_prefix(path[depth:], leaf) if isinstance(entry, StateSpecs) else entry

    def specs(self, walked: Leaves) -> list[Any]:
        """Of each leaf. A variable that is reached in several ways must get the same from each."""
        specs = list(map(self.spec, walked.paths, walked.leaves))
        for path, leaf, spec in zip(walked.paths, walked.leaves, specs):
            if isinstance(leaf, Variable):
                self._first.setdefault(id(leaf), (path, spec))
        for path, node in walked.aliases:
            for rest, variable in reachable(node):
                if id(variable) in self._first:
                    self._check_alias((*path, *rest), variable)
        return specs

    def _check_alias(self, path: Path, variable: Any) -> None:
        first_path, first_spec = self._first[id(variable)]
        entry, depth = self._find(path)
        if entry is MISSING or path[:depth] == first_path[:depth]:  # Within one module, the first path counts.
            return
        if (spec := self.spec(path, variable)) != first_spec:
            first, second = describe(self._function, first_path), describe(self._function, path)
            problem = f"`{first}` and `{second}` are one variable, but get {first_spec} and {spec}"
            raise ValueError(f"Inconsistent aliasing detected: {problem}.")


class Groups:
    """Sorts values by their specs, so that a transformation's options can be fixed before the values are known."""

    def __init__(self, prefixes: Iterable[Any]) -> None:
        self.specs: tuple[Hashable, ...] = tuple(dict.fromkeys(specs_in(list(prefixes))))

    def split(self, function: Function, walked: Leaves, specs: Sequence[Any]) -> tuple[dict[int, Any], ...]:
        groups: dict[Any, dict[int, Any]] = {spec: {} for spec in self.specs}
        for position, value, spec in zip(positions_of(function, walked), walked.values, specs):
            groups[spec][position] = value
        return tuple(groups.values())

    @staticmethod
    def join(groups: Iterable[dict[int, Any]]) -> list[Any]:
        values = {position: value for group in groups for position, value in group.items()}
        return [values[position] for position in sorted(values)]


class Position(int):
    """The position of a leaf, which gradix's errors show by the leaf's name."""

    name: Callable[[], str]

    def __new__(cls, position: int, name: Callable[[], str]) -> Position:
        self = super().__new__(cls, position)
        self.name = name
        return self

    def __repr__(self) -> str:
        return self.name()


def positions_of(function: Function, walked: Leaves) -> list[Position]:
    return [Position(i, functools.partial(describe, function, path)) for i, path in enumerate(walked.paths)]
