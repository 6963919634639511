"""A step that meets the strong Wolfe conditions (Nocedal and Wright, Numerical Optimization, algorithms 3.5, 3.6).

The search widens until it brackets such a step and then narrows. Both phases share one loop, so that the objective is
compiled once.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import gradix as gx
from gradix import lax
from gradix import numpy as gnp
from gradix_nn.optim._base import Scalar, Updates
from gradix_nn.optim._tree_math import tree_where

# An interpolated step is used only if it is this far inside the bracket, as a fraction of the width.
_CUBIC_MARGIN, _QUADRATIC_MARGIN = 0.2, 0.1


class Point(NamedTuple):
    """A step along the line, with the objective and its derivative there."""

    step: gx.Array
    value: gx.Array
    slope: gx.Array


class Trial(NamedTuple):
    point: Point
    grad: Updates


class _Bracket(NamedTuple):
    low: Point  # The end with the lower value.
    high: Point
    spare: Point  # A third point, for a cubic.


class Search(NamedTuple):
    trials: gx.Array
    latest: Trial
    fallback: Trial  # The best that decreases the objective enough, whatever its slope.
    bracket: _Bracket
    decrease_error: gx.Array
    curvature_error: gx.Array
    is_bracketed: gx.Array
    is_done: gx.Array
    has_failed: gx.Array


def shortfall(x: Scalar) -> gx.Array:
    """By how much `x <= 0` fails, which for NaN is infinitely."""
    return gnp.where(gnp.isnan(x), gnp.inf, gnp.maximum(x, 0))


def _interpolate(bracket: _Bracket) -> gx.Array:
    """The minimum of a cubic or else a parabola through what is known, or else the middle of the bracket."""
    low, high, spare = bracket
    width, offset = high.step - low.step, spare.step - low.step
    # With t measured from `low`, f(t) = low.value + low.slope t + (b + a t) t², and these are b + a t at two points.
    at_high = (high.value - low.value - low.slope * width) / width**2
    at_spare = (spare.value - low.value - low.slope * offset) / offset**2
    a = (at_high - at_spare) / (width - offset)
    b = at_high - a * width
    cubic = -low.slope / (b + gnp.sqrt(b * b - 3 * a * low.slope))  # This form of the root holds for a = 0 too.
    quadratic = -low.slope / (2 * at_high)

    def is_inside(t: gx.Array, margin: float) -> gx.Array:
        return gnp.abs(t / width - 0.5) < 0.5 - margin

    otherwise = gnp.where(is_inside(quadratic, _QUADRATIC_MARGIN), quadratic, width / 2)
    return low.step + gnp.where(is_inside(cubic, _CUBIC_MARGIN), cubic, otherwise)


def _widened(search: Search, new: Point, is_too_high: gx.Array) -> tuple[_Bracket, gx.Array]:
    """The last two points as a bracket, and whether a minimum lies between them."""
    previous = search.latest.point
    has_risen = is_too_high | ((new.value >= previous.value) & (search.trials > 0))
    has_turned = (new.slope >= 0) & ~has_risen
    low, high = tree_where(has_turned, (new, previous), (previous, new))
    return _Bracket(low, high, low), has_risen | has_turned


def _narrowed(bracket: _Bracket, new: Point, is_too_high: gx.Array) -> _Bracket:
    low, high, _ = bracket
    has_passed = new.slope * (high.step - low.step) >= 0
    if_lower = tree_where(has_passed, _Bracket(new, low, high), _Bracket(new, high, low))
    return tree_where(is_too_high | (new.value >= low.value), _Bracket(low, new, high), if_lower)


@dataclasses.dataclass(frozen=True)
class Zoom:
    """The options, as `scale_by_zoom_linesearch` describes them."""

    max_trials: int
    max_step: Scalar
    tol: Scalar
    increase_factor: Scalar
    slope_rtol: Scalar
    curv_rtol: Scalar
    approx_dec_rtol: Scalar | None
    precision: Scalar

    def run(self, evaluate: Callable[[gx.Array], Trial], start: Trial, guess: gx.Array) -> tuple[Trial, Search]:
        """The step to take, and how the search ended."""
        origin, unknown, no = start.point, gnp.full_like(start.point.value, gnp.inf), gnp.zeros((), bool)
        first = Search(gnp.zeros((), int), start, start, _Bracket(origin, origin, origin), unknown, unknown, no, no, no)

        def advance(search: Search) -> Search:
            wider = gnp.where(search.trials == 0, guess, self.increase_factor * search.latest.point.step)
            step = gnp.where(search.is_bracketed, _interpolate(search.bracket), gnp.minimum(wider, self.max_step))
            return self._after(search, evaluate(step.astype(origin.step.dtype)), origin)

        last = lax.while_loop(lambda search: ~(search.is_done | search.has_failed), advance, first)
        falls_back = last.has_failed & ((last.fallback.point.step > 0) | gnp.isinf(last.decrease_error))
        return tree_where(falls_back, last.fallback, last.latest), last

    def _errors(self, new: Point, origin: Point) -> Any:
        rise = new.value - origin.value
        excess = rise - self.slope_rtol * new.step * origin.slope
        if self.approx_dec_rtol is not None:  # Where values differ by little more than rounding, judge by the slopes.
            by_slopes = new.slope - (2 * self.slope_rtol - 1) * origin.slope
            excess = gnp.minimum(excess, gnp.maximum(by_slopes, rise - self.approx_dec_rtol * gnp.abs(origin.value)))
        steepness = gnp.abs(new.slope) - self.curv_rtol * gnp.abs(origin.slope)
        return shortfall(excess).astype(rise.dtype), shortfall(steepness).astype(rise.dtype)

    def _after(self, search: Search, trial: Trial, origin: Point) -> Search:
        new, was_bracketed, (low, high, _) = trial.point, search.is_bracketed, search.bracket
        decrease_error, curvature_error = self._errors(new, origin)
        is_better = (decrease_error <= self.tol) & (~was_bracketed | (new.value < search.fallback.point.value))
        fallback = tree_where(is_better, trial, search.fallback)
        widened, has_closed = _widened(search, new, decrease_error > 0)
        bracket = tree_where(was_bracketed, _narrowed(search.bracket, new, decrease_error > 0), widened)
        is_bracketed = was_bracketed | has_closed
        is_done = (gnp.maximum(decrease_error, curvature_error) <= self.tol) | (
            ~is_bracketed & (new.step >= self.max_step)
        )
        is_stuck = was_bracketed & (gnp.abs(high.step - low.step) <= self.precision) & (fallback.point.step > 0)
        trials = search.trials + 1
        has_failed = ~is_done & (is_stuck | (trials >= self.max_trials))
        return Search(
            trials, trial, fallback, bracket, decrease_error, curvature_error, is_bracketed, is_done, has_failed
        )
