"""Filters: descriptions of a part of a graph, each of which becomes a predicate of a path and a value."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any as AnyValue
from typing import TypeAlias

from gradix_nn._graph.nodes import Key, Path
from gradix_nn._graph.variables import Variable

Filter: TypeAlias = AnyValue
Predicate: TypeAlias = Callable[[Path, AnyValue], bool]


def to_predicate(filter: Filter) -> Predicate:
    """A type selects its instances, a string a tag, `...` or True all, None or False nothing, a sequence the union."""
    if isinstance(filter, str):
        return WithTag(filter)
    if isinstance(filter, type):
        return OfType(filter)
    if filter is ... or filter is True:
        return Everything()
    if filter is None or filter is False:
        return Nothing()
    if isinstance(filter, (list, tuple)):
        return Any(*filter)
    if callable(filter):
        return filter
    raise TypeError(f"A filter is a type, a tag, a predicate, `...`, None or a sequence of them, but got {filter!r}.")


def to_predicates(filters: Sequence[Filter]) -> list[Predicate]:
    """For filters of which the first that matches counts."""
    is_total = [filter is ... or filter is True for filter in filters]
    if is_total != sorted(is_total):
        raise ValueError(f"`...` and `True` match everything, so no other filter may follow them: {tuple(filters)}.")
    return list(map(to_predicate, filters))


def first_match(predicates: Iterable[Predicate], path: Path, value: AnyValue) -> int | None:
    return next((position for position, predicate in enumerate(predicates) if predicate(path, value)), None)


@dataclass(frozen=True)
class OfType:
    """Selects the instances of a class."""

    type: type

    def __call__(self, path: Path, x: AnyValue) -> bool:
        return isinstance(x, self.type)


@dataclass(frozen=True)
class WithTag:
    """Selects what has this `tag`, such as the variables of one random stream."""

    tag: str

    def __call__(self, path: Path, x: AnyValue) -> bool:
        tag = x.get_metadata("tag", None) if isinstance(x, Variable) else None
        return (getattr(x, "tag", None) if tag is None else tag) == self.tag


@dataclass(frozen=True)
class PathContains:
    """Selects by a key of the path, or by a part of one if not `exact`."""

    key: Key
    exact: bool = True

    def __call__(self, path: Path, x: AnyValue) -> bool:
        return self.key in path if self.exact else any(str(self.key) in str(key) for key in path)


@dataclass(frozen=True, init=False)
class PathIn:
    """Selects exactly these paths."""

    paths: frozenset[Path]

    def __init__(self, *paths: Path) -> None:
        object.__setattr__(self, "paths", frozenset(paths))

    def __call__(self, path: Path, x: AnyValue) -> bool:
        return path in self.paths


@dataclass(frozen=True, init=False)
class _Combination:
    predicates: tuple[Predicate, ...]

    def __init__(self, *filters: Filter) -> None:
        object.__setattr__(self, "predicates", tuple(map(to_predicate, filters)))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(map(repr, self.predicates))})"


class Any(_Combination):
    """Selects what at least one of the filters does."""

    def __call__(self, path: Path, x: AnyValue) -> bool:
        return any(predicate(path, x) for predicate in self.predicates)


class All(_Combination):
    """Selects what each of the filters does."""

    def __call__(self, path: Path, x: AnyValue) -> bool:
        return all(predicate(path, x) for predicate in self.predicates)


class Not(_Combination):
    """Selects what the filter does not."""

    def __init__(self, collection_filter: Filter, /) -> None:
        super().__init__(collection_filter)

    def __call__(self, path: Path, x: AnyValue) -> bool:
        return not self.predicates[0](path, x)


@dataclass(frozen=True)
class Everything:
    """Selects all."""

    def __call__(self, path: Path, x: AnyValue) -> bool:
        return True


@dataclass(frozen=True)
class Nothing:
    """Selects none."""

    def __call__(self, path: Path, x: AnyValue) -> bool:
        return False
