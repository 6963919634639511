"""Rounding, and functions of the representation of floats."""

from __future__ import annotations

import math
import sys

import ml_dtypes
import numpy as np

from gradix._base import dtypes
from gradix._base.dtypes import ALL, COMPLEX, FLOAT, INEXACT, INT32, INTEGER, DType
from gradix._base.source import located
from gradix._jit.jit import fused
from gradix._primitives import elementwise as ops
from gradix._tracing.array import Array
from gradix.lax._arguments import cast, operand, refuse_out, static_int
from gradix.lax._hot import fused_when_hot
from gradix.numpy._families import binary, binary_in, unary_in
from gradix.numpy._promotion import as_float, promote_one, strong
from gradix.typing import ArrayLike

nextafter = binary("nextafter", ops.nextafter, INEXACT, "The float next to x1 in the direction of x2.")


def _real_float(name: str, value: ArrayLike) -> Array:
    x = promote_one(name, value, INEXACT)
    if x.dtype not in FLOAT:
        raise TypeError(located(f"{name} needs real numbers, got {x.aval}."))
    return x


def _bits(x: Array) -> Array:
    return ops.Bitcast(np.dtype(f"i{x.dtype.itemsize}"))(x)


@unary_in(ALL)
def signbit(x: Array) -> Array:
    """Whether the sign bit of each real number is set, as it is for -0.0."""
    if x.dtype in COMPLEX:
        raise ValueError(located(f"signbit needs real numbers, got {x.aval}."))
    return ops.lt(_bits(x) if x.dtype in FLOAT else x, 0)


@fused_when_hot
@binary_in(INEXACT)
def copysign(x: Array, y: Array) -> Array:
    """The magnitude of x1 with the sign of x2."""
    return ops.select(ops.eq(signbit(_real_float("copysign", x)), signbit(y)), x, ops.neg(x))


@fused_when_hot
@unary_in(INEXACT)
def spacing(x: Array) -> Array:
    """The step from each float to the next one away from zero."""
    return strong(ops.stop_gradient(ops.sub(ops.nextafter(x, copysign(math.inf, x)), x)))


@fused_when_hot
@unary_in(ALL)
def trunc(x: Array) -> Array:
    """Each element rounded towards zero, in its own dtype."""
    return ops.select(ops.lt(x, 0), ops.ceil(x), ops.floor(x)) if x.dtype in INEXACT else x


@unary_in(ALL)
def rint(x: Array) -> Array:
    """Each element rounded to the nearest integer, as a float; a tie goes to the even one."""
    return round(as_float("rint", x))


@fused_when_hot
def round(a: ArrayLike, decimals: int = 0, out: None = None) -> Array:
    """Each element rounded to so many decimal places; a tie goes to the even digit."""
    refuse_out("round", out)
    x, places = operand("round", a), static_int(decimals, "the `decimals` of round")
    if x.dtype in COMPLEX:
        return ops.make_complex(round(ops.real(x), places), round(ops.imag(x), places))
    if x.dtype not in FLOAT:
        if places < 0:
            raise NotImplementedError(located("round does not support negative `decimals` for integers."))
        return x
    if not places:
        return ops.round_even(x)
    wide = ops.convert(x, dtypes.accumulator(x.dtype), x.weak_type)
    factor = 10.0 ** abs(places) if abs(places) <= sys.float_info.max_10_exp else math.inf
    if places > 0:  # A number that overflows when it is scaled has no digits to lose.
        whole = ops.round_even(ops.mul(wide, factor))
        rounded = ops.select(ops.is_finite(whole), ops.div(whole, factor), ops.stop_gradient(wide))
    else:
        rounded = ops.mul(ops.round_even(ops.div(wide, factor)), factor)
    return ops.convert(rounded, x.dtype, x.weak_type)


around = round


@fused_when_hot
def modf(x: ArrayLike, /, out: None = None) -> tuple[Array, Array]:
    """The fractional and the whole part of each element, both with its sign."""
    refuse_out("modf", out)
    value = _real_float("modf", x)
    whole = trunc(value)
    return copysign(ops.select(ops.eq(ops.abs(value), math.inf), 0, ops.sub(value, whole)), value), whole


def _power_of_two(exponent: Array, dtype: DType) -> Array:
    """Exact, for an exponent in the normal range."""
    info = ml_dtypes.finfo(dtype)
    biased = ops.convert(ops.add(exponent, info.maxexp - 1), np.dtype(f"i{dtype.itemsize}"))
    return ops.Bitcast(dtype)(ops.shift_left(biased, info.nmant))


@fused()
def _scaled(x: Array, exponent: Array) -> Array:
    """x * 2**exponent in three exact steps, which span the whole range. Only the last can lose bits."""
    dtype = dtypes.accumulator(x.dtype)
    info, result, steps = ml_dtypes.finfo(dtype), ops.convert(x, dtype), []
    for _ in range(3):
        steps.append(ops.minimum(ops.maximum(exponent, info.minexp), info.maxexp - 1))
        exponent = ops.sub(exponent, steps[-1])
    for step in reversed(steps):
        result = ops.mul(result, _power_of_two(step, dtype))
    return ops.convert(result, x.dtype, x.weak_type)


def ldexp(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """x1 * 2**x2 for integers x2. It is linear in x1, also at zero."""
    x, exponent = _real_float("ldexp", x1), operand("ldexp", x2)
    if exponent.dtype not in INTEGER:
        raise ValueError(located(f"ldexp needs integer exponents, got {exponent.aval}."))
    if exponent.dtype.itemsize >= 4:
        exponent = ops.minimum(ops.maximum(exponent, -9999) if exponent.dtype.kind == "i" else exponent, 9999)
    return _scaled(x, ops.convert(exponent, INT32))


@fused()
def frexp(x: ArrayLike, /) -> tuple[Array, Array]:
    """Mantissas of magnitude in [0.5, 1) and int32 exponents, such that x = mantissa * 2**exponent."""
    value = _real_float("frexp", x)
    size = ops.abs(ops.convert(ops.stop_gradient(value), dtypes.accumulator(value.dtype)))
    info = ml_dtypes.finfo(size.dtype)
    subnormal = ops.lt(size, info.tiny)
    normal = ops.select(subnormal, ops.mul(size, 2.0**info.nmant), size)
    exponent = ops.add(ops.convert(ops.shift_right_logical(_bits(normal), info.nmant), INT32), info.minexp)
    exponent = ops.select(subnormal, ops.sub(exponent, info.nmant), exponent)
    exponent = ops.select(ops.bitwise_and(ops.is_finite(size), ops.ne(size, 0)), exponent, 0)
    return _scaled(value, ops.neg(exponent)), exponent


@fused_when_hot
def nan_to_num(
    x: ArrayLike,
    copy: bool = True,
    nan: ArrayLike = 0.0,
    posinf: ArrayLike | None = None,
    neginf: ArrayLike | None = None,
) -> Array:
    """The elements with NaN and the infinities replaced, by default with 0 and the extreme finite values."""
    value = operand("nan_to_num", x)
    if value.dtype in COMPLEX:
        return ops.make_complex(*[nan_to_num(part(value), copy, nan, posinf, neginf) for part in (ops.real, ops.imag)])
    if value.dtype not in FLOAT:
        return value
    largest, result = float(ml_dtypes.finfo(value.dtype).max), value
    replacements = nan, largest if posinf is None else posinf, -largest if neginf is None else neginf
    for found, replacement in zip(
        (ops.ne(value, value), ops.eq(value, math.inf), ops.eq(value, -math.inf)), replacements
    ):
        result = ops.select(found, cast("nan_to_num", replacement, value.dtype, value.weak_type), result)
    return result
