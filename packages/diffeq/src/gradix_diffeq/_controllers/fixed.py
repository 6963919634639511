"""Controllers whose steps are known in advance."""

from __future__ import annotations

from collections.abc import Callable

import gradix.numpy as gnp
from gradix import Array, lax
from gradix.struct import error_if, field
from gradix_diffeq import _trees as trees
from gradix_diffeq._controllers.base import AbstractStepSizeController, Decision
from gradix_diffeq._solution import RESULTS
from gradix_diffeq._trees import PyTree, Scalar


class ConstantStepSize(AbstractStepSizeController):
    """Takes `ceil((t1 - t0) / dt0)` steps: one of `dt0`, and the rest to the points of an even grid over the interval.

    Each time is computed afresh from the step's number, so rounding errors do not add up.
    """

    def wrap(self, direction: Scalar) -> ConstantStepSize:
        return self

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
        if dt0 is None:
            raise ValueError("Constant steps need a size: give `dt0`, or an adaptive `stepsize_controller`.")
        # A step that divides the interval but was rounded down must not cost one more.
        generous = lax.nextafter(*gnp.asarray([lax.stop_gradient(dt0), gnp.inf], gnp.result_type(t0, dt0, float)))
        count = gnp.maximum(gnp.ceil(lax.stop_gradient(t1 - t0) / generous), 1)
        span, count = trees.where(gnp.isfinite(count), (t1 - t0, count), (dt0, 1))
        return t0 + dt0, (gnp.int32(1), t0, span, count)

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
        steps, start, span, count = controller_state
        end = start + span * ((steps + 1).astype(count.dtype) / count)
        return True, t1, end, False, (steps + 1, start, span, count), RESULTS.successful


class StepTo(AbstractStepSizeController):
    """Steps to exactly the times `ts`, which run from `t0` to `t1`. Pass `dt0=None` with it."""

    ts: Array = field(converter=gnp.asarray)

    def __check_init__(self) -> None:
        if self.ts.ndim != 1 or len(self.ts) < 2:
            raise ValueError(f"StepTo: `ts` must be a vector of at least two times, but its shape is {self.ts.shape}.")

    def wrap(self, direction: Scalar) -> StepTo:
        ts = trees.scale(direction, self.ts)
        message = "StepTo: each of `ts` must be further on the way from t0 to t1 than the one before."
        return type(self)(error_if(ts, gnp.any(~(ts[:-1] < ts[1:])), message))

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
        if dt0 is not None:
            raise ValueError("StepTo: `ts` already gives every step, so `dt0` must be None.")
        ts = self.ts.astype(gnp.result_type(t0, float))
        ts = error_if(ts, (ts[0] != t0) | (ts[-1] != t1), "StepTo: `ts` must begin at t0 and end at t1.")
        return ts[1], gnp.int32(2)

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
        end = trees.row(self.ts, controller_state).astype(gnp.result_type(t1, float))
        return True, t1, end, False, controller_state + 1, RESULTS.successful
