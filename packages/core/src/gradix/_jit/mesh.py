"""Meshes: devices laid out along named axes. A program runs on one device, so every axis has size 1."""

from __future__ import annotations

import contextlib
import enum
import math
import threading
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, Self

import numpy as np

from gradix._base.source import located
from gradix._jit.placement import backend_of, default_backend
from gradix.backend.interface import Device

ONE_DEVICE = "gradix runs a program on one device"


class AxisType(enum.Enum):
    """Who decides how arrays are split along a mesh axis. With one device, the kinds behave alike."""

    Auto = enum.auto()
    Explicit = enum.auto()
    Manual = enum.auto()


class Mesh:
    """An array of one device with a name for each axis. `with mesh:` makes it the mesh of bare `PartitionSpec`s."""

    def __init__(self, devices: Any, axis_names: Any, axis_types: Any = None) -> None:
        self.devices = np.array(devices, object)
        self.axis_names: tuple[Hashable, ...] = (axis_names,) if isinstance(axis_names, str) else tuple(axis_names)
        self.axis_sizes, self.size, rank = self.devices.shape, self.devices.size, self.devices.ndim
        types = (AxisType.Auto,) * rank if axis_types is None else axis_types
        self.axis_types: tuple[AxisType, ...] = (types,) if isinstance(types, AxisType) else tuple(types)
        if not rank == len(self.axis_names) == len(set(self.axis_names)) == len(self.axis_types):
            given = f"shape {self.axis_sizes}, names {self.axis_names} and {len(self.axis_types)} types"
            raise ValueError(located(f"A mesh needs a distinct name and a type for each axis, but got {given}."))
        if self.size != 1:
            raise NotImplementedError(located(f"{ONE_DEVICE}, but the mesh has {self.size}."))
        self.device: Device = self.devices.item()
        backend_of(self.device, "The device of a mesh")

    @property
    def shape(self) -> dict[Hashable, int]:
        """The size of each axis, by name."""
        return dict(zip(self.axis_names, self.axis_sizes))

    def __enter__(self) -> Self:
        _context.entered.append(self)
        return self

    def __exit__(self, *exception: object) -> None:
        _context.entered.pop()

    def _key(self) -> Hashable:
        return self.device, self.axis_names, self.axis_types

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Mesh) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())

    def __repr__(self) -> str:
        return f"Mesh(axis_sizes={self.axis_sizes}, axis_names={self.axis_names})"


class _Context(threading.local):
    def __init__(self) -> None:
        self.entered: list[Mesh | None] = [None]


_context = _Context()


def make_mesh(
    axis_sizes: Sequence[int],
    axis_names: Sequence[str],
    axis_types: tuple[AxisType, ...] | None = None,
    *,
    devices: Sequence[Device] | None = None,
) -> Mesh:
    """A mesh of this shape from the first of `devices`, by default those of the default platform."""
    available, count = default_backend().devices() if devices is None else devices, math.prod(axis_sizes)
    if count > len(available):
        problem = f"A mesh of shape {tuple(axis_sizes)} needs {count} devices, but there are {len(available)}"
        raise ValueError(located(f"{problem}: {ONE_DEVICE}."))
    types = (AxisType.Explicit,) * len(axis_names) if axis_types is None else axis_types
    return Mesh(np.array(available[:count], object).reshape(axis_sizes), axis_names, types)


def set_mesh(mesh: Mesh | None) -> contextlib.AbstractContextManager[None]:
    """Makes this the thread's mesh for bare `PartitionSpec`s: from now on, or to the end of a `with` block."""
    if not isinstance(mesh, Mesh | None):
        raise ValueError(located(f"set_mesh needs a Mesh or None, but got {mesh!r}."))
    previous, _context.entered[-1] = _context.entered[-1], mesh

    @contextlib.contextmanager
    def restoring() -> Iterator[None]:
        try:
            yield
        finally:
            _context.entered[-1] = previous

    return restoring()


def current_mesh(what: str) -> Mesh:
    mesh = _context.entered[-1]
    if mesh is None:
        raise RuntimeError(located(f"{what} needs a mesh. Call `gradix.set_mesh(mesh)`, or give a `NamedSharding`."))
    return mesh
