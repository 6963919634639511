"""Bisection of an interval on which a scalar function changes sign."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import gradix as gx
import gradix.numpy as gnp
from gradix import Array, lax
from gradix_diffeq import _trees as trees
from gradix_diffeq.roots._interface import (
    RESULTS,
    AbstractRootFinder,
    Function,
    Options,
    Tags,
    require_known_options,
)

Bracket = tuple[Array, Array, Array, Array]  # The ends, and the function's values there.


class BisectionState(NamedTuple):
    lower: Array
    upper: Array
    is_falling: Array
    residual: Array  # At the last midpoint, which is now an end.
    is_bracketed: Array


class Bisection(AbstractRootFinder):
    """Halves the interval between the options `lower` and `upper`, for a real function of one real number.

    `flip` is True if the function falls through its root, False if it rises, and "detect" to find out.
    `expand_if_necessary` first widens the interval until it holds the root of a monotonic function. The search stops
    when the interval is within `atol + rtol * |y|` and the residual within `atol`.
    """

    rtol: Any  # type: ignore[misc]
    atol: Any  # type: ignore[misc]
    flip: bool | Literal["detect"] = "detect"
    expand_if_necessary: bool = False

    def __check_init__(self) -> None:
        if self.flip not in (True, False, "detect"):
            raise ValueError(f"Bisection: `flip` must be True, False or 'detect', but got {self.flip!r}.")

    @property
    def norm(self) -> Callable[[Any], Any]:  # type: ignore[override]
        return gnp.abs

    def init(
        self, fn: Function, y: Any, args: Any, options: Options, f_struct: Any, aux_struct: Any, tags: Tags
    ) -> BisectionState:
        require_known_options(self, options, "lower", "upper")
        if not {"lower", "upper"} <= options.keys():
            raise ValueError("Bisection needs an interval: pass `options=dict(lower=..., upper=...)`.")
        for name, value in [("y0", y), ("the function's value", f_struct), *options.items()]:
            if not gx.tree_util.all_leaves([value]) or getattr(value, "shape", ()) != ():
                raise ValueError(f"Bisection works on scalars, but {name} is not one. Use `Newton` for systems.")

        def f(x: Array) -> Array:
            return fn(x, args)[0]

        lower, upper = (gnp.asarray(options[end], y.dtype) for end in ("lower", "upper"))
        unknown = gnp.full((), gnp.inf, f_struct.dtype)
        if self.flip != "detect" and not self.expand_if_necessary:
            return BisectionState(lower, upper, gnp.asarray(self.flip), unknown, gnp.asarray(True))
        bracket = lower, upper, f(lower), f(upper)
        lower, upper, first, last = _expand(f, bracket) if self.expand_if_necessary else bracket
        is_falling = first > last if self.flip == "detect" else gnp.asarray(self.flip)
        return BisectionState(lower, upper, is_falling, unknown, _changes_sign(first, last))

    def step(
        self, fn: Function, y: Any, args: Any, options: Options, state: BisectionState, tags: Tags
    ) -> tuple[Any, BisectionState, Any]:
        middle = state.lower / 2 + state.upper / 2
        residual, aux = fn(middle, args)
        is_short = (residual < 0) ^ state.is_falling
        lower = gnp.where(is_short | (residual == 0), middle, state.lower)
        upper = gnp.where(~is_short | (residual == 0), middle, state.upper)
        return middle, state._replace(lower=lower, upper=upper, residual=residual), aux

    def terminate(
        self, fn: Function, y: Any, args: Any, options: Options, state: BisectionState, tags: Tags
    ) -> tuple[Array, Any]:
        is_narrow = gnp.abs(state.upper - state.lower) <= self.atol + self.rtol * gnp.abs(y)
        has_converged = is_narrow & (gnp.abs(state.residual) <= self.atol)
        result = RESULTS.where(gnp.isnan(state.residual), RESULTS.nonfinite, RESULTS.successful)
        result = RESULTS.where(state.is_bracketed, result, RESULTS.not_bracketed)
        return has_converged | (result != RESULTS.successful), result


def _changes_sign(first: Array, last: Array) -> Array:
    return gnp.sign(first) * gnp.sign(last) <= 0


def _expand(f: Callable[[Array], Array], bracket: Bracket) -> Bracket:
    """Moves towards the smaller residual in doubling strides, until the sign changes or the stride overflows."""

    def should_go_on(bracket: Bracket) -> Array:
        lower, upper, first, last = bracket
        return ~_changes_sign(first, last) & gnp.isfinite(upper - lower) & (lower != upper)

    def stride(bracket: Bracket) -> Bracket:
        lower, upper, first, last = bracket
        goes_up = gnp.abs(last) < gnp.abs(first)
        end = gnp.where(goes_up, upper + 2 * (upper - lower), lower - 2 * (upper - lower))
        value = f(end)
        return trees.where(goes_up, (upper, end, last, value), (end, lower, value, first))

    return lax.while_loop(should_go_on, stride, bracket)
