"""State that changes from call to call, kept beside an immutable model, and the switch for inference."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import Any, Generic, ParamSpec, TypeVar

from gradix import numpy as gnp
from gradix import tree
from gradix.struct import Module, field, tree_at, tree_flatten_one_level, tree_pformat
from gradix.tree_util import DictKey, keystr, register_pytree_with_keys_class, tree_map_with_path

P = ParamSpec("P")
T = TypeVar("T")


class _Moved(Module):
    """Stands for an initial value that now lives in a `State`. It has no leaves for an optimiser to find."""


class StateIndex(Module, Generic[T]):
    """A layer's handle on one entry of a `State`, which starts as the pytree `init`."""

    marker: Hashable = field(static=True)
    init: Any

    def __init__(self, init: T) -> None:
        self.marker, self.init = object(), init


def _is_index(node: Any) -> bool:
    return isinstance(node, StateIndex)


def _indices(model: Any) -> list[StateIndex]:
    return list(filter(_is_index, tree.leaves(model, _is_index)))


def _describe(value: Any) -> Any:
    leaves, structure = tree.flatten(value)
    return structure, [(leaf.shape, leaf.dtype) for leaf in leaves]


@register_pytree_with_keys_class
class State:
    """The values of all `StateIndex`es in a model. Changing it returns a new state and retires the old one."""

    def __init__(self, model: Any) -> None:
        indices = _indices(model)
        if any(isinstance(index.init, _Moved) for index in indices):
            raise ValueError("This model's initial state has been taken out. Use the State from `make_with_state`.")
        self._entries: dict[Hashable, Any] | None = {each.marker: tree.map(gnp.asarray, each.init) for each in indices}

    @classmethod
    def _of(cls, entries: Mapping[Hashable, Any]) -> State:
        state = object.__new__(cls)
        state._entries = dict(entries)
        return state

    def _current(self) -> dict[Hashable, Any]:
        if self._entries is None:
            raise ValueError("This is an old State. Use the one that the last `set`, `update` or layer gave.")
        return self._entries

    def _succeeded_by(self, changes: Mapping[Hashable, Any]) -> State:
        successor, self._entries = State._of({**self._current(), **changes}), None
        return successor

    def get(self, item: StateIndex[T]) -> T:
        """The current value of an entry."""
        if item.marker not in self._current():
            raise KeyError(f"This State has no entry {item.marker}. Was it made for another model?")
        return self._current()[item.marker]

    def set(self, item: StateIndex[T], value: T) -> State:
        """A state in which an entry has a new value, of the same structure, shapes and dtypes."""
        old, new = self.get(item), tree.map(gnp.asarray, value)
        if _describe(old) != _describe(new):
            raise ValueError(f"The state {item.marker} is {tree_pformat(old)}, and cannot become {tree_pformat(new)}.")
        return self._succeeded_by({item.marker: new})

    def substate(self, pytree: Any) -> State:
        """The entries that belong to one part of the model, to be mapped over, say, and put back by `update`."""
        return State._of({index.marker: self.get(index) for index in _indices(pytree)})

    def update(self, substate: State) -> State:
        """A state with the entries of `substate` in place of its own."""
        return self._succeeded_by(substate._current())

    def tree_flatten_with_keys(self) -> tuple[list[tuple[DictKey, Any]], tuple[Hashable, ...]]:
        return [(DictKey(marker), value) for marker, value in self._current().items()], tuple(self._current())

    @classmethod
    def tree_unflatten(cls, markers: tuple[Hashable, ...], values: Any) -> State:
        return cls._of(dict(zip(markers, values)))

    def __repr__(self) -> str:
        return f"State({'retired' if self._entries is None else tree_pformat(self._entries)})"


class StatefulLayer(Module):
    """The base of layers that `Sequential` calls as `y, state = layer(x, state=state, key=key)`."""

    def is_stateful(self) -> bool:
        """Whether this layer takes and returns a state."""
        return True


def delete_init_state(model: T) -> T:
    """The model without the initial values of its state, which would otherwise be trained as parameters."""
    return tree.map(
        lambda x: tree_at(lambda index: index.init, x, _Moved()) if _is_index(x) else x, model, is_leaf=_is_index
    )


def _named(model: Any) -> Any:
    """With each index marked by its path, so that models made alike have one structure and can exchange states."""
    names: dict[Hashable, str] = {}

    def rename(path: Any, node: Any) -> Any:
        if not _is_index(node):
            return node
        renamed = copy.copy(node)
        object.__setattr__(renamed, "marker", names.setdefault(node.marker, type(model).__name__ + keystr(path)))
        return renamed

    return tree_map_with_path(rename, model, is_leaf=_is_index)


def make_with_state(make_model: Callable[P, T]) -> Callable[P, tuple[T, State]]:
    """Turns the constructor of a stateful model into a function that returns (model, initial state)."""

    @functools.wraps(make_model, updated=())
    def make(*args: P.args, **kwargs: P.kwargs) -> tuple[T, State]:
        model = _named(make_model(*args, **kwargs))
        return delete_init_state(model), State(model)

    return make


def _inference_flags(pytree: Any) -> Iterator[Any]:
    def has_flag(node: Any) -> bool:
        return hasattr(node, "inference")

    for layer in filter(has_flag, tree.leaves(pytree, has_flag)):
        yield layer.inference
        yield from _inference_flags(tree_flatten_one_level(layer)[0])


def inference_mode(pytree: T, value: bool = True) -> T:
    """A copy in which every field named `inference` is `value`. That turns off dropout and freezes statistics."""
    return tree_at(lambda marked: list(_inference_flags(marked)), pytree, replace_fn=lambda _: value)
