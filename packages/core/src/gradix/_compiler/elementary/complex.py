"""Complex arithmetic and functions on pairs of reals. Branch cuts follow the sign of zero, as in C and NumPy."""

from __future__ import annotations

import math

from gradix._base.records import dataclass
from gradix._compiler.elementary import exponential, floats, logarithm, trigonometric
from gradix._compiler.elementary.coefficients import LN2
from gradix._compiler.elementary.floats import at_least, at_most, flip_sign, is_finite, is_nan
from gradix._compiler.elementary.integers import repeated_product
from gradix._compiler.elementary.scalar import Operand, Scalar, select
from gradix._compiler.elementary.trigonometric import atan2


@dataclass(frozen=True, slots=True)
class Complex:
    real: Scalar
    imag: Scalar

    def like(self, real: float, imag: float = 0.0) -> Complex:
        return Complex(self.real.like(real), self.real.like(imag))

    def __neg__(self) -> Complex:
        return Complex(-self.real, -self.imag)

    def __add__(self, other: Complex) -> Complex:
        return Complex(self.real + other.real, self.imag + other.imag)

    def __sub__(self, other: Complex) -> Complex:
        return Complex(self.real - other.real, self.imag - other.imag)

    def __mul__(self, other: Complex) -> Complex:
        a, b, c, d = self.real, self.imag, other.real, other.imag
        return Complex(a * c - b * d, a * d + b * c)

    def __truediv__(self, other: Complex) -> Complex:
        """Smith's method (1962), which never squares the denominator."""
        by_zero = other.real.eq(0) & other.imag.eq(0)
        extent = _extent(other)
        scale = select(_extent(self).apply("max", extent) > float(extent.format.max) / 2, extent.like(0.5), 1)
        scale = select(extent < float(extent.format.tiny), 1 / extent.format.eps, scale)
        top, bottom = self.scaled(scale), other.scaled(scale)
        # Turning both by a right angle leaves the quotient, and makes the real part the larger.
        steep = abs(other.real) < abs(other.imag)
        top, bottom = where(steep, top.over_i(), top), where(steep, bottom.over_i(), bottom)
        slope = select(by_zero, 0, bottom.imag / bottom.real)
        denominator = select(by_zero, 0, bottom.real + bottom.imag * slope)
        return Complex((top.real + top.imag * slope) / denominator, (top.imag - top.real * slope) / denominator)

    def scaled(self, factor: Operand) -> Complex:
        return Complex(self.real * factor, self.imag * factor)

    def shifted(self, offset: float) -> Complex:
        """Unlike adding a complex number, this keeps an imaginary part of -0.0."""
        return Complex(self.real + offset, self.imag)

    def conj(self) -> Complex:
        return Complex(self.real, -self.imag)

    def times_i(self) -> Complex:
        return Complex(-self.imag, self.real)

    def over_i(self) -> Complex:
        return Complex(self.imag, -self.real)


def where(condition: Scalar, if_true: Complex, if_false: Complex) -> Complex:
    return Complex(select(condition, if_true.real, if_false.real), select(condition, if_true.imag, if_false.imag))


def equal(z: Complex, w: Complex) -> Scalar:
    return z.real.eq(w.real) & z.imag.eq(w.imag)


def _has_nan(z: Complex) -> Scalar:
    return is_nan(z.real) | is_nan(z.imag)


def less(z: Complex, w: Complex) -> Scalar:
    """Lexicographic, and false if any part is NaN."""
    return select(z.real.eq(w.real), z.imag < w.imag, (z.real < w.real) & ~(_has_nan(z) | _has_nan(w)))


def less_or_equal(z: Complex, w: Complex) -> Scalar:
    return less(z, w) | equal(z, w)


def minimum(z: Complex, w: Complex) -> Complex:
    return where(_has_nan(z) | less_or_equal(z, w), z, w)


def maximum(z: Complex, w: Complex) -> Complex:
    return where(_has_nan(z) | less_or_equal(w, z), z, w)


def _extent(z: Complex) -> Scalar:
    return abs(z.real).apply("max", abs(z.imag))


def _is_infinite(z: Complex) -> Scalar:
    return abs(z.real).eq(math.inf) | abs(z.imag).eq(math.inf)


def _balanced(z: Complex) -> tuple[Complex, Scalar, Scalar]:
    """`z` times a power of four, whose square neither overflows nor underflows; its modulus; the factor."""
    extent, exponent = _extent(z), z.real.format.maxexp // 4
    factor = select(extent < 2.0**-exponent, extent.like(8.0**exponent), 1)
    factor = select(extent > 2.0**exponent, 8.0**-exponent, factor)
    w = z.scaled(factor)
    return w, select(_is_infinite(z), math.inf, floats.sqrt(w.real * w.real + w.imag * w.imag)), factor


def modulus(z: Complex) -> Scalar:
    _, length, factor = _balanced(z)
    return length / factor


def sign(z: Complex) -> Complex:
    w, length, _ = _balanced(z)
    length = select(abs(z.real).eq(math.inf) & abs(z.imag).eq(math.inf), math.nan, length)  # It has no direction.
    return where(length.eq(0), z, Complex(_direction(w.real, length), _direction(w.imag, length)))


def _direction(part: Scalar, length: Scalar) -> Scalar:
    share = select(length.eq(math.inf), 0, part / length)  # Beside an infinite part, even NaN counts for nothing.
    return select(abs(part).eq(length), floats.sign(part), share)


def sqrt(z: Complex) -> Complex:
    w, length, factor = _balanced(z)
    larger = select(_is_infinite(z), math.inf, floats.sqrt(0.5 * (abs(w.real) + length)) / floats.sqrt(factor))
    rise = abs(z.imag)
    smaller = select((rise.eq(0) & ~is_nan(z.real)) | rise.eq(math.inf), rise, rise / (larger + larger))
    left = z.real < 0
    return Complex(select(left, smaller, larger), flip_sign(abs(select(left, larger, smaller)), z.imag))


def rsqrt(z: Complex) -> Complex:
    zero = z.real.like(0)
    return where(_is_infinite(z), Complex(zero, flip_sign(-zero, z.imag)), z.like(1) / sqrt(z))


def _rotated(x: Scalar, cosine_factor: Scalar, sine_factor: Scalar, angle: Scalar) -> Complex:
    """(cosine_factor cos, sine_factor sin), where the factors grow like exp(x) and are given at `_tempered(x)`."""
    rest = exponential.exp(abs(x) - abs(_tempered(x)))
    imag = select(angle.eq(0), flip_sign(angle, sine_factor), sine_factor * trigonometric.sin(angle) * rest)
    real = cosine_factor * trigonometric.cos(angle) * rest
    # Whatever the angle, a zero factor gives zero and an infinite one gives an infinite result.
    real = select(x.eq(0) & cosine_factor.eq(0) & ~is_finite(angle), cosine_factor, real)
    real = select(x.eq(math.inf) & ~is_finite(angle), x, real)
    return Complex(real, select(x.eq(0) & sine_factor.eq(0) & ~is_finite(angle), sine_factor, imag))


def _tempered(x: Scalar) -> Scalar:
    """An exponent that does not overflow, for the product with a sine may be finite where exp(x) is not."""
    return at_most(x, int(x.format.maxexp * LN2) - 1)


def exp(z: Complex) -> Complex:
    x = at_least(z.real, -float(z.real.format.max))
    size = exponential.exp(_tempered(x))
    return _rotated(x, size, size, select(z.real.eq(-math.inf) & ~is_finite(z.imag), 0, z.imag))


def exp2(z: Complex) -> Complex:
    size = exponential.exp2(z.real)
    return _rotated(size.like(0), size, size, z.imag * LN2)


def expm1(z: Complex) -> Complex:
    sine, cosine = trigonometric.sin(z.imag), trigonometric.cos(z.imag)
    cosine_less_one = select(cosine > 0, -(sine * sine) / (1 + cosine), cosine - 1)
    plain = exp(z)
    near = exponential.expm1(z.real) * cosine + cosine_less_one
    return Complex(select(abs(z.real) < 1, near, plain.real - 1), plain.imag)


def logistic(z: Complex) -> Complex:
    left = z.real < 0
    small = exp(where(left, z, -z))
    return where(left, small, z.like(1)) / small.shifted(1)


def _log(z: Complex, squared_less_one: Scalar) -> Complex:
    """`squared_less_one` is |z|² - 1, which serves better than |z| near the unit circle."""
    _, length, factor = _balanced(z)
    far = logarithm.log(length) - logarithm.decompose(factor)[0] * LN2
    near = 0.5 * logarithm.log1p(squared_less_one)
    return Complex(select(abs(squared_less_one) < 0.75, near, far), atan2(z.imag, z.real))


def log(z: Complex) -> Complex:
    larger, smaller = _extent(z), abs(z.real).apply("min", abs(z.imag))
    return _log(z, (larger - 1) * (larger + 1) + smaller * smaller)


def log2(z: Complex) -> Complex:
    return log(z).scaled(1 / LN2)


def log1p(z: Complex) -> Complex:
    return _log(z.shifted(1), z.real * (2 + z.real) + z.imag * z.imag)


def power(z: Complex, w: Complex) -> Complex:
    if w.imag.known == 0 and w.real.known in range(-16, 17):
        product = repeated_product(z, abs(int(w.real.known)), z.like(1))
        return z.like(1) / product if w.real.known < 0 else product
    zero = z.like(0)
    of_zero = where(w.real > 0, zero, z.like(math.nan, math.nan))
    return where(equal(w, zero), z.like(1), where(equal(z, zero), of_zero, exp(w * log(z))))


def _hyperbolic(x: Scalar) -> tuple[Scalar, Scalar]:
    tempered = _tempered(abs(x))
    return flip_sign(exponential.sinh(tempered), x), exponential.cosh(tempered)


def sinh(z: Complex) -> Complex:
    odd, even = _hyperbolic(z.real)
    return _rotated(abs(z.real), odd, even, z.imag)


def cosh(z: Complex) -> Complex:
    odd, even = _hyperbolic(z.real)
    return _rotated(abs(z.real), even, odd, z.imag)


def _keeping_zeros(z: Complex, w: Complex) -> Complex:
    """`w` with the parts that are zero in `z`, for a function that maps each axis to itself, even at NaN."""
    return Complex(select(z.real.eq(0), z.real, w.real), select(z.imag.eq(0), z.imag, w.imag))


def tanh(z: Complex) -> Complex:
    odd, even = _hyperbolic(z.real)
    sine, cosine = trigonometric.sin(z.imag), trigonometric.cos(z.imag)
    denominator = odd * odd + cosine * cosine
    near = _keeping_zeros(z, Complex(odd * even / denominator, sine * cosine / denominator))
    turn = select(is_finite(z.imag), 4 * sine * cosine, flip_sign(sine.like(0), z.imag))
    far = Complex(floats.sign(z.real), turn * exponential.exp(-2 * abs(z.real)))
    return where(((abs(z.real) > 20) & is_finite(z.imag)) | abs(z.real).eq(math.inf), far, near)


def sin(z: Complex) -> Complex:
    return sinh(z.times_i()).over_i()


def cos(z: Complex) -> Complex:
    return cosh(z.times_i())


def tan(z: Complex) -> Complex:
    return tanh(z.times_i()).over_i()


# The inverse functions follow Kahan, "Branch cuts for complex elementary functions" (1987).


def _asinh_of_cross(s: Complex, t: Complex) -> Scalar:
    """asinh(imag(conj(s) t)), where the product may overflow."""
    plain, quarter = (s.conj() * t).imag, (s.conj().scaled(0.25) * t).imag
    huge = abs(quarter) > 2**60
    return logarithm.asinh(select(huge, quarter, plain)) + flip_sign(select(huge, plain.like(2 * LN2), 0), plain)


def asin(z: Complex) -> Complex:
    s, t = sqrt((-z).shifted(1)), sqrt(z.shifted(1))
    halved = select(_extent(z) > 2**60, z.real.like(0.5), 1)
    infinite = _is_infinite(z)
    angle = atan2(z.real * halved, select(infinite, abs(z.imag), (s.scaled(halved) * t).real))
    rise = select(infinite, flip_sign(angle.like(math.inf), z.imag), _asinh_of_cross(s, t))
    return Complex(select(z.real.eq(0), z.real, angle), rise)


def acos(z: Complex) -> Complex:
    s, t = sqrt((-z).shifted(1)), sqrt(z.shifted(1))
    infinite = _is_infinite(z)
    angle = atan2(select(infinite, abs(z.imag), s.real), select(infinite, z.real, t.real))
    rise = select(infinite, flip_sign(angle.like(-math.inf), z.imag), _asinh_of_cross(t, s))
    return Complex(select(z.real.eq(0), math.pi / 2, select(infinite, angle, 2 * angle)), rise)


def asinh(z: Complex) -> Complex:
    return asin(z.times_i()).over_i()


def acosh(z: Complex) -> Complex:
    angle = acos(z)
    return Complex(abs(angle.imag), flip_sign(angle.real, z.imag))


def atanh(z: Complex) -> Complex:
    x, y = abs(z.real), z.imag
    distance = modulus(Complex(1 - x, y))
    at_pole = 0.5 * (LN2 - logarithm.log(distance))
    real = select(distance < 2**-56, at_pole, 0.25 * logarithm.log1p(x / distance * 4 / distance))
    shrink = 1 / at_least(_extent(z), 1)
    run = ((1 - x) * shrink) * ((1 + x) * shrink) - (y * shrink) * (y * shrink)
    angle = select(x.eq(1) & y.ne(0), atan2(flip_sign(y.like(2), y), -abs(y)), atan2(y * shrink * 2 * shrink, run))
    infinite = _is_infinite(z)
    angle = select(infinite & ~is_nan(y), flip_sign(y.like(math.pi), y), angle)
    return Complex(flip_sign(select(infinite | x.eq(0), 0, real), z.real), 0.5 * angle)


def atan(z: Complex) -> Complex:
    return atanh(z.times_i()).over_i()
