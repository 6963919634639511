"""The solution within one step, built from what the solver's `step` returned as `dense_info`."""

from __future__ import annotations

from abc import abstractmethod
from typing import ClassVar

import numpy as np

import gradix.numpy as gnp
from gradix_diffeq import _trees as trees
from gradix_diffeq._path import AbstractPath
from gradix_diffeq._trees import PyTree, Scalar


class AbstractLocalInterpolation(AbstractPath):
    """A path over one step. A solver's `interpolation_cls(t0=t0, t1=t1, **dense_info)` makes one."""


class _StepInterpolation(AbstractLocalInterpolation):
    """A function of the fraction of the step that has passed."""

    t0: Scalar  # type: ignore[misc]
    t1: Scalar  # type: ignore[misc]

    @abstractmethod
    def _at(self, fraction: Scalar) -> PyTree: ...

    def evaluate(self, t0: Scalar, t1: Scalar | None = None, left: bool = True) -> PyTree:
        """The value at `t0`, or the increment from `t0` to `t1`."""
        if t1 is not None:
            return trees.subtract(self.evaluate(t1), self.evaluate(t0))
        length = self.t1 - self.t0
        return self._at(gnp.where(length == 0, 0, (t0 - self.t0) / length))


class LocalLinearInterpolation(_StepInterpolation):
    """The straight line from `y0` to `y1`."""

    y0: PyTree
    y1: PyTree

    def _at(self, fraction: Scalar) -> PyTree:
        return trees.combine([fraction], [trees.subtract(self.y1, self.y0)], self.y0)


class ThirdOrderHermitePolynomialInterpolation(_StepInterpolation):
    """The cubic from `y0` to `y1` whose slopes at the ends, times the step's length, are `k0` and `k1`."""

    y0: PyTree
    y1: PyTree
    k0: PyTree
    k1: PyTree

    @classmethod
    def from_k(
        cls, *, t0: Scalar, t1: Scalar, y0: PyTree, y1: PyTree, k: PyTree
    ) -> ThirdOrderHermitePolynomialInterpolation:
        """Takes the slopes from the first and last of the stacked Runge-Kutta stages `k`."""
        return cls(t0, t1, y0, y1, trees.row(k, 0), trees.row(k, -1))

    def _at(self, fraction: Scalar) -> PyTree:
        data = [trees.subtract(self.y1, self.y0), self.k0, self.k1]
        higher = [trees.combine(weights, data) for weights in ([3, -2, -1], [-2, 1, 1])]
        return trees.horner([self.y0, self.k0, *higher], fraction)


class FourthOrderPolynomialInterpolation(_StepInterpolation):
    """The Hermite cubic, corrected to pass through `y0 + c_mid @ k` at the midpoint. A subclass gives `c_mid`."""

    y0: PyTree
    y1: PyTree
    k: PyTree
    c_mid: ClassVar[np.ndarray]

    def _at(self, fraction: Scalar) -> PyTree:
        k = trees.unstack(self.k, len(self.c_mid))
        data = [trees.subtract(self.y1, self.y0), k[0], k[-1], trees.combine(self.c_mid, k)]
        higher = [trees.combine(weights, data) for weights in ([-5, -4, 1, 16], [14, 5, -3, -32], [-8, -2, 2, 16])]
        return trees.horner([self.y0, k[0], *higher], fraction)


class StageInterpolation(_StepInterpolation):
    """A continuous Runge-Kutta method: `y0 + Σ b_i(θ) k_i`, where `weights[i]` has b_i's coefficients of θ, θ², ..."""

    y0: PyTree
    y1: PyTree
    k: PyTree
    weights: ClassVar[np.ndarray]

    def _at(self, fraction: Scalar) -> PyTree:
        b = [fraction * trees.horner(row.tolist(), fraction) if row.any() else 0 for row in self.weights]
        return trees.combine(b, trees.unstack(self.k, len(b)), self.y0)
