"""References that `vmap` maps over, for backward rules that use them after it has returned.

Each example had a cell of its own, which has ended. For as long as a rule runs, that cell holds the example's part of
the whole reference again.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gradix._base.dtypes import INT32
from gradix._base.records import dataclass
from gradix._primitives.indexing import ROWS, Gather, Scatter
from gradix._primitives.shape import Iota, move_axis
from gradix._tracing.array import Array
from gradix._tracing.cells import Cell, Mutable
from gradix._tracing.core import state
from gradix._tracing.primitive import BatchAxis
from gradix._tracing.staging import stage_closed
from gradix._transforms.batching import BatchTrace, stack_all
from gradix._transforms.call import Call
from gradix._transforms.flags import Flags


class Origin(NamedTuple):
    """The part of a reference that is one example's."""

    whole: Mutable
    axis: int
    example: Array

    @classmethod
    def of(cls, whole: Mutable, axis: int) -> Origin:
        """For the `vmap` that is the current trace."""
        trace = state.trace
        assert isinstance(trace, BatchTrace)
        (example,) = trace.wrap([Iota((trace.axis.size,), INT32)()], [True])
        return cls(whole, axis % len(whole.aval.shape), example)

    def load(self) -> Array:
        return Gather(ROWS)(self._rows(), self.example)

    def store(self, value: Array) -> None:
        operands = self._rows(), value, self.example
        (rows,) = _RowUpdate(stage_closed(_with_row, [x.aval for x in operands]), "row_update")(*operands)
        self.whole.store(move_axis(rows, 0, self.axis))

    def _rows(self) -> Array:
        return move_axis(self.whole.load(), self.axis, 0)


def _with_row(rows: Array, value: Array, index: Array) -> list[Array]:
    return [Scatter(ROWS, unique=True)(rows, value, index)]


@dataclass(frozen=True)
class _RowUpdate(Call):
    """The examples write different rows of an array that they share, so they go on sharing it."""

    def batch(self, axis: BatchAxis, operands: Sequence[Array], batched: Sequence[bool]) -> tuple[list[Array], Flags]:
        if batched[0] or not batched[2]:  # This is not the axis that the rows belong to.
            return Call(self.program, self.label).batch(axis, operands, batched)
        return _with_row(operands[0], *stack_all(operands[1:], batched[1:], axis.size)), (False,)


def _is_within_reach(cell: Cell) -> bool:
    return not cell.owner.finished or (cell.origin is not None and _is_within_reach(cell.origin.whole.cell))


@contextlib.contextmanager
def revived(cell: Cell) -> Iterator[None]:
    """Does nothing unless the cell has ended and the reference that it stood for has not."""
    if not (cell.owner.finished and _is_within_reach(cell)):
        yield
        return
    with revived(cell.origin.whole.cell), cell.reopened(first := cell.origin.load()):
        yield
        if (last := cell.take()) is not first:
            cell.origin.store(last)
