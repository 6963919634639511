"""Adaptive steps by proportional-integral-derivative control of the error estimate."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import KW_ONLY
from typing import TYPE_CHECKING, Any, Self

import gradix as gx
import gradix.numpy as gnp
from gradix import lax
from gradix_diffeq import _trees as trees
from gradix_diffeq._controllers.base import AbstractAdaptiveStepSizeController, Decision
from gradix_diffeq._controllers.clip import ClipStepSizeController
from gradix_diffeq._solution import RESULTS
from gradix_diffeq._trees import PyTree, Scalar
from gradix_diffeq.roots import rms_norm

# Rejections shrink a poor guess and acceptances grow it, both geometrically, for less code than a better one needs.
_FIRST_STEP = 0.01


class PIDController(AbstractAdaptiveStepSizeController):
    """Keeps `norm(error / (atol + rtol * |y|))` below 1 in every step.

    `pcoeff`, `icoeff` and `dcoeff` weigh the last three errors; the default is plain integral control, and
    `pcoeff=0.4, icoeff=0.3` rejects fewer steps of mildly stiff problems. A step is `safety` times the predicted best,
    between `factormin` and `factormax` times the last, and between `dtmin` and `dtmax`. At `dtmin` it is taken whatever
    its error if `force_dtmin`, and otherwise the solve fails. `error_order` overrides the solver's. The keywords
    `step_ts` and `jump_ts` wrap the controller in a `ClipStepSizeController`. Step sizes are not differentiated.
    """

    rtol: Scalar  # type: ignore[misc]
    atol: Scalar  # type: ignore[misc]
    norm: Callable[[PyTree], Scalar] = rms_norm  # type: ignore[misc]
    pcoeff: Scalar = 0
    icoeff: Scalar = 1
    dcoeff: Scalar = 0
    dtmin: Scalar | None = None
    dtmax: Scalar | None = None
    force_dtmin: bool = True
    factormin: Scalar = 0.2
    factormax: Scalar = 10.0
    safety: Scalar = 0.9
    error_order: Scalar | None = None

    if TYPE_CHECKING:  # The keywords that `__new__` takes.
        _: KW_ONLY
        step_ts: Any = None
        jump_ts: Any = None

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        if not kwargs.keys() & {"step_ts", "jump_ts"}:
            return super().__new__(cls)
        step_ts, jump_ts = kwargs.pop("step_ts", None), kwargs.pop("jump_ts", None)
        return ClipStepSizeController(cls(*args, **kwargs), step_ts, jump_ts)  # type: ignore[return-value]

    def wrap(self, direction: Scalar) -> PIDController:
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
        t0 = gnp.asarray(t0, gnp.result_type(t0, float))
        dt = gnp.maximum(_FIRST_STEP if dt0 is None else dt0, _resolution(t0))
        no_error = gnp.zeros((), gnp.finfo(gnp.result_type(t0, *gx.tree.leaves(y0))).dtype)
        return t0 + lax.stop_gradient(gnp.clip(dt, self.dtmin, self.dtmax)).astype(t0.dtype), (no_error, no_error)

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
        if y_error is None and y0 is not None:
            raise RuntimeError(
                "PIDController: adaptive step sizes need error estimates, and this solver gives none. Choose another "
                "solver, or wrap this one in `HalfSolver`."
            )
        start, end = lax.stop_gradient((t0, t1))
        error = self._scaled_error(*lax.stop_gradient((y0, y1_candidate, y_error))).astype(controller_state[0].dtype)
        keep = error < 1
        if self.dtmin is not None:
            keep |= end <= start + self.dtmin

        log_errors = gnp.log(error), *controller_state
        dt = (end - start) * self._factor(log_errors, keep, error_order).astype(end.dtype)
        # Near the resolution of time a smaller step could round to the same one, and be rejected for ever.
        dt = gnp.where(keep, dt, gnp.minimum(dt, end - start - _resolution(end)))
        result = RESULTS.successful
        if self.dtmin is not None and not self.force_dtmin:
            result = RESULTS.where(dt < self.dtmin, RESULTS.dt_min_reached, result)
        dt = lax.stop_gradient(gnp.clip(dt, self.dtmin, self.dtmax)).astype(end.dtype)

        if not (trees.is_known(self.pcoeff, 0) and trees.is_known(self.dcoeff, 0)):
            newest = gnp.where(gnp.isfinite(log_errors[0]), log_errors[0], 0)
            controller_state = trees.where(keep, (newest, controller_state[0]), controller_state)
        next_t0 = gnp.where(keep, t1, t0)
        return keep, next_t0, next_t0 + dt, False, controller_state, result

    def _scaled_error(self, y0: PyTree, y1: PyTree, error: PyTree) -> Scalar:
        def scaled(y0: Any, y1: Any, error: Any) -> Any:
            return error / (self.atol + self.rtol * gnp.maximum(gnp.abs(y0), gnp.abs(y1)))

        size = lax.stop_gradient(self.norm(gx.tree.map(scaled, y0, y1, error)))
        return gnp.where(gnp.isnan(size), gnp.inf, size)

    def _factor(self, log_errors: tuple[Scalar, ...], keep: Scalar, error_order: Scalar | None) -> Scalar:
        """The ratio of the next step to this one, from the logarithms of the last three errors, newest first."""
        order = error_order if self.error_order is None else self.error_order
        if order is None:
            raise ValueError("PIDController: the solver does not know the order of its error. Pass `error_order`.")
        p, i, d = self.pcoeff, self.icoeff, self.dcoeff
        best = gnp.exp(trees.combine([-(p + i + d) / order, (p + 2 * d) / order, -d / order], log_errors))
        smallest, largest = trees.where(keep, (1.0, self.factormax), (self.factormin, self.safety))
        return gnp.clip(self.safety * best, smallest, largest)


def _resolution(t: Scalar) -> Scalar:
    """A step that is sure to change `t`."""
    return float(gnp.finfo(t.dtype).eps) * gnp.abs(t)
