"""The collectives that take a device's part of an array from one layout to another."""

from __future__ import annotations

from collections.abc import Hashable

from gradix._primitives import shape
from gradix._sharding.collectives import (
    AllGather,
    AllReduce,
    AllToAll,
    OwnPart,
    ReduceScatter,
    merge_dimensions,
    split_dimension,
)
from gradix._sharding.mesh import Axes, BaseMesh
from gradix._sharding.shardings import Layout, axes_in
from gradix._tracing.array import Array


def moved(x: Array, mesh: BaseMesh, source: Layout, target: Layout, partial: Axes = (), combiner: str = "add") -> Array:
    """Along the `partial` axes, the devices hold terms that are still to be combined.

    Steps that shrink the part come first, and gathers last.
    """
    move = _Move(x, mesh, source, target, partial, combiner)
    while move.split_further() or move.combine() or move.gather():
        pass
    return move.x


class _Move:
    def __init__(self, x: Array, mesh: BaseMesh, source: Layout, target: Layout, partial: Axes, combiner: str) -> None:
        self.x, self.sizes, self.target, self.combiner = x, mesh.shape, target, combiner
        self.layout, self.partial = list(map(list, source)), list(partial)

    def _is_on_course(self, dimension: int) -> bool:
        axes = self.layout[dimension]
        return tuple(axes) == self.target[dimension][: len(axes)]

    def split_further(self) -> bool:
        for dimension, (axes, wanted) in enumerate(zip(self.layout, self.target, strict=True)):
            if len(axes) < len(wanted) and self._is_on_course(dimension) and self._split(dimension, wanted[len(axes)]):
                axes.append(wanted[len(axes)])
                return True
        return False

    def _split(self, dimension: int, name: Hashable) -> bool:
        size, holder = self.sizes[name], next((d for d, axes in enumerate(self.layout) if axes[-1:] == [name]), None)
        if name in self.partial and self.combiner == "add":
            self.partial.remove(name)
            self.x = ReduceScatter(name, size, dimension)(split_dimension(self.x, dimension, size))
        elif holder is not None:
            self.layout[holder].pop()
            exchanged = AllToAll(name, size, dimension)(split_dimension(self.x, dimension, size))
            self.x = merge_dimensions(shape.move_axis(exchanged, dimension, holder), holder)
        elif name not in (*self.partial, *axes_in(map(tuple, self.layout))):
            self.x = OwnPart(name, size, dimension)(split_dimension(self.x, dimension, size))
        else:
            return False
        return True

    def combine(self) -> bool:
        """Keeps for last the terms that a later split can scatter."""
        if not self.partial:
            return False
        name = min(self.partial, key=axes_in(self.target).__contains__)
        self.partial.remove(name)
        self.x = AllReduce(name, self.combiner)(self.x)
        return True

    def gather(self) -> bool:
        for dimension, axes in enumerate(self.layout):
            if not self._is_on_course(dimension):
                name = axes.pop()
                self.x = merge_dimensions(AllGather(name, self.sizes[name], dimension)(self.x), dimension)
                return True
        return False
