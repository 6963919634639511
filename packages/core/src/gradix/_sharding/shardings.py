"""How arrays are laid out over devices."""

from __future__ import annotations

import enum
import functools
from collections.abc import Hashable, Iterable, Iterator, Sequence
from itertools import chain
from typing import Any, TypeAlias

from gradix._base.source import located
from gradix._ir.types import Shape
from gradix._sharding.mesh import Axes, BaseMesh, Mesh, as_axes, current_mesh, with_known_devices
from gradix.backend.interface import Device

Layout: TypeAlias = tuple[Axes, ...]  # For each dimension of an array, the mesh axes that split it.
Index: TypeAlias = tuple[slice, ...]


def axes_in(layout: Iterable[Axes]) -> Axes:
    return tuple(chain.from_iterable(layout))


def replicated(ndim: int) -> Layout:
    return ((),) * ndim


def restricted(layout: Layout, axes: Iterable[Hashable]) -> Layout:
    """The layout with only these mesh axes."""
    chosen = set(axes)
    return tuple([tuple([name for name in entry if name in chosen]) for entry in layout])


def nested(outer: Layout, inner: Layout) -> Layout:
    """The layout that splits the parts of one layout further by another."""
    return tuple([first + second for first, second in zip(outer, inner, strict=True)])


def local_shape(mesh: BaseMesh, layout: Layout, shape: Sequence[int]) -> Shape:
    return tuple([size // mesh.count(axes) for size, axes in zip(shape, layout, strict=True)])


def whole_shape(mesh: BaseMesh, layout: Layout, shape: Sequence[int]) -> Shape:
    return tuple([size * mesh.count(axes) for size, axes in zip(shape, layout, strict=True)])


class _Open(enum.Enum):
    UNCONSTRAINED = enum.auto()

    def __repr__(self) -> str:
        return self.name


def _entry(axes: Any) -> Any:
    names = as_axes(axes)
    return names if len(names) > 1 else names[0] if names else None


class PartitionSpec:
    """For each leading dimension of an array, the mesh axis or axes that split it, or None.

    In `with_sharding_constraint`, `UNCONSTRAINED` leaves a dimension to the compiler. Unlike in JAX, specs that differ
    only in trailing Nones are equal.
    """

    UNCONSTRAINED = _Open.UNCONSTRAINED

    def __init__(self, *partitions: Any) -> None:
        self.partitions = tuple(map(_entry, partitions))
        self._key = self.partitions
        while self._key and self._key[-1] is None:
            self._key = self._key[:-1]

    def layout(self, ndim: int) -> Layout:
        """The mesh axes of each dimension of an array of this rank, which must not be less than the spec's."""
        given = [() if entry is self.UNCONSTRAINED else as_axes(entry) for entry in self.partitions]
        return (*given, *[()] * (ndim - len(given)))[:ndim]

    def update(self, *, partitions: Iterable[Any]) -> PartitionSpec:
        """A spec with other entries."""
        return PartitionSpec(*partitions)

    def index(self, value: Any) -> int:
        """The first dimension with this entry."""
        return self.partitions.index(_entry(value))

    def count(self, value: Any) -> int:
        """The number of dimensions with this entry."""
        return self.partitions.count(_entry(value))

    def __len__(self) -> int:
        return len(self.partitions)

    def __getitem__(self, index: Any) -> Any:
        return self.partitions[index]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.partitions)

    def __add__(self, other: Iterable[Any]) -> PartitionSpec:
        return PartitionSpec(*self, *other)

    def __radd__(self, other: Iterable[Any]) -> PartitionSpec:
        return PartitionSpec(*other, *self)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, PartitionSpec) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    def __repr__(self) -> str:
        return f"P{self.partitions!r}"


class Sharding:
    """The base of the layouts. Each is a mesh and a spec; a single device is a mesh without axes."""

    mesh: Any
    spec: PartitionSpec
    memory_kind = "device"

    def _concrete_mesh(self) -> Mesh:
        if not isinstance(self.mesh, Mesh):
            raise ValueError(located(f"{self} has no devices. Give it a `Mesh`, or call `gradix.set_mesh(mesh)`."))
        return self.mesh

    @property
    def num_devices(self) -> int:
        """The number of devices that hold a part of the array."""
        return self.mesh.size

    @property
    def device_set(self) -> set[Device]:
        """The devices that hold a part of the array."""
        return set(self._concrete_mesh().flat_devices)

    @property
    def addressable_devices(self) -> set[Device]:
        """Those of the devices that belong to this process."""
        return set(self._concrete_mesh().local_devices)

    @property
    def is_fully_addressable(self) -> bool:
        """Whether all the devices belong to this process."""
        return not self._concrete_mesh().is_multi_process

    @property
    def is_fully_replicated(self) -> bool:
        """Whether each device holds the whole array."""
        return self.mesh.count(axes_in(self.spec.layout(len(self.spec)))) == 1

    def layout_of(self, shape: Sequence[int], what: str = "an array", must_divide: bool = True) -> Layout:
        """The mesh axes of each dimension of an array. It raises if the array cannot be split in this way."""
        if len(self.spec._key) > len(shape):
            problem = f"{self.spec} has more axes than {what} of shape {tuple(shape)}"
            raise ValueError(located(f"{problem}: it is only valid for values of rank at least {len(self.spec)}."))
        layout = self.spec.layout(len(shape))
        for dimension, (size, axes) in enumerate(zip(shape, layout)):
            if must_divide and size % (count := self.mesh.count(axes)):
                problem = f"{self.spec} cannot split {what} of shape {tuple(shape)} over {dict(self.mesh.shape)}"
                need = f"the size of its dimension {dimension} should be divisible by {count}"
                raise ValueError(located(f"{problem}: {need}, but it is equal to {size}. Pad it, or change the spec."))
        return layout

    def divides(self, shape: Sequence[int]) -> bool:
        """Whether an array of this shape can be split into equal parts in this way."""
        return not any(size % self.mesh.count(axes) for size, axes in zip(shape, self.spec.layout(len(shape))))

    def shard_shape(self, global_shape: Sequence[int]) -> Shape:
        """The shape of one device's part of an array. It raises if the array cannot be split in this way."""
        return local_shape(self.mesh, self.layout_of(global_shape), global_shape)

    def devices_indices_map(self, global_shape: Sequence[int]) -> dict[Device, Index]:
        """The index of each device's part of an array."""
        mesh, layout, part = self._concrete_mesh(), self.layout_of(global_shape), self.shard_shape(global_shape)

        def window(axes: Axes, size: int, position: dict[Hashable, int]) -> slice:
            block = functools.reduce(lambda block, name: block * mesh.shape[name] + position[name], axes, 0)
            return slice(block * size, (block + 1) * size) if mesh.count(axes) > 1 else slice(None)

        return {d: tuple([window(*dim, at) for dim in zip(layout, part)]) for d, at in mesh.positions.items()}

    def addressable_devices_indices_map(self, global_shape: Sequence[int]) -> dict[Device, Index]:
        """The index of the part of an array that each of this process's devices holds."""
        indices = self.devices_indices_map(global_shape)
        return {device: indices[device] for device in self.mesh.local_devices}

    def is_equivalent_to(self, other: Sharding, ndim: int) -> bool:
        """Whether both put the same parts of an array of this rank on the same devices."""
        if not (isinstance(self.mesh, Mesh) and isinstance(other.mesh, Mesh)):
            return (self.mesh.shape_tuple, self.spec) == (other.mesh.shape_tuple, other.spec)
        shape = (self.num_devices * other.num_devices,) * ndim
        return self.devices_indices_map(shape) == other.devices_indices_map(shape)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sharding) and self.mesh == other.mesh and self.spec == other.spec

    def __hash__(self) -> int:
        return hash((self.mesh, self.spec))


def _check_memory_kind(memory_kind: str | None) -> None:
    if memory_kind not in (None, Sharding.memory_kind):
        raise NotImplementedError(located(f"Devices have only the memory kind 'device', but got {memory_kind!r}."))


class SingleDeviceSharding(Sharding):
    """The whole array on one device."""

    spec = PartitionSpec()

    def __init__(self, device: Device, *, memory_kind: str | None = None) -> None:
        _check_memory_kind(memory_kind)
        if not isinstance(device, Device):
            raise ValueError(located(f"A sharding's device must be one of `gradix.devices(...)`, but got {device!r}."))
        self.device = device

    @functools.cached_property
    def mesh(self) -> Mesh:
        return Mesh(self.device, ())

    def __repr__(self) -> str:
        return f"SingleDeviceSharding(device={self.device!r}, memory_kind=device)"


class NamedSharding(Sharding):
    """The array split along the axes of a mesh that `spec` names, and replicated along the others."""

    def __init__(self, mesh: BaseMesh, spec: PartitionSpec, *, memory_kind: str | None = None) -> None:
        _check_memory_kind(memory_kind)
        if not (isinstance(mesh, BaseMesh) and isinstance(spec, PartitionSpec)):
            raise TypeError(located(f"NamedSharding needs a Mesh and a PartitionSpec, got {mesh!r} and {spec!r}."))
        self.mesh, self.spec = mesh, spec
        names = axes_in(spec.layout(len(spec)))
        if len(set(names)) < len(names) or not set(names) <= set(mesh.axis_names):
            unknown = [name for name in names if name not in mesh.axis_names]
            problem = f"{unknown[0]!r} is not found in mesh" if unknown else "it has duplicate entries"
            raise ValueError(located(f"{spec} may name only the mesh's axes {mesh.axis_names}, each once: {problem}."))

    def update(self, **changes: Any) -> NamedSharding:
        """A copy with another `mesh` or `spec`."""
        return NamedSharding(**{"mesh": self.mesh, "spec": self.spec} | changes)

    def __repr__(self) -> str:
        return f"NamedSharding(mesh={self.mesh}, spec={self.spec}, memory_kind=device)"


def from_layout(mesh: BaseMesh, layout: Layout) -> Sharding:
    """On a mesh with explicit axes the spec has an entry for each dimension, and otherwise no trailing None."""
    if isinstance(mesh, Mesh) and mesh.empty:
        return SingleDeviceSharding(mesh.flat_devices[0])
    spec = PartitionSpec(*layout)
    return NamedSharding(mesh, spec if mesh.explicit_axes else PartitionSpec(*spec._key))


def as_sharding(target: Any, what: str) -> Sharding:
    """A sharding, a `PartitionSpec` on the current mesh, or a device, as a sharding."""
    if isinstance(target, PartitionSpec):
        return NamedSharding(current_mesh(f"{what}, given as a bare PartitionSpec,"), target)
    if isinstance(target, NamedSharding) and (mesh := with_known_devices(target.mesh)) is not target.mesh:
        return NamedSharding(mesh, target.spec)
    if not isinstance(target, Sharding | Device):
        raise ValueError(located(f"{what} must be one of `gradix.devices(...)` or a sharding, but got {target!r}."))
    return target if isinstance(target, Sharding) else SingleDeviceSharding(target)


def translated(sharding: Sharding, mesh: BaseMesh, ndim: int) -> Layout | None:
    """The layout in terms of another mesh over the same devices, or None if that has no axes that split so."""
    layout, own = sharding.spec.layout(ndim), sharding.mesh
    if own.shape_tuple == mesh.shape_tuple:
        return layout
    spans, own_spans = _spans(mesh), _spans(own)

    def within(name: Hashable) -> Axes:
        low, high = own_spans[name]
        return tuple([other for other, (start, stop) in spans.items() if low <= start < stop <= high])

    if any(mesh.count(within(name)) != own.shape[name] for name in axes_in(layout)):
        return None
    return tuple([axes_in(map(within, axes)) for axes in layout])


def _spans(mesh: BaseMesh) -> dict[Hashable, tuple[int, int]]:
    """Into how many blocks the list of devices is cut before each axis, and after it."""
    names = mesh.axis_names
    return {name: (mesh.count(names[:k]), mesh.count(names[: k + 1])) for k, name in enumerate(names)}
