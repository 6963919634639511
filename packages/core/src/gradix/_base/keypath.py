"""Key paths: the steps from the root of a pytree to one of its parts."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from typing import Any

from gradix._base.records import dataclass


@dataclass(frozen=True, slots=True)
class SequenceKey:
    """The position of a child in a list or tuple."""

    idx: int

    def __str__(self) -> str:
        return f"[{self.idx}]"


@dataclass(frozen=True, slots=True)
class DictKey:
    """The key of a child in a mapping."""

    key: Hashable

    def __str__(self) -> str:
        return f"[{self.key!r}]"


@dataclass(frozen=True, slots=True)
class GetAttrKey:
    """The name of the attribute that holds a child."""

    name: str

    def __str__(self) -> str:
        return f".{self.name}"


@dataclass(frozen=True, slots=True)
class FlattenedIndexKey:
    """The position of a child of a node that was registered without keys."""

    key: int

    def __str__(self) -> str:
        return f"[<flat index {self.key}>]"


KeyEntry = Any  # A registered node may use any hashable, printable object.
KeyPath = tuple[KeyEntry, ...]


def _bare(key: KeyEntry) -> str:
    match key:
        case SequenceKey(value) | DictKey(value) | GetAttrKey(value) | FlattenedIndexKey(value):
            return str(value)
    return str(key)


def keystr(keys: Iterable[KeyEntry], *, simple: bool = False, separator: str = "") -> str:
    """A key path as text, such as `['layers'][0].bias`; `simple` leaves out the brackets, quotes and dots."""
    return separator.join(map(_bare if simple else str, keys))
