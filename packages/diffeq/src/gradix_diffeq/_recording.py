"""The buffers that a solve saves into."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import gradix as gx
import gradix.numpy as gnp
from gradix import Array, lax
from gradix_diffeq import _trees as trees
from gradix_diffeq._saveat import SubSaveAt
from gradix_diffeq._trees import PyTree, Scalar


class Record(NamedTuple):
    """What has been saved for one `SubSaveAt`. The loop only ever writes `ts` and `ys`, so gradients need no copies."""

    ts: Array
    ys: PyTree
    filled: Array  # How many rows are in use.
    passed: Array  # How many of the requested times have been saved.


class Recorder:
    """Fills the `Record` of one `SubSaveAt`. Its times are on the solver's clock."""

    def __init__(self, sub: SubSaveAt, direction: Scalar, args: PyTree, max_steps: int | None) -> None:
        self.sub, self.direction, self.args, self.max_steps = sub, direction, args, max_steps
        self.requested = 0 if sub.ts is None else len(sub.ts)

    def start(self, t0: Array, y0: PyTree, is_empty: Scalar) -> Record:
        """The record before the first step. If the interval `is_empty`, every requested time is `t0`."""
        first = self._value(t0, y0)
        size = self._capacity()
        ts, ys = gx.tree.map(lambda leaf: gnp.full((size, *leaf.shape), _padding(leaf.dtype), leaf.dtype), (t0, first))
        record = Record(ts, ys, gnp.int32(0), gnp.int32(0))
        if self.sub.t0:
            record = _append(record, t0, first)
        if self.requested and is_empty is not False:
            count = gnp.int32(self.sub.t0 + self.requested)
            ts, ys = _fill((record.ts, record.ys), is_empty & (gnp.arange(size) < count), (t0, first))
            record = Record(ts, ys, gnp.where(is_empty, count, record.filled), record.passed)
        return record

    def after_step(
        self, record: Record, keep: Scalar, t: Array, y: PyTree, accepted: Array, within: Callable[[Array], PyTree]
    ) -> Record:
        """Saves what a step that reached `(t, y)` has passed, if it is kept. `within` interpolates the step."""
        if self.sub.ts is not None and self.requested:
            ts = gnp.append(trees.scale(self.direction, self.sub.ts).astype(t.dtype), gnp.inf)

            def save_next(record: Record) -> Record:
                time = trees.row(ts, record.passed)
                return _append(record, time, self._value(time, within(time)))._replace(passed=record.passed + 1)

            record = lax.while_loop(lambda record: keep & (trees.row(ts, record.passed) <= t), save_next, record)
        if self.sub.steps:
            record = self._append_if(keep & self._is_saved_step(accepted), record, t, y)
        return record

    def finish(self, record: Record, t: Array, y: PyTree, accepted: Array, is_cut_short: bool) -> tuple[Array, PyTree]:
        """The solution's `ts` and `ys` for a solve that ended at `t`, inside its last step if `is_cut_short`."""
        has_last_step = self.sub.steps > 0 and (accepted > 0) & self._is_saved_step(accepted)
        wants_end = self.sub.t1 and (has_last_step is False or ~has_last_step)
        if is_cut_short and (self.requested or self.sub.steps):
            is_late = (record.ts > t) & (gnp.arange(len(record.ts)) < record.filled)
            padding = gx.tree.map(lambda leaf: _padding(leaf.dtype), (record.ts, record.ys))
            ts, ys = _fill((record.ts, record.ys), is_late, padding)
            record = Record(ts, ys, record.filled - is_late.sum(dtype=gnp.int32), record.passed)
            wants_end |= has_last_step & is_late.any()
        record = self._append_if(wants_end, record, t, y)
        if trees.is_known(self.direction, 1):
            return record.ts, record.ys
        return gnp.where(record.ts == gnp.inf, gnp.inf, record.ts * self.direction), record.ys

    def _capacity(self) -> int:
        sub = self.sub
        if not sub.steps:
            return sub.t0 + self.requested + sub.t1
        assert self.max_steps is not None
        steps, spare = divmod(self.max_steps, sub.steps)
        return sub.t0 + self.requested + steps + (sub.t1 and (spare > 0 or steps == 0))

    def _is_saved_step(self, accepted: Array) -> Scalar:
        return self.sub.steps == 1 or accepted % self.sub.steps == 0

    def _value(self, t: Array, y: PyTree) -> PyTree:
        return gx.tree.map(gnp.asarray, self.sub.fn(trees.scale(self.direction, t), y, self.args))

    def _append_if(self, condition: Scalar, record: Record, t: Array, y: PyTree) -> Record:
        return trees.updated_if(condition, record, lambda: _append(record, t, self._value(t, y)))


def _append(record: Record, t: Array, value: PyTree) -> Record:
    if not len(record.ts):
        return record
    ts, ys = trees.with_row((record.ts, record.ys), record.filled, (t, value))
    return Record(ts, ys, record.filled + 1, record.passed)


def _fill(buffers: PyTree, rows: Array, values: PyTree) -> PyTree:
    """Puts `values` in the rows that the mask `rows` marks."""

    def fill(buffer: Array, value: Scalar) -> Array:
        return gnp.where(lax.broadcast_in_dim(rows, buffer.shape, (0,)), gnp.broadcast_to(value, buffer.shape), buffer)

    return gx.tree.map(fill, buffers, values)


def _padding(dtype: Any) -> Any:
    """Infinity, or the nearest that the dtype has."""
    if gnp.issubdtype(dtype, gnp.integer):
        return dtype.type(gnp.iinfo(dtype).max)
    return True if dtype == gnp.bool_ else gnp.inf
