"""Arithmetic and the elementary functions, element by element."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from gradix._base.dtypes import ALL, BOOL, COMPLEX, FLOAT, INEXACT, INTEGER, NUMBER, SIGNED, UNSIGNED
from gradix._base.source import located
from gradix._jit.jit import fused
from gradix._primitives import elementwise as ops
from gradix._primitives import shape as shapes
from gradix._tracing.array import Array, ConcreteArray
from gradix.lax._arguments import operand
from gradix.lax._elementwise import integer_pow, log_of_sum
from gradix.lax._hot import fused_when_hot
from gradix.numpy._families import binary, binary_in, unary, unary_in
from gradix.numpy._promotion import as_float, promote_one, promote_pair
from gradix.typing import ArrayLike


def _or_for_bools(numbers: ops.Row, bools: ops.Row) -> Callable[[Array, Array], Array]:
    return lambda x, y: bools(x, y) if x.aval.dtype is BOOL else numbers(x, y)


def _only_for(accepted: frozenset[Any], row: ops.Row) -> Callable[[Array], Array]:
    return lambda x: row(x) if x.aval.dtype in accepted else x


add = binary("add", _or_for_bools(ops.add, ops.bitwise_or), ALL, "x1 + x2; for bools, their `or`.")
subtract = binary("subtract", ops.sub, ALL, "x1 - x2.")
multiply = binary("multiply", _or_for_bools(ops.mul, ops.bitwise_and), ALL, "x1 * x2; for bools, their `and`.")
true_divide = divide = binary("true_divide", ops.div, INEXACT, "x1 / x2; integers become floats first.")
maximum = binary("maximum", ops.maximum, ALL, "The greater of x1 and x2, or NaN if either is.")
minimum = binary("minimum", ops.minimum, ALL, "The lesser of x1 and x2, or NaN if either is.")
arctan2 = atan2 = binary("arctan2", ops.atan2, INEXACT, "The angle of the point with ordinate x1 and abscissa x2.")
float_power = binary("float_power", ops.pow, INEXACT, "x1 ** x2; integers become floats first.")

negative = unary("negative", ops.neg, ALL, "The negative of each element.")
positive = unary("positive", lambda x: x, ALL, "Each element as it is.")
absolute = abs = unary("absolute", _only_for(SIGNED | INEXACT, ops.abs), ALL, "The magnitude of each element.")
fabs = unary("fabs", ops.abs, INEXACT, "The magnitude of each element, as a float.")
sign = unary("sign", ops.sign, ALL, "Each element over its magnitude; zeros and NaN stay as they are.")
square = unary("square", ops.square, NUMBER, "Each element times itself.")
reciprocal = unary("reciprocal", lambda x: ops.div(1, x), INEXACT, "One over each element.")
floor = unary("floor", _only_for(INEXACT, ops.floor), ALL, "Each element rounded down, in its own dtype.")
ceil = unary("ceil", _only_for(INEXACT, ops.ceil), ALL, "Each element rounded up, in its own dtype.")
conjugate = conj = unary("conjugate", _only_for(COMPLEX, ops.conj), ALL, "The complex conjugate of each element.")
real = unary("real", _only_for(COMPLEX, ops.real), ALL, "The real part of each element.")
sqrt = unary("sqrt", ops.sqrt, INEXACT, "The square root of each element.")
cbrt = unary("cbrt", ops.cbrt, INEXACT, "The real cube root of each element.")
exp = unary("exp", ops.exp, INEXACT, "e to the power of each element.")
exp2 = unary("exp2", ops.exp2, INEXACT, "2 to the power of each element.")
expm1 = unary("expm1", ops.expm1, INEXACT, "exp(x) - 1, accurate also near 0.")
log = unary("log", ops.log, INEXACT, "The natural logarithm of each element.")
log2 = unary("log2", ops.log2, INEXACT, "The logarithm to base 2 of each element.")
log1p = unary("log1p", ops.log1p, INEXACT, "log(1 + x), accurate also near 0.")
sin = unary("sin", ops.sin, INEXACT, "The sine of each angle in radians.")
cos = unary("cos", ops.cos, INEXACT, "The cosine of each angle in radians.")
tan = unary("tan", ops.tan, INEXACT, "The tangent of each angle in radians.")
arcsin = asin = unary("arcsin", ops.asin, INEXACT, "The inverse sine of each element.")
arccos = acos = unary("arccos", ops.acos, INEXACT, "The inverse cosine of each element.")
arctan = atan = unary("arctan", ops.atan, INEXACT, "The inverse tangent of each element.")
sinh = unary("sinh", ops.sinh, INEXACT, "The hyperbolic sine of each element.")
cosh = unary("cosh", ops.cosh, INEXACT, "The hyperbolic cosine of each element.")
tanh = unary("tanh", ops.tanh, INEXACT, "The hyperbolic tangent of each element.")
arcsinh = asinh = unary("arcsinh", ops.asinh, INEXACT, "The inverse hyperbolic sine of each element.")
arccosh = acosh = unary("arccosh", ops.acosh, INEXACT, "The inverse hyperbolic cosine of each element.")
arctanh = atanh = unary("arctanh", ops.atanh, INEXACT, "The inverse hyperbolic tangent of each element.")
deg2rad = radians = unary("deg2rad", lambda x: ops.mul(x, math.pi / 180), INEXACT, "Degrees as radians.")
rad2deg = degrees = unary("rad2deg", lambda x: ops.mul(x, 180 / math.pi), INEXACT, "Radians as degrees.")


@unary_in(INEXACT)
def log10(x: Array) -> Array:
    """The logarithm to base 10 of each element."""
    natural, scale = ops.log(x), 1 / math.log(10)
    if x.dtype in COMPLEX:  # A complex product would turn an infinite part into NaN.
        return ops.make_complex(ops.mul(ops.real(natural), scale), ops.mul(ops.imag(natural), scale))
    return ops.mul(natural, scale)


@unary_in(ALL)
def imag(x: Array) -> Array:
    """The imaginary part of each element, which is zero for a real one."""
    return ops.imag(x) if x.dtype in COMPLEX else shapes.zeros(x.aval)


def angle(z: ArrayLike, deg: bool = False) -> Array:
    """The argument of each complex number, in radians or, if `deg` is set, degrees."""
    z = as_float("angle", z)
    result = arctan2(imag(z), real(z))
    return rad2deg(result) if deg else result


def power(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """x1 ** x2. A known integer exponent is applied by repeated squaring, and keeps the dtype of x1."""
    known_integer = type(x2) is ConcreteArray and not x2.ndim and x2.dtype in INTEGER
    if known_integer or isinstance(x2, (int, np.integer)):
        return integer_pow(promote_one("power", x1, NUMBER), int(x2))  # type: ignore[arg-type]
    if isinstance(x2, Array) and x2.dtype in INTEGER and (base := operand("power", x1)).dtype in INEXACT:
        x2 = ops.convert(x2, base.dtype, x2.weak_type)  # This is allowed under strict promotion too.
    return ops.pow(*promote_pair("power", x1, x2, NUMBER))


pow = power


def _truncated_remainder(x: Array, y: Array) -> Array:
    return ops.rem(x, ops.select(ops.eq(y, 0), 1, y) if y.dtype in INTEGER and not _is_positive(y) else y)


def _is_positive(y: Array) -> bool:
    """Whether `y` is a scalar that is known to be above zero."""
    return type(y) is ConcreteArray and not y.ndim and bool(y.live_buffer() > 0)


def _overshot(rest: Array, y: Array) -> Array:
    """Where a quotient that was rounded towards zero, and left `rest`, was thereby rounded up."""
    if _is_positive(y):
        return ops.lt(rest, 0)
    return ops.bitwise_and(ops.ne(ops.lt(rest, 0), ops.lt(y, 0)), ops.ne(rest, 0))


def _with_zero_like(x: Array, y: Array) -> Array:
    """`x` with its zeros given the sign of `y`, by arithmetic that keeps its derivative there."""
    positive = ops.add(x, 0)
    return positive if _is_positive(y) else ops.select(ops.lt(y, 0), ops.neg(ops.sub(0, x)), positive)


fmod = binary("fmod", _truncated_remainder, NUMBER, "The remainder of x1 / x2, with the sign of x1.")


@fused_when_hot
@binary_in(NUMBER)
def remainder(x: Array, y: Array) -> Array:
    """x1 % x2, which has the sign of x2. For integers, a divisor of 0 gives 0."""
    rest = _truncated_remainder(x, y)
    if x.dtype in UNSIGNED:
        return rest
    return ops.select(_overshot(rest, y), ops.add(rest, y), rest if x.dtype in SIGNED else _with_zero_like(rest, y))


mod = remainder


@fused_when_hot
@binary_in(NUMBER)
def floor_divide(x: Array, y: Array) -> Array:
    """x1 // x2, the quotient rounded down."""
    if x.dtype in UNSIGNED:
        return ops.div(x, y)
    rest = ops.rem(x, y)
    quotient = ops.div(x, y) if x.dtype in SIGNED else ops.round_even(ops.div(ops.sub(x, rest), y))
    result = ops.select(_overshot(rest, y), ops.sub(quotient, 1), quotient)
    if x.dtype in SIGNED:
        return result
    # The plain quotient has the right sign of zero, and the right infinity.
    return ops.select(ops.bitwise_or(ops.eq(result, 0), ops.eq(y, 0)), ops.floor(ops.div(x, y)), result)


@fused_when_hot
def divmod(x1: ArrayLike, x2: ArrayLike, /) -> tuple[Array, Array]:
    """x1 // x2 and x1 % x2."""
    return floor_divide(x1, x2), remainder(x1, x2)


@fused_when_hot
@binary_in(ALL)
def fmax(x: Array, y: Array) -> Array:
    """The greater of x1 and x2, where a NaN loses to any number."""
    return ops.select(ops.bitwise_or(ops.gt(x, y), ops.ne(y, y)), x, y)


@fused_when_hot
@binary_in(ALL)
def fmin(x: Array, y: Array) -> Array:
    """The lesser of x1 and x2, where a NaN loses to any number."""
    return ops.select(ops.bitwise_or(ops.lt(x, y), ops.ne(y, y)), x, y)


def clip(arr: ArrayLike, /, min: ArrayLike | None = None, max: ArrayLike | None = None) -> Array:
    """The elements limited to an interval, either end of which may be left out."""
    x = operand("clip", arr)
    if any(getattr(value, "dtype", None) in COMPLEX or type(value) is complex for value in (x, min, max)):
        raise ValueError(located("clip does not accept complex numbers, which have no order."))
    x = x if min is None else maximum(min, x)
    return x if max is None else minimum(max, x)


@binary_in(INEXACT)
@fused()
def logaddexp(x: Array, y: Array) -> Array:
    """log(exp(x1) + exp(x2)), with no overflow, also in derivatives."""
    return log_of_sum(x, y)


@binary_in(INEXACT)
@fused()
def logaddexp2(x: Array, y: Array) -> Array:
    """log2(2**x1 + 2**x2), with no overflow, also in derivatives."""
    return log_of_sum(x, y, lambda gap: ops.mul(ops.log1p(ops.exp2(gap)), 1 / math.log(2)))


@binary_in(INEXACT)
@fused()
def hypot(x: Array, y: Array) -> Array:
    """sqrt(x1**2 + x2**2), without overflow or underflow on the way."""
    if x.dtype not in FLOAT:
        raise ValueError(located("hypot does not accept complex numbers. Take their `abs` first."))
    x, y = ops.abs(x), ops.abs(y)
    first_leads = ops.gt(x, y)
    larger, smaller = ops.select(first_leads, x, y), ops.select(first_leads, y, x)
    ratio = ops.div(smaller, ops.select(ops.eq(larger, 0), 1, larger))
    length = ops.mul(larger, ops.sqrt(ops.add(1, ops.square(ratio))))
    return ops.select(ops.bitwise_or(ops.eq(x, math.inf), ops.eq(y, math.inf)), math.inf, length)


@binary_in(INEXACT)
@fused()
def heaviside(x: Array, y: Array) -> Array:
    """0 where x1 is negative, 1 where it is positive, and x2 where it is zero."""
    return ops.select(ops.eq(x, 0), y, ops.maximum(ops.sign(x), 0))


@unary_in(INEXACT)
@fused()
def sinc(x: Array) -> Array:
    """sin(pi x) / (pi x), and 1 at 0, with accurate derivatives around there."""
    turn = ops.mul(x, math.pi)
    small = ops.lt(ops.abs(turn), 0.5)
    far, squared = ops.select(small, 1, turn), ops.square(ops.select(small, turn, 0))
    series: Any = 1
    for k in range(16, 0, -2):
        series = ops.sub(1, ops.mul(ops.mul(squared, series), 1 / (k * (k + 1))))
    return ops.select(small, series, ops.div(ops.sin(far), far))
