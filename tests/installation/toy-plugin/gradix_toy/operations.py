"""`gradix.backend.NATIVE_OPERATIONS` on NumPy scalars and arrays."""

from fractions import Fraction
from typing import Any

import numpy as np

COMBINERS = {
    "add": np.add,
    "mul": np.multiply,
    "min": np.minimum,
    "max": np.maximum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
}


def _as(kind: str, x: Any) -> Any:
    """The same bits as a signed ("i") or unsigned ("u") integer."""
    return x.view(f"{kind}{x.itemsize}")


def _rem(x: Any, y: Any) -> Any:
    return np.fmod(x, y) if x.dtype.kind == "f" else np.where(y == 0, x, np.fmod(x, y))


def _div(x: Any, y: Any) -> Any:
    return x / y if x.dtype.kind == "f" else np.where(y == 0, ~x.dtype.type(0), (x - _rem(x, y)) // y)


def _clz(x: Any) -> Any:
    smeared, bits = _as("u", x), 8 * x.itemsize
    for shift in 1, 2, 4, 8, 16, 32:
        smeared = smeared | smeared >> shift
    return bits - np.bitwise_count(smeared)


@np.vectorize(otypes=[float])
def _exact_fma(x: float, y: float, z: float) -> float:
    try:
        return float(Fraction(x) * Fraction(y) + Fraction(z)) or x * y + z  # A fraction has no -0.0.
    except (OverflowError, ValueError):  # Nor infinity, nor NaN.
        return x * y + z


def _fma(x: Any, y: Any, z: Any) -> Any:
    """In float64, the product of two float32 is exact."""
    return _exact_fma(x, y, z) if x.dtype == np.float64 else np.float64(x) * y + z


def _saturated(x: Any, dtype: np.dtype) -> Any:
    limits = np.iinfo(dtype)
    low, high = dtype.type(limits.min), dtype.type(limits.max)
    return np.select([np.isnan(x), x <= low, x >= high], [dtype.type(0), low, high], x.astype(dtype))


OPERATIONS = {
    **COMBINERS,
    "sub": np.subtract,
    "mul_rounded": np.multiply,
    "fma": _fma,
    "neg": np.negative,
    "abs": np.abs,
    "div": _div,
    "rem": _rem,
    "sqrt": np.sqrt,
    "floor": np.floor,
    "ceil": np.ceil,
    "round_even": np.rint,
    "not": np.invert,
    "clz": _clz,
    "population_count": lambda x: np.bitwise_count(_as("u", x)),
    "shift_left": np.left_shift,
    "shift_right_logical": lambda x, y: _as("u", x) >> _as("u", y),
    "shift_right_arithmetic": lambda x, y: _as("i", x) >> _as("i", y),
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "select": np.where,
    "convert": lambda x: x,
    "pack": lambda low, high: np.uint64(high) << 32 | low,
    "low_word": lambda x: x,
    "high_word": lambda x: x >> 32,
}


def compute(operation: str, dtype: np.dtype, *operands: Any) -> Any:
    if operation == "bitcast":
        return operands[0].view(dtype)
    if operation == "convert" and operands[0].dtype.kind == "f" and dtype.kind in "iu":
        return _saturated(operands[0], dtype)
    return OPERATIONS[operation](*operands).astype(dtype, copy=False)
