"""`vmap`, `pmap` and `shard_map`, which treat each leaf according to its spec."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, TypeAlias

import gradix
from gradix_nn._graph.structure import GraphDef
from gradix_nn._options import as_tuple
from gradix_nn._transforms.axis_metadata import AxisMetadata
from gradix_nn._transforms.boundary import ARGS, Arguments, Changes, Copies, Function, by_position, marked_static
from gradix_nn._transforms.prefixes import Groups, Prefix
from gradix_nn._transforms.wrappers import decorator_in_any_mode, named_like, wraps

Specs: TypeAlias = tuple[Any, ...]
Group: TypeAlias = dict[int, Any]  # The values that have one spec, by position.


def _mapped(
    function: Function,
    transform: Callable[[Function, Specs, Specs], Function],
    kind: str,
    in_specs: Any,
    out_specs: Any,
    of_kwargs: Any = 0,
    metadata: Mapping[str, Any] | None = None,
    static: Sequence[int] = (),
    donated: Sequence[int] = (),
) -> Function:
    """`transform(pure, in_specs, out_specs)` applies gradix's transformation. `pure` takes the donated values first."""
    groups, axis_metadata = Groups([of_kwargs, in_specs, out_specs]), AxisMetadata(metadata)

    def prefix_of(arguments: Arguments) -> Prefix:
        return Prefix(function, arguments, f"in_{kind}", in_specs, of_kwargs)

    def pure(given: Sequence[Group], graphdef: GraphDef, *arguments: Group) -> tuple[Changes | Group, ...]:
        copies = Copies(graphdef, groups.join([*given, *arguments]))
        prefix = prefix_of(copies)
        _, outcome = axis_metadata.call(function, copies, prefix, f"out_{kind}", out_specs, returning=given)
        return outcome.changes, *groups.split(function, outcome, prefix.specs(outcome))

    # The structures that come first have no leaves, so any spec will do for them.
    specs = groups.specs[0], *groups.specs
    transformed = transform(named_like(function, pure), (groups.specs, *specs), specs)
    count = len(in_specs) if type(in_specs) in (tuple, list) else 0

    @wraps(function)
    def mapped(*args: Any, **kwargs: Any) -> Any:
        args, kwargs = by_position(function, args, kwargs, count)
        arguments = Arguments(marked_static(args, static), kwargs)
        values = groups.split(function, arguments, prefix_of(arguments).of_arguments)
        chosen = {(ARGS, position + len(args) if position < 0 else position) for position in donated}
        given = tuple([{i: group.pop(i) for i in list(group) if arguments.paths[i][:2] in chosen} for group in values])
        changes, *results = transformed(given, arguments.graphdef, *values)
        return arguments.apply(changes, groups.join(results))

    return mapped


@decorator_in_any_mode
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
    transform = lambda pure, ins, outs: gradix.vmap(pure, ins, outs, axis_name, axis_size, spmd_axis_name)
    return _mapped(f, transform, "axes", in_axes, out_axes, metadata=transform_metadata)


@decorator_in_any_mode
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
    """`gradix.pmap` for a function of modules, with axes as for `vmap`. A donated module gets new arrays."""
    options: dict[str, Any] = {"devices": devices, "backend": backend, "axis_size": axis_size, "donate_argnums": 0}
    transform = lambda pure, ins, outs: gradix.pmap(pure, axis_name, in_axes=ins, out_axes=outs, **options)
    static, donated = as_tuple(static_broadcasted_argnums), as_tuple(donate_argnums)
    return _mapped(f, transform, "axes", in_axes, out_axes, metadata=transform_metadata, static=static, donated=donated)


@decorator_in_any_mode
def shard_map(
    f: Function, *, mesh: Any, in_specs: Any, out_specs: Any, axis_names: Any = frozenset(), check_vma: bool = True
) -> Function:
    """`gradix.shard_map` for a function of modules. A `StateSharding` gives each variable of a module its spec."""
    options = {"mesh": mesh, "axis_names": axis_names, "check_vma": check_vma}
    transform = lambda pure, ins, outs: gradix.shard_map(pure, in_specs=ins, out_specs=outs, **options)
    return _mapped(f, transform, "specs", in_specs, out_specs, of_kwargs=gradix.P())
