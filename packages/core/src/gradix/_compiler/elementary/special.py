"""The error and gamma functions. tools/fit_polynomials.py states the form of each approximation."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence

from gradix._compiler.elementary import coefficients as fits
from gradix._compiler.elementary.coefficients import Polynomial
from gradix._compiler.elementary.exponential import bounded_expm1, exp_of_negative
from gradix._compiler.elementary.floats import at_most, flip_sign, polynomial, power_series, split, sqrt, truncate
from gradix._compiler.elementary.logarithm import log, log_less_one, log_of_normal
from gradix._compiler.elementary.scalar import Scalar, rarely, select
from gradix._compiler.elementary.trigonometric import half_turns


def erf(x: Scalar) -> Scalar:
    a = at_most(abs(x), fits.ERF[x.width].high)
    return flip_sign(abs(bounded_expm1(-a - a * polynomial(a, fits.ERF, careful=2))), x)


def erfc(x: Scalar) -> Scalar:
    reach = fits.ERFC[x.width].high
    a = at_most(abs(x), 3 * reach / (1 - reach))  # By then the result has underflowed.
    head, t = truncate(a), a / (a + 3)
    gaussian = exp_of_negative(-(head * head), (head - a) * (head + a))
    denominator = 1 + 2 * a
    lost = 2 * a - (denominator - 1)  # Its rounding error is made up for below, where 1 + t P(t) is about 1.2.
    rough = gaussian / denominator
    tail = rough + rough * (t * polynomial(t, fits.ERFC, careful=2) - 1.2 * lost / denominator)
    return select(x < 0, 2 - tail, tail)


def erf_inv(x: Scalar) -> Scalar:
    gap = (1 - x) * (1 + x)
    w = -log_of_normal(gap)

    def far_out() -> list[Scalar]:
        edge = select(gap.eq(0), x.like(math.inf), math.nan)
        return [select(gap > 0, polynomial(sqrt(w), fits.ERF_INV_TAIL, careful=2), edge)]

    # One uniform sample in 300 lies in the tails.
    central = polynomial(w, fits.ERF_INV, careful=2)
    return x * rarely(gap < math.exp(-fits.ERF_INV[x.width].high), far_out, [central])[0]


def _piecewise(x: Scalar, pieces: Sequence[Polynomial]) -> Scalar:
    """Evaluates one polynomial, whose coefficients are those of the piece that holds `x`."""

    def choose(options: Sequence[float]) -> Scalar:
        later = zip(pieces[1:], options[1:], strict=True)
        return functools.reduce(lambda kept, new: select(x < new[0].low, kept, new[1]), later, x.like(options[0]))

    columns = itertools.zip_longest(*[piece.coefficients for piece in pieces], fillvalue=0.0)
    return power_series(x - choose([piece.centre for piece in pieces]), [*map(choose, columns)], careful=3)


def _gamma_ranges(x: Scalar) -> tuple[Scalar, Scalar, Scalar]:
    """Whether `x` is small and whether it is large, and the argument that the polynomials get.

    Small ones move up by the recurrence, and other negative ones are reflected.
    """
    a = abs(x)
    return a < 0.5, a >= 8, select(a < 0.5, x + 1, a)


def lgamma(x: Scalar) -> Scalar:
    a = abs(x)
    small, large, y = _gamma_ranges(x)
    inverse = 1 / a
    zeros = select(small, x, a - 1) * select(small, x - 1, a - 2)
    near = zeros * _piecewise(y, fits.LGAMMA[x.width]) + select(small, -log(a), 0)
    series = (math.log(2 * math.pi) - 1) / 2 + inverse * polynomial(inverse * inverse, fits.LGAMMA_TAIL)
    result = select(large, (a - 0.5) * log_less_one(a) + series, near)

    def reflected() -> list[Scalar]:
        sine = abs(half_turns(a).sin(a))
        return [select(sine > 0, log(math.pi / (a * sine)) - result, math.inf)]

    return rarely(x <= -0.5, reflected, [result])[0]


def digamma(x: Scalar) -> Scalar:
    a = abs(x)
    small, large, y = _gamma_ranges(x)
    root_high, root_low = split(fits.DIGAMMA_ROOT, x.format.nmant + 1)
    inverse = 1 / x
    from_root = select(small, x - (root_high - 1), a - root_high) - root_low
    near = from_root * _piecewise(y, fits.DIGAMMA[x.width]) - select(small, inverse, 0)
    z = inverse * inverse
    result = select(large, log(a) - (0.5 * abs(inverse) + z * polynomial(z, fits.DIGAMMA_TAIL)), near)

    def reflected() -> list[Scalar]:
        angle = half_turns(a)
        sine = angle.sin(a)
        return [select(sine.eq(0), math.nan, result - inverse + math.pi * angle.cos() / sine)]

    return rarely(x <= -0.5, reflected, [result])[0]
