"""Layers made of other layers and functions."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from gradix import Array, random, tree
from gradix.struct import Module, tree_at
from gradix_nn.struct._common import NO_STATE, with_state
from gradix_nn.struct._state import StatefulLayer


def _is_stateful(layer: Any) -> bool:
    return isinstance(layer, StatefulLayer) and layer.is_stateful()


class Sequential(StatefulLayer):
    """Calls each layer on the result of the one before, with a key of its own. Wrap plain functions in `Lambda`.

    Given a `state`, it passes that through the stateful layers and returns (result, state).
    """

    layers: tuple[Any, ...]

    def __init__(self, layers: Sequence[Callable[..., Any]]) -> None:
        self.layers = tuple(layers)

    def is_stateful(self) -> bool:
        return any(map(_is_stateful, self.layers))

    def __call__(self, x: Array, state: Any = NO_STATE, *, key: Array | None = None) -> Any:
        if state is NO_STATE and self.is_stateful():
            raise ValueError("This Sequential has a stateful layer. Pass it the state from `make_with_state`.")
        keys = [None] * len(self) if key is None else random.split(key, len(self))
        for layer, own_key in zip(self.layers, keys):
            x, state = layer(x, state=state, key=own_key) if _is_stateful(layer) else (layer(x, key=own_key), state)
        return with_state(x, state)

    def __getitem__(self, index: int | slice) -> Any:
        return Sequential(self.layers[index]) if isinstance(index, slice) else self.layers[index]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.layers)

    def __len__(self) -> int:
        return len(self.layers)


class Lambda(Module):
    """A function of one argument as a layer, which takes a key and has no use for it."""

    fn: Callable[[Any], Any]

    def __call__(self, x: Any, *, key: Array | None = None) -> Any:
        return self.fn(x)


def _shapes(pytree: Any) -> list[Any]:
    return [getattr(leaf, "shape", None) for leaf in tree.leaves(pytree)]


class Shared(Module):
    """Ties weights: stores `pytree` without the nodes `where(pytree)`, and a call puts `get(pytree)` in their place."""

    pytree: Any
    where: Callable[[Any], Any]
    get: Callable[[Any], Any]

    def __init__(self, pytree: Any, where: Callable[[Any], Any], get: Callable[[Any], Any]) -> None:
        if _shapes(where(pytree)) != _shapes(get(pytree)):
            raise ValueError("Shared: the values from `get` need the shapes of the nodes in `where`.")
        self.pytree, self.where, self.get = tree_at(where, pytree, replace_fn=lambda _: None), where, get

    def __call__(self) -> Any:
        return tree_at(self.where, self.pytree, self.get(self.pytree))
