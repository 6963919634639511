"""Frozen dataclasses that are pytrees. This is the API of `flax.struct`."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, Self, TypeVar, dataclass_transform, overload

from gradix.extend import export_boundaries
from gradix.tree_util import register_dataclass

__all__ = ["PyTreeNode", "dataclass", "field"]

T = TypeVar("T")


def field(pytree_node: bool = True, *, metadata: Any = None, **kwargs: Any) -> Any:
    """A `dataclasses.field`. Unless it is a `pytree_node`, it is part of the structure and holds no leaves."""
    return dataclasses.field(metadata={**(metadata or {}), "static": not pytree_node}, **kwargs)


@overload
def dataclass(clz: type[T], **kwargs: bool) -> type[T]: ...
@overload
def dataclass(clz: None = None, **kwargs: bool) -> Callable[[type[T]], type[T]]: ...
@dataclass_transform(field_specifiers=(field,))
def dataclass(clz: Any = None, **kwargs: Any) -> Any:
    """Makes a class a frozen dataclass and a pytree node, with a method `replace` that gives a changed copy."""
    if clz is None:
        return functools.partial(dataclass, **kwargs)
    if "__dataclass_fields__" in vars(clz) and issubclass(clz, PyTreeNode):
        return clz
    clz = dataclasses.dataclass(clz, **{"frozen": True, **kwargs})
    if not hasattr(clz, "replace"):
        clz.replace = PyTreeNode.replace
    return register_dataclass(clz)


@dataclass_transform(field_specifiers=(field,))
class PyTreeNode:
    """Each subclass is made a `dataclass`."""

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__()
        dataclass(cls, **kwargs)

    def replace(self, **updates: Any) -> Self:
        """A copy with new values for some fields."""
        return dataclasses.replace(self, **updates)  # type: ignore[type-var]


export_boundaries(__name__)
