"""Iteration over a graph."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from gradix_nn._graph.modes import in_any_mode
from gradix_nn._graph.nodes import Key, Node, Path, children


@in_any_mode
def iter_graph(node: Any, /) -> Iterator[tuple[Path, Any]]:
    """Everything in a graph with its path, children before their parent. A shared module or variable comes once."""
    seen: set[int] = set()

    def visit(path: Path, value: Any) -> Iterator[tuple[Path, Any]]:
        if isinstance(value, Node):
            if id(value) in seen:
                return
            seen.add(id(value))
        for key, child in children(value):
            yield from visit((*path, key), child)
        yield path, value

    return visit((), node)


@in_any_mode
def iter_children(node: Any, /) -> Iterator[tuple[Key, Any]]:
    """The modules and variables that are attributes of `node`, with their names."""
    return ((key, child) for key, child in children(node) if isinstance(child, Node))
