"""From the axis names in a variable's metadata to its sharding."""

from __future__ import annotations

import contextlib
import contextvars
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import gradix
from gradix_nn._graph.static import is_array, is_array_or_shape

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
    """The value laid out as its metadata say, on their mesh or the one in scope. Without a mesh it stays as it is."""
    names = metadata["out_sharding"]
    mesh = names.mesh if isinstance(names, gradix.NamedSharding) else metadata.get("mesh")
    scope = mesh or gradix.sharding.get_abstract_mesh()
    if scope.empty or scope.manual_axes or not is_array(value):
        return value
    spec = partition_spec(value, metadata)
    return constrained(value, gradix.NamedSharding(mesh, spec) if mesh else spec)


def constrained(value: Any, sharding: Any) -> Any:
    """With a sharding or a spec, in whichever way the types of the mesh's axes call for."""
    mesh = sharding.mesh if isinstance(sharding, gradix.NamedSharding) else gradix.sharding.get_abstract_mesh()
    is_explicit = mesh.explicit_axes and not mesh.auto_axes
    return (gradix.reshard if is_explicit else gradix.lax.with_sharding_constraint)(value, sharding)
