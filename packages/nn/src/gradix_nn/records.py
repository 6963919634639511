"""Frozen dataclasses that are pytrees. This is the API of `flax.struct`."""

from __future__ import annotations

import dataclasses
import functools
from typing import TYPE_CHECKING, Any, Self

from gradix.tree_util import register_dataclass


def field(pytree_node: bool = True, *, metadata: Any = None, **kwargs: Any) -> Any:
    """A `dataclasses.field`. Unless it is a `pytree_node`, it is part of the structure and holds no leaves."""
    return dataclasses.field(metadata={**(metadata or {}), "static": not pytree_node}, **kwargs)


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


class PyTreeNode:
    """Each subclass is made a `dataclass`."""

    if TYPE_CHECKING:

        def __init__(self, *args: Any, **kwargs: Any) -> None: ...

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__()
        dataclass(cls, **kwargs)

    def replace(self, **updates: Any) -> Self:
        """A copy with new values for some fields."""
        return dataclasses.replace(self, **updates)  # type: ignore[type-var]
