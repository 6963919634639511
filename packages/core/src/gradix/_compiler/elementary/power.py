"""Powers and roots of floats."""

from __future__ import annotations

import math
from collections.abc import Callable
from fractions import Fraction

from gradix._base.dtypes import FLOAT32, FLOAT64
from gradix._compiler.elementary.exponential import exp, exp_mixed, long_exp
from gradix._compiler.elementary.floats import (
    at_least,
    clamp,
    flip_sign,
    half_precision,
    is_integer,
    is_negative,
    rsqrt,
    split,
    sqrt,
    truncate,
)
from gradix._compiler.elementary.integers import repeated_product
from gradix._compiler.elementary.logarithm import decompose, log1p_near_zero, log_of_normal, long_log
from gradix._compiler.elementary.scalar import Scalar, select

_BY_SQUARE_ROOTS: dict[float, Callable[[Scalar], Scalar]] = {
    -1.5: lambda a: rsqrt(a) / a,
    -0.5: rsqrt,
    0.25: lambda a: sqrt(sqrt(a)),
    0.5: sqrt,
    1.5: lambda a: a * sqrt(a),
}


def power(x: Scalar, y: Scalar) -> Scalar:
    """As C's `pow`. A constant exponent gets the cheapest formula that is accurate enough."""
    known = y.known
    if known in range(-2, 5):
        return _integer_power(x, int(known))
    if known in range(-64, 65) and x.dtype == FLOAT32:
        return _integer_power(x.convert(FLOAT64), int(known)).convert(FLOAT32)
    if known in _BY_SQUARE_ROOTS:
        magnitude = _BY_SQUARE_ROOTS[known](abs(x))
    elif known is not None and abs(known) < 1:
        magnitude = _root(abs(x), Fraction(known))
    else:
        magnitude = _any_power(abs(x), clamp(y, 2**70))  # Beyond that, every base but 1 saturates.
    return _with_edges(x, y, magnitude)


def cbrt(x: Scalar) -> Scalar:
    a = abs(x)
    estimate = _root(a, Fraction(1, 3))
    # A Newton step makes the roots of perfect cubes exact.
    root = estimate - (estimate - a / (estimate * estimate)) * Fraction(1, 3)
    return select(_is_ordinary(a), flip_sign(root, x), x)


def _is_ordinary(a: Scalar) -> Scalar:
    return (a > 0) & (a < math.inf)


def _integer_power(x: Scalar, exponent: int) -> Scalar:
    return repeated_product(1 / x if exponent < 0 else x, abs(exponent), x.like(1))


def _root(a: Scalar, exponent: Fraction) -> Scalar:
    """An exponent below 1 does not magnify the logarithm's error, so working precision is enough."""
    k, f = decompose(a)
    high, low = split(exponent, half_precision(a))
    return exp_mixed((k * high, k * low), log1p_near_zero(f) * exponent)


def _any_power(a: Scalar, y: Scalar) -> Scalar:
    if a.dtype == FLOAT32:
        return exp(y.convert(FLOAT64) * log_of_normal(a.convert(FLOAT64))).convert(FLOAT32)
    log_head, log_tail = long_log(a)
    y_head = truncate(y)
    return long_exp(y_head * log_head, (y - y_head) * log_head + y * log_tail)


def _with_edges(x: Scalar, y: Scalar, magnitude: Scalar) -> Scalar:
    """x**y, given |x|**y for finite nonzero `x`."""
    a = abs(x)
    extreme = at_least(select(a.eq(0), -math.inf, a) * y, 0)
    signed = select(is_integer(y), magnitude, select(x < 0, math.nan, magnitude))
    result = select(_is_ordinary(a), signed, extreme)
    odd = is_integer(y) & ~is_integer(0.5 * y)
    return select(y.eq(0) | x.eq(1), 1, select(is_negative(x) & odd, -result, result))
