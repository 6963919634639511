"""What the layers share: making parameters, choosing between a call's flag and a layer's, and random streams."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, TypeAlias

from gradix import Array, reshard
from gradix.nn import initializers
from gradix_nn._graph.pytree import data
from gradix_nn._graph.rngs import Rngs, RngStream
from gradix_nn._graph.variables import Param

Initializer: TypeAlias = Callable[..., Array]
Promoter: TypeAlias = Callable[..., tuple[Any, ...]]
Metadata: TypeAlias = Mapping[str, Any]
Randomness: TypeAlias = Rngs | RngStream

NO_METADATA: Metadata = MappingProxyType({})
LECUN_NORMAL = initializers.lecun_normal()


def parameter_key(rngs: Rngs) -> Array:
    """The next key of the stream "params"."""
    if not hasattr(rngs, "params") and not isinstance(rngs, Rngs):
        kind = rngs.dtype if isinstance(rngs, Array) else type(rngs).__name__
        raise TypeError(f"A layer's `rngs` must be Rngs, but got {kind}. Pass `rngs=Rngs(seed_or_key)`.")
    return rngs.params()


def parameter(
    init: Initializer, rngs: Rngs, shape: Sequence[int], dtype: Any, metadata: Metadata, is_used: bool = True
) -> Any:
    """A `Param` drawn with the next key of the stream "params". An unused one is a None that may be replaced later."""
    return Param(init(parameter_key(rngs), tuple(shape), dtype), **metadata) if is_used else data(None)


def values(*variables: Any) -> tuple[Any, ...]:
    return tuple(None if variable is None else variable[...] for variable in variables)


def given(**options: Any) -> dict[str, Any]:
    """The options that are set. A user's replacement for an operation need not know the others."""
    return {name: option for name, option in options.items() if option is not None}


def placed(y: Array, sharding: Any) -> Array:
    return y if sharding is None else reshard(y, sharding)


def flag(layer: Any, name: str, argument: bool | None) -> bool:
    """The argument of a call, or failing that the layer's attribute of the same name."""
    chosen = getattr(layer, name) if argument is None else argument
    if chosen is None:
        raise ValueError(f"{type(layer).__name__} needs `{name}`: pass it to the call, the constructor or `view`.")
    return chosen


def own_stream(rngs: Randomness | None, name: str) -> Any:
    """A fork of the stream `name`, for a layer to keep."""
    if rngs is None:
        return data(None)
    if not isinstance(rngs, Rngs | RngStream):
        raise TypeError(f"`rngs` must be Rngs, an RngStream or None, got {type(rngs).__name__}.")
    return (rngs[name] if isinstance(rngs, Rngs) else rngs).fork()


def next_key(layer: Any, rngs: Randomness | Array | None, name: str) -> Array:
    """A key from the `rngs` of a call, which may be a key itself, or failing that from the layer's own stream."""
    source = layer.rngs if rngs is None else rngs
    if source is None:
        raise ValueError(f"{type(layer).__name__} needs random numbers: pass `rngs` to the call or the constructor.")
    if isinstance(source, Rngs):
        return source[name]()
    return source() if isinstance(source, RngStream) else source
