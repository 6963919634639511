"""Making arrays whose shards are on several devices, and looking at those shards."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gradix._base import dtypes
from gradix._base.config import config
from gradix._base.pytree import tree_map
from gradix._base.records import dataclass
from gradix._base.source import located
from gradix._ir.types import ArrayType
from gradix._jit.placement import Placement, backend_of
from gradix._sharding.constraints import map_shardings
from gradix._sharding.mesh import NO_MESH, Mesh
from gradix._sharding.shardings import Index, Sharding, SingleDeviceSharding, as_sharding, from_layout
from gradix._sharding.stacking import Stacking
from gradix._sharding.types import refined
from gradix._tracing.array import Array, ConcreteArray, as_array, from_numpy
from gradix._tracing.core import buffers_of
from gradix.backend.interface import Device
from gradix.backend.placed import Placed


def stacking_of(x: Any) -> Stacking | None:
    """For an array that is committed to a mesh, or to any device but its back end's first."""
    buffer = x.buffer if type(x) is ConcreteArray else None
    return buffer.stacking if type(buffer) is Placed and buffer.committed else None


def committed_sharding(x: Any) -> Sharding | None:
    """Of an array, or of a stand-in for one."""
    if type(x) is not ConcreteArray:
        sharding = None if isinstance(x, (Array, ArrayType)) else getattr(x, "sharding", None)
        return sharding if isinstance(sharding, Sharding) and sharding.mesh != NO_MESH else None
    if type(x.buffer) is not Placed or not x.buffer.committed:
        return None
    return x.buffer.stacking.sharding if x.buffer.stacking else SingleDeviceSharding(x.device)


def is_first_device(sharding: Sharding) -> bool:
    """Such arrays need no stacking."""
    return isinstance(sharding, SingleDeviceSharding) and sharding.device == _backend(sharding).devices()[0]


def _backend(sharding: Sharding) -> Any:
    return (
        backend_of(sharding.device, "`device`") if isinstance(sharding, SingleDeviceSharding) else sharding.mesh.backend
    )


def _from_stack(aval: ArrayType, stacking: Stacking, stack: np.ndarray) -> ConcreteArray:
    sharding = stacking.sharding
    if is_first_device(sharding):
        return Placement.on(_backend(sharding)).put(ConcreteArray(aval.plain, stack))
    aval, backend = refined(aval, sharding.mesh, stacking.layout), _backend(sharding)
    return ConcreteArray(aval, Placed(aval, backend, backend.from_host(stack), True, stacking))


def put(x: ConcreteArray, sharding: Sharding) -> ConcreteArray:
    """An array that this process can read, with another sharding. Each process keeps its own devices' shards."""
    if is_first_device(sharding):
        return Placement.on(_backend(sharding)).put(x)
    stacking, old = Stacking.of(sharding, x.shape), stacking_of(x)
    if old is not None and old.sharding == sharding:
        return ConcreteArray(x.aval, Placed(x.aval, x.buffer.backend, x.buffer.storage, True, stacking))
    return _from_stack(x.aval, stacking, stacking.stack(*buffers_of([x])))


def sharding_of(x: Any) -> Sharding:
    """An uncommitted array goes wherever it is needed, so under `set_mesh` it counts as replicated."""
    if type(x) is not ConcreteArray:
        problem = "A traced value has no `sharding`: it is wherever its program comes to run"
        raise AttributeError(located(f"{problem}. `gradix.typeof(x).sharding` gives its explicit axes."))
    placed = x._placed()
    if placed is not None and placed.stacking is not None:
        return placed.stacking.sharding
    if isinstance(config.mesh, Mesh) and not (placed and placed.committed):
        return from_layout(config.mesh, ((),) * x.ndim)
    return SingleDeviceSharding(x.device)


@dataclass(frozen=True, eq=False)
class Shard:
    """One device's part of an array. Its `data` is None if the device belongs to another process."""

    device: Device
    index: Index
    replica_id: int
    data: Array | None


def global_shards(x: Any) -> list[Shard]:
    sharding, copies, shards = sharding_of(x), dict[str, int](), []
    local = sharding.addressable_devices
    for device, index in sharding.devices_indices_map(x.shape).items():
        copies[str(index)] = replica_id = copies.get(str(index), -1) + 1
        shards.append(Shard(device, index, replica_id, _shard_data(x, device) if device in local else None))
    return shards


def addressable_shards(x: Any) -> list[Shard]:
    return [shard for shard in global_shards(x) if shard.data is not None]


def _shard_data(x: ConcreteArray, device: Device) -> Array:
    sharding, stacking = SingleDeviceSharding(device), stacking_of(x)
    if stacking is None:
        return x if x.device == device else put(x, sharding)
    aval, storage = x.aval.plain.with_shape(stacking.shard_shape), x.buffer.storage
    shard = storage[*stacking.position(device), ...] if stacking.axes else storage
    own = None if is_first_device(sharding) else Stacking.of(sharding, aval.shape)
    return ConcreteArray(aval, Placed(aval, x.buffer.backend, shard, True, own))


def _assembled(shape: Sequence[int], sharding: Sharding, parts: dict[Device, Array], dtype: Any) -> Array:
    stacking = Stacking.of(sharding, ArrayType(tuple(shape), dtypes.BOOL).shape)
    first = next(iter(parts.values())).aval
    expected = first.dtype if dtype is None else dtype if dtype is dtypes.KEY else dtypes.canonicalize(np.dtype(dtype))
    for device, x in parts.items():
        if x.shape != stacking.shard_shape or x.dtype != expected:
            need = f"one part of shape {stacking.shard_shape} and dtype {expected} for each device"
            found = f"that for {device} has shape {x.shape} and dtype {x.dtype}"
            raise ValueError(located(f"An array of shape {tuple(shape)} with {sharding} needs {need}, but {found}."))
    stack: Any = np.empty(stacking.shape, dtypes.storage(expected))
    for device, value in reversed(list(zip(parts, buffers_of(list(parts.values()))))):
        stack[*stacking.position(device), ...] = value
    return _from_stack(first.plain.with_shape(stacking.whole_shape), stacking, stack)


def make_array_from_callback(
    shape: Sequence[int], sharding: Sharding, data_callback: Callable[[Index], Any], dtype: Any = None
) -> Array:
    """An array whose part for each of this process's devices is what `data_callback` gives for that part's index."""
    sharding = as_sharding(sharding, "make_array_from_callback: `sharding`")
    indices, what = sharding.addressable_devices_indices_map(shape), "Each part of an array"
    if sharding.is_fully_replicated:
        parts = dict.fromkeys(indices, as_array(data_callback((slice(None),) * len(shape)), what))
    else:
        parts = {device: as_array(data_callback(index), what) for device, index in indices.items()}
    return _assembled(shape, sharding, parts, dtype)


def make_array_from_single_device_arrays(
    shape: Sequence[int], sharding: Sharding, arrays: Sequence[Any], *, dtype: Any = None
) -> Array:
    """An array from its parts, in any order: one on each of this process's devices. Their memory is copied."""
    sharding = as_sharding(sharding, "make_array_from_single_device_arrays: `sharding`")
    if not isinstance(arrays, (list, tuple)):
        raise TypeError(located(f"`arrays` must be a list or a tuple of arrays, but it is a {type(arrays).__name__}."))
    parts, devices = [as_array(x, "Each part of an array") for x in arrays], sharding.mesh.local_devices
    if not all(type(x) is ConcreteArray for x in parts):
        raise ValueError(located("make_array_from_single_device_arrays requires a list of concrete arrays as input."))
    if len(parts) != len(devices):
        raise ValueError(located(f"Expected {len(devices)} per-device arrays for {sharding}, but got {len(parts)}."))
    found = [x.device for x in parts]
    if set(found) != set(devices):
        problem = f"{sharding} needs one part on each of the devices {devices}, but the parts are on {found}"
        raise ValueError(located(f"{problem}. Place each with `gradix.device_put(part, device)`."))
    return _assembled(shape, sharding, dict(zip(found, parts)), dtype)


def make_array_from_process_local_data(sharding: Any, local_data: Any, global_shape: Any = None) -> Any:
    """Arrays from this process's parts of them, each of which is its devices' shards side by side, or the whole."""
    if global_shape is None:
        return map_shardings(_from_local, local_data, sharding, "make_array_from_process_local_data: `sharding`")
    shardings = map_shardings(lambda _, target: target, local_data, sharding, "`sharding`")
    return tree_map(_from_local, local_data, shardings, global_shape)


def _from_local(data: Any, sharding: Sharding, shape: Sequence[int] | None = None) -> Array:
    x, mesh = as_array(data, "`local_data`"), sharding.mesh
    layout = sharding.layout_of(x.shape, must_divide=False)
    sizes = [size * mesh.count(axes) // mesh.local_mesh.count(axes) for size, axes in zip(x.shape, layout)]
    shape = tuple(sizes if shape is None else shape)
    if len(shape) != x.ndim or any(whole not in pair for whole, *pair in zip(shape, sizes, x.shape)):
        problem = f"Local data of shape {x.shape} is neither this process's part nor the whole of the shape {shape}"
        raise ValueError(located(f"{problem} with {sharding}."))
    indices, (value,) = list(sharding.addressable_devices_indices_map(shape).values()), buffers_of([x])

    def local(dimension: int, window: slice) -> slice:
        if x.shape[dimension] == shape[dimension]:
            return window
        block = sorted({index[dimension].start for index in indices}).index(window.start)
        return slice(block * (window.stop - window.start), (block + 1) * (window.stop - window.start))

    def part(index: Index) -> Array:
        return from_numpy(np.asarray(value[tuple(map(local, range(x.ndim), index))]), x.dtype, x.weak_type)

    return make_array_from_callback(shape, sharding, part)
