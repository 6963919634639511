"""How arrays are laid out over devices. With one device, a sharding names that device and holds an array whole."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from gradix._base.source import located
from gradix._ir.types import Shape
from gradix._jit.mesh import Mesh, current_mesh
from gradix._jit.placement import backend_of
from gradix._tracing.array import Array
from gradix.backend.interface import Device


class PartitionSpec:
    """For each leading axis of an array, the mesh axis or axes along which it is split, or None."""

    UNCONSTRAINED = ...

    def __init__(self, *partitions: Any) -> None:
        groups = [tuple(entry) if isinstance(entry, (tuple, list)) else (entry,) for entry in partitions]
        self._partitions = tuple([group if len(group) > 1 else group[0] if group else None for group in groups])
        self._mesh_axes = [name for group in groups for name in group if name not in (None, self.UNCONSTRAINED)]

    def __len__(self) -> int:
        return len(self._partitions)

    def __getitem__(self, index: Any) -> Any:
        return self._partitions[index]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._partitions)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, PartitionSpec) and self._partitions == other._partitions

    def __hash__(self) -> int:
        return hash(self._partitions)

    def __repr__(self) -> str:
        return f"P({', '.join(map(repr, self))})"


class Sharding:
    """The base of the layouts."""

    device: Device
    num_devices = 1
    is_fully_addressable = is_fully_replicated = True

    @property
    def device_set(self) -> set[Device]:
        """The devices that hold a part of the array."""
        return {self.device}

    addressable_devices = device_set

    def shard_shape(self, global_shape: Sequence[int]) -> Shape:
        """The shape of one device's part of an array. It raises if the array has too few axes for the layout."""
        return tuple(global_shape)

    def devices_indices_map(self, global_shape: Sequence[int]) -> dict[Device, tuple[slice, ...]]:
        """The index of each device's part of an array."""
        return {self.device: (slice(None),) * len(self.shard_shape(global_shape))}

    addressable_devices_indices_map = devices_indices_map

    def is_equivalent_to(self, other: Sharding, ndim: int) -> bool:
        """Whether both put the same parts of an array of this rank on the same devices."""
        return self.devices_indices_map((1,) * ndim) == other.devices_indices_map((1,) * ndim)


@dataclass(frozen=True)
class SingleDeviceSharding(Sharding):
    """The whole array on one device."""

    device: Device

    def __post_init__(self) -> None:
        backend_of(self.device, "SingleDeviceSharding: `device`")


@dataclass(frozen=True)
class NamedSharding(Sharding):
    """The array split along the axes of a mesh."""

    mesh: Mesh
    spec: PartitionSpec

    def __post_init__(self) -> None:
        if not (isinstance(self.mesh, Mesh) and isinstance(self.spec, PartitionSpec)):
            raise TypeError(located(f"NamedSharding needs a Mesh and a PartitionSpec, got {self.mesh}, {self.spec}."))
        names: list[Hashable] = self.spec._mesh_axes
        if len(set(names)) < len(names) or not set(names) <= set(self.mesh.axis_names):
            raise ValueError(located(f"{self.spec} may name only the mesh's axes {self.mesh.axis_names}, each once."))

    @property
    def device(self) -> Device:  # type: ignore[override]
        return self.mesh.device

    def shard_shape(self, global_shape: Sequence[int]) -> Shape:
        if len(self.spec) > len(global_shape):
            raise ValueError(located(f"{self.spec} has more axes than an array of shape {tuple(global_shape)}."))
        return tuple(global_shape)


@dataclass(frozen=True, eq=False)
class Shard:
    """One device's part of an array."""

    device: Device
    index: tuple[slice, ...]
    replica_id: int
    data: Array


def as_sharding(target: Any, what: str) -> Sharding:
    """A sharding, a `PartitionSpec` on the current mesh, or a device, as a sharding."""
    if isinstance(target, PartitionSpec):
        return NamedSharding(current_mesh(f"{what}, given as a bare PartitionSpec,"), target)
    if not isinstance(target, Sharding | Device):
        raise ValueError(located(f"{what} must be one of `gradix.devices(...)` or a sharding, but got {target!r}."))
    return target if isinstance(target, Sharding) else SingleDeviceSharding(target)


def sharding_of(x: Array) -> SingleDeviceSharding:
    if x.device is None:
        raise AttributeError(located("A traced value has no `sharding`: it is wherever its program comes to run."))
    return SingleDeviceSharding(x.device)


def shards_of(x: Array) -> list[Shard]:
    return [Shard(device, index, 0, x) for device, index in sharding_of(x).devices_indices_map(x.shape).items()]
