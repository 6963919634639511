"""Derives the functions of a family of distributions from formulas for its standard member."""

from __future__ import annotations

import functools
import inspect
import math
from collections.abc import Callable
from typing import Any, ClassVar, Generic, Literal, NamedTuple, ParamSpec, Protocol, TypeVar, overload

from gradix._primitives import elementwise as ops
from gradix._tracing.array import Array
from gradix.lax._numerics import is_integer
from gradix.scipy._definition import Formula, real_function
from gradix.scipy.stats._kernels import log_one_minus_exp

Parameters = ParamSpec("Parameters")
Function = TypeVar("Function")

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


# The public functions as editors see them: a value, under the name that JAX gives it, and the family's parameters.
class OfX(Protocol[Parameters]):
    def __call__(self, x: Any, *args: Parameters.args, **kwargs: Parameters.kwargs) -> Array: ...


class OfK(Protocol[Parameters]):
    def __call__(self, k: Any, *args: Parameters.args, **kwargs: Parameters.kwargs) -> Array: ...


class OfQ(Protocol[Parameters]):
    def __call__(self, q: Any, *args: Parameters.args, **kwargs: Parameters.kwargs) -> Array: ...


class OfP(Protocol[Parameters]):
    def __call__(self, p: Any, *args: Parameters.args, **kwargs: Parameters.kwargs) -> Array: ...


class Member(NamedTuple):
    """One distribution of a family. If its parameters are not valid, every function gives NaN."""

    loc: Array
    scale: Any = None  # A discrete distribution has none.
    shapes: tuple[Array, ...] = ()
    support: tuple[Any, Any] = (-math.inf, math.inf)  # Of the standardised value.
    is_valid: Any = None  # Whether the shapes are. By default they must be positive.
    any_scale: bool = False  # Whether a negative scale is allowed, as JAX allows it for some symmetric families.

    def standardised(self, x: Array) -> Array:
        return ops.floor(x - self.loc) if self.scale is None else (x - self.loc) / self.scale

    def placed(self, z: Array) -> Array:
        return self.loc + (z if self.scale is None else z * self.scale)

    def if_valid(self, result: Array) -> Array:
        result = _where(all_positive(*self.shapes) if self.is_valid is None else self.is_valid, result, math.nan)
        return _where(self.any_scale or self.scale is None or self.scale > 0, result, math.nan)

    def within_support(self, z: Array, log_density: Array) -> Array:
        low, high = self.support
        is_below, is_above = _is_bound(low) and z < low, _is_bound(high) and z > high
        return _where(is_below, -math.inf, _where(is_above, -math.inf, log_density))


class _Family(Generic[Parameters, Function]):
    """Decorates a function from SciPy's parameters to a `Member`, whose signature all the public functions then have.

    Formulas take the standardised value and then the shapes.
    """

    variable: ClassVar[str]

    def __init__(self, member: Callable[Parameters, Member]) -> None:
        self._member: Callable[..., Member] = member

    def _public(self, name: str, variable: str, formula: Callable[[Array, Member], Array]) -> Any:
        def function(value: Array, *parameters: Array) -> Array:
            member = self._member(*parameters)
            return member.if_valid(formula(value, member))

        first = inspect.Parameter(variable, inspect.Parameter.POSITIONAL_OR_KEYWORD, annotation=Any)
        others = inspect.signature(self._member).parameters.values()
        function.__signature__ = inspect.Signature([first, *others], return_annotation="Array")  # type: ignore[attr-defined]
        function.__name__ = function.__qualname__ = name
        function.__module__ = self._member.__module__
        function.__doc__ = f"{_DOCS[name]}, for the distribution `{function.__module__.rpartition('.')[2]}`."
        return real_function()(function)

    def _with_exponential(self, name: str, logarithm: Callable[[Array, Member], Array]) -> tuple[Function, Function]:
        plain = self._public(name, self.variable, lambda x, member: ops.exp(logarithm(x, member)))
        return self._public(f"log{name}", self.variable, logarithm), plain

    def _tail(self, name: str, formula: Formula, before: float, after: float) -> Function:
        def tail(x: Array, member: Member) -> Array:
            z, (low, high) = member.standardised(x), member.support
            is_before, is_after = _is_bound(low) and z < low, _is_bound(high) and z >= high
            return _where(is_before, before, _where(is_after, after, formula(z, *member.shapes)))

        return self._public(name, self.variable, tail)

    def tails(
        self, lower: Formula, upper: Formula, log_lower: Formula | None = None, log_upper: Formula | None = None
    ) -> tuple[Function, Function, Function, Function]:
        """cdf, sf, logcdf and logsf. By default, the logarithm of the larger tail comes from the smaller tail."""

        def logarithm(own: Formula, other: Formula) -> Formula:
            return lambda *xs: ops.select((tail := own(*xs)) < 0.5, ops.log(tail), ops.log1p(-other(*xs)))

        return (
            self._tail("cdf", lower, 0, 1),
            self._tail("sf", upper, 1, 0),
            self._tail("logcdf", log_lower or logarithm(lower, upper), -math.inf, 0),
            self._tail("logsf", log_upper or logarithm(upper, lower), 0, -math.inf),
        )

    @overload
    def quantile(self, formula: Formula, name: str = ...) -> OfQ[Parameters]: ...
    @overload
    def quantile(self, formula: Formula, name: str = ..., *, variable: Literal["p"]) -> OfP[Parameters]: ...
    @overload
    def quantile(self, formula: Formula, name: str = ..., *, variable: Literal["x"]) -> OfX[Parameters]: ...
    def quantile(self, formula: Formula, name: str = "ppf", *, variable: str = "q") -> Any:
        def placed(q: Array, member: Member) -> Array:
            return ops.select(is_probability(q), member.placed(formula(q, *member.shapes)), math.nan)

        return self._public(name, variable, placed)


class Continuous(_Family[Parameters, OfX[Parameters]]):
    """A family whose members are `loc + scale * z`."""

    variable = "x"

    def density(self, log_kernel: Formula, log_area: Formula = lambda *_: 0) -> tuple[OfX[Parameters], ...]:
        """logpdf and pdf. The area under the kernel depends on the shapes alone, so it is often computed just once."""

        def logpdf(x: Array, member: Member) -> Array:
            z, log_total = member.standardised(x), ops.log(abs(member.scale)) + log_area(*member.shapes)
            return member.within_support(z, log_kernel(z, *member.shapes) - log_total)

        return self._with_exponential("pdf", logpdf)

    def symmetric_tails(self, lower: Formula, log_lower: Formula | None = None) -> tuple[OfX[Parameters], ...]:
        return self.tails(lower, _mirrored(lower), log_lower, _mirrored(log_lower) if log_lower else None)

    def symmetric_quantiles(self, formula: Formula) -> tuple[OfQ[Parameters], ...]:
        """ppf and isf."""
        return self.quantile(formula), self.quantile(lambda q: -formula(q), "isf")

    def exponential_tails(self, log_upper: Formula) -> tuple[OfX[Parameters], ...]:
        """`tails` from the logarithm of the upper one."""
        lower, upper = lambda *xs: -ops.expm1(log_upper(*xs)), lambda *xs: ops.exp(log_upper(*xs))
        return self.tails(lower, upper, lambda *xs: log_one_minus_exp(log_upper(*xs)), log_upper)


class Discrete(_Family[Parameters, OfK[Parameters]]):
    """A family whose members are `loc + k` for an integer k."""

    variable = "k"

    def mass(self, log_mass: Formula) -> tuple[OfK[Parameters], ...]:
        """logpmf and pmf."""

        def logpmf(x: Array, member: Member) -> Array:
            k = x - member.loc
            is_between = (~is_integer(k) & (k == k)) | (k == math.inf)
            return ops.select(is_between, -math.inf, member.within_support(k, log_mass(k, *member.shapes)))

        return self._with_exponential("pmf", logpmf)
