"""`pmap`: a jitted `shard_map` over a mesh with one axis."""

from __future__ import annotations

import functools
import types
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from gradix._base.pytree import broadcast_prefix
from gradix._base.source import located
from gradix._base.tracebacks import boundary
from gradix._ir.debug_info import standing_for
from gradix._jit.devices import devices as all_devices
from gradix._jit.jit import jit
from gradix._jit.process_views import global_view, local_view
from gradix._primitives import shape
from gradix._sharding.mesh import Mesh
from gradix._sharding.shard_map import shard_map
from gradix._sharding.shardings import PartitionSpec
from gradix._tracing.array import Array
from gradix._transforms.flags import merge, partition, presence
from gradix._transforms.functions import FlatCall, check_callable, integers, wraps
from gradix._transforms.vmap import leaf_axes, mapped_arguments, mapped_result
from gradix.backend.interface import Device
from gradix.backend.job import current_job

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

    A result whose `out_axes` is None is that of the first device. With several processes, each passes and gets the
    examples of its own devices, and collectives span those of all.
    """
    check_callable("pmap", fun)
    static = integers(static_broadcasted_argnums, "pmap: static_broadcasted_argnums")
    name = _UNNAMED if axis_name is None else axis_name

    def spec(axis: int | None) -> PartitionSpec:
        return PartitionSpec() if axis is None else PartitionSpec(name)

    def flattened(function: Callable[..., Any], args: Any, kwargs: Any) -> tuple[FlatCall, list[int | None]]:
        positions = [k for k in range(len(args)) if not {k, k - len(args)} & {*static}]
        call = FlatCall("pmap", function, args, kwargs, positions=positions)
        prefix = tuple(in_axes) if isinstance(in_axes, list) else in_axes
        if isinstance(prefix, tuple) and len(prefix) == len(args):
            prefix = tuple([prefix[k] for k in positions])
        return call, leaf_axes(call, prefix)

    @wraps(fun)
    def mapped(*args: Any, **kwargs: Any) -> Any:
        call, axes = flattened(fun, args, kwargs)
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

    def with_other_processes(*args: Any, **kwargs: Any) -> Any:
        mesh = Mesh(all_devices(backend) if devices is None else list(devices), (name,))
        if not mesh.is_multi_process:
            return jitted(*args, **kwargs)
        call, axes = flattened(jitted, args, kwargs)
        results = call(*[_joined(call, k, axis, mesh) for k, axis in enumerate(axes)])
        places = broadcast_prefix(out_axes, call.out_tree, "pmap out_axes")
        return call.out_tree.unflatten([local_view(x, mesh, _along(mesh, x, a)) for x, a in zip(results, places)])

    jitted = jit(mapped, static_argnums=static, donate_argnums=donate_argnums)
    return _Pmapped(jitted, with_other_processes)


class _Pmapped:
    """Whether there are other processes is known only at the call, as a decorator runs before `initialize`."""

    def __init__(self, jitted: Callable[..., Any], with_other_processes: Callable[..., Any]) -> None:
        functools.update_wrapper(self, jitted)
        self._jitted, self._with_other_processes = jitted, with_other_processes

    @boundary
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return (self._jitted if current_job().count == 1 else self._with_other_processes)(*args, **kwargs)

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_jitted"), name)


def _along(mesh: Mesh, x: Array, axis: int | None) -> PartitionSpec:
    return PartitionSpec() if axis is None else PartitionSpec(*[None] * (axis % x.ndim), *mesh.axis_names)


def _joined(call: FlatCall, position: int, axis: int | None, mesh: Mesh) -> Array:
    x, count = call.argument(position), len(mesh.local_devices)
    if axis is not None and not (-x.ndim <= axis < x.ndim and x.shape[axis] == count):
        need = f"an entry along axis {axis} for each of this process's {count} devices"
        raise ValueError(located(f"pmap: {call.describe(position)} needs {need}, but it is {x.aval}."))
    return global_view(x, mesh, _along(mesh, x, axis))


def _devices(size: int, given: Sequence[Device] | None, backend: str | None) -> Sequence[Device]:
    available = all_devices(backend) if given is None else list(given)
    if not 0 < size <= len(available) or (given is not None and size != len(available)):
        problem = f"pmap maps an axis of size {size}, which requires {size} devices, but there are {len(available)}"
        fix = "Set the option `num_cpu_devices`, or use `gradix.jit(gradix.vmap(f))`, which runs on all cores."
        raise ValueError(located(f"{problem}. {fix}"))
    return available[:size]
