"""Readable text for pytrees, in which arrays show only their types."""

from __future__ import annotations

import dataclasses
import functools
import re
import types
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

import gradix as gx

_SHORT_KINDS = {"float": "f", "uint": "u", "int": "i", "complex": "c"}


class _Group(NamedTuple):
    """Items between brackets, which go on one line if they fit."""

    opening: str
    items: list[_Group | str]
    closing: str

    def __str__(self) -> str:
        return self.opening + ", ".join(map(str, self.items)) + self.closing


def _labelled(label: str, item: _Group | str) -> _Group | str:
    return label + item if isinstance(item, str) else item._replace(opening=label + item.opening)


def _lines(item: _Group | str, width: int, indent: int, ending: str = "") -> list[str]:
    text = f"{item}{ending}"
    if isinstance(item, str) or not item.items or (len(text) <= width and "\n" not in text):
        return text.split("\n")
    inner = [", ".join(map(str, item.items))]
    if len(inner[0]) > width - indent or "\n" in text:
        endings = [","] * (len(item.items) - 1) + [""]
        inner = [line for part, end in zip(item.items, endings) for line in _lines(part, width - indent, indent, end)]
    return [item.opening, *[" " * indent + line for line in inner], item.closing + ending]


def _array_type(x: Any) -> str:
    dtype = re.sub("float|uint|int|complex", lambda kind: _SHORT_KINDS[kind[0]], str(x.dtype))
    weak = "weak_" if getattr(x, "weak_type", False) else ""
    origin = "" if isinstance(x, gx.Array | gx.ShapeDtypeStruct) else "(numpy)"
    return f"{weak}{dtype}[{','.join(map(str, x.shape))}]{origin}"


@dataclasses.dataclass(frozen=True)
class _Describer:
    short_arrays: bool
    struct_as_array: bool
    truncate_leaf: Callable[[Any], bool] | None

    def __call__(self, x: Any) -> _Group | str:
        name = type(x).__qualname__
        if self.truncate_leaf is not None and self.truncate_leaf(x):
            return f"{name}(...)"
        is_struct = self.struct_as_array and isinstance(x, gx.ShapeDtypeStruct)
        if self.short_arrays and (is_struct or isinstance(x, gx.Array | np.ndarray)):
            return _array_type(x)
        if isinstance(x, type):
            return f"{x.__module__}.{x.__qualname__}".removeprefix("builtins.")
        if getattr(x, "_prints_itself", False) is True:
            return repr(x)
        if dataclasses.is_dataclass(x) and not isinstance(x, gx.ShapeDtypeStruct):
            fields = [(field, getattr(x, field.name, field.default)) for field in dataclasses.fields(x) if field.repr]
            return self.call(name, (), [(field.name, value) for field, value in fields if value is not field.default])
        if isinstance(x, tuple) and hasattr(x, "_fields"):
            return self.call(name, (), zip(x._fields, x))
        if isinstance(x, tuple):
            return _Group("(", list(map(self, x)), ",)" if len(x) == 1 else ")")
        if isinstance(x, list):
            return _Group("[", list(map(self, x)), "]")
        if isinstance(x, dict):
            return _Group("{", [_labelled(f"{self(key)}: ", self(value)) for key, value in x.items()], "}")
        if isinstance(x, functools.partial):
            return self.call("partial", (x.func, *x.args), x.keywords.items())
        if isinstance(x, types.FunctionType) or (callable(x) and hasattr(x, "__wrapped__") and hasattr(x, "__name__")):
            return f"<function {x.__name__}>"
        return repr(x)

    def call(self, name: str, args: Iterable[Any], kwargs: Iterable[tuple[str, Any]]) -> _Group:
        return _Group(f"{name}(", [*map(self, args), *[_labelled(f"{key}=", self(x)) for key, x in kwargs]], ")")


def tree_pformat(
    pytree: Any,
    *,
    width: int = 80,
    indent: int = 2,
    short_arrays: bool = True,
    struct_as_array: bool = False,
    truncate_leaf: Callable[[Any], bool] | None = None,
) -> str:
    """`pytree` as text of about `width` columns. Fields that have their default values are left out.

    With `short_arrays` an array is shown as `f32[2,3]`, and with `struct_as_array` so is a `ShapeDtypeStruct`. Of a
    node for which `truncate_leaf` is true, only the type is shown.
    """
    return "\n".join(_lines(_Describer(short_arrays, struct_as_array, truncate_leaf)(pytree), width, indent))


def tree_pprint(pytree: Any, **options: Any) -> None:
    """Prints what `tree_pformat` gives for the same arguments."""
    print(tree_pformat(pytree, **options))
