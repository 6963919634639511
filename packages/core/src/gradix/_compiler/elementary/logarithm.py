"""The logarithm and the functions made from it. All write their argument as 2**k (1 + f), with 1 + f within √2 of 1."""

from __future__ import annotations

import math
from fractions import Fraction

from gradix._compiler.elementary.coefficients import ATANH, LN2, LOG, LONG_ATANH
from gradix._compiler.elementary.floats import (
    flip_sign,
    half_precision,
    ordered_sum,
    polynomial,
    split,
    sqrt,
    truncate,
)
from gradix._compiler.elementary.scalar import Operand, Scalar, select


def _decompose_normal(x: Scalar, scaled_by: Operand = 0) -> tuple[Scalar, Scalar]:
    """k and f of x / 2**scaled_by, for a positive normal `x`. They are finite for any other."""
    fraction_bits, root_half = x.format.nmant, x.like(math.sqrt(0.5)).bits
    # The offset carries into the exponent just when the significand reaches √2.
    shifted = x.bits + (x.like(1).bits - root_half)
    significand = ((shifted & (1 << fraction_bits) - 1) + root_half).bitcast(x.dtype)
    # An integer put in the low bits of a large float becomes a float without a conversion.
    large = x.like(1 << fraction_bits)
    biased = ((shifted >> fraction_bits) | large.bits).bitcast(x.dtype)
    # Negating makes a zero k the -0.0 that leaves any sum as it is, which log1p(-0.0) needs.
    return -(large + (x.format.maxexp - 1) + scaled_by - biased), significand - 1


def decompose(x: Scalar) -> tuple[Scalar, Scalar]:
    """k and f of a positive finite number."""
    subnormal, shift = x < float(x.format.tiny), x.format.nmant
    return _decompose_normal(select(subnormal, x * (1 << shift), x), select(subnormal, x.like(shift), 0))


def log1p_near_zero(f: Scalar) -> Scalar:
    if f.width in LOG:
        return f + f * f * polynomial(f, LOG)
    # A division halves the degree twice over: log1p f = 2 atanh s, and 2 s = f - s f.
    s = f / (2 + f)
    z = s * s
    return f - s * (f - (z + z) * polynomial(z, ATANH))


def _with_edges(x: Scalar, result: Scalar) -> Scalar:
    edge = select(x < 0, math.nan, select(x.eq(0), -math.inf, x))
    return select((x > 0) & (x < math.inf), result, edge)


def log_of_normal(x: Scalar) -> Scalar:
    k, f = _decompose_normal(x)
    return k * LN2 + log1p_near_zero(f)


def log(x: Scalar) -> Scalar:
    k, f = decompose(x)
    return _with_edges(x, k * LN2 + log1p_near_zero(f))


def log_less_one(x: Scalar) -> Scalar:
    """log(x) - 1 for a positive finite `x`, without rounding log(x) first."""
    k, f = decompose(x)
    high, low = split(LN2, half_precision(x))
    return (k * high - 1) + (k * low + log1p_near_zero(f))


def log2(x: Scalar) -> Scalar:
    k, f = decompose(x)
    return _with_edges(x, k + log1p_near_zero(f) * (1 / LN2))


def log1p(x: Scalar) -> Scalar:
    # The rounded sum only chooses k. Then f = x / 2**k - (1 - 1 / 2**k) keeps every bit of x.
    total = 1 + x
    k, _ = _decompose_normal(total)
    k_in_place = (total.bits - x.like(math.sqrt(0.5)).bits) & -(1 << x.format.nmant)
    scaled, four_scaled = ((y.bits - k_in_place).bitcast(x.dtype) for y in (x, x.like(4)))  # 4 / 2**k is normal.
    f = scaled - (1 - 0.25 * four_scaled)
    return _with_edges(total, k * LN2 + log1p_near_zero(f))


def long_log(x: Scalar) -> tuple[Scalar, Scalar]:
    """The logarithm of a positive float64 to about 64 bits, as a sum whose first term has half precision."""
    k, f = decompose(x)
    # s = f / (2 + f), as a head whose cube is exact and a tail.
    inverse = 1 / (2 + f)
    s_head, f_head = truncate(f * inverse, 17), truncate(f)
    s_tail = (f - 2 * s_head - s_head * f_head - s_head * (f - f_head)) * inverse
    s = s_head + s_tail
    z = s * s
    # 3 atanh s = 3 s + s³ + ..., whose leading coefficients need no rounding.
    series, error = ordered_sum(3 * s_head, s_head * s_head * s_head)
    rest = error + s_tail * (3 + (z + s_head * (s + s_head))) + s * z * z * polynomial(z, LONG_ATANH, careful=1)
    series_head = truncate(series + rest)
    series_tail = series - series_head + rest
    # log x = k ln 2 + 2 atanh s
    ratio_high, ratio_low = split(Fraction(2, 3), half_precision(x))
    ln2_high, ln2_low = split(LN2, half_precision(x))
    whole, fraction = k * ln2_high, series_head * ratio_high
    small = k * ln2_low + (series_head * ratio_low + series_tail * Fraction(2, 3))
    head = truncate(whole + fraction + small)
    return head, whole - head + fraction + small


def _log_of_double_if(huge: Scalar, x: Scalar, otherwise: Scalar) -> Scalar:
    """log(2 x) where `x` is so huge that its square might overflow, and elsewhere log1p(otherwise)."""
    return log1p(select(huge, x, otherwise)) + select(huge, x.like(LN2), 0)


def asinh(x: Scalar) -> Scalar:
    a = abs(x)
    return flip_sign(_log_of_double_if(a > 2**60, a, a + a * a / (1 + sqrt(1 + a * a))), x)


def acosh(x: Scalar) -> Scalar:
    t = x - 1
    return select(x < 1, math.nan, _log_of_double_if(x > 2**60, x, t + sqrt(t * t + (t + t))))


def atanh(x: Scalar) -> Scalar:
    a = abs(x)
    twice = a + a
    # 2 a / (1 - a), with the rounding errors of a small `a` confined to a small term.
    ratio = select(a < 0.5, twice, 0) + twice * select(a < 0.5, a, 1) / (1 - a)
    return flip_sign(0.5 * log1p(ratio), x)
