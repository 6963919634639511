"""Dtypes: their kinds, their canonical forms under the x64 setting, and promotion."""

from __future__ import annotations

import functools
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np

from gradix._base.config import config

# A NumPy dtype or `KEY`.
DType: TypeAlias = Any


class extended(np.generic):
    """The scalar type of dtypes that NumPy does not have."""


class prng_key(extended):
    """The scalar type of typed random keys."""


class KeyDType:
    """The dtype of a typed Threefry key, stored as one uint64 whose low word is the first."""

    name = "key<fry>"
    kind = "K"
    itemsize = 8
    type = prng_key

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> str:
        return "KEY"


class TypePromotionError(ValueError):
    """Two dtypes have no common dtype that they convert to implicitly."""


KEY = KeyDType()
FLOAT0 = np.dtype([("float0", np.void, 0)])  # The tangent of an integer or a bool.
BOOL = np.dtype(np.bool_)
INT8, INT16, INT32, INT64 = (np.dtype(f"int{bits}") for bits in (8, 16, 32, 64))
UINT8, UINT16, UINT32, UINT64 = (np.dtype(f"uint{bits}") for bits in (8, 16, 32, 64))
FLOAT16, FLOAT32, FLOAT64 = (np.dtype(f"float{bits}") for bits in (16, 32, 64))
BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
FLOAT8_E4M3FN, FLOAT8_E5M2 = np.dtype(ml_dtypes.float8_e4m3fn), np.dtype(ml_dtypes.float8_e5m2)
COMPLEX64, COMPLEX128 = np.dtype(np.complex64), np.dtype(np.complex128)

BOOLEAN = frozenset({BOOL})
SIGNED = frozenset({INT8, INT16, INT32, INT64})
UNSIGNED = frozenset({UINT8, UINT16, UINT32, UINT64})
INTEGER = SIGNED | UNSIGNED
NARROW_FLOAT = frozenset({FLOAT8_E4M3FN, FLOAT8_E5M2, BFLOAT16, FLOAT16})
FLOAT = NARROW_FLOAT | {FLOAT32, FLOAT64}
COMPLEX = frozenset({COMPLEX64, COMPLEX128})
INEXACT = FLOAT | COMPLEX
NUMBER = INTEGER | INEXACT
NUMBER_OR_BOOL = NUMBER | BOOLEAN
ALL: frozenset[DType] = frozenset({*NUMBER_OR_BOOL, KEY})

_NARROWED = {INT64: INT32, UINT64: UINT32, FLOAT64: FLOAT32, COMPLEX128: COMPLEX64}
PYTHON_SCALARS: dict[type, DType] = {bool: BOOL, int: INT64, float: FLOAT64, complex: COMPLEX128}


def canonicalize(dtype: DType) -> DType:
    """The dtype that stands for `dtype` now: without x64, 64-bit numbers have 32 bits."""
    return dtype if config.enable_x64 else _NARROWED.get(dtype, dtype)


def storage(dtype: DType) -> np.dtype[Any]:
    """The NumPy dtype that holds elements of `dtype`."""
    return UINT64 if dtype is KEY else dtype


def real_part(dtype: DType) -> DType:
    return {COMPLEX64: FLOAT32, COMPLEX128: FLOAT64}.get(dtype, dtype)


def accumulator(dtype: DType) -> DType:
    """The dtype in which arithmetic on `dtype` is carried out."""
    return FLOAT32 if dtype in NARROW_FLOAT else dtype


def short_name(dtype: DType) -> str:
    name: str = dtype.name
    for long, short in (("float", "f"), ("uint", "u"), ("int", "i"), ("complex", "c")):
        name = name.replace(long, short)
    return name


def lowest(dtype: DType) -> Any:
    """The value that no element of `dtype` is below."""
    if dtype in INTEGER:
        return dtype.type(np.iinfo(dtype).min)
    return np.False_ if dtype == BOOL else -highest(dtype)


def highest(dtype: DType) -> Any:
    """The value that no element of `dtype` is above."""
    if dtype in INTEGER:
        return dtype.type(np.iinfo(dtype).max)
    if dtype == FLOAT8_E4M3FN:  # It has no infinity.
        return ml_dtypes.finfo(dtype).max
    return np.True_ if dtype == BOOL else dtype.type(np.inf)


# Each node's direct successors in the promotion lattice; Python's types are the weak nodes.
_SUCCESSORS: dict[Any, tuple[Any, ...]] = {
    BOOL: (int,),
    int: (UINT8, INT8),
    UINT8: (INT16, UINT16),
    UINT16: (INT32, UINT32),
    UINT32: (INT64, UINT64),
    UINT64: (float,),
    INT8: (INT16,),
    INT16: (INT32,),
    INT32: (INT64,),
    INT64: (float,),
    float: (complex, FLOAT16, BFLOAT16, FLOAT8_E4M3FN, FLOAT8_E5M2),
    FLOAT8_E4M3FN: (),
    FLOAT8_E5M2: (),
    BFLOAT16: (FLOAT32,),
    FLOAT16: (FLOAT32,),
    FLOAT32: (FLOAT64, COMPLEX64),
    FLOAT64: (COMPLEX128,),
    complex: (COMPLEX64,),
    COMPLEX64: (COMPLEX128,),
    COMPLEX128: (),
}


def _upper_bounds(node: Any) -> frozenset[Any]:
    return frozenset({node}).union(*map(_upper_bounds, _SUCCESSORS.get(node, ())))


def _lattice_node(dtype: DType, weak: bool) -> Any:
    if not weak or dtype not in NUMBER:
        return dtype
    return int if dtype in INTEGER else float if dtype in FLOAT else complex


@functools.cache
def _join(members: tuple[tuple[DType, bool], ...], x64: bool, strict: bool) -> tuple[DType, bool]:
    if len(set(members)) == 1:
        return members[0]
    all_weak = all(weak for _, weak in members)
    nodes = {_lattice_node(dtype, weak and not all_weak) for dtype, weak in members}
    common = frozenset.intersection(*map(_upper_bounds, nodes))
    least = next((node for node in common if common <= _upper_bounds(node)), None)
    strong = {dtype for dtype, weak in members if not weak}
    if least is None or (strict and strong and any(least is not dtype for dtype in strong)):
        names = " and ".join(dict.fromkeys(dtype.name for dtype, _ in members))
        why = " under strict dtype promotion" if least is not None else ""
        raise TypePromotionError(f"{names} have no common dtype{why}. Convert an operand with `.astype(...)`.")
    weak = all_weak or isinstance(least, type)
    dtype = PYTHON_SCALARS[least] if isinstance(least, type) else least
    return (dtype if x64 else _NARROWED.get(dtype, dtype)), weak


def promote(*members: tuple[DType, bool]) -> tuple[DType, bool]:
    """The common (dtype, is weak) of several such pairs."""
    return _join(members, config.enable_x64, config.numpy_dtype_promotion == "strict")
