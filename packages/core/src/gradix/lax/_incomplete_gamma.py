"""The regularised incomplete gamma functions, and the derivative of a gamma sample that follows from them."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from fractions import Fraction
from typing import Any

from gradix._jit.jit import fused
from gradix._primitives import elementwise as ops
from gradix._primitives import reference
from gradix._tracing.array import Array
from gradix._transforms.differentiate import jvp
from gradix.lax._branches import cond
from gradix.lax._elementwise import operands
from gradix.lax._numerics import (
    EULER,
    LOG_ROOT_TWO_PI,
    STIRLING_FROM,
    Interpolant,
    by_width,
    continued_fraction,
    first_of,
    in_working_precision,
    like,
    log_ratio,
    per_element,
    polynomial,
    series,
    slope,
    stirling_remainder,
    with_slopes,
)
from gradix.typing import ArrayLike

_NEAR = 0.5  # How far x / a may be from 1 in the expansions about the peak.
_UNIFORM_FROM = 20
_ERFCX = Interpolant(lambda t: (1 + 3 * t / (1 - t)) * reference.special("erfcx", 3 * t / (1 - t)), 0, 1)


def scaled_erfc(x: Array) -> Array:
    """exp(x²) erfc(x) for x >= 0."""
    return _ERFCX(1 - 3 / (x + 3)) / (1 + x)


def _log_factorial(a: Array) -> Array:
    """lgamma(1 + a), with what the sum loses of a tiny `a` put back."""
    rounded = 1 + a
    return ops.lgamma(rounded) - ops.select(a < 1, EULER * (a - (rounded - 1)), 0)


def _curvature(excess: Array) -> Array:
    """2 (t - log(1 + t)) / t² for |t| <= `_NEAR`, from the series of atanh."""
    inverse = 1 / (2 + excess)
    ratio = excess * inverse
    odd = polynomial([1 / (2 * k + 3) for k in range(by_width(excess, 7, 16))], ops.square(ratio))
    return 2 * inverse * (1 - 2 * ratio * inverse * odd)


def deviance(k: Array, mean: Array) -> Array:
    """k log(k / mean) + mean - k, without the cancellation near the mean."""
    gap = mean - k
    excess = gap / k
    return ops.select(abs(excess) < _NEAR, 0.5 * gap * excess * _curvature(excess), gap - k * log_ratio(mean, k))


def log_poisson(k: Array, mean: Array, log_mean: Array | None = None) -> Array:
    """log(mean**k exp(-mean) / k!), in Loader's form where the plain terms would be large and cancel."""
    log_mean = ops.log(mean) if log_mean is None else log_mean
    saddle = deviance(k, mean) + stirling_remainder(k) + 0.5 * ops.log(k) + LOG_ROOT_TWO_PI
    return ops.select(k < STIRLING_FROM, k * log_mean - mean - _log_factorial(k), -saddle)


@functools.cache
def _temme_coefficients(count: int) -> list[float]:
    """The series of η / t in η, where η² / 2 = t - log(1 + t). That of t follows from t t' = η (1 + t)."""
    t, inverse = [Fraction(0), Fraction(1)], [Fraction(1)]
    for n in range(2, count + 2):
        t.append((t[n - 1] - sum(j * t[j] * t[n + 1 - j] for j in range(2, n))) / (n + 1))
        inverse.append(-sum((t[j + 1] * inverse[n - 1 - j] for j in range(1, n)), Fraction(0)))
    return [float(coefficient) for coefficient in inverse]


def _uniform_expansion(a: Array, x: Array, side: Array) -> Array:
    """A tail over the Poisson weight, for large `a` near `x` (Gil, Segura and Temme, 2012, section 2.5)."""
    excess, inverse = (x - a) / a, 1 / a
    eta = excess * ops.sqrt(_curvature(excess))
    terms: list[Any] = _temme_coefficients(by_width(a, 10, 24))[1:]
    for n in reversed(range(len(terms) - 2)):
        terms[n] = terms[n] + (n + 2) * terms[n + 2] * inverse
    root = ops.sqrt(a / 2)
    normal = math.sqrt(math.pi) * root * ops.exp(stirling_remainder(a)) * scaled_erfc(side * eta * root)
    return normal + side * polynomial(terms, eta)


def upper_fraction(a: Array, x: Array) -> Array:
    """Γ(a, x) exp(x) / x**a for scalars, by Legendre's continued fraction."""
    return continued_fraction(x - a + 1, lambda k: (k * (a - k), x - a + (2 * k + 1)))


def _is_upper(a: Array, x: Array) -> Array:
    """Whether the tail that is computed directly is the upper one. The other is its complement."""
    return (x > a) & (x > 1)


def _log_tail(a: Array, x: Array, log_x: Array) -> tuple[Array, Array]:
    """For scalars, the logarithms of the direct tail and of its ratio to the Poisson weight."""
    weight, is_upper = log_poisson(a, x, log_x), _is_upper(a, x)

    def from_ratio(ratio: Array) -> tuple[Array, Array]:
        return weight + ops.log(ratio), ops.log(ratio)

    def lower() -> tuple[Array, Array]:
        # Below 1 the tail may be nearly 1. Kummer's alternating form then keeps the digits of its complement.
        alternates = a < 1

        def ratio(k: Array) -> Array:
            return x / (a + k) * ops.select(alternates, (1 - k - a) / k, 1)

        total = ops.log1p(series(ratio(like(a, 1)), lambda k: ratio(k + 1)))
        tail = ops.select(alternates, a * log_x - _log_factorial(a), weight) + total
        return tail, ops.select(alternates, total + x, total)

    return cond(
        (a >= _UNIFORM_FROM) & (abs(x - a) < _NEAR * a),
        lambda: from_ratio(_uniform_expansion(a, x, ops.select(is_upper, like(a, 1), -1))),
        lambda: cond(is_upper, lambda: from_ratio(a * upper_fraction(a, x)), lower),
    )


def _with_edges(a: Array, x: Array, inside: Array, at_start: float, at_end: float) -> Array:
    """A result with the values that it takes where all or none of the mass lies below `x`."""
    is_start, is_end = (x == 0) | (a == math.inf), (a == 0) | (x == math.inf)
    is_undefined = ~((a >= 0) & (x >= 0)) | (is_start & is_end & (a == x))
    return first_of((is_undefined, math.nan), (is_start, at_start), (is_end, at_end), otherwise=inside)


@per_element
def _log_direct_tail(a: Array, x: Array) -> Array:
    return _log_tail(a, x, ops.log(x))[0]


def _density(a: Array, x: Array) -> Array:
    is_flat = (a == 1) & (x == 0)
    near = (a - 1) * ops.log(ops.select(is_flat, 1, x)) - x - ops.lgamma(a)
    density = ops.exp(ops.select(a < STIRLING_FROM, near, log_poisson(a - 1, x)))
    return first_of((~((a >= 0) & (x >= 0)), math.nan), ((x == math.inf) | (a == math.inf), 0), otherwise=density)


@with_slopes(None, None)
def _shape_slope(a: Array, x: Array) -> Array:
    """The derivative of the lower tail with respect to `a`."""
    change = slope(lambda a, x: ops.exp(_log_direct_tail(a, x)), 0, a, x)
    change = ops.select((change == change) | (a < STIRLING_FROM), change, 0)  # The tail's logarithm was -inf.
    return _with_edges(a, x, ops.select(_is_upper(a, x), -change, change), 0, 0)


def _tail(upper: bool) -> Callable[[Array, Array], Array]:
    sign = -1 if upper else 1

    @with_slopes(lambda a, x: sign * _shape_slope(a, x), lambda a, x: sign * _density(a, x))
    def tail(a: Array, x: Array) -> Array:
        direct = _log_direct_tail(a, x)
        inside = ops.select(_is_upper(a, x) == upper, ops.exp(direct), -ops.expm1(direct))
        return _with_edges(a, x, inside, float(upper), float(not upper))

    return tail


lower_tail, upper_tail = _tail(upper=False), _tail(upper=True)


@with_slopes(None, None, None)
@per_element
def log_sample_slope(a: Array, x: Array, log_x: Array) -> Array:
    """d log(x) / da where the lower tail is held fixed. It holds also where `x` has underflowed."""
    (_, over_weight), (change, _) = jvp(lambda a: _log_tail(a, x, log_x), (a,), (like(a, 1),))
    return ops.select(_is_upper(a, x), change, -change) * ops.exp(over_weight) / a


def _sample_slope(a: Array, x: Array) -> Array:
    return _with_edges(a, x, x * log_sample_slope(a, x, ops.log(x)), 0, math.nan)


def _applied(name: str, function: Callable[[Array, Array], Array], a: ArrayLike, x: ArrayLike) -> Array:
    return in_working_precision(name, function, operands(name, a, x), wide=False)


@fused()
def igamma(a: ArrayLike, x: ArrayLike) -> Array:
    """The regularised lower incomplete gamma function: the probability that a gamma variate of shape `a` is below x."""
    return _applied("igamma", lower_tail, a, x)


@fused()
def igammac(a: ArrayLike, x: ArrayLike) -> Array:
    """1 - igamma(a, x), accurate also where it is tiny."""
    return _applied("igammac", upper_tail, a, x)


@fused()
def igamma_grad_a(a: ArrayLike, x: ArrayLike) -> Array:
    """The derivative of `igamma` with respect to `a`."""
    return _applied("igamma_grad_a", _shape_slope, a, x)


@fused()
def random_gamma_grad(a: ArrayLike, x: ArrayLike) -> Array:
    """The derivative of a gamma sample `x` with respect to its shape `a`, at a fixed quantile."""
    return _applied("random_gamma_grad", _sample_slope, a, x)
