"""The solution at any time, from the interpolants of all its steps."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import gradix.numpy as gnp
from gradix import Array
from gradix.struct import field, filter_jit
from gradix_diffeq import _trees as trees
from gradix_diffeq._global_interpolation import AbstractGlobalInterpolation
from gradix_diffeq._trees import PyTree, Scalar


class DenseInterpolation(AbstractGlobalInterpolation):
    """Dense output. It is NaN outside the interval that the solve covered.

    The first `ts_size` of `ts` are the ends of the steps on the solver's clock, `direction * t`, and the rows of
    `infos` are the keywords of `interpolation_cls` for each step. A solve of no steps has only its initial value.
    """

    ts: Array  # type: ignore[misc]
    ts_size: Scalar  # type: ignore[misc]
    infos: dict[str, PyTree]
    interpolation_cls: Callable[..., Any] = field(static=True)
    direction: Scalar
    t0_if_trivial: Scalar
    y0_if_trivial: PyTree

    @property
    def t0(self) -> Array:
        return self.ts[0] * self.direction

    @property
    def t1(self) -> Array:
        return self.ts[self.ts_size - 1] * self.direction

    def evaluate(self, t0: Scalar, t1: Scalar | None = None, left: bool = True) -> PyTree:
        """The solution at `t0`, or its increment from `t0` to `t1`."""
        if t1 is not None:
            return trees.subtract(self.evaluate(t1, left=left), self.evaluate(t0, left=left))
        return _evaluate(self, gnp.asarray(t0, self.ts.dtype), left, False)

    def derivative(self, t: Scalar, left: bool = True) -> PyTree:
        """The derivative of the interpolant at `t`."""
        return _evaluate(self, gnp.asarray(t, self.ts.dtype), left, True)


@filter_jit
def _evaluate(dense: DenseInterpolation, t: Array, left: bool, is_derivative: bool) -> PyTree:
    t, steps = trees.scale(dense.direction, t), dense.ts_size - 1
    index = dense._piece(t, left)
    t0, t1 = trees.row(dense.ts, index), trees.row(dense.ts, index + 1)
    step = dense.interpolation_cls(t0=t0, t1=t1, **trees.row(dense.infos, index))
    if is_derivative:
        value = trees.scale(dense.direction, step.derivative(t, left))
    else:
        value = trees.where(steps == 0, dense.y0_if_trivial, step.evaluate(t, left=left))
    is_inside = (dense.ts[0] <= t) & (t <= trees.row(dense.ts, steps))
    return trees.where(is_inside, value, trees.full_like(value, gnp.nan))
