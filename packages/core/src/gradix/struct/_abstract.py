"""Attributes that an abstract module declares and its subclasses must provide."""

from __future__ import annotations

import re
import typing
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Generic, TypeAlias, TypeVar

from gradix.extend import declared_annotations

__all__ = ["AbstractClassVar", "AbstractVar", "declare_abstract_attributes"]

T = TypeVar("T")

if TYPE_CHECKING:
    from typing import ClassVar as AbstractClassVar

    AbstractVar: TypeAlias = Annotated[T, "abstract"]
else:

    class AbstractVar(Generic[T]):
        """`name: AbstractVar[T]` declares no field, but obliges subclasses to have a field or property `name`."""

    class AbstractClassVar(Generic[T]):
        """`name: AbstractClassVar[T]` obliges subclasses to have a class attribute `name`."""


_MARKERS: dict[Any, str] = {AbstractVar: "AbstractVar", AbstractClassVar: "AbstractClassVar", ClassVar: "ClassVar"}


def _marker(annotation: Any) -> str | None:
    """The name of the annotation's outermost type, where that is one of the markers."""
    if isinstance(annotation, str):
        found = re.match(r"\s*(?:\w+\.)*(\w+)", annotation)
        return found[1] if found else None
    outermost = typing.get_origin(annotation) or annotation
    return next((name for marker, name in _MARKERS.items() if outermost is marker), None)


def declare_abstract_attributes(cls: Any) -> None:
    """Takes abstract attributes out of the annotations of a new class, and records which it has yet to provide."""
    annotations = declared_annotations(cls)
    own = {name: _marker(annotation) for name, annotation in annotations.items()}
    cls.__declared__ = own
    for name, marker in own.items():
        if marker in ("AbstractVar", "AbstractClassVar"):
            if name in vars(cls):
                raise TypeError(f"The abstract attribute {cls.__name__}.{name} cannot have a value.")
            del annotations[name]
    if len(annotations) < len(own):  # Plain assignment would find the metaclass's own `__annotations__` first.
        vars(type)["__annotations__"].__set__(cls, annotations)
    pending: dict[str, str] = {}
    for base in reversed(cls.__mro__):
        for name in pending.keys() & vars(base).keys():
            del pending[name]
        for name, marker in vars(base).get("__declared__", {}).items():
            if marker in ("AbstractVar", "AbstractClassVar"):
                pending[name] = marker
            elif pending.get(name) == "AbstractVar" or marker == "ClassVar":
                pending.pop(name, None)
    cls.__abstractvars__ = frozenset(name for name, marker in pending.items() if marker == "AbstractVar")
    cls.__abstractclassvars__ = frozenset(pending) - cls.__abstractvars__
