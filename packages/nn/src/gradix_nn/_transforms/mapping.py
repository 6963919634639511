"""`vmap`, `pmap` and `shard_map`, which treat each leaf according to its spec."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import gradix
from gradix_nn._graph.modes import in_any_mode
from gradix_nn._graph.structure import GraphDef
from gradix_nn._graph.variables import Variable
from gradix_nn._transforms.boundary import (
    Arguments,
    Changes,
    Copies,
    Function,
    Leaves,
    Outcome,
    as_tuple,
    by_position,
    decorator_without_function,
    marked_static,
    named_like,
    wraps,
)
from gradix_nn._transforms.prefixes import Groups, Prefix

PARTITION_NAME = "partition_name"


class AxisMetadata:
    """Takes the mapped axis out of each variable's metadata on the way in, and puts it there on the way out."""

    def __init__(self, transform_metadata: Mapping[str, Any] | None) -> None:
        self._name = (transform_metadata or {}).get(PARTITION_NAME)
        self._entries = {
            "out_sharding" if key == PARTITION_NAME else key: x for key, x in (transform_metadata or {}).items()
        }

    def _edit(self, walked: Leaves, specs: Sequence[Any], edit: Callable[[Variable, int], None]) -> None:
        for leaf, axis in zip(walked.leaves, specs):
            if self._entries and isinstance(leaf, Variable) and isinstance(axis, int):
                edit(leaf, axis)

    def _tuples(self, variable: Variable) -> list[tuple[str, tuple[Any, ...], Any]]:
        found = [(key, variable.get_metadata(key, None), name) for key, name in self._entries.items()]
        return [(key, tuple(old), name) for key, old, name in found if isinstance(old, (tuple, gradix.P))]

    def _remove(self, variable: Variable, axis: int) -> None:
        for key, old, name in self._tuples(variable):
            if old[axis : axis + 1] != (name,):
                raise ValueError(f"transform_metadata expects {name!r} at axis {axis} of `{key}`, which is {old}.")
            variable.set_metadata(key, old[:axis] + old[axis + 1 :])
        variable.remove_axis(axis, self._name)

    def _add(self, variable: Variable, axis: int) -> None:
        for key, old, name in self._tuples(variable):
            padded = old + (None,) * (axis - len(old))
            variable.set_metadata(key, (*padded[:axis], name, *padded[axis:]))
        variable.add_axis(axis, self._name)

    def call(
        self, function: Function, copies: Copies, prefix: Prefix, option: str, out_specs: Any
    ) -> tuple[Any, Outcome]:
        """Calls the function, and completes the prefix with its result."""
        self._edit(copies, prefix.of_arguments, self._remove)
        result = copies.call(function)
        prefix.add_result(option, out_specs, result)
        if self._entries:
            everything = copies.outcome(result, returning=copies.values)
            self._edit(everything, prefix.specs(everything), self._add)
        return result, copies.outcome(result)


def _mapped(
    function: Function,
    transform: Callable[[Function, tuple[Any, ...]], Function],
    kind: str,
    in_specs: Any,
    out_specs: Any,
    of_kwargs: Any = 0,
    metadata: Mapping[str, Any] | None = None,
    static: Sequence[int] = (),
) -> Function:
    """`transform(pure, specs)` applies gradix's transformation, with `specs` for both arguments and results."""
    groups, axis_metadata = Groups([of_kwargs, in_specs, out_specs]), AxisMetadata(metadata)

    def prefix_of(arguments: Arguments) -> Prefix:
        return Prefix(function, arguments, f"in_{kind}", in_specs, of_kwargs)

    def pure(graphdef: GraphDef, *arguments: dict[int, Any]) -> tuple[Changes | dict[int, Any], ...]:
        copies = Copies(graphdef, groups.join(arguments))
        prefix = prefix_of(copies)
        _, outcome = axis_metadata.call(function, copies, prefix, f"out_{kind}", out_specs)
        return outcome.changes, *groups.split(function, outcome, prefix.specs(outcome))

    # The structures that come first have no leaves, so any spec will do for them.
    transformed = transform(named_like(function, pure), (groups.specs[0], *groups.specs))
    count = len(in_specs) if type(in_specs) in (tuple, list) else 0

    @wraps(function)
    def mapped(*args: Any, **kwargs: Any) -> Any:
        args, kwargs = by_position(function, args, kwargs, count)
        arguments = Arguments(marked_static(args, static), kwargs)
        values = groups.split(function, arguments, prefix_of(arguments).of_arguments)
        changes, *results = transformed(arguments.graphdef, *values)
        return arguments.apply(changes, groups.join(results))

    return mapped


@decorator_without_function
@in_any_mode
def vmap(
    f: Function,
    *,
    in_axes: Any = 0,
    out_axes: Any = 0,
    axis_name: Hashable = None,
    axis_size: int | None = None,
    spmd_axis_name: Hashable = None,
    transform_metadata: Mapping[str, Any] | None = None,
) -> Function:
    """`gradix.vmap` for a function of modules. A `StateAxes` among the axes gives a module's variables each their own.

    A changed variable keeps the axis that it came with. `transform_metadata={PARTITION_NAME: name}` names the mapped
    axis in each variable's `out_sharding`.
    """
    transform = lambda pure, axes: gradix.vmap(pure, axes, axes, axis_name, axis_size, spmd_axis_name)
    return _mapped(f, transform, "axes", in_axes, out_axes, metadata=transform_metadata)


@decorator_without_function
@in_any_mode
def pmap(
    f: Function,
    *,
    axis_name: Hashable = None,
    in_axes: Any = 0,
    out_axes: Any = 0,
    static_broadcasted_argnums: int | Sequence[int] = (),
    devices: Sequence[gradix.Device] | None = None,
    backend: str | None = None,
    axis_size: int | None = None,
    donate_argnums: int | Sequence[int] = (),
    transform_metadata: Mapping[str, Any] | None = None,
) -> Function:
    """`gradix.pmap` for a function of modules, with axes as for `vmap`. Donated arguments stay valid."""
    options: dict[str, Any] = {"devices": devices, "backend": backend, "axis_size": axis_size}
    transform = lambda pure, axes: gradix.pmap(pure, axis_name, in_axes=axes, out_axes=axes, **options)
    static = as_tuple(static_broadcasted_argnums)
    return _mapped(f, transform, "axes", in_axes, out_axes, metadata=transform_metadata, static=static)


@decorator_without_function
@in_any_mode
def shard_map(
    f: Function, *, mesh: Any, in_specs: Any, out_specs: Any, axis_names: Any = frozenset(), check_vma: bool = True
) -> Function:
    """`gradix.shard_map` for a function of modules. A `StateSharding` gives each variable of a module its spec."""
    options = {"mesh": mesh, "axis_names": axis_names, "check_vma": check_vma}
    transform = lambda pure, specs: gradix.shard_map(pure, in_specs=specs, out_specs=specs, **options)
    return _mapped(f, transform, "specs", in_specs, out_specs, of_kwargs=gradix.P())
