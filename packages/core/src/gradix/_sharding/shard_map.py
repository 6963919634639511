"""`shard_map`: a user's function of one device's parts of its arguments."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import replace
from typing import Any

from gradix._base.config import config
from gradix._base.pytree import broadcast_prefix, tree_leaves
from gradix._base.source import located
from gradix._ir.program import Program
from gradix._ir.types import ArrayType
from gradix._sharding.collectives import bound_axes
from gradix._sharding.manual import Region, ShardMap
from gradix._sharding.mesh import BaseMesh, as_axes, with_known_devices
from gradix._sharding.shardings import Layout, NamedSharding, PartitionSpec, axes_in, replicated, restricted
from gradix._sharding.types import layout_in
from gradix._tracing.array import Array
from gradix._tracing.cells import Mutable, call_discharged
from gradix._tracing.staging import discharged, stage_stateful
from gradix._transforms.flags import merge, partition
from gradix._transforms.functions import FlatCall, check_callable, wraps

INFER: Any = type("Infer", (), {"__repr__": lambda _: "Infer"})()


def shard_map(
    f: Callable[..., Any] | None = None,
    /,
    *,
    out_specs: Any,
    in_specs: Any = INFER,
    mesh: BaseMesh | None = None,
    axis_names: Collection[Hashable] = frozenset(),
    check_vma: bool = True,
) -> Any:
    """Runs `f` on each device's part of its arguments, with the mesh's axes bound for collectives.

    `in_specs` and `out_specs` are tree prefixes of `PartitionSpec`s that say how the arguments are split and the
    results joined. An argument whose spec is None is passed as it is, and on explicit axes the specs can be left to the
    arguments' types. With `axis_names`, only those axes are manual, and the compiler sees to the rest.

    With `check_vma`, each value's type says along which axes it varies. A result must then not vary along an axis that
    its spec leaves out, and the gradient with respect to a value that the devices share is summed over them.
    """
    options = {"out_specs": out_specs, "in_specs": in_specs, "mesh": mesh, "axis_names": axis_names}
    if f is None:
        return functools.partial(shard_map, check_vma=check_vma, **options)
    check_callable("shard_map", f)
    if not isinstance(mesh, BaseMesh | None):
        raise TypeError(located(f"shard_map requires a `Mesh` or an `AbstractMesh` as its mesh, but got {mesh!r}."))
    for option, specs in (("in_specs", () if in_specs is INFER else in_specs), ("out_specs", out_specs)):
        if not all(isinstance(spec, PartitionSpec) for spec in tree_leaves(specs)):
            raise TypeError(located(f"shard_map {option} must be a pytree of `PartitionSpec`s, but got {specs!r}."))

    @wraps(f)
    def mapped(*args: Any) -> Any:
        call = FlatCall("shard_map", f, args)
        region = _region(mesh, axis_names, check_vma)
        if in_specs is INFER:
            specs = [_inferred_spec(region, call, position) for position in range(len(call.leaves))]
        else:
            prefix = tuple(in_specs) if isinstance(in_specs, list) else in_specs
            specs = broadcast_prefix(prefix, call.arguments_tree, "shard_map in_specs")
        results = _apply(call, region, specs, out_specs)
        return call.out_tree.unflatten(results)

    return mapped


def _region(given: BaseMesh | None, axis_names: Collection[Hashable], is_checked: bool) -> Region:
    mesh = config.mesh if given is None else with_known_devices(given)
    if mesh is None or mesh.empty:
        raise ValueError(located("shard_map needs a mesh. Give it `mesh`, or call `gradix.set_mesh(mesh)`."))
    outer = () if config.mesh is None else config.mesh.manual_axes
    if outer and mesh.shape_tuple != config.mesh.shape_tuple:
        raise ValueError(located(f"The context mesh {config.mesh} should match the mesh passed to shard_map, {mesh}."))
    names = as_axes(axis_names) or [name for name in mesh.axis_names if name not in outer] or outer
    if not set(names) <= set(mesh.axis_names):
        raise ValueError(located(f"shard_map axis_names must be a subset of {mesh.axis_names}, but got {axis_names}."))
    if taken := [name for name in names if name in bound_axes()]:
        raise ValueError(located(f"shard_map cannot bind the axis {taken[0]!r}, since an enclosing map has done so."))
    return Region(mesh, mesh.ordered(names), bool(is_checked))


def _inferred_spec(region: Region, call: FlatCall, position: int) -> PartitionSpec:
    if not set(region.axes) <= set(region.mesh.explicit_axes):
        raise TypeError(located(f"shard_map needs `in_specs`, unless all of its axes {region.axes} are `Explicit`."))
    return PartitionSpec(*restricted(layout_in(_type_of(_operand(call, position))), region.axes))


def _operand(call: FlatCall, position: int) -> Any:
    return call.leaves[position] if isinstance(call.leaves[position], Mutable) else call.argument(position)


def _type_of(x: Any) -> ArrayType:
    return getattr(x.aval, "inner_aval", x.aval)


def _layout(region: Region, spec: PartitionSpec, aval: ArrayType, option: str, what: str) -> Layout:
    layout = NamedSharding(region.mesh, spec).layout_of(
        aval.shape, f"{what} (in shard_map {option})", option == "in_specs"
    )
    if PartitionSpec.UNCONSTRAINED in spec.partitions or not set(axes_in(layout)) <= set(region.axes):
        raise ValueError(located(f"shard_map {option} may name only its manual axes {region.axes}, but got {spec}."))
    return layout


def _apply(call: FlatCall, region: Region, specs: Sequence[PartitionSpec | None], out_specs: Any) -> list[Array]:
    is_split = [spec is not None for spec in specs]
    whole, positions = partition(call.leaves, is_split)[0], partition(range(len(specs)), is_split)[1]
    operands = [_operand(call, position) for position in positions]
    pairs = zip(positions, map(_type_of, operands))
    layouts = [_layout(region, specs[k] or PartitionSpec(), x, "in_specs", call.describe(k)) for k, x in pairs]
    avals = [_part(region, x, layout) for x, layout in zip(operands, layouts)]
    with region.scope():
        program, captured, updates = stage_stateful(lambda *xs: call(*merge(is_split, whole, xs)), avals, call.info)
    outputs = _result_layouts(call, region, program, out_specs)
    inputs = [replicated(x.aval.ndim) for x in captured] + layouts
    program, written = discharged(program, updates)
    mapped = ShardMap(program, region, tuple(inputs), (*outputs, *[inputs[position] for position in written]))
    for position, aval in zip(written, program.out_avals[len(outputs) :]):
        _check_invariant(region, aval, inputs[position], "what it writes to a reference")
    return call_discharged(mapped, [*captured, *operands], written)


def _part(region: Region, x: Any, layout: Layout) -> Any:
    part = region.part(_type_of(x), layout)
    return replace(x.aval, inner_aval=part) if isinstance(x, Mutable) else part


def _result_layouts(call: FlatCall, region: Region, program: Program, out_specs: Any) -> list[Layout]:
    specs = broadcast_prefix(out_specs, call.out_tree, "shard_map out_specs")
    layouts = []
    for position, (spec, aval) in enumerate(zip(specs, program.out_avals, strict=True)):
        layouts.append(_layout(region, spec or PartitionSpec(), aval, "out_specs", call.describe_result(position)))
        _check_invariant(region, aval, layouts[-1], call.describe_result(position))
    return layouts


def _check_invariant(region: Region, aval: ArrayType, layout: Layout, what: str) -> None:
    if varying := [name for name in region.unnamed(layout) if name in aval.varying and region.mesh.shape[name] > 1]:
        problem = "shard_map was given out_specs which require replication which can't be statically inferred"
        found = f"{what} has the spec {PartitionSpec(*layout)}, but may vary along {varying}"
        fix = "Name those axes in the spec, reduce over them with a collective such as `psum`, or pass check_vma=False."
        raise ValueError(located(f"{problem}: {found}. {fix}"))
