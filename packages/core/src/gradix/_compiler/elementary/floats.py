"""Exact operations on floats, and the tools from which the approximate ones are built."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from fractions import Fraction

from gradix._compiler.elementary.coefficients import Polynomial
from gradix._compiler.elementary.scalar import Operand, Scalar, select


def sqrt(x: Scalar) -> Scalar:
    return x.apply("sqrt")


def rsqrt(x: Scalar) -> Scalar:
    return 1 / sqrt(x)


def is_nan(x: Scalar) -> Scalar:
    return x.ne(x)


def is_finite(x: Scalar) -> Scalar:
    return abs(x) < math.inf


def is_integer(x: Scalar) -> Scalar:
    return x.apply("floor").eq(x)


def sign_bit(x: Scalar) -> Scalar:
    """The top bit of a float or of an unsigned integer, in place."""
    return x.bits & (1 << x.width - 1)


def is_negative(x: Scalar) -> Scalar:
    """Holds for -0.0 too."""
    return sign_bit(x).ne(0)


def flip_sign(x: Scalar, by: Scalar) -> Scalar:
    """Negates `x` if the top bit of `by` is set."""
    return (x.bits ^ sign_bit(by)).bitcast(x.dtype)


def at_most(x: Scalar, limit: Operand) -> Scalar:
    """Keeps a NaN in `x`. Unlike `min`, which minds both operands, this is one instruction on x86."""
    return select(x > limit, limit, x)


def at_least(x: Scalar, limit: Operand) -> Scalar:
    return select(x < limit, limit, x)


def clamp(x: Scalar, limit: float) -> Scalar:
    return at_most(at_least(x, -limit), limit)


def sign(x: Scalar) -> Scalar:
    """Of a float or an integer; zeros and NaN stay as they are."""
    return select(x > 0, 1, select(x < 0, -1, x))


def round_away(x: Scalar) -> Scalar:
    # Adding a full half would carry the float just below 0.5 up to 1.
    return flip_sign((abs(x) + (0.5 - float(x.format.eps) / 4)).apply("floor"), x)


def next_bits(bits: Scalar, x: Scalar, y: Scalar) -> Scalar:
    """The encoding that follows `bits`, which encode `x`, in the direction of a different `y`."""
    from_zero = select(y < 0, (1 << bits.width - 1) + 1, bits.like(1))
    return select(x.eq(0), from_zero, select((x < y) ^ (x < 0), bits + 1, bits - 1))


def step_towards(x: Scalar, y: Scalar, neighbour: Scalar) -> Scalar:
    return select((x < y) | (x > y), neighbour, select(x.eq(y), y, math.nan))


def nextafter(x: Scalar, y: Scalar) -> Scalar:
    return step_towards(x, y, next_bits(x.bits, x, y).bitcast(x.dtype))


def nearest_integer(x: Scalar, offset: int = 0) -> tuple[Scalar, Scalar]:
    """A small `x` rounded to k, and an unsigned integer whose low bits hold k + offset.

    Adding a large number pushes the fraction out of the significand. That needs neither a rounding
    instruction nor a conversion, which older vector units lack.
    """
    large = (3 << x.format.nmant - 1) + offset
    shifted = x + large
    return shifted - large, shifted.bits


def half_precision(x: Scalar) -> int:
    """So many significant bits that the product of two such numbers is exact."""
    return int(x.format.nmant + 1) // 2


def truncate(x: Scalar, precision: int | None = None) -> Scalar:
    """The leading bits of `x`, by default half of them."""
    dropped = x.format.nmant + 1 - (precision or half_precision(x))
    return (x.bits & -(1 << dropped)).bitcast(x.dtype)


@functools.cache
def split(constant: Fraction, precision: int, count: int = 2) -> tuple[float, ...]:
    """Floats that sum to a constant; all but the last have only `precision` bits."""
    if count == 1:
        return (float(constant),)
    scale = Fraction(2) ** (precision - math.frexp(constant)[1])
    head = round(constant * scale) / scale
    return float(head), *split(constant - head, precision, count - 1)


def ordered_sum(large: Operand, small: Scalar) -> tuple[Scalar, Scalar]:
    """A rounded sum and its rounding error (Dekker, 1971)."""
    total = large + small
    return total, (large - total) + small


def power_series(x: Scalar, coefficients: Sequence[Operand], careful: int = 0) -> Scalar:
    """Estrin's scheme, whose latency is logarithmic in the degree.

    The first `careful` terms are added last, as in Horner's rule, which rounds less.
    """
    if careful:
        return coefficients[0] + x * power_series(x, coefficients[1:], careful - 1)
    if len(coefficients) == 1:
        return x.like(coefficients[0])
    pairs = [low + x * high for low, high in zip(coefficients[::2], coefficients[1::2])]
    return power_series(x * x, [*pairs, *coefficients[2 * len(pairs) :]])


def polynomial(x: Scalar, by_width: dict[int, Polynomial], careful: int = 0) -> Scalar:
    fit = by_width[x.width]
    return power_series(x - fit.centre, fit.coefficients, careful)
