"""Streams of random keys."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np

import gradix
from gradix import numpy as gnp
from gradix_nn._graph.filters import Filter, first_match, to_predicate
from gradix_nn._graph.nodes import Path
from gradix_nn._graph.samplers import KeySource
from gradix_nn._graph.variables import Variable

Shape: TypeAlias = int | tuple[int, ...]
Shapes: TypeAlias = Shape | Mapping[Filter, Shape | None] | None  # For all streams, or by the first matching filter.


class RngState(Variable[gradix.Array]):
    """The state of a random stream."""


class RngKey(RngState):
    """The key that a stream derives its keys from."""


class RngCount(RngState):
    """How many keys a stream has given."""


def _as_key(seed: Any, stream: str) -> Any:
    """A typed key for an integer, a raw key or a key."""
    if isinstance(seed, RngStream):
        return seed.key.get_value()
    if isinstance(seed, (int, np.integer)):
        return gradix.random.key(seed)
    if isinstance(seed, (gradix.Array, np.ndarray)):
        if gradix.dtypes.issubdtype(seed.dtype, gradix.dtypes.prng_key):
            return seed
        if seed.dtype == np.uint32 and seed.ndim:
            return gradix.random.wrap_key_data(seed)
        if not seed.ndim and gnp.issubdtype(seed.dtype, np.integer):
            return gradix.random.key(seed)
    raise ValueError(f"The seed of the stream {stream!r} must be an integer or a key, but got {seed!r}.")


class RngStream(KeySource):
    """Gives a new key on each call: its own key, with the number of earlier calls folded in."""

    def __init__(self, key: Any, *, tag: str) -> None:
        key = _as_key(key, tag)
        self.tag = tag
        self.key = RngKey(key, tag=tag)
        self.count = RngCount(gnp.zeros(key.shape, np.uint32), tag=tag)

    def __call__(self) -> gradix.Array:
        count = self.count[...]
        key = gradix.random.fold_in(self.key[...], count)
        self.count[...] = count + 1
        return key

    def fork(self, *, split: Shape | None = None) -> RngStream:
        """An independent stream, seeded with the next key."""
        return type(self)(self(), tag=self.tag) if split is None else self.split(split)

    def split(self, k: Shape) -> RngStream:
        """A stream with an array of independent keys, for `vmap` or `scan` to take apart."""
        return type(self)(gradix.random.split(self(), k), tag=self.tag)

    def broadcast(self, k: Shape) -> RngStream:
        """A stream with an array of copies of the next key."""
        return type(self)(gnp.broadcast_to(self(), k), tag=self.tag)


def shape_for(shapes: Shapes, path: Path, stream: RngStream) -> Shape | None:
    if not isinstance(shapes, Mapping):
        return shapes
    position = first_match(map(to_predicate, shapes), path, stream)
    return None if position is None else list(shapes.values())[position]


class Rngs(KeySource):
    """Named random streams, each seeded with an integer or a key.

    `rngs.dropout()` gives the next key of that stream, or of the default stream if there is none of that name.
    `rngs()` and samplers such as `rngs.normal(shape)` draw from the default stream.
    """

    def __init__(self, default: Any = None, **rngs: Any) -> None:
        if default is not None:
            rngs = {**default, **rngs} if isinstance(default, Mapping) else {**rngs, "default": default}
        for name, seed in rngs.items():
            setattr(self, name, RngStream(seed, tag=name))

    def _stream(self, name: str, error: type[Exception]) -> RngStream:
        stream = vars(self).get(name, vars(self).get("default"))
        if stream is None or name.startswith("_"):
            raise error(f"No RngStream named {name!r} found in Rngs. Seed it, or give a default seed: `Rngs(0)`.")
        return stream

    def __getitem__(self, name: str) -> RngStream:
        return self._stream(name, KeyError)

    def __getattr__(self, name: str) -> RngStream:
        return self._stream(name, AttributeError)

    def __call__(self) -> gradix.Array:
        return self.default()

    def items(self) -> Iterator[tuple[str, RngStream]]:
        """The streams with their names."""
        return ((name, value) for name, value in vars(self).items() if isinstance(value, RngStream))

    def __iter__(self) -> Iterator[str]:
        return (name for name, _ in self.items())

    def __len__(self) -> int:
        return len(dict(self.items()))

    def __contains__(self, name: object) -> bool:
        return name in vars(self)

    def _derived(self, shapes: Shapes, derive: Callable[[RngStream, Any], RngStream]) -> Rngs:
        """Streams for which there is no shape are shared with the result."""
        result = Rngs()
        for name, stream in self.items():
            shape = shape_for(shapes, (), stream)
            setattr(result, name, stream if shape is None else derive(stream, shape))
        return result

    def fork(self, /, *, split: Shapes = None) -> Rngs:
        """Independent streams of the same names, each seeded with the next key of its original."""
        return Rngs(**{name: stream.fork(split=shape_for(split, (), stream)) for name, stream in self.items()})

    def split(self, k: Shapes) -> Rngs:
        """Streams with arrays of independent keys, of the shape `k` or of those that it maps filters to."""
        return self._derived(k, RngStream.split)

    def broadcast(self, k: Shapes) -> Rngs:
        """Like `split`, with equal keys throughout each array."""
        return self._derived(k, RngStream.broadcast)
