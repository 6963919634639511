"""`pmap`: a jitted `shard_map` over a mesh with one axis."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any

from gradix._base.pytree import broadcast_prefix
from gradix._base.source import located
from gradix._ir.debug_info import standing_for
from gradix._jit.devices import devices as all_devices
from gradix._jit.jit import jit
from gradix._primitives import shape
from gradix._sharding.mesh import Mesh
from gradix._sharding.shard_map import shard_map
from gradix._sharding.shardings import PartitionSpec
from gradix._tracing.array import Array
from gradix._transforms.flags import merge, partition, presence
from gradix._transforms.functions import FlatCall, check_callable, integers, wraps
from gradix._transforms.vmap import leaf_axes, mapped_arguments, mapped_result
from gradix.backend.interface import Device

_UNNAMED = "pmap"


def pmap(
    fun: Callable[..., Any],
    axis_name: Hashable = None,
    *,
    in_axes: Any = 0,
    out_axes: Any = 0,
    static_broadcasted_argnums: int | Sequence[int] = (),
    devices: Sequence[Device] | None = None,
    backend: str | None = None,
    axis_size: int | None = None,
    donate_argnums: int | Sequence[int] = (),
) -> Callable[..., Any]:
    """A compiled `vmap` with one example on each device, whose results are sharded along their mapped axes.

    A result whose `out_axes` is None is that of the first device.
    """
    check_callable("pmap", fun)
    static = integers(static_broadcasted_argnums, "pmap: static_broadcasted_argnums")
    name = _UNNAMED if axis_name is None else axis_name

    def spec(axis: int | None) -> PartitionSpec:
        return PartitionSpec() if axis is None else PartitionSpec(name)

    @wraps(fun)
    def mapped(*args: Any, **kwargs: Any) -> Any:
        positions = [k for k in range(len(args)) if not {k, k - len(args)} & {*static}]
        call = FlatCall("pmap", fun, args, kwargs, positions=positions)
        prefix = tuple(in_axes) if isinstance(in_axes, list) else in_axes
        if isinstance(prefix, tuple) and len(prefix) == len(args):
            prefix = tuple([prefix[k] for k in positions])
        axes = leaf_axes(call, prefix)
        stacks, size = mapped_arguments(call, axes, axis_size)
        places: list[int | None] = []

        def on_device(*parts: Any) -> tuple[list[Array], list[Array]]:
            results = call(*[x if a is None else shape.reshape(x, x.shape[1:]) for x, a in zip(parts, axes)])
            places.extend(broadcast_prefix(out_axes, call.out_tree, "pmap out_axes"))
            shared, own = partition(results, presence(places))
            return shared, [shape.reshape(x, (1, *x.shape)) for x in own]

        mesh = Mesh(_devices(size, devices, backend), (name,))
        specs = {"in_specs": tuple(map(spec, axes)), "out_specs": (spec(None), spec(0))}
        named = standing_for(fun, on_device, *call.info.argument_names)
        results = shard_map(named, mesh=mesh, check_vma=False, **specs)(*stacks)
        placed = enumerate(zip(merge(presence(places), *results), places))
        return call.out_tree.unflatten([mapped_result(call, k, x, a is not None, a, size) for k, (x, a) in placed])

    return jit(mapped, static_argnums=static, donate_argnums=donate_argnums)


def _devices(size: int, given: Sequence[Device] | None, backend: str | None) -> Sequence[Device]:
    available = all_devices(backend) if given is None else list(given)
    if not 0 < size <= len(available) or (given is not None and size != len(available)):
        problem = f"pmap maps an axis of size {size}, which requires {size} devices, but there are {len(available)}"
        fix = "Set the option `num_cpu_devices`, or use `gradix.jit(gradix.vmap(f))`, which runs on all cores."
        raise ValueError(located(f"{problem}. {fix}"))
    return available[:size]
