"""Circular functions and their inverses."""

from __future__ import annotations

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

from gradix._base.dtypes import FLOAT64, INT64, UINT64
from gradix._compiler.elementary.coefficients import ASIN, ATAN, COS, PI, SIN, TAN, TURNS_PER_RADIAN, Polynomial
from gradix._compiler.elementary.floats import (
    flip_sign,
    half_precision,
    is_negative,
    nearest_integer,
    polynomial,
    split,
    sqrt,
)
from gradix._compiler.elementary.integers import multiply_high
from gradix._compiler.elementary.scalar import Operand, Scalar, iterate, rarely, select

# Up to these angles, four pieces of π/2 leave a remainder that is accurate even next to a multiple of π/2.
_MODERATE_ANGLE = {32: 6400, 64: 2**22}


class Angle(NamedTuple):
    """`quadrant` right angles, of which only the two low bits count, plus at most half of one."""

    quadrant: Scalar
    rest: Scalar

    @property
    def is_odd(self) -> Scalar:
        return (self.quadrant & 1).ne(0)

    def sines(self) -> tuple[Scalar, Scalar]:
        """The sine and cosine of `rest`."""
        z = self.rest * self.rest
        return _odd_series(self.rest, SIN), 1 + z * polynomial(z, COS, careful=1)

    def sin(self, sign: Scalar) -> Scalar:
        """The sine, negated if the top bit of `sign` is set."""
        sine, cosine = self.sines()
        return flip_sign(select(self.is_odd, cosine, sine), self.quadrant << sine.width - 2 ^ sign.bits)

    def cos(self) -> Scalar:
        sine, cosine = self.sines()
        return flip_sign(select(self.is_odd, sine, cosine), self.quadrant + 1 << sine.width - 2)

    def tan(self) -> Scalar:
        tangent = _odd_series(self.rest, TAN, careful=2)
        return select(self.is_odd, -1 / tangent, tangent)


def _odd_series(x: Scalar, tail: dict[int, Polynomial], careful: int = 0) -> Scalar:
    z = x * x
    return x + x * z * polynomial(z, tail, careful)


def _angle(x: Scalar) -> Angle:
    """|x| in radians. Value numbering stops at a branch, so sin x and cos x share this by hand."""
    a, builder = abs(x), x.builder
    key = Angle, a.value
    if key not in builder.known:
        k, quadrant = nearest_integer(a * (2 / PI))
        rest = a
        for piece in split(PI / 2, half_precision(a), 4):  # Cody and Waite: the products are exact.
            rest = rest - k * piece
        builder.remember(key, Angle(*rarely(a > _MODERATE_ANGLE[a.width], lambda: _huge_angle(a), (quadrant, rest))))
    return builder.known[key]


def half_turns(x: Scalar) -> Angle:
    """The angle π x."""
    fraction = x - x.apply("round_even")
    k, quadrant = nearest_integer(fraction + fraction)
    odd = (0.5 * x).apply("round_even").ne(0.5 * (x - fraction))
    return Angle(quadrant + select(odd, quadrant.like(2), 0), (fraction - 0.5 * k) * PI)


def _lookup(table: Sequence[int], index: Scalar) -> Scalar:
    entries, bit = [index.like(entry) for entry in table], 1
    while len(entries) > 1:
        pairs = [select((index & bit).eq(0), even, odd) for even, odd in zip(entries[::2], entries[1::2])]
        entries, bit = [*pairs, *entries[2 * len(pairs) :]], 2 * bit
    return entries[0]


def _fraction_of_turn(a: Scalar) -> tuple[Scalar, Scalar]:
    """The leading 128 bits of the fraction of a / 2π (Payne and Hanek, 1983).

    With a = m 2**e, the first e digits of 1 / 2π only add whole turns, so m is multiplied by those that follow.
    """
    fraction_bits, words = a.format.nmant, a.width // 32 + 1
    bits = a.bits.convert(UINT64)
    significand = bits & (1 << fraction_bits) - 1 | 1 << fraction_bits
    # A word of zeros in front serves negative e.
    position = (bits >> fraction_bits) + (64 - (a.format.maxexp - 1) - fraction_bits)
    table = (0, *TURNS_PER_RADIAN)[: (a.format.maxexp + 64 - fraction_bits) // 64 + words + 1]
    shift = position & 63

    def multiply_word(index: Scalar, following: Scalar, carry: Scalar, high: Scalar, _: Scalar) -> Sequence[Scalar]:
        word = _lookup(table, index)
        digits = word << shift | following >> 64 - shift
        product = significand * digits + carry
        return index - 1, word, multiply_high(significand, digits) + (product < carry).convert(UINT64), product, high

    *_, high, low = iterate(words + 1, multiply_word, [(position >> 6) + words, *[bits.like(0)] * 4])
    return high, low


def _huge_angle(a: Scalar) -> Angle:
    high, low = _fraction_of_turn(a)
    quadrant = (high + 2**61 >> 62).convert(a.bits.dtype)
    units, unit = high << 2 | low >> 62, PI / 2**65  # Read as signed, `units` counts from the nearest right angle.

    def as_float(x: Scalar) -> Scalar:
        return x.convert(INT64).convert(FLOAT64)

    if a.dtype == FLOAT64:
        head, (unit_high, unit_low) = units + 2**37 & -(2**38), split(unit, half_precision(a))
        tail = as_float(units - head) + as_float(low << 2 >> 1) * Fraction(1, 2**63)
        rest = as_float(head) * unit_high + (as_float(head) * unit_low + tail * unit)
    else:
        rest = (as_float(units) * unit).convert(a.dtype)
    return Angle(quadrant, rest + 0 * a)  # Infinity gives NaN.


def sin(x: Scalar) -> Scalar:
    return _angle(x).sin(x)


def cos(x: Scalar) -> Scalar:
    return _angle(x).cos()


def tan(x: Scalar) -> Scalar:
    return flip_sign(_angle(x).tan(), x)


def _reflected(condition: Scalar, about: Fraction, x: Scalar) -> Scalar:
    """`about - x` where the condition holds, without the rounding error of `about`."""
    high, low = split(about, x.format.nmant + 1)
    return select(condition, high - (x - low), x)


def _half_arcsine(x: Scalar) -> tuple[Scalar, Scalar]:
    """Whether |x| is above 1/2, and then acos(|x|) / 2, or else asin(|x|)."""
    a = abs(x)
    far = a > 0.5
    z = select(far, 0.5 - 0.5 * a, a * a)
    s = select(far, sqrt(z), a)
    return far, s + s * z * polynomial(z, ASIN)


def asin(x: Scalar) -> Scalar:
    far, angle = _half_arcsine(x)
    return flip_sign(_reflected(far, PI / 2, select(far, angle + angle, angle)), x)


def acos(x: Scalar) -> Scalar:
    far, angle = _half_arcsine(x)
    return _reflected(~far, PI / 2, select(far, _reflected(x < 0, PI, angle + angle), flip_sign(angle, x)))


def _shallow_angle(rise: Scalar, run: Operand) -> tuple[Scalar, Scalar]:
    """Whether a slope is steep, and its angle with the nearer axis."""
    steep = rise > run
    return steep, _odd_series(select(steep, run, rise) / select(steep, rise, run), ATAN, careful=2)


def atan(x: Scalar) -> Scalar:
    steep, angle = _shallow_angle(abs(x), 1)
    return flip_sign(_reflected(steep, PI / 2, angle), x)


def atan2(y: Scalar, x: Scalar) -> Scalar:
    rise, run = abs(y), abs(x)
    steep, angle = _shallow_angle(rise, run)
    # Where the slope is 0 / 0 or ∞ / ∞, C has the angle of 0 or of 1.
    angle = select(rise.eq(run), select(rise.eq(0), rise, math.pi / 4), angle)
    angle = select(steep, flip_sign(angle, x), _reflected(is_negative(x), PI, angle))
    return flip_sign(_reflected(steep, PI / 2, angle), y)
