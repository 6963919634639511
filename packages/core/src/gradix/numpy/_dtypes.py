"""Scalar types, and questions about dtypes."""

from __future__ import annotations

import builtins
from typing import Any

import ml_dtypes
import numpy as np

from gradix._base import dtypes
from gradix._base.dtypes import DType
from gradix._base.source import located
from gradix._base.tracebacks import boundary
from gradix._tracing.array import Array
from gradix.lax._arguments import parse_dtype
from gradix.numpy._conversion import asarray
from gradix.typing import DTypeLike


class ScalarType(type):
    """A type such as `float32`: it names a dtype, and calling it makes an array of that dtype."""

    dtype: np.dtype

    @boundary
    def __call__(cls, value: Any) -> Array:
        return asarray(value, cls.dtype)

    def __eq__(cls, other: object) -> builtins.bool:
        return cls is other or cls.dtype.type == other

    def __hash__(cls) -> int:
        return hash(cls.dtype.type)

    def __instancecheck__(cls, instance: object) -> builtins.bool:
        return isinstance(instance, cls.dtype.type)


def _scalar_type(dtype: DType) -> ScalarType:
    doc = f"The dtype {dtype}. Calling it converts a value to an array of that dtype."
    return ScalarType(dtype.name, (), {"dtype": dtype, "__doc__": doc, "__module__": "gradix.numpy"})


bool_ = bool = _scalar_type(dtypes.BOOL)
int8 = _scalar_type(dtypes.INT8)
int16 = _scalar_type(dtypes.INT16)
int32 = _scalar_type(dtypes.INT32)
int64 = int_ = _scalar_type(dtypes.INT64)
uint8 = _scalar_type(dtypes.UINT8)
uint16 = _scalar_type(dtypes.UINT16)
uint32 = _scalar_type(dtypes.UINT32)
uint64 = uint = _scalar_type(dtypes.UINT64)
float8_e4m3fn = _scalar_type(dtypes.FLOAT8_E4M3FN)
float8_e5m2 = _scalar_type(dtypes.FLOAT8_E5M2)
bfloat16 = _scalar_type(dtypes.BFLOAT16)
float16 = _scalar_type(dtypes.FLOAT16)
float32 = single = _scalar_type(dtypes.FLOAT32)
float64 = double = float_ = _scalar_type(dtypes.FLOAT64)
complex64 = csingle = _scalar_type(dtypes.COMPLEX64)
complex128 = cdouble = complex_ = _scalar_type(dtypes.COMPLEX128)

_KINDS = {
    "bool": dtypes.BOOLEAN,
    "signed integer": dtypes.SIGNED,
    "unsigned integer": dtypes.UNSIGNED,
    "integral": dtypes.INTEGER,
    "real floating": dtypes.FLOAT,
    "complex floating": dtypes.COMPLEX,
    "numeric": dtypes.NUMBER,
}


def _dtype_of(x: Any) -> DType:
    return parse_dtype(x if isinstance(x, type) else getattr(x, "dtype", x))


def canonicalize_dtype(dtype: Any, allow_extended_dtype: builtins.bool = False) -> DType:
    """The dtype that arrays get when `dtype` is asked for: without x64, 64-bit numbers have 32 bits."""
    if dtype is dtypes.KEY and not allow_extended_dtype:
        raise ValueError(located(f"canonicalize_dtype needs `allow_extended_dtype=True` for {dtype}."))
    return dtypes.canonicalize(parse_dtype(dtype))


def finfo(dtype: Any) -> Any:
    """The limits of a float or complex dtype, or of an array's."""
    return ml_dtypes.finfo(_dtype_of(dtype))


def iinfo(int_type: Any) -> Any:
    """The limits of an integer dtype, or of an array's."""
    return ml_dtypes.iinfo(_dtype_of(int_type))


def issubdtype(arg1: DTypeLike, arg2: DTypeLike) -> builtins.bool:
    """Whether the first dtype is the second or one of its kind. bfloat16 and the float8 types count as floating."""
    first, second = (
        x if isinstance(x, type) and issubclass(x, np.generic) else _dtype_of(x).type for x in (arg1, arg2)
    )
    narrow = any(first is dtype.type for dtype in dtypes.NARROW_FLOAT)
    return issubclass(first, second) or (narrow and issubclass(np.floating, second))


def isdtype(dtype: DTypeLike, kind: Any) -> builtins.bool:
    """Whether a dtype is of a kind, such as "integral", or is a given dtype, or matches any of a tuple of these."""
    if isinstance(kind, tuple):
        return any(isdtype(dtype, each) for each in kind)
    if isinstance(kind, str) and kind not in _KINDS:
        raise ValueError(located(f"isdtype knows the kinds {', '.join(map(repr, _KINDS))}, got {kind!r}."))
    return parse_dtype(dtype) in (_KINDS[kind] if isinstance(kind, str) else {parse_dtype(kind)})


def _member(x: Any) -> tuple[DType, builtins.bool]:
    """The dtype of a value or a type, and whether it is weak."""
    kind = x if type(x) is type else type(x)
    if kind in dtypes.PYTHON_SCALARS:
        return dtypes.PYTHON_SCALARS[kind], kind is not builtins.bool
    dtype = _dtype_of(float if x is None else x)
    if dtype not in dtypes.ALL and dtype != dtypes.FLOAT0:
        raise TypeError(located(f"{dtype} is not a dtype of arrays; only numbers and bools are."))
    return dtype, getattr(x, "weak_type", False)


def result_type(*args: Any, return_weak_type_flag: builtins.bool = False) -> Any:
    """The dtype that these arrays, numbers and dtypes promote to."""
    if not args:
        raise ValueError(located("result_type needs at least one array or dtype."))
    dtype, weak = dtypes.promote(*map(_member, args))
    if weak:
        dtype = dtypes.PYTHON_SCALARS[scalar_type_of(dtype)]
    return (dtypes.canonicalize(dtype), weak) if return_weak_type_flag else dtypes.canonicalize(dtype)


def promote_types(a: DTypeLike, b: DTypeLike) -> DType:
    """The canonical dtype that two dtypes promote to."""
    return dtypes.canonicalize(dtypes.promote(_member(a), _member(b))[0])


def scalar_type_of(x: Any) -> type:
    """The Python type, from bool to complex, of the elements of an array or dtype."""
    dtype = _member(x)[0]
    kinds = {builtins.bool: dtypes.BOOLEAN, int: dtypes.INTEGER, float: dtypes.FLOAT, complex: dtypes.COMPLEX}
    for kind, members in kinds.items():
        if dtype in members:
            return kind
    raise TypeError(located(f"No Python number stands for {dtype}."))
