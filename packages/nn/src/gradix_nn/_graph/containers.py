"""Lists and dicts whose items may be modules and variables."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, MutableMapping, MutableSequence, Sequence
from typing import Any, TypeVar

from gradix_nn._graph.module import Module
from gradix_nn._graph.nodes import Key
from gradix_nn._graph.pytree import data, static
from gradix_nn._graph.rendering import Layout

Item = TypeVar("Item")


class List(Module, MutableSequence[Item]):
    """A list, each of whose items is data or static as an attribute would be."""

    def __init__(self, it: Iterable[Item] | None = None, /) -> None:
        self._length = 0
        self.extend(() if it is None else it)

    @staticmethod
    def _node_key(name: str) -> Key:
        return int(name) if name.isdecimal() else name

    def _name(self, index: int) -> str:
        try:
            return str(range(self._length)[index])
        except IndexError:
            raise IndexError(f"The index {index} is out of range for a List of length {self._length}.") from None

    def _edit(self, operation: str, *arguments: Any) -> None:
        """Does what the method of a list would. Items that move stay data or static."""
        items = [(data if str(i) in self._data_names else static)(item) for i, item in enumerate(self)]
        getattr(items, operation)(*arguments)
        for index in range(self._length):
            delattr(self, str(index))
        self._length = 0
        self.extend(items)

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[Item]:
        return (vars(self)[str(index)] for index in range(self._length))

    def __getitem__(self, index: Any) -> Any:
        return list(self)[index] if isinstance(index, slice) else vars(self)[self._name(index)]

    def __setitem__(self, index: Any, value: Any) -> None:
        if isinstance(index, slice):
            self._edit("__setitem__", index, value)
        else:
            setattr(self, self._name(index), value)

    def __delitem__(self, index: int | slice) -> None:
        self._edit("__delitem__", index)

    def insert(self, index: int, value: Item) -> None:
        """Puts an item before `index`."""
        self._edit("insert", index, value)

    def append(self, value: Item) -> None:
        """Puts an item at the end."""
        setattr(self, str(self._length), value)
        self._length += 1

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Sequence) and list(self) == list(other))

    __hash__ = object.__hash__

    def _node_layout(self) -> Layout:
        return Layout(f"{type(self).__name__}([", [("", item) for item in self], "])")


class Dict(Module, MutableMapping[str, Item]):
    """A dict with string keys, each of whose items is an attribute."""

    def __init__(self, /, *args: Any, **kwargs: Item) -> None:
        for key, value in dict(*args, **kwargs).items():
            self[key] = value

    def __len__(self) -> int:
        return len(vars(self))

    def __iter__(self) -> Iterator[str]:
        return iter(vars(self))

    def __getitem__(self, key: str) -> Item:
        return vars(self)[key]

    def __setitem__(self, key: str, value: Item) -> None:
        setattr(self, key, value)

    def __delitem__(self, key: str) -> None:
        if key not in vars(self):
            raise KeyError(key)
        delattr(self, key)

    __hash__ = object.__hash__

    def _node_layout(self) -> Layout:
        return Layout(f"{type(self).__name__}({{", [(f"{key!r}: ", item) for key, item in vars(self).items()], "})")
