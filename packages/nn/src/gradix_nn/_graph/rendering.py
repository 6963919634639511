"""The indented text that `repr` gives for variables, modules and states."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

import gradix
from gradix_nn._graph.static import is_array, is_array_or_shape


class Size(NamedTuple):
    """How much the arrays of a pytree hold."""

    elements: int
    bytes: int

    @classmethod
    def of(cls, tree: Any) -> Size:
        arrays = [x for x in gradix.tree.leaves(tree) if is_array_or_shape(x)]
        counts = [math.prod(x.shape) for x in arrays]
        return cls(sum(counts), sum(count * x.dtype.itemsize for count, x in zip(counts, arrays)))

    def __str__(self) -> str:
        power = min((len(str(self.bytes)) - 1) // 3, 4)
        amount = f"{self.bytes / 1000**power:.1f} {' KMGT'[power]}B" if power else f"{self.bytes} B"
        return f"{self.elements:,} ({amount})"


class Layout(NamedTuple):
    """An object as brackets around labelled entries."""

    opening: str
    entries: Iterable[tuple[str, Any]]
    closing: str
    comment: str = ""
    abbreviates: bool = False  # Whether arrays within show only their shape and dtype.


class Rendered:
    """Gives a class with a `Layout` its `repr`."""

    __slots__ = ()

    def _node_layout(self) -> Layout:
        raise NotImplementedError

    def __repr__(self) -> str:
        return _render(self, False, set())


def _layout_of(value: Any) -> Layout | None:
    if isinstance(value, Rendered):
        return value._node_layout()
    if type(value) is dict:
        return Layout("{", [(f"{key!r}: ", child) for key, child in value.items()], "}")
    if type(value) in (list, tuple) and any(isinstance(x, Rendered) for x in value):
        opening, closing = "[]" if type(value) is list else "()"
        return Layout(opening, [("", child) for child in value], closing)
    return None


def _render(value: Any, abbreviates: bool, enclosing: set[int]) -> str:
    if id(value) in enclosing:
        return f"{type(value).__name__}(...)"
    layout = _layout_of(value)
    if layout is None:
        if abbreviates and is_array(value) and np.size(value) > 1:
            return f"Array(shape={value.shape}, dtype={value.dtype!r})"
        return repr(value)
    inner = abbreviates or layout.abbreviates, enclosing | {id(value)}
    body = ",\n".join(label + _render(child, *inner) for label, child in layout.entries)
    if not body:
        return layout.opening + layout.closing
    comment = f" # {layout.comment}" if layout.comment else ""
    return f"{layout.opening}{comment}\n  " + body.replace("\n", "\n  ") + f"\n{layout.closing}"
