"""Programs written for many devices, in their forms for one."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from gradix._base.pytree import broadcast_prefix, tree_flatten, tree_map
from gradix._base.source import located
from gradix._jit.devices import device_put, with_sharding_constraint
from gradix._jit.jit import jit
from gradix._jit.mesh import ONE_DEVICE, Mesh, current_mesh
from gradix._jit.sharding import NamedSharding, Sharding
from gradix._tracing.array import Array, as_array
from gradix._transforms.vmap import vmap
from gradix.backend.interface import Device


def shard_map(
    f: Callable[..., Any] | None = None,
    /,
    *,
    out_specs: Any,
    in_specs: Any = None,
    mesh: Mesh | None = None,
    check_vma: bool = True,
) -> Any:
    """Runs `f` on each device's part of its arguments, with the mesh's axes bound for collectives.

    The one device has the whole of each array, so there is nothing for `check_vma` to find.
    """
    if f is None:
        return functools.partial(shard_map, out_specs=out_specs, in_specs=in_specs, mesh=mesh, check_vma=check_vma)

    @functools.wraps(f)
    def mapped(*args: Any) -> Any:
        used = current_mesh("shard_map without `mesh`") if mesh is None else mesh

        def laid_out(tree: Any, specs: Any) -> Any:
            return with_sharding_constraint(tree, tree_map(lambda spec: NamedSharding(used, spec), specs))

        run = functools.partial(f, *laid_out(args, in_specs))
        for name in used.axis_names:
            run = functools.partial(_with_unit_axis, run, name)
        return laid_out(run(), out_specs)

    return mapped


def _with_unit_axis(run: Callable[[], Any], name: Hashable) -> Any:
    return tree_map(lambda x: x[0], vmap(run, axis_name=name, axis_size=1)())


def pmap(
    fun: Callable[..., Any],
    axis_name: Hashable = None,
    *,
    in_axes: Any = 0,
    out_axes: Any = 0,
    static_broadcasted_argnums: int | Sequence[int] = (),
    devices: Sequence[Device] | None = None,
    backend: str | None = None,
    donate_argnums: int | Sequence[int] = (),
) -> Callable[..., Any]:
    """A compiled `vmap` with one example for each device, so the mapped axis must have size 1."""
    if devices is not None and len(devices) != 1:
        raise NotImplementedError(located(f"{ONE_DEVICE}, but pmap got {len(devices)}."))
    static = static_broadcasted_argnums
    static = (static,) if isinstance(static, int) else tuple(static)

    @functools.wraps(fun)
    def mapped(*args: Any, **kwargs: Any) -> Any:
        fixed = {position % len(args) for position in static}
        axes = tuple(in_axes) if isinstance(in_axes, (tuple, list)) else (in_axes,) * len(args)
        axes = tuple([None if position in fixed else axis for position, axis in enumerate(axes)])
        leaves, tree = tree_flatten((args, kwargs))
        for x, axis in zip(leaves, broadcast_prefix((axes, 0), tree, "pmap's in_axes")):
            if axis is not None and -x.ndim <= axis < x.ndim and x.shape[axis] != 1:
                problem = f"{ONE_DEVICE}, but pmap maps an axis of size {x.shape[axis]}"
                raise ValueError(located(f"{problem}. Use `gradix.jit(gradix.vmap(f))`, which runs on all cores."))
        return vmap(fun, axes, out_axes, axis_name)(*args, **kwargs)

    device = None if devices is None else devices[0]
    return jit(mapped, static_argnums=static, donate_argnums=donate_argnums, device=device, backend=backend)


def make_array_from_callback(
    shape: Sequence[int], sharding: Sharding, data_callback: Callable[[tuple[slice, ...]], Any]
) -> Array:
    """An array whose part for each device is what `data_callback` gives for that part's index."""
    parts = [data_callback(index) for index in sharding.devices_indices_map(shape).values()]
    return make_array_from_single_device_arrays(shape, sharding, parts)


def make_array_from_single_device_arrays(shape: Sequence[int], sharding: Sharding, arrays: Sequence[Any]) -> Array:
    """An array from each device's part of it."""
    found = [as_array(x, "Each part of an array").shape for x in arrays]
    if found != [sharding.shard_shape(shape)]:
        raise ValueError(located(f"{sharding} needs one part of shape {tuple(shape)}, but got shapes {found}."))
    return device_put(arrays[0], sharding)


def make_array_from_process_local_data(sharding: Sharding, local_data: Any, global_shape: Any = None) -> Array:
    """An array from this process's part of it, which is the whole."""
    shape = as_array(local_data, "`local_data`").shape if global_shape is None else global_shape
    return make_array_from_single_device_arrays(shape, sharding, [local_data])
