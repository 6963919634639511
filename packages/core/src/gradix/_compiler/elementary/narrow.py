"""Floats narrower than float32. In memory they are unsigned integers, and in registers the float32 of equal value."""

from __future__ import annotations

import math

from gradix._base.dtypes import BFLOAT16, FLOAT8_E4M3FN, FLOAT32, FLOAT64, INT32, UINT32, DType
from gradix._compiler.elementary.floats import flip_sign, is_nan, next_bits, step_towards
from gradix._compiler.elementary.scalar import Scalar, float_format, select, unsigned

_SINGLE = float_format(FLOAT32)


def storage(dtype: DType) -> DType:
    return unsigned(8 * dtype.itemsize)


def _rounded_significand(x: Scalar, dtype: DType) -> Scalar:
    """To nearest, ties to even. A carry runs on into the exponent, as it should."""
    dropped = x.format.nmant - float_format(dtype).nmant
    return (x.bits + ((1 << dropped - 1) - 1) + (x.bits >> dropped & 1) & -(1 << dropped)).bitcast(x.dtype)


def _subnormal_grid(x: Scalar, dtype: DType) -> Scalar:
    """A number in the format of `x` whose last place is that of the subnormals of `dtype`."""
    return x.like(float(float_format(dtype).smallest_subnormal) * 2.0**x.format.nmant)


def _as_float64(x: Scalar) -> Scalar:
    """Bits of an integer that do not fit are gathered into the last one that does, so that no false tie arises."""
    nearest, excess = x.convert(FLOAT64), 2**11 - 1
    if x.width < 64:
        return nearest
    return select(abs(nearest) < 2**53, nearest, ((x | (x & excess) + excess) & ~excess).convert(FLOAT64))


def round_to(x: Scalar, dtype: DType) -> Scalar:
    """The value of `dtype` that is nearest to a bool, an integer or a float."""
    if x.dtype.kind != "f":
        # Other formats overflow long before float32 starts to round integers.
        x = _as_float64(x) if dtype == BFLOAT16 and x.width > 16 else x.convert(FLOAT32)
    narrow = float_format(dtype)
    if narrow.minexp == x.format.minexp:
        return select(is_nan(x), flip_sign(x.like(math.nan), x), _rounded_significand(x, dtype))
    a, grid = abs(x), _subnormal_grid(x, dtype)
    rounded = select(a < float(narrow.tiny), a + grid - grid, _rounded_significand(a, dtype))
    rounded = select(rounded > float(narrow.max), math.nan if dtype == FLOAT8_E4M3FN else math.inf, rounded)
    return flip_sign(select(is_nan(x), math.nan, rounded), x).convert(FLOAT32)


def _layout(dtype: DType) -> tuple[int, int, int]:
    """How many more fraction bits float32 has, how much larger its exponent bias is, and the sign's position."""
    narrow = float_format(dtype)
    return _SINGLE.nmant - narrow.nmant, narrow.minexp - _SINGLE.minexp, narrow.bits - 1


def encode(x: Scalar, dtype: DType) -> Scalar:
    """The bits of a value that `dtype` holds exactly."""
    source = x.builder.known.get((decode, x.value, dtype))
    if source is not None:
        return source
    shift, rebias, sign_position = _layout(dtype)
    if not rebias:
        return (x.bits >> shift).convert(storage(dtype))
    narrow, a, grid = float_format(dtype), abs(x), _subnormal_grid(x, dtype)
    aligned, all_ones = a.bits >> shift, (1 << sign_position) - 1
    finite = select(a < float(narrow.tiny), (a + grid).bits - grid.bits, aligned - (rebias << narrow.nmant))
    magnitude = select(a < math.inf, finite, all_ones if dtype == FLOAT8_E4M3FN else aligned & all_ones)
    return (x.bits >> 31 << sign_position | magnitude).convert(storage(dtype))


def decode(bits: Scalar, dtype: DType) -> Scalar:
    shift, rebias, sign_position = _layout(dtype)
    wide = bits.convert(UINT32)
    if rebias:
        narrow, all_ones = float_format(dtype), (1 << sign_position) - 1
        magnitude = wide & all_ones
        subnormal = magnitude.convert(INT32).convert(FLOAT32) * float(narrow.smallest_subnormal)
        aligned = magnitude << shift
        finite = select(magnitude < 1 << narrow.nmant, subnormal.bits, aligned + (rebias << _SINGLE.nmant))
        first_special = all_ones if dtype == FLOAT8_E4M3FN else all_ones & -(1 << narrow.nmant)
        unsigned_bits = select(magnitude < first_special, finite, aligned | subnormal.like(math.inf).bits)
        x = (wide >> sign_position << 31 | unsigned_bits).bitcast(FLOAT32)
    else:
        x = (wide << shift).bitcast(FLOAT32)
    if x.known is None:  # A value that is only moved need not be encoded again.
        bits.builder.remember((decode, x.value, dtype), bits)
    return x


def nextafter(x: Scalar, y: Scalar, dtype: DType) -> Scalar:
    return step_towards(x, y, decode(next_bits(encode(x, dtype), x, y), dtype))
