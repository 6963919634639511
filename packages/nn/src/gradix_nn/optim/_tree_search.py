"""Finding and changing the entries of an optimiser's state."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

import gradix as gx
from gradix.tree_util import DictKey, GetAttrKey, flatten_one_level_with_keys, is_tree_node, register_static

Path = tuple[Any, ...]
Filtering = Callable[[Path, Any], bool] | None


@dataclasses.dataclass(frozen=True)
class NamedTupleKey:
    """A step of a path into the field `name` of a named tuple whose class is called `tuple_name`."""

    tuple_name: str
    name: str

    def __str__(self) -> str:
        return f"{self.tuple_name}.{self.name}"


def _is_named_tuple(node: Any) -> bool:
    return isinstance(node, tuple) and hasattr(node, "_fields")


def _entries(node: Any) -> list[tuple[Any, Any]]:
    """The children of a node, each with the step that leads to it."""
    if _is_named_tuple(node):
        return [(NamedTupleKey(type(node).__name__, name), x) for name, x in zip(node._fields, node)]
    return list(flatten_one_level_with_keys(node)[0]) if is_tree_node(type(node)) else []


def _matches(key: Any, path: Path, node: Any, filtering: Filtering) -> bool:
    """Whether `key` names the place of `node`, or its class if it is a named tuple."""
    step = path[-1] if path else None
    names = [step.key] if isinstance(step, DictKey) else []
    names += [step.name] if isinstance(step, NamedTupleKey | GetAttrKey) else []
    names += [type(node).__name__] if _is_named_tuple(node) else []
    return key in names and (filtering is None or filtering(path, node))


def _nodes(node: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    yield path, node
    for step, child in _entries(node):
        yield from _nodes(child, (*path, step))


def tree_get_all_with_path(tree: Any, key: Any, filtering: Filtering = None) -> list[tuple[Path, Any]]:
    """`(path, value)` for each field, dict entry or named tuple called `key` that `filtering(path, value)` accepts."""
    return [(path, node) for path, node in _nodes(tree) if _matches(key, path, node, filtering)]


def tree_get(tree: Any, key: Any, default: Any = None, filtering: Filtering = None) -> Any:
    """The one value that `tree_get_all_with_path` finds, or `default` if it finds none."""
    found = tree_get_all_with_path(tree, key, filtering)
    if len(found) > 1:
        places = ["/".join(map(str, path)) for path, _ in found]
        raise KeyError(f"Found multiple values for {key!r}, at {places}. Choose one with `filtering`.")
    return found[0][1] if found else default


def tree_set(tree: Any, filtering: Filtering = None, /, **kwargs: Any) -> Any:
    """A copy of `tree` in which all that `tree_get_all_with_path` finds for each keyword has the given value."""
    if missing := [key for key in kwargs if not tree_get_all_with_path(tree, key, filtering)]:
        raise KeyError(f"Found no values matching {missing} in the tree.")

    def rebuilt(path: Path, node: Any) -> Any:
        for key, value in kwargs.items():
            if _matches(key, path, node, filtering):
                return value
        children = [rebuilt((*path, step), child) for step, child in _entries(node)]
        return gx.tree.structure(node, lambda x: x is not node).unflatten(children) if children else node

    return rebuilt((), tree)


@register_static
class ParamsPlaceholder:
    """Parameters without leaves, which show where a state has trees like the parameters."""


def tree_map_params(
    initable: Any,
    f: Callable[..., Any],
    state: Any,
    /,
    *rest: Any,
    transform_non_params: Callable[[Any], Any] | None = None,
    is_leaf: Callable[[Any], bool] | None = None,
) -> Any:
    """Maps `f` over the parts of `state` that are like the parameters, together with the trees `rest`.

    `initable` is the transformation that made the state, or its `init`. `transform_non_params` gets the other leaves.
    """

    def visit(outline: Any, part: Any) -> Any:
        if isinstance(outline, ParamsPlaceholder):
            return gx.tree.map(f, part, *rest, is_leaf=is_leaf)
        return part if transform_non_params is None else transform_non_params(part)

    outline = getattr(initable, "init", initable)(ParamsPlaceholder())
    return gx.tree.map(visit, outline, state, is_leaf=lambda x: isinstance(x, ParamsPlaceholder))
