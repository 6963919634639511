"""Ways to say, element by element, whether a compiled result agrees with an evaluated one."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np

from gradix._base import dtypes

Agreement: TypeAlias = Callable[[np.ndarray, np.ndarray], np.ndarray]


def _wide(x: np.ndarray) -> np.ndarray:
    return x.astype(complex if x.dtype in dtypes.COMPLEX else float)


def equal(actual: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """NaN matches NaN, and the sign of a zero is left open."""
    return (actual == expected) | ((actual != actual) & (expected != expected))


def within_ulps(actual: np.ndarray, expected: np.ndarray, ulps: Any = 0) -> np.ndarray:
    """NaN matches NaN, and zeros must have the same sign. A complex error is relative to the larger part."""
    if actual.dtype not in dtypes.INEXACT:
        return actual == expected
    info = ml_dtypes.finfo(actual.dtype)
    actual, expected = _wide(actual), _wide(expected)
    size = np.maximum(*[np.nan_to_num(np.abs(part), posinf=0) for part in (expected.real, expected.imag)])
    bound = ulps * np.maximum(float(info.eps) * size, float(info.smallest_subnormal))
    close = np.ones(actual.shape, bool)
    for got, wanted in (actual.real, expected.real), (actual.imag, expected.imag):
        close &= (got == wanted) | (np.abs(got - wanted) <= bound)
    if actual.dtype.kind == "f":
        close &= (np.signbit(actual) == np.signbit(expected)) | (expected != 0)
    return close | (np.isnan(actual) & np.isnan(expected))


def close_in_norm(actual: np.ndarray, expected: np.ndarray, narrow_ulps: int = 1) -> np.ndarray:
    """For well-conditioned routines, whose rounding errors are relative to the largest element."""
    if actual.dtype not in dtypes.INEXACT:
        return actual == expected
    ulps = narrow_ulps if actual.dtype in dtypes.NARROW_FLOAT else 64
    bound = ulps * float(ml_dtypes.finfo(actual.dtype).eps) * np.nan_to_num(np.abs(_wide(expected))).max(initial=0)
    return equal(actual, expected) | (np.abs(_wide(actual) - _wide(expected)) <= bound)
