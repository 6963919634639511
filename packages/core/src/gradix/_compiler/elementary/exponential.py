"""The exponential and the functions made from it. All write their argument as k ln 2 + r, with |r| <= ln 2 / 2."""

from __future__ import annotations

from gradix._compiler.elementary.coefficients import EXP, LN2
from gradix._compiler.elementary.floats import (
    at_least,
    at_most,
    clamp,
    flip_sign,
    half_precision,
    nearest_integer,
    ordered_sum,
    polynomial,
    split,
)
from gradix._compiler.elementary.scalar import Scalar, select


def _bias(x: Scalar) -> int:
    return int(x.format.maxexp) - 1


def _saturation(x: Scalar) -> float:
    """2 to this power overflows and its inverse vanishes, yet half of it is a normal exponent."""
    return 1.5 * _bias(x)


def _power_of_two(biased_exponent: Scalar, like: Scalar) -> Scalar:
    return (biased_exponent << like.format.nmant).bitcast(like.dtype)


def _reduce(x: Scalar, offset: int) -> tuple[Scalar, Scalar]:
    """The bits of k + offset, and r."""
    k, exponent = nearest_integer(x * (1 / LN2), offset)
    high, low = split(LN2, half_precision(x))
    return exponent, x - k * high - k * low


def _expm1_near_zero(r: Scalar) -> Scalar:
    return r + r * r * polynomial(r, EXP)


def _factors(twice_biased: Scalar, like: Scalar) -> tuple[Scalar, Scalar]:
    """2**k as two normal factors, so that the second multiplication overflows or underflows as it should."""
    half = twice_biased >> 1
    return _power_of_two(half, like), _power_of_two(twice_biased - half, like)


def _scaled_exp(twice_biased: Scalar, r: Scalar) -> Scalar:
    first, second = _factors(twice_biased, r)
    return (first + first * _expm1_near_zero(r)) * second


def _scaled_expm1(x: Scalar, shift: int) -> Scalar:
    """expm1(x) / 2**shift, where 2**(k - shift) is normal."""
    exponent, r = _reduce(x, _bias(x) - shift)
    scale = _power_of_two(exponent, x)
    return scale * _expm1_near_zero(r) + (scale - 0.5**shift)


def _unless_tiny(x: Scalar, result: Scalar) -> Scalar:
    """For functions that start as x: keeps -0.0 and every bit of a subnormal."""
    return select(abs(x) < float(x.format.eps) / 4, x, result)


def exp(x: Scalar, shift: int = 0) -> Scalar:
    """exp(x) / 2**shift"""
    return _scaled_exp(*_reduce(clamp(x, _saturation(x) * float(LN2)), 2 * _bias(x) - shift))


def exp_of_negative(x: Scalar, correction: Scalar | None = None) -> Scalar:
    """exp(x + correction), for x <= 0 and a correction far below 1."""
    exponent, r = _reduce(at_least(x, -_saturation(x) * LN2), 2 * _bias(x))
    return _scaled_exp(exponent, r if correction is None else r + correction)


def exp2(x: Scalar) -> Scalar:
    x = clamp(x, _saturation(x))
    k, exponent = nearest_integer(x, 2 * _bias(x))
    return _scaled_exp(exponent, (x - k) * LN2)


def exp_mixed(binary: tuple[Scalar, Scalar], natural: Scalar) -> Scalar:
    """2**sum(binary) * exp(natural). Only the first term may be large, and no larger than an exponent."""
    k, exponent = nearest_integer(binary[0] + (binary[1] + natural * (1 / LN2)), 2 * _bias(natural))
    return _scaled_exp(exponent, (binary[0] - k + binary[1]) * LN2 + natural)


def long_exp(high: Scalar, low: Scalar) -> Scalar:
    """exp(high + low), so closely that a result which the format holds comes out exactly."""
    # `low` is only large when `high` saturates.
    high, low = clamp(high, _saturation(high) * float(LN2)), clamp(low, 2**-10)
    k, exponent = nearest_integer((high + low) * (1 / LN2), 2 * _bias(high))
    ln2_high, ln2_low = split(LN2, half_precision(high))
    r, r_error = ordered_sum(high - k * ln2_high, low - k * ln2_low)
    head, head_error = ordered_sum(1, r)
    first, second = _factors(exponent, r)
    return (head + (head_error + r_error + r * r * polynomial(r, EXP, careful=1))) * first * second


def expm1(x: Scalar) -> Scalar:
    bounded = at_most(at_least(x, -40), (x.format.maxexp + 0.25) * LN2)
    return _unless_tiny(x, 2 * _scaled_expm1(bounded, 1))


def bounded_expm1(x: Scalar) -> Scalar:
    """For |x| below 80."""
    return _scaled_expm1(x, 0)


def logistic(x: Scalar) -> Scalar:
    small = exp_of_negative(-abs(x))
    return select(x < 0, small, 1) / (1 + small)


def tanh(x: Scalar) -> Scalar:
    bounded = at_most(abs(x), 20)
    grown = bounded_expm1(bounded + bounded)
    return flip_sign(grown / (grown + 2), x)


def sinh(x: Scalar) -> Scalar:
    # sinh x = (t + t / (t + 1)) / 2 with t = expm1 x, of which a quarter is finite wherever sinh x is.
    quarter = _scaled_expm1(at_most(abs(x), (x.format.maxexp + 1.25) * LN2), 2)
    return _unless_tiny(x, flip_sign(2 * quarter + quarter / (quarter + 0.25) * 0.5, x))


def cosh(x: Scalar) -> Scalar:
    half = exp(abs(x), shift=1)
    return half + 0.25 / half
