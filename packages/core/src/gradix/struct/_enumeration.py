"""Enumerations whose items are integer arrays, so that compiled code can compute them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from gradix import numpy as gnp
from gradix.core import Tracer
from gradix.struct._errors import branched_error_if
from gradix.struct._module import Module, field


class EnumerationItem(Module):
    """An item of an enumeration, or an array of them."""

    _value: Any
    _enumeration: EnumerationMeta = field(static=True)

    _prints_itself = True

    def __eq__(self, other: object) -> Any:
        return self._value == self._enumeration._value_of(other, "==")

    def __ne__(self, other: object) -> Any:
        return self._value != self._enumeration._value_of(other, "!=")

    def __hash__(self) -> int:
        return hash((self._enumeration, int(self._value)))

    def __repr__(self) -> str:
        enumeration = self._enumeration
        is_known = hasattr(self._value, "__array__")
        return f"{enumeration.__module__}.{enumeration.__qualname__}<{enumeration[self] if is_known else self._value}>"

    def is_traced(self) -> bool:
        """Whether the item is only known once the traced program runs."""
        return isinstance(self._value, Tracer)

    def error_if(self, token: Any, pred: Any) -> Any:
        """`error_if(token, pred, message)` with the message of this item."""
        return branched_error_if(token, pred, self._value, self._enumeration._messages)


class EnumerationMeta(type):
    """Turns the strings in the body of a class into items, numbered after those of its parents."""

    _origins: list[tuple[type, str]]  # For each item, the class that declared it and its name.
    _messages: list[str]

    def __init__(cls, name: str, bases: tuple[type, ...], namespace: dict[str, Any]) -> None:
        super().__init__(name, bases, namespace)
        parents = [base for base in bases if isinstance(base, EnumerationMeta)]
        messages = {origin: text for parent in parents for origin, text in zip(parent._origins, parent._messages)}
        for key, value in namespace.items():
            if not key.startswith("_") and not hasattr(value, "__get__"):
                if not isinstance(value, str):
                    raise ValueError(f"The item {name}.{key} must be given as its message, but got {value!r}.")
                messages[cls, key] = value
        cls._origins, cls._messages = list(messages), list(messages.values())
        names = [key for _, key in messages]
        for number, key in enumerate(names):
            if names.index(key) != number:
                raise ValueError(f"The enumeration {name} has two items called {key!r}.")
            setattr(cls, key, EnumerationItem(np.array(number, np.int32), cls))

    def _value_of(cls, item: Any, operation: str) -> Any:
        if not isinstance(item, cls):
            problem = f"`{operation}` needs items of the enumeration {cls.__name__}, but got {item!r}"
            raise ValueError(f"{problem}. Convert an item of a parent enumeration with `promote`.")
        return item._value

    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, EnumerationItem) and instance._enumeration is cls

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        raise TypeError(f"The enumeration {cls.__name__} has no instances but its items, which are its attributes.")

    def __len__(cls) -> int:
        return len(cls._messages)

    def __iter__(cls) -> Iterator[Any]:
        return (getattr(cls, name) for _, name in cls._origins)

    def __getitem__(cls, item: Any) -> Any:
        """The message of an item, or nested lists of messages for an array of items."""
        value = cls._value_of(item, "[]")
        if isinstance(value, Tracer):
            return "traced"
        return np.array(cls._messages, object)[np.asarray(value), ...].tolist()

    def promote(cls, item: Any) -> Any:
        """The item of this enumeration that is inherited from `item`, which belongs to a parent."""
        if not (isinstance(item, EnumerationItem) and item._enumeration in cls.__mro__[1:]):
            raise ValueError(f"{cls.__name__}.promote needs an item of a parent enumeration, but got {item!r}.")
        numbers = np.array([cls._origins.index(origin) for origin in item._enumeration._origins], np.int32)
        if isinstance(item._value, np.ndarray):
            return EnumerationItem(numbers[item._value, ...], cls)
        is_shift = (np.diff(numbers) == 1).all()
        return EnumerationItem(item._value + numbers[0] if is_shift else gnp.asarray(numbers)[item._value], cls)

    def where(cls, pred: Any, a: Any, b: Any) -> Any:
        """The item `a` where `pred` is true and `b` elsewhere."""
        values = cls._value_of(a, "where"), cls._value_of(b, "where")
        if gnp.result_type(pred) != gnp.bool_:
            raise ValueError(f"{cls.__name__}.where needs a boolean `pred`, but got {gnp.result_type(pred)}.")
        if isinstance(pred, bool | np.bool_):
            return a if pred else b
        return EnumerationItem(gnp.where(pred, *values), cls)

    if TYPE_CHECKING:

        def __getattr__(cls, name: str) -> Any: ...


class Enumeration(metaclass=EnumerationMeta):
    """Subclass this with attributes `name = "message"`. Each becomes an item: a pytree that holds one int32.

    Items compare with `==` and are chosen with `cls.where`. `cls[item]` is the message. A subclass has all the items
    of its parents, as items of its own, and `cls.promote` converts them.
    """
