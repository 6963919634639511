"""Meshes: devices laid out along named axes, and the mesh that is in scope."""

from __future__ import annotations

import collections
import contextlib
import enum
import functools
import math
import operator
import threading
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Self, TypeAlias

import numpy as np

from gradix._base.config import PLACING, config
from gradix._base.errors import deliberate
from gradix._base.source import located
from gradix.backend.interface import Device
from gradix.backend.plugins import get_backend

Axes: TypeAlias = tuple[Hashable, ...]  # Names of mesh axes. Where they split one dimension, the last varies fastest.


def as_axes(names: Any) -> Axes:
    """None, a name or several names, as a tuple."""
    return () if names is None else tuple(names) if isinstance(names, (tuple, list, set, frozenset)) else (names,)


class AxisType(enum.Enum):
    """Who decides how arrays are split along a mesh axis: the compiler, their types, or the code in a `shard_map`."""

    Auto = enum.auto()
    Explicit = enum.auto()
    Manual = enum.auto()

    def __repr__(self) -> str:
        return self.name


class BaseMesh:
    """The names, sizes and types of some axes."""

    def __init__(self, axis_sizes: Sequence[int], axis_names: Any, axis_types: Any, identity: Hashable = None) -> None:
        self.axis_sizes, self.axis_names = tuple(map(operator.index, axis_sizes)), as_axes(axis_names)
        rank = len(self.axis_sizes)
        self.axis_types: tuple[Any, ...] = (AxisType.Auto,) * rank if axis_types is None else as_axes(axis_types)
        if not rank == len(self.axis_names) == len(set(self.axis_names) - {None}) == len(self.axis_types):
            given = f"shape {self.axis_sizes}, names {self.axis_names} and {len(self.axis_types)} types"
            raise ValueError(located(f"A mesh needs a distinct name and a type for each axis, but got {given}."))
        if not all(isinstance(kind, AxisType) for kind in self.axis_types):
            raise TypeError(located(f"Each of a mesh's `axis_types` must be an AxisType, but got {self.axis_types}."))
        self.shape_tuple = tuple(zip(self.axis_names, self.axis_sizes))
        self.shape = collections.OrderedDict(self.shape_tuple)
        self.size, self.empty = math.prod(self.axis_sizes), not rank
        self.auto_axes, self.explicit_axes, self.manual_axes = map(self._axes_of, AxisType)
        self.are_all_axes_auto = bool(rank) and len(self.auto_axes) == rank
        self.are_all_axes_explicit = bool(rank) and len(self.explicit_axes) == rank
        self.are_all_axes_manual = bool(rank) and len(self.manual_axes) == rank
        self._key = self.shape_tuple, self.axis_types, identity
        self._hash = hash(self._key)

    def _axes_of(self, wanted: AxisType) -> Axes:
        return tuple([name for name, kind in zip(self.axis_names, self.axis_types) if kind is wanted])

    def count(self, axes: Iterable[Hashable]) -> int:
        """The number of devices along some axes."""
        return math.prod([self.shape[name] for name in axes])

    def ordered(self, axes: Iterable[Hashable]) -> Axes:
        """Those of the mesh's axes that are among these."""
        chosen = set(axes)
        return tuple([name for name in self.axis_names if name in chosen])

    @functools.cached_property
    def abstract_mesh(self) -> AbstractMesh:
        """The same axes, without devices."""
        return AbstractMesh(self.axis_sizes, self.axis_names, self.axis_types)

    def update(self, **changes: Any) -> Self:
        """A copy with other values for some of the arguments that made it."""
        return type(self)(**self._arguments() | changes)

    def update_axis_types(self, name_to_type: Mapping[Hashable, AxisType]) -> Self:
        """A copy in which the named axes have other types."""
        return self.update(axis_types=[name_to_type.get(*axis) for axis in zip(self.axis_names, self.axis_types)])

    def _arguments(self) -> dict[str, Any]:
        return {"axis_sizes": self.axis_sizes, "axis_names": self.axis_names, "axis_types": self.axis_types}

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), tuple(self._arguments().values())

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, BaseMesh) and self._key == other._key)

    def __hash__(self) -> int:
        return self._hash

    def __repr__(self) -> str:
        sizes = ", ".join(f"{name!r}: {size}" for name, size in self.shape_tuple)
        return f"{type(self).__name__}({sizes or ()}, axis_types={self.axis_types})"


class AbstractMesh(BaseMesh):
    """Named axes without devices. A program that names one runs on the devices of its arguments or of `set_mesh`."""

    def __init__(self, axis_sizes: Sequence[int], axis_names: Any, axis_types: Any = None) -> None:
        super().__init__(axis_sizes, axis_names, axis_types)


NO_MESH = AbstractMesh((), ())


class Mesh(BaseMesh):
    """An array of devices with a name for each axis. `with mesh:` makes it the mesh of bare `PartitionSpec`s."""

    def __init__(self, devices: Any, axis_names: Any, axis_types: Any = None) -> None:
        self.devices = np.array(devices, object)
        self.devices.flags.writeable = False
        self.flat_devices: tuple[Device, ...] = tuple(self.devices.flat)
        super().__init__(self.devices.shape, axis_names, axis_types, _checked_devices(self.flat_devices))
        self.backend = get_backend(self.flat_devices[0].platform)
        if not self.empty:
            PLACING.add("mesh")

    def _arguments(self) -> dict[str, Any]:
        return {"devices": self.devices, "axis_names": self.axis_names, "axis_types": self.axis_types}

    @property
    def device_ids(self) -> np.ndarray:
        """The `id` of each device, in the shape of the mesh."""
        return np.array([device.id for device in self.flat_devices]).reshape(self.axis_sizes)

    @functools.cached_property
    def positions(self) -> dict[Device, dict[Hashable, int]]:
        """The position of each device along each axis."""
        return {device: dict(zip(self.axis_names, index)) for index, device in np.ndenumerate(self.devices)}

    @functools.cached_property
    def local_devices(self) -> list[Device]:
        """The devices of this process."""
        process = self.backend.devices()[0].process_index
        return [device for device in self.flat_devices if device.process_index == process]

    @property
    def is_multi_process(self) -> bool:
        """Whether some device belongs to another process."""
        return len(self.local_devices) < self.size

    @functools.cached_property
    def local_ranges(self) -> dict[Hashable, range]:
        """The positions of this process's devices along each axis."""
        if not self.local_devices:
            problem = f"This process has none of the devices of {self}, so it cannot use that mesh."
            raise deliberate(ValueError(located(problem)))
        found = {name: [self.positions[device][name] for device in self.local_devices] for name in self.axis_names}
        ranges = {name: range(min(places), max(places) + 1) for name, places in found.items()}
        if math.prod(map(len, ranges.values())) != len(self.local_devices):
            problem = f"The devices of each process must form one block of the mesh, but {self.local_devices} do not"
            fix = "Build the mesh from `gradix.devices()` in order."
            raise deliberate(ValueError(located(f"{problem} in {self}. {fix}")))
        return ranges

    @functools.cached_property
    def local_mesh(self) -> Mesh:
        """The block of the mesh that this process holds."""
        return self.update(devices=self.devices[tuple([slice(r.start, r.stop) for r in self.local_ranges.values()])])

    def __enter__(self) -> Self:
        _entered.outer_meshes.append(config.swap("mesh", self))
        return self

    def __exit__(self, *exception: object) -> None:
        config.swap("mesh", _entered.outer_meshes.pop())


def _checked_devices(devices: tuple[Device, ...]) -> tuple[Device, ...]:
    if not all(isinstance(device, Device) for device in devices) or len({d.platform for d in devices}) != 1:
        raise ValueError(located(f"A mesh needs some of `gradix.devices(...)`, of one platform, but got {devices}."))
    if len(set(devices)) < len(devices):
        raise ValueError(located(f"A mesh may hold each device only once, but got {devices}."))
    return devices


class _Entered(threading.local):
    def __init__(self) -> None:
        self.outer_meshes: list[BaseMesh | None] = []


_entered = _Entered()


def set_mesh(mesh: Mesh | None) -> contextlib.AbstractContextManager[None]:
    """Makes this the thread's mesh for bare `PartitionSpec`s: from now on, or to the end of a `with` block."""
    if not isinstance(mesh, Mesh | None):
        raise ValueError(located(f"set_mesh needs a Mesh or None, but got {mesh!r}."))
    previous = config.swap("mesh", mesh)

    @contextlib.contextmanager
    def restoring() -> Iterator[None]:
        try:
            yield
        finally:
            config.swap("mesh", previous)

    return restoring()


def use_abstract_mesh(mesh: AbstractMesh) -> contextlib.AbstractContextManager[None]:
    """Gives bare `PartitionSpec`s these axes for the length of a `with` block."""
    if not isinstance(mesh, AbstractMesh):
        raise ValueError(located(f"use_abstract_mesh needs an AbstractMesh, but got {mesh!r}."))
    return config.override("mesh", None if mesh.empty else with_known_devices(mesh))


def get_abstract_mesh() -> AbstractMesh:
    """The axes of the mesh in scope, with the types that they have here. It is empty if there is none."""
    return (config.mesh or NO_MESH).abstract_mesh


def get_mesh() -> Mesh | AbstractMesh:
    """The mesh in scope. It is empty if there is none."""
    return config.mesh or NO_MESH


def current_mesh(what: str) -> BaseMesh:
    if config.mesh is None:
        raise RuntimeError(located(f"{what} needs a mesh. Call `gradix.set_mesh(mesh)`, or give a `NamedSharding`."))
    return config.mesh


def with_known_devices(mesh: BaseMesh) -> BaseMesh:
    """An abstract mesh gets the devices of the mesh in scope, if that has the same axes."""
    scope = config.mesh
    if isinstance(mesh, AbstractMesh) and isinstance(scope, Mesh) and scope.shape_tuple == mesh.shape_tuple:
        return scope if scope.axis_types == mesh.axis_types else scope.update(axis_types=mesh.axis_types)
    return mesh


@contextlib.contextmanager
def manual_scope(mesh: BaseMesh, axes: Axes, is_checked: bool) -> Iterator[None]:
    """Binds axes for collectives. Along checked ones, types say whether a value varies between the devices."""
    outer = () if config.mesh is None else config.mesh.manual_axes
    inside = mesh.update_axis_types(dict.fromkeys([*outer, *axes], AxisType.Manual))
    checked = mesh.ordered([*config.checked_axes, *axes]) if is_checked else config.checked_axes
    with config.override("mesh", inside), config.override("checked_axes", checked):
        yield
