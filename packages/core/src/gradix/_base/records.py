"""Dataclasses that are cheap to define.

The standard decorator compiles up to six methods for each class, which would be a third of gradix's share of a warm
start, though a program calls few of them. This one leaves the fields to it, and compiles a method at its first use.
"""

from __future__ import annotations

import dataclasses
import functools
import reprlib
from collections.abc import Callable
from dataclasses import MISSING
from typing import TYPE_CHECKING, Any

from gradix._base.lazy import LazyMethod

if TYPE_CHECKING:
    from dataclasses import dataclass as dataclass
else:

    def dataclass(cls: type | None = None, /, *, frozen: bool = False, eq: bool = True, slots: bool = False) -> Any:
        """As `dataclasses.dataclass`, to which it leaves any class that has a field with options."""
        define = functools.partial(_define, frozen=frozen, eq=eq, slots=slots)
        return define if cls is None else define(cls)


def _define(cls: Any, frozen: bool, eq: bool, slots: bool) -> type:
    own = dict(vars(cls))
    if not _has_plain_fields(cls):
        return dataclasses.dataclass(frozen=frozen, eq=eq, slots=slots)(cls)
    cls.__doc__ = cls.__doc__ or cls.__name__  # Else it is derived from the signature, which is slow.
    guards_itself = frozen and (slots or dataclasses.is_dataclass(cls))  # These need the standard treatment.
    cls = dataclasses.dataclass(init=False, repr=False, eq=False, frozen=guards_itself, slots=slots)(cls)
    cls.__dataclass_params__.frozen = frozen
    methods: dict[str, Any] = {"__init__": _deferred(cls, "__init__", _initialiser), "__repr__": _represent}
    if frozen and not guards_itself:
        methods["__setattr__"], methods["__delattr__"] = _guard(cls, "__setattr__"), _guard(cls, "__delattr__")
    if eq:
        methods["__eq__"] = _deferred(cls, "__eq__", _equality)
        methods["__hash__"] = _deferred(cls, "__hash__", _hash) if frozen else None
    for name, method in methods.items():
        if own.get(name) is None:
            setattr(cls, name, method)
    return cls


def _has_plain_fields(cls: type) -> bool:
    inherited = dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else ()
    annotations = str(cls.__annotations__)
    if "KW_ONLY" in annotations or "InitVar" in annotations or dataclasses.Field in map(type, vars(cls).values()):
        return False
    return all(f.init and f.repr and f.compare and not f.kw_only and f.default_factory is MISSING for f in inherited)


def _deferred(cls: Any, name: str, source: Callable[[Any], str]) -> LazyMethod:
    def make() -> Any:
        defaults = {field.name: field.default for field in dataclasses.fields(cls)}
        namespace: dict[str, Any] = {"__name__": cls.__module__, "_defaults": defaults, "_set": object.__setattr__}
        exec(compile(f"def {name}{source(cls)}", "<gradix record>", "exec"), namespace)
        namespace[name].__qualname__ = f"{cls.__qualname__}.{name}"
        return namespace[name]

    return LazyMethod(cls, name, make)


def _initialiser(cls: Any) -> str:
    fields = dataclasses.fields(cls)
    parameters = [f.name if f.default is MISSING else f"{f.name}=_defaults[{f.name!r}]" for f in fields]
    assignment = "_set(self, {0!r}, {0})" if cls.__dataclass_params__.frozen else "self.{0} = {0}"
    last = "self.__post_init__()" if hasattr(cls, "__post_init__") else "pass"
    return f"(self, {', '.join(parameters)}): {'; '.join([*[assignment.format(f.name) for f in fields], last])}"


def _values(cls: Any, instance: str) -> str:
    return f"({''.join([f'{instance}.{field.name}, ' for field in dataclasses.fields(cls)])})"


def _equality(cls: Any) -> str:
    comparison = f"{_values(cls, 'self')} == {_values(cls, 'other')}"
    return f"(self, other): return {comparison} if other.__class__ is self.__class__ else NotImplemented"


def _hash(cls: Any) -> str:
    return f"(self): return hash({_values(cls, 'self')})"


@reprlib.recursive_repr()
def _represent(self: Any) -> str:
    fields = [f"{field.name}={getattr(self, field.name)!r}" for field in dataclasses.fields(self) if field.repr]
    return f"{type(self).__qualname__}({', '.join(fields)})"


def _guard(cls: Any, method: str) -> Callable[..., None]:
    def guard(self: Any, name: str, *value: Any) -> None:
        if type(self) is cls or name in cls.__dataclass_fields__:
            raise dataclasses.FrozenInstanceError(f"cannot {'assign to' if value else 'delete'} field {name!r}")
        getattr(super(cls, self), method)(name, *value)

    return guard
