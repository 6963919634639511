"""What an interpreted kernel checks. The checks are traced with the kernel, and so know its lines."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gradix._base.dtypes import BOOL
from gradix._base.errors import JaxRuntimeError, OutOfBoundsError
from gradix._base.source import describe, user_location
from gradix._control.callback import Callback, HostFunction
from gradix._ir.evaluate import evaluate_program
from gradix._ir.types import ArrayType, Shape
from gradix._primitives import elementwise as ops
from gradix._primitives.check import Check, check
from gradix._primitives.shape import zeros
from gradix._state import access
from gradix._state.ref import Ref
from gradix._state.views import Lens, View
from gradix._tracing.array import Array, as_array
from gradix._tracing.cells import Cell
from gradix._tracing.core import buffers_of
from gradix._transforms.call import Call
from gradix._transforms.flags import merge, partition
from gradix.numpy._subscripts import Slice, Subscripts, select


class KernelIndexError(OutOfBoundsError, JaxRuntimeError):
    """A running kernel went out of bounds."""


def check_range(first: Any, last: Any, size: int, what: str) -> None:
    """That the positions from `first` to `last`, of which there may be arrays, lie on an axis of this size."""
    message = f"{what.replace('{', '{{').replace('}', '}}')} is out of bounds: it reaches {{at}}, of {size} positions."
    for end in map(as_array, [first] if last is first else [first, last]):
        check((end >= 0) & (end < size), message, exception=KernelIndexError, at=end)


class CheckedRef(Ref):
    """Reports an access out of bounds and, given a cell that says which elements are `written`, a read of others."""

    __slots__ = ("label", "written")
    is_checked = True

    def __init__(self, whole: Cell | View, label: str, written: Cell | View | None = None) -> None:
        super().__init__(whole)
        self.label, self.written = label, written

    def viewed(self, lens: Lens) -> Ref:
        """Through another dtype no read counts as unwritten, and any write counts for all of the view."""
        view = super().viewed(lens).whole
        self.note_access(reads=False, writes=False)
        if self.written is None or lens.dtype != self.dtype:
            return CheckedRef(view, self.label)
        marks = View(Ref(self.written, self.part), lens._replace(dtype=BOOL))
        return CheckedRef(View(Ref(self.whole, self.part), lens), self.label, marks)

    def compose(self, part: Subscripts, inner: Subscripts) -> Subscripts:
        self._check_bounds(inner, part.shape)
        return super().compose(part, inner)

    def note_access(self, reads: bool, writes: bool) -> None:
        if self.part is not None:
            self._check_bounds(self.part, self.whole.aval.shape)
        if reads and self.written is not None:
            self._check_written(Ref(self.written, self.part).load())
        if writes:
            self._mark_written()

    def note_masked_access(self, mask: Array, writes: bool) -> None:
        shape, part = self.whole.aval.shape, self.part or access.whole(self.shape)
        selection = select(part, shape, windows=False)
        indexing, indices = selection.pieces
        for axis, index in zip(indexing.axes, indices, strict=True):
            chosen = ops.select(selection.to_pieces(mask), index, 0)
            check_range(chosen, chosen, shape[axis], f"An access to axis {axis} of {self.label}")
        if self.written is None:
            return
        if writes:
            self.written.store(access.write_masked(self.written.load(), part, as_array(True), mask))
        else:
            self._check_written(access.read_masked(self.written.load(), part, mask) | ~mask)

    def _check_written(self, is_written: Array) -> None:
        check(is_written, f"The kernel reads scratch {self.label} where it is unwritten.")

    def store(self, value: Array) -> None:
        super().store(value)
        self._mark_written()

    def _mark_written(self) -> None:
        if self.written is not None:
            Ref(self.written, self.part)[...] = True

    def _check_bounds(self, part: Subscripts, shape: Shape) -> None:
        for axis, (entry, size) in enumerate(zip(part.entries, shape, strict=True)):
            what = f"An access to axis {axis} of {self.label}"
            if isinstance(entry, Slice) and entry.size:
                check_range(entry.start, entry.start + (entry.size - 1) * entry.stride, size, what)
            elif isinstance(entry, Array):
                check_range(entry, entry, size, what)


class CheckedSemaphore(CheckedRef):
    """Its count is what has been started but not waited for. `last_start` numbers the latest among the `starts`."""

    __slots__ = ("last_start", "starts")

    def __init__(self, cell: Cell, label: str, last_start: Cell, starts: list[str]) -> None:
        super().__init__(cell, label)
        self.last_start, self.starts = last_start, starts

    def note_start(self) -> None:
        self.starts.append(describe(user_location()))
        Ref(self.last_start, self.part)[...] = len(self.starts)

    def check_settled(self) -> None:
        is_pending, last = self.load() > 0, self.last_start.load()
        for number, source in enumerate(self.starts, 1):
            Check("A copy that starts here is never waited for.", source)(is_pending & (last == number))


class _Hosts:
    """Compiled code holds its Python functions by address, and keeps alive only what its source program names."""

    def __init__(self) -> None:
        self.functions: list[HostFunction] = []

    def __repr__(self) -> str:
        return "<evaluator>"


@dataclass(frozen=True)
class Interpreted(Call):
    """A call that runs on the evaluator even within compiled code, and so stops at the first check that fails."""

    hosts: _Hosts = field(default_factory=_Hosts)  # Shared with every call that is derived from this one.

    def decompose(self, *operands: Array) -> list[Array]:
        # A callback can neither take nor give an empty array.
        is_sent, is_returned = [x.size > 0 for x in operands], [aval.size > 0 for aval in self.program.out_avals]
        (unsent, sent), (empty, returned) = partition(operands, is_sent), partition(self.program.out_avals, is_returned)
        blanks = [np.empty(x.shape, x.dtype) for x in unsent]

        def run(arrays: list[Array], _: Sequence[ArrayType]) -> list[np.ndarray]:
            return partition(evaluate_program(self.program, merge(is_sent, blanks, buffers_of(arrays))), is_returned)[1]

        host = HostFunction(run, [x.aval for x in sent], returned)
        self.hosts.functions.append(host)
        return merge(is_returned, map(zeros, empty), Callback(host, is_pure=not self.effects)(*sent))
