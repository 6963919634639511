"""Elementwise operations on NumPy arrays, where NumPy's own have other edge cases or do not exist."""

from __future__ import annotations

import importlib
from typing import Any

import numpy as np

from gradix._base import dtypes
from gradix._base.dtypes import DType

THREEFRY_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
THREEFRY_PARITY = 0x1BD11BDA

UFUNCS: dict[str, np.ufunc] = {
    "add": np.add,
    "mul": np.multiply,
    "min": np.minimum,
    "max": np.maximum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
}


def identity(combiner: str, dtype: DType) -> Any:
    """The element that leaves the other operand of a combiner as it is."""
    if combiner in ("min", "max"):
        bound = dtypes.highest if combiner == "min" else dtypes.lowest
        return dtype.type(complex(bound(dtypes.FLOAT64), bound(dtypes.FLOAT64))) if dtype.kind == "c" else bound(dtype)
    return ~dtype.type(0) if combiner == "and" else dtype.type(combiner == "mul")


def widened(x: np.ndarray) -> np.ndarray:
    """The array in the dtype in which it accumulates."""
    return x.astype(np.float32) if x.dtype in dtypes.NARROW_FLOAT else x


def convert(x: np.ndarray, dtype: DType) -> np.ndarray:
    if x.dtype.kind == "c" and dtype.kind not in "cb":
        x = x.real
    x = widened(x)
    if x.dtype.kind == "f" and dtype.kind in "iu":
        low, high = dtypes.lowest(dtype), dtypes.highest(dtype)
        above = x >= float(int(high) + 1)  # A power of two, so exact.
        return np.where(above, high, np.where(above | np.isnan(x), 0, np.maximum(x, float(low))).astype(dtype))
    if dtype in dtypes.NARROW_FLOAT and x.dtype.itemsize >= 4 and x.dtype != dtypes.FLOAT32:
        x = _rounded_to_odd(x)  # Some versions of ml_dtypes go by way of float32, and so would round twice.
    return x.astype(dtype)


def _rounded_to_odd(x: np.ndarray) -> np.ndarray:
    """As float32, with the last bit set if any was lost. Rounding that further is as good as rounding once."""
    if x.dtype.kind in "iu" and x.dtype.itemsize == 8:
        low = x & 0x7FF
        x = np.where((np.abs(x.astype(np.float64)) < 2**53) | (low == 0), x, (x - low) | 0x800)
    exact = x.astype(np.float64)
    nearest = exact.astype(np.float32)
    truncated = np.where(np.abs(nearest) > np.abs(exact), np.nextafter(nearest, np.float32(0)), nearest)
    return (truncated.view(np.uint32) | ((nearest != exact) & (exact == exact))).view(np.float32)


def divide(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    if x.dtype.kind not in "iu":
        return x / y
    return np.where(y == 0, ~x.dtype.type(0), (x - np.fmod(x, y)) // y)


def remainder(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    return np.where(y == 0, x, np.fmod(x, y)) if x.dtype.kind in "iu" else np.fmod(x, y)


def power(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    if x.dtype.kind != "i":
        return np.power(x, y)
    # A negative power truncates to zero, unless the base is 1 or -1.
    return np.where((y < 0) & (np.abs(x) != 1), 0, np.power(x, np.where(y < 0, y & 1, y)))


def rsqrt(x: np.ndarray) -> np.ndarray:
    if x.dtype.kind != "c":
        return 1 / np.sqrt(x)
    zero = np.zeros_like(x.real)
    return np.where(np.isinf(x), make_complex(zero, -np.copysign(zero, x.imag)), 1 / np.sqrt(x))


def sign(x: np.ndarray) -> np.ndarray:
    if x.dtype.kind == "c":  # The modulus of a finite number may overflow.
        x = np.where(np.isinf(np.abs(x)), make_complex(x.real / 2, x.imag / 2), x)
    return np.where(x == 0, x, np.sign(x))


def round_away(x: np.ndarray) -> np.ndarray:
    whole = np.trunc(x)
    return np.where(np.abs(x - whole) >= 0.5, whole + np.sign(x), whole)


def logistic(x: np.ndarray) -> np.ndarray:
    small = np.exp(np.where(x.real < 0, x, -x) if x.dtype.kind == "c" else -np.abs(x))
    return np.where(x.real < 0, small, 1) / (1 + small)


def nextafter(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    return np.where(x == y, y, np.nextafter(x, y))  # In float16, NumPy keeps the zero of `x`.


def exp2(x: np.ndarray) -> np.ndarray:
    if x.dtype.kind != "c":
        return np.exp2(x)
    return np.exp2(x.astype(np.complex128))  # NumPy rounds x ln 2, which is large, before it takes `exp`.


def expm1(x: np.ndarray) -> np.ndarray:
    if x.dtype.kind != "c":
        return np.expm1(x)
    return np.where(np.isfinite(x), np.expm1(x), np.exp(x) - 1)  # NumPy's own has NaN in place of the limits.


def log1p(x: np.ndarray) -> np.ndarray:
    plain = np.log1p(x)
    if x.dtype.kind != "c":
        return plain
    # For complex numbers NumPy forms 1 + x, which loses a small real part.
    near = np.log1p(x.real * (2 + x.real) + x.imag * x.imag) / 2
    return make_complex(np.where(np.abs(x) < 0.5, near, plain.real), plain.imag)


def special(name: str, x: np.ndarray) -> np.ndarray:
    return getattr(importlib.import_module("scipy.special"), name)(x.astype(np.float64))


def erf_inv(x: np.ndarray) -> np.ndarray:
    return np.copysign(special("erfinv", x), x)  # SciPy loses the sign of zero.


def lgamma(x: np.ndarray) -> np.ndarray:
    # SciPy overflows on subnormals, and has -inf at -inf.
    return np.where(np.abs(x) < 1e-20, -np.log(np.abs(x)), np.where(np.isinf(x), np.inf, special("gammaln", x)))


def digamma(x: np.ndarray) -> np.ndarray:
    x = x.astype(np.float64)
    fraction = x - np.rint(x)  # SciPy rounds π x, which is far off just above a negative pole.
    reflected = special("digamma", 1 - x) - np.pi / np.tan(np.pi * fraction)
    return np.where((x < -0.5) & (fraction != 0), reflected, special("digamma", x))


def make_complex(real: np.ndarray, imag: np.ndarray) -> np.ndarray:
    result = np.empty(np.broadcast_shapes(real.shape, imag.shape), np.result_type(real, np.complex64))
    result.real, result.imag = real, imag
    return result


def _unsigned(x: np.ndarray) -> np.ndarray:
    return x.view(f"u{x.itemsize}")


def shift_left(x: np.ndarray, amount: np.ndarray) -> np.ndarray:
    return (_unsigned(x) << _unsigned(amount)).astype(x.dtype)


def shift_right_logical(x: np.ndarray, amount: np.ndarray) -> np.ndarray:
    return (_unsigned(x) >> _unsigned(amount)).astype(x.dtype)


def shift_right_arithmetic(x: np.ndarray, amount: np.ndarray) -> np.ndarray:
    signed = x.view(f"i{x.itemsize}")
    return (signed >> np.minimum(_unsigned(amount), 8 * x.itemsize - 1).astype(signed.dtype)).astype(x.dtype)


def population_count(x: np.ndarray) -> np.ndarray:
    return np.bitwise_count(_unsigned(x))


def count_leading_zeros(x: np.ndarray) -> np.ndarray:
    smeared = _unsigned(x)
    for shift in (1, 2, 4, 8, 16, 32):
        smeared = smeared | (smeared >> shift)
    return np.bitwise_count(~smeared)


def multiply_high(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    return np.asarray((x.astype(object) * y.astype(object)) >> (8 * x.itemsize), x.dtype)


def pack(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    return low.astype(np.uint64) | (high.astype(np.uint64) << np.uint64(32))


def threefry(key: np.ndarray, counter: np.ndarray) -> np.ndarray:
    """Threefry-2x32 with 20 rounds (Salmon, Moraes, Dror and Shaw, 2011)."""
    k0, k1, x0, x1 = ((packed >> np.uint64(shift)).astype(np.uint32) for packed in (key, counter) for shift in (0, 32))
    schedule = k0, k1, k0 ^ k1 ^ np.uint32(THREEFRY_PARITY)
    x0, x1 = x0 + k0, x1 + k1
    for group in range(1, 6):
        for rotation in THREEFRY_ROTATIONS[(group - 1) % 2]:
            x0 = x0 + x1
            x1 = ((x1 << rotation) | (x1 >> (32 - rotation))) ^ x0
        x0, x1 = x0 + schedule[group % 3], x1 + schedule[(group + 1) % 3] + np.uint32(group)
    return pack(x0, x1)
