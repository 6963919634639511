"""From the axis names in a variable's metadata to its sharding."""

from __future__ import annotations

import contextlib
import contextvars
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import gradix
from gradix_nn._graph.static import is_array_or_shape

_rules: contextvars.ContextVar[Sequence[tuple[str, Any]]] = contextvars.ContextVar("logical_axis_rules", default=())


@contextlib.contextmanager
def logical_axis_rules(rules: Sequence[tuple[str, Any]]) -> Iterator[None]:
    """Within the block, these pairs translate the names in each `out_sharding` to the axes of the mesh."""
    token = _rules.set(tuple(rules))
    try:
        yield
    finally:
        _rules.reset(token)


def partition_spec(value: Any, metadata: Mapping[str, Any]) -> Any:
    """An array without `out_sharding` is replicated, and any other value has no spec."""
    names = metadata.get("out_sharding")
    if names is None:
        return gradix.P() if is_array_or_shape(value) else None
    if isinstance(names, gradix.NamedSharding):
        return names.spec
    rules = {**dict(_rules.get()), **dict(metadata.get("sharding_rules") or ())}
    return gradix.P(*[rules.get(name, name) for name in names])


def sharded(value: Any, metadata: Mapping[str, Any]) -> Any:
    """The value where its metadata say that it belongs, if there is a mesh."""
    return value
