"""Values that belong to a graph's structure, not to its state."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

import gradix

MISSING: Any = object()  # The default of an argument for which None is a value.

_ATOMS = frozenset({type(None), bool, int, str, bytes, type, type(lambda: None)})


def is_array(value: Any) -> bool:
    return isinstance(value, (gradix.Array, np.ndarray))


def is_array_or_shape(value: Any) -> bool:
    return isinstance(value, (gradix.Array, np.ndarray, gradix.ShapeDtypeStruct))


class _Opaque:
    """Makes a key of a value that has no hash."""

    __slots__ = ("value",)

    def __init__(self, value: Any) -> None:
        self.value = value

    def __hash__(self) -> int:
        return hash(type(self.value))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, _Opaque):
            return False
        return self.value is other.value or (not is_array(self.value) and (self.value == other.value) is True)


def frozen(value: Any) -> Any:
    """A key for the present contents of a value. It tells apart 1, 1.0 and True, which trace differently."""
    kind = type(value)
    if kind in _ATOMS:
        return kind, value
    if kind is float:
        return kind, value.hex()
    if isinstance(value, (tuple, list)):
        return kind, *map(frozen, value)
    if kind.__hash__ is not None:
        try:
            hash(value)
            return kind, value
        except TypeError:  # A frozen dataclass with a list in it, say.
            pass
    if isinstance(value, Mapping):
        return kind, *value, *map(frozen, value.values())
    if isinstance(value, set):
        return kind, frozenset(value)
    if hasattr(value, "__dict__") and not is_array(value):
        return kind, frozen(vars(value))
    return _Opaque(value)


def can_change(value: Any) -> bool:
    """Whether `frozen` may give another key for the same object later."""
    if type(value) in _ATOMS:
        return False
    try:
        hash(value)
    except TypeError:
        return True
    return False


@gradix.tree_util.register_static
class Frozen:
    """A value that compares and hashes by what it held when it was wrapped. It is a pytree without leaves."""

    __slots__ = ("_hash", "key", "value")

    def __init__(self, value: Any) -> None:
        self.value, self.key = value, frozen(value)
        self._hash = hash(self.key)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Frozen) and self.key == other.key

    def equal_entries(self, mapping: Mapping[str, Any]) -> list[str]:
        """For a dict: the names under which `mapping` has what the dict had when it was wrapped."""
        keys = self.key[1 + len(self.value) :]
        return [name for name, key in zip(self.value, keys) if name in mapping and frozen(mapping[name]) == key]

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.value,)

    def __repr__(self) -> str:
        return repr(self.value)
