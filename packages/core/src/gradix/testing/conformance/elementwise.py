"""Cases for every row of the elementwise table, and for conversions, at the edges of each dtype."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator

import ml_dtypes
import numpy as np

from gradix._base import dtypes
from gradix._base.dtypes import DType
from gradix._primitives import elementwise as ops
from gradix._primitives import reference
from gradix._primitives.elementwise import ELEMENTWISE, Row
from gradix._tracing.array import from_numpy
from gradix.testing.conformance.agreement import within_ulps
from gradix.testing.conformance.suite import DTYPES, Case, Samples, table

# A row that is named nowhere here takes one operand and must be exact.
BINARY = {
    *("add", "sub", "mul", "div", "rem", "min", "max", "nextafter", "eq", "ne", "lt", "le", "and", "or", "xor"),
    *("shift_left", "shift_right_logical", "shift_right_arithmetic", "mulhi", "pack", "threefry"),
    *("complex", "pow", "atan2"),
}
_APPROXIMATE = {
    *("rsqrt", "cbrt", "exp", "exp2", "expm1", "log", "log2", "log1p", "logistic", "pow", "sin", "cos", "tan"),
    *("asin", "acos", "atan", "atan2", "sinh", "cosh", "tanh", "asinh", "acosh", "atanh"),
    *("erf", "erfc", "erf_inv", "lgamma", "digamma"),
}
_APPROXIMATE_IF_COMPLEX = _APPROXIMATE | {"mul", "square", "div", "abs", "sign", "sqrt"}


def edge_values(dtype: DType) -> np.ndarray:
    if dtype == dtypes.BOOL:
        return np.array([False, True])
    if dtype not in dtypes.INEXACT:
        limits = np.iinfo(dtypes.storage(dtype))
        whole = [0, 1, 2, 3, 7, 100, limits.bits - 1, limits.bits, limits.max // 3, limits.max - 1, limits.max]
        return np.array(whole + [max(-x, limits.min) for x in (1, 2, 3, 100, limits.max, limits.max + 1)], limits.dtype)
    info = ml_dtypes.finfo(dtype)
    if dtype in dtypes.COMPLEX:
        return complex_grid(np.array([0, -0.0, 1, -1, 0.3, -2.5, 1e-9, 30], info.dtype))
    below_one = 1 - float(info.epsneg)
    numbers = [0, info.smallest_subnormal, info.tiny, 0.1, below_one / 2, 0.5, below_one, 1, 1.5, 2, 2.5, 3, 11, 100]
    positive = np.array([*map(float, numbers), 1 / float(info.eps) + 1, float(info.max), np.inf, np.nan])
    return np.concatenate([positive, -positive]).astype(dtype)


def complex_grid(parts: np.ndarray) -> np.ndarray:
    return reference.make_complex(parts[:, None], parts).ravel()


def all_pairs(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return np.repeat(values, values.size), np.tile(values, values.size)


def rows(dtype: DType) -> list[str]:
    return [name for name, row in ELEMENTWISE.items() if dtype in row.accepts]


def row_cases(names: Iterable[str], x: np.ndarray, y: np.ndarray, dtype: DType, finite: bool = False) -> Iterator[Case]:
    """With `finite`, only the finite results count."""
    first, second, condition = from_numpy(x, dtype), from_numpy(y, dtype), from_numpy(np.arange(x.size) % 3 == 0)
    for name in names:
        operands = (condition, first, second) if name == "select" else (first, second) if name in BINARY else (first,)
        yield Case(ELEMENTWISE[name], *operands, agrees=functools.partial(_agrees, ELEMENTWISE[name], x, y, finite))


def _agrees(
    row: Row, x: np.ndarray, y: np.ndarray, finite: bool, actual: np.ndarray, expected: np.ndarray
) -> np.ndarray:
    if x.dtype in dtypes.COMPLEX:
        # exp(y log x) magnifies the rounding of its argument, in NumPy as well.
        exponent = {"pow": y * np.log(x), "exp2": x}.get(row.name, 0)
        ulps = 8 * (1 + np.nan_to_num(np.abs(exponent))) * (row.name in _APPROXIMATE_IF_COMPLEX)
    else:
        ulps = (1 if x.dtype in dtypes.NARROW_FLOAT else 4) * (row.name in _APPROXIMATE)
    good = within_ulps(actual, expected, ulps)
    if row in (ops.minimum, ops.maximum):
        good |= actual == expected  # Which of two zeros is chosen is left open.
    if row in (ops.lgamma, ops.digamma):  # Near some zeros of these, only the absolute error is small, in SciPy too.
        good |= np.abs(actual - expected) <= 4 * float(np.finfo(dtypes.accumulator(x.dtype)).eps)
    if row is ops.pow and x.dtype in dtypes.COMPLEX:
        good |= np.isinf(actual) & np.isinf(expected)  # An overflow has no direction.
    return good | ~np.isfinite(expected) if finite else good


@table(dtypes.ALL)
def every_row(sample: Samples) -> Iterator[Case]:
    return row_cases(rows(sample.dtype), *all_pairs(edge_values(sample.dtype)), sample.dtype)


@table(dtypes.NUMBER_OR_BOOL)
def conversions(sample: Samples) -> Iterator[Case]:
    x = sample.of(edge_values(sample.dtype))
    return (Case(ops.Convert(dtype), x, agrees=within_ulps) for dtype in DTYPES if dtype is not dtypes.KEY)


@table(dtypes.ALL - dtypes.COMPLEX - dtypes.BOOLEAN)
def bitcasts(sample: Samples) -> Iterator[Case]:
    values = edge_values(sample.dtype)
    x = sample.of(values[values == values])  # The payload of a NaN is left open.
    for dtype in DTYPES:
        if dtype.itemsize == sample.dtype.itemsize and dtype not in dtypes.COMPLEX | dtypes.BOOLEAN:
            yield Case(ops.Bitcast(dtype), x, agrees=within_ulps)
