"""Derives the functions of a family of distributions from formulas for its standard member."""

from __future__ import annotations

import functools
import inspect
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

from gradix._primitives import elementwise as ops
from gradix._tracing.array import Array
from gradix.lax._numerics import is_integer
from gradix.scipy._definition import Formula, real_function
from gradix.scipy.stats._kernels import log_one_minus_exp

_ARGUMENT = inspect.Parameter.POSITIONAL_OR_KEYWORD
_DOCS = {
    "logpdf": "The logarithm of the density",
    "pdf": "The density",
    "logpmf": "The logarithm of the probability of each value",
    "pmf": "The probability of each value",
    "cdf": "The probability of no greater value",
    "sf": "The probability of a greater value",
    "logcdf": "The logarithm of `cdf`",
    "logsf": "The logarithm of `sf`",
    "ppf": "The inverse of `cdf`",
    "isf": "The inverse of `sf`",
}


def all_positive(*parameters: Array) -> Any:
    return functools.reduce(ops.bitwise_and, [x > 0 for x in parameters]) if parameters else True


def is_probability(p: Array) -> Array:
    return (p >= 0) & (p <= 1)


def _where(condition: Any, if_true: Any, if_false: Any) -> Array:
    """A condition that is known when tracing costs nothing."""
    if isinstance(condition, bool):
        return if_true if condition else if_false
    return ops.select(condition, if_true, if_false)


def _mirrored(formula: Formula) -> Formula:
    return lambda z, *shapes: formula(-z, *shapes)


def _is_bound(value: Any) -> bool:
    return isinstance(value, Array) or math.isfinite(value)


@dataclass(frozen=True)
class _Family:
    """Formulas take the standardised value and then the shape parameters. Invalid parameters give NaN."""

    module: str
    shapes: tuple[str, ...] = ()
    support: Callable[..., tuple[Any, Any]] = lambda *_: (-math.inf, math.inf)
    is_valid: Callable[..., Any] = all_positive
    any_scale: bool = False  # Whether a negative scale is allowed, as JAX allows it for some symmetric families.

    variable: ClassVar[str]
    placement: ClassVar[dict[str, int]]

    def _public(self, name: str, variable: str, formula: Formula) -> Formula:
        """`formula(value, shapes, loc, scale)` as a function with SciPy's signature."""

        def function(value: Array, *parameters: Array) -> Array:
            shapes, (loc, *scale) = parameters[: len(self.shapes)], parameters[len(self.shapes) :]
            result = _where(self.is_valid(*shapes), formula(value, shapes, loc, *scale), math.nan)
            return _where(self.any_scale or all_positive(*scale), result, math.nan)

        required = [inspect.Parameter(argument, _ARGUMENT) for argument in (variable, *self.shapes)]
        optional = [inspect.Parameter(argument, _ARGUMENT, default=x) for argument, x in self.placement.items()]
        function.__signature__ = inspect.Signature(required + optional)  # type: ignore[attr-defined]
        function.__name__ = function.__qualname__ = name
        function.__module__ = self.module
        function.__doc__ = f"{_DOCS[name]}, for the distribution `{self.module.rpartition('.')[2]}`."
        return real_function()(function)

    def _standardised(self, x: Array, loc: Array, *scale: Array) -> Array:
        return (x - loc) / scale[0] if scale else ops.floor(x - loc)

    def _with_exponential(self, name: str, logarithm: Formula) -> tuple[Formula, Formula]:
        plain = self._public(name, self.variable, lambda *arguments: ops.exp(logarithm(*arguments)))
        return self._public(f"log{name}", self.variable, logarithm), plain

    def _within_support(self, z: Array, shapes: tuple[Array, ...], log_density: Array) -> Array:
        low, high = self.support(*shapes)
        is_below, is_above = _is_bound(low) and z < low, _is_bound(high) and z > high
        return _where(is_below, -math.inf, _where(is_above, -math.inf, log_density))

    def _tail(self, name: str, formula: Formula, before: float, after: float) -> Formula:
        def tail(x: Array, shapes: tuple[Array, ...], *placement: Array) -> Array:
            z, (low, high) = self._standardised(x, *placement), self.support(*shapes)
            is_before, is_after = _is_bound(low) and z < low, _is_bound(high) and z >= high
            return _where(is_before, before, _where(is_after, after, formula(z, *shapes)))

        return self._public(name, self.variable, tail)

    def tails(
        self, lower: Formula, upper: Formula, log_lower: Formula | None = None, log_upper: Formula | None = None
    ) -> tuple[Formula, Formula, Formula, Formula]:
        """cdf, sf, logcdf and logsf. By default, the logarithm of the larger tail comes from the smaller tail."""

        def logarithm(own: Formula, other: Formula) -> Formula:
            return lambda *xs: ops.select((tail := own(*xs)) < 0.5, ops.log(tail), ops.log1p(-other(*xs)))

        return (
            self._tail("cdf", lower, 0, 1),
            self._tail("sf", upper, 1, 0),
            self._tail("logcdf", log_lower or logarithm(lower, upper), -math.inf, 0),
            self._tail("logsf", log_upper or logarithm(upper, lower), 0, -math.inf),
        )

    def quantile(self, formula: Formula, name: str = "ppf", variable: str = "q") -> Formula:
        def placed(q: Array, shapes: tuple[Array, ...], loc: Array, *scale: Array) -> Array:
            return ops.select(is_probability(q), loc + math.prod(scale, start=formula(q, *shapes)), math.nan)

        return self._public(name, variable, placed)


class Continuous(_Family):
    """A family whose members are `loc + scale * z`."""

    variable, placement = "x", {"loc": 0, "scale": 1}

    def density(self, log_kernel: Formula, log_area: Formula = lambda *_: 0) -> tuple[Formula, Formula]:
        """logpdf and pdf. The area under the kernel depends on the shapes alone, so it is often computed just once."""

        def logpdf(x: Array, shapes: tuple[Array, ...], loc: Array, scale: Array) -> Array:
            z = self._standardised(x, loc, scale)
            return self._within_support(z, shapes, log_kernel(z, *shapes) - (ops.log(abs(scale)) + log_area(*shapes)))

        return self._with_exponential("pdf", logpdf)

    def symmetric_tails(self, lower: Formula, log_lower: Formula | None = None) -> tuple[Formula, ...]:
        return self.tails(lower, _mirrored(lower), log_lower, _mirrored(log_lower) if log_lower else None)

    def symmetric_quantiles(self, formula: Formula, variable: str = "q") -> tuple[Formula, Formula]:
        """ppf and isf."""
        return self.quantile(formula, "ppf", variable), self.quantile(lambda q: -formula(q), "isf", variable)

    def exponential_tails(self, log_upper: Formula) -> tuple[Formula, ...]:
        """`tails` from the logarithm of the upper one."""
        lower, upper = lambda *xs: -ops.expm1(log_upper(*xs)), lambda *xs: ops.exp(log_upper(*xs))
        return self.tails(lower, upper, lambda *xs: log_one_minus_exp(log_upper(*xs)), log_upper)


class Discrete(_Family):
    """A family whose members are `loc + k` for an integer k."""

    variable, placement = "k", {"loc": 0}

    def mass(self, log_mass: Formula) -> tuple[Formula, Formula]:
        """logpmf and pmf."""

        def logpmf(x: Array, shapes: tuple[Array, ...], loc: Array) -> Array:
            k = x - loc
            is_between = (~is_integer(k) & (k == k)) | (k == math.inf)
            return ops.select(is_between, -math.inf, self._within_support(k, shapes, log_mass(k, *shapes)))

        return self._with_exponential("pmf", logpmf)
