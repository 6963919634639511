"""Adaptive steps that must land on given times."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import gradix.numpy as gnp
from gradix import Array, lax
from gradix.struct import field
from gradix_diffeq import _trees as trees
from gradix_diffeq._controllers.base import AbstractAdaptiveStepSizeController, Decision
from gradix_diffeq._solution import RESULTS, first_failure
from gradix_diffeq._trees import PyTree, Scalar

Stack = tuple[Array, Array]  # Times, the earliest on top, and how many of them there are.


def _sorted_times(ts: Any) -> Array | None:
    if ts is None:
        return None
    if (ts := gnp.asarray(ts)).ndim != 1:
        raise ValueError(f"`step_ts` and `jump_ts` must be vectors of times, but one has shape {ts.shape}.")
    return gnp.sort(ts)


class ClipStepSizeController(AbstractAdaptiveStepSizeController):
    """Shortens the steps of an adaptive `controller` so that they land on `step_ts` and `jump_ts`.

    At `jump_ts` the vector field may be discontinuous: one step ends just before, and the next starts just after.
    With `store_rejected_steps`, the ends of up to that many rejected steps in a row are landed on later, which keeps
    the distribution of a stochastic solution right when the noise does not commute.
    """

    controller: AbstractAdaptiveStepSizeController
    step_ts: Array | None = field(default=None, converter=_sorted_times)
    jump_ts: Array | None = field(default=None, converter=_sorted_times)
    store_rejected_steps: int | None = field(default=None, static=True)

    def __check_init__(self) -> None:
        if not isinstance(self.controller, AbstractAdaptiveStepSizeController):
            given = type(self.controller).__name__
            raise ValueError(f"ClipStepSizeController wraps an adaptive controller, and {given} is not one.")
        if self.store_rejected_steps is not None and self.store_rejected_steps < 1:
            raise ValueError("ClipStepSizeController: `store_rejected_steps` must be None or positive.")

    @property
    def rtol(self) -> Scalar:
        return self.controller.rtol

    @property
    def atol(self) -> Scalar:
        return self.controller.atol

    @property
    def norm(self) -> Callable[[PyTree], Scalar]:  # type: ignore[override]
        return self.controller.norm

    def wrap(self, direction: Scalar) -> ClipStepSizeController:
        step_ts, jump_ts = trees.scale(direction, (self.step_ts, self.jump_ts))
        controller: Any = self.controller.wrap(direction)
        return ClipStepSizeController(controller, step_ts, jump_ts, self.store_rejected_steps)

    def init(
        self,
        terms: PyTree,
        t0: Scalar,
        t1: Scalar,
        y0: PyTree,
        dt0: Scalar | None,
        args: PyTree,
        func: Callable[..., PyTree],
        error_order: Scalar | None,
    ) -> tuple[Scalar, PyTree]:
        end, inner = self.controller.init(terms, t0, t1, y0, dt0, args, func, error_order)
        rejected = None
        if self.store_rejected_steps is not None:
            rejected = gnp.full(self.store_rejected_steps + 1, gnp.inf, end.dtype), gnp.int32(1)
        return self._clip(t0, end), (inner, rejected)

    def adapt_step_size(
        self,
        t0: Scalar,
        t1: Scalar,
        y0: PyTree,
        y1_candidate: PyTree,
        args: PyTree,
        y_error: PyTree,
        error_order: Scalar | None,
        controller_state: PyTree,
    ) -> Decision:
        inner, rejected = controller_state
        keep, start, end, jumped, inner, result = self.controller.adapt_step_size(
            t0, t1, y0, y1_candidate, args, y_error, error_order, inner
        )
        if self.jump_ts is not None:
            jump = _around(_just(self.jump_ts.astype(end.dtype), -1), start, self.jump_ts)[0]
            is_at_jump = keep & (start <= jump)
            start, jumped = gnp.where(is_at_jump, _just(jump, 1), start), jumped | is_at_jump
            end = gnp.where(is_at_jump, gnp.maximum(end, _just(start, 1)), end)
        if rejected is not None:
            rejected = times, count = _update(rejected, keep, start, t1)
            end = _earlier(end, trees.row(times, count - 1))
            result = first_failure(result, RESULTS.where(count > len(times), RESULTS.max_steps_rejected, result))
        return keep, start, self._clip(start, end), jumped, (inner, rejected), result

    def _clip(self, start: Scalar, end: Array) -> Array:
        """`end`, or the first time after `start` at which a step must end, if that is earlier."""
        if self.step_ts is not None:
            end = _earlier(end, _around(self.step_ts.astype(end.dtype), start)[1])
        if self.jump_ts is not None:
            end = _earlier(end, _around(_just(self.jump_ts.astype(end.dtype), -1), start)[1])
        return end


def _earlier(end: Array, limit: Array) -> Array:
    return gnp.where(limit <= end, limit, end)  # At a tie, `minimum` would halve the derivative in `limit`.


def _around(ts: Array, t: Scalar, values: Array | None = None) -> tuple[Array, Array]:
    """The last of the sorted `ts` up to `t` and the first after it, or the `values` in their places, or infinities."""
    values = ts if values is None else values.astype(ts.dtype)
    padded = gnp.pad(values, 1, constant_values=(-gnp.inf, gnp.inf))
    index = gnp.searchsorted(ts, t, side="right")
    return trees.row(padded, index), trees.row(padded, index + 1)


def _just(t: Array, side: int) -> Array:
    """The next normal number above `t` if `side` is 1, or below it if -1. It moves with `t` under differentiation."""
    fixed = lax.stop_gradient(t)
    gap = gnp.abs(gnp.nextafter(fixed, side * gnp.inf) - fixed)
    return t + side * gnp.where(gnp.isfinite(gap), gnp.maximum(gap, gnp.finfo(t.dtype).tiny), 0)


def _update(rejected: Stack, keep: Scalar, start: Scalar, end: Scalar) -> Stack:
    """Drops the top of the stack once `start` has reached it, and pushes the `end` of a rejected step."""
    times, count = rejected
    top = trees.row(times, count - 1)
    is_new = ~gnp.asarray(keep) & (end < top)
    times = gnp.where(is_new & (gnp.arange(len(times)) == count), lax.stop_gradient(end), times)
    return times, count + gnp.where(is_new, 1, gnp.where(start >= top, -1, 0))
