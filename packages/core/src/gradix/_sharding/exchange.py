"""Mesh axes that run through several processes, and the one primitive that moves data between those.

It only moves bytes. Sums are ordinary compiled code, so they take every dtype and have a fixed order.
"""

from __future__ import annotations

import functools
from collections.abc import Hashable, Sequence
from typing import Self

import numpy as np

from gradix._base import dtypes
from gradix._base.errors import deliberate
from gradix._base.records import dataclass
from gradix._base.source import located
from gradix._ir.program import IMMEDIATE_LIMIT, Effects
from gradix._ir.types import ArrayType
from gradix._primitives import shape
from gradix._primitives.reduction import Reduce
from gradix._sharding.mesh import Mesh
from gradix._tracing.array import Array, from_numpy
from gradix._tracing.primitive import BatchAxis, LibraryPrimitive
from gradix.backend.job import Group, Pattern, Route, current_job

_GATHERED_BYTES = 32 << 10  # Up to here, a second round of messages costs more than gathering all terms everywhere.


@dataclass(frozen=True)
class Exchange(LibraryPrimitive):
    """Sends the rows of its operand along a route. Its effect keeps it in the same order in every process."""

    route: Route

    @property
    def effects(self) -> Effects:
        return frozenset({"exchange"})

    def infer(self, x: ArrayType) -> ArrayType:
        return x.with_shape((self.route.result_rows, *x.shape[1:]))

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        return current_job().follow(self.route, x)

    def batch(self, axis: BatchAxis, operands: Sequence[Array], batched: Sequence[bool]) -> tuple[Array, bool]:
        rows = _exchanged(shape.move_axis(operands[0], 0, 1), self.route.groups, self.route.pattern)
        return shape.move_axis(rows, 1, 0), True


def _exchanged(x: Array, groups: tuple[Group, ...], pattern: Pattern) -> Array:
    exchange = Exchange(Route.of(groups, pattern, x.shape, dtypes.storage(x.dtype)))
    return exchange(x) if x.size else shape.zeros(exchange.infer(x.aval))


@dataclass(frozen=True)
class SpreadAxis(BatchAxis):
    """This process has the `size` examples from `start` on. Each group lists the processes along the axis."""

    start: int = 0
    groups: tuple[Group, ...] = ()

    @classmethod
    def of(cls, mesh: Mesh, name: Hashable) -> Self:
        lines, own = np.moveaxis(_process_grid(mesh), mesh.axis_names.index(name), -1), mesh.local_ranges[name]
        groups = tuple(map(tuple, lines.reshape(-1, lines.shape[-1]).tolist()))
        return cls(len(own), name, start=own.start, groups=groups)

    @property
    def processes(self) -> int:
        return len(self.groups[0])

    @functools.cached_property
    def _positions(self) -> Array:
        # A literal this large is passed to the code, not folded into it. So all processes run the very same code,
        # and the values that each computes for itself agree to the last bit.
        return from_numpy(np.arange(self.start, self.start + self.size + IMMEDIATE_LIMIT, dtype=np.int32))

    def positions(self) -> Array:
        """Those of this process's examples along the whole axis."""
        return shape.slice_axis(self._positions, 0, 0, self.size)

    def exchanged(self, rows: Array, pattern: Pattern) -> Array:
        return _exchanged(rows, self.groups, pattern)

    def gathered(self, x: Array) -> Array:
        """With a row for each process."""
        return self.exchanged(shape.pad_rank(x, x.ndim + 1), "gather")

    def scattered(self, combiner: str, rows: Array) -> Array:
        """Process `k` gets the combination of row `k` of all."""
        return Reduce(combiner, (0,))(self.exchanged(rows, "transpose"))

    def combined(self, combiner: str, x: Array) -> Array:
        if x.size * dtypes.storage(x.dtype).itemsize * (self.processes - 2) <= _GATHERED_BYTES:
            return Reduce(combiner, (0,))(self.gathered(x))
        padded = shape.pad(shape.reshape(x, (x.size,)), [(0, -x.size % self.processes, 0)])
        own = self.scattered(combiner, shape.reshape(padded, (self.processes, padded.size // self.processes)))
        whole = shape.reshape(self.gathered(own), padded.shape)
        return shape.reshape(shape.slice_axis(whole, 0, 0, x.size), x.shape)

    def anywhere(self, holds_here: Array) -> Array:
        return self.combined("or", holds_here)


def _process_grid(mesh: Mesh) -> np.ndarray:
    """The owner of each block of the mesh."""
    owners = np.reshape([device.process_index for device in mesh.flat_devices], mesh.axis_sizes)
    block = [len(positions) for positions in mesh.local_ranges.values()]
    grid = owners[tuple([slice(None, None, size) for size in block])]
    if len(set(grid.flat)) < grid.size or not np.array_equal(np.kron(grid, np.ones(block, int)), owners):
        problem = f"The processes must hold blocks of one shape in {mesh}, but the owners of its devices are"
        fix = "Build the mesh from `gradix.devices()` in order."
        raise deliberate(ValueError(located(f"{problem} {owners.tolist()}. {fix}")))
    return grid
