"""How a process stores its shards of an array: stacked, one after another, each of them contiguous.

The stack has a leading dimension for each mesh axis that splits the array and has several of the process's devices
along it. Devices that hold the same shard share its memory.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from gradix._base.config import PLACING
from gradix._base.source import located
from gradix._ir.types import Shape
from gradix._sharding.mesh import Axes, BaseMesh, Mesh
from gradix._sharding.shardings import Layout, Sharding, axes_in, local_shape
from gradix.backend.interface import Device


def stacked_axes(mesh: Mesh, layout: Layout) -> Axes:
    return tuple([name for name in mesh.ordered(axes_in(layout)) if len(mesh.local_ranges[name]) > 1])


def factors(mesh: BaseMesh, layout: Layout, shard_shape: Shape) -> tuple[Shape, list[int]]:
    """The whole shape with each dimension split into its mesh axes and a shard's part, and their order in a stack."""
    sizes: list[int] = []
    places: dict[Hashable, int] = {}
    for axes, size in zip(layout, shard_shape, strict=True):
        places.update({name: place for place, name in enumerate(axes, len(sizes))})
        sizes += [*[mesh.shape[name] for name in axes], size]
    leading = [places[name] for name in mesh.ordered(places)]
    return tuple(sizes), leading + [place for place in range(len(sizes)) if place not in leading]


class Stacking(NamedTuple):
    """For arrays of one shape and sharding."""

    sharding: Sharding
    layout: Layout
    whole_shape: Shape
    shard_shape: Shape
    axes: Axes
    shape: Shape  # Of the stack.

    @staticmethod
    def of(sharding: Sharding, shape: Shape) -> Stacking:
        return Stacking(sharding, *_geometry(sharding, shape))  # Equal shardings may be spelled differently.

    @property
    def is_whole(self) -> bool:
        """Whether this process has every shard."""
        return self.sharding.mesh.count(axes_in(self.layout)) == math.prod(self.shape[: len(self.axes)])

    def position(self, device: Device) -> tuple[int, ...]:
        """Where in the stack the shard of one of the process's devices is."""
        mesh = self.sharding.mesh
        return tuple([mesh.local_ranges[name].index(mesh.positions[device][name]) for name in self.axes])

    def stack(self, whole: np.ndarray) -> np.ndarray:
        """The process's shards of an array, in memory of their own unless each is the whole."""
        if self.shape == self.whole_shape:
            return whole
        mesh = self.sharding.mesh
        sizes, order = factors(mesh, self.layout, self.shard_shape)
        ranges = [mesh.local_ranges[name] for name in mesh.ordered(axes_in(self.layout))]
        local = whole.reshape(sizes).transpose(order)[tuple([slice(r.start, r.stop) for r in ranges])]
        stack = np.empty(self.shape, whole.dtype)
        stack.reshape(local.shape)[...] = local
        return stack

    def unstack(self, stack: np.ndarray) -> np.ndarray:
        """The whole array, which is a view if the shards already lie in its order."""
        mesh = self.sharding.mesh
        sizes, order = factors(mesh, self.layout, self.shard_shape)
        if not self.is_whole:
            problem = "Fetching value for an array that spans non-addressable (non process local) devices"
            fix = "Read its `addressable_shards`, or first replicate it with `gradix.device_put` and `P()`."
            raise RuntimeError(located(f"{problem} is not possible. {fix}"))
        parts = stack.reshape([sizes[place] for place in order]).transpose(np.argsort(order))
        return np.asarray(parts.reshape(self.whole_shape), order="C")


@functools.lru_cache(4096)
def _geometry(sharding: Sharding, shape: Shape) -> tuple[Layout, Shape, Shape, Axes, Shape]:
    PLACING.add("mesh")
    mesh, layout = sharding._concrete_mesh(), sharding.layout_of(shape)
    shard, axes = local_shape(mesh, layout, shape), stacked_axes(mesh, layout)
    return layout, shape, shard, axes, (*[len(mesh.local_ranges[name]) for name in axes], *shard)
