"""Brings the operands of a function to one dtype."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, TypeAlias

from gradix._base import dtypes
from gradix._base.config import config
from gradix._base.dtypes import ALL, COMPLEX, INEXACT, NUMBER, NUMBER_OR_BOOL, PYTHON_SCALARS, DType
from gradix._base.source import located
from gradix._base.tracebacks import warn
from gradix._primitives import elementwise as ops
from gradix._tracing.array import Array, scalar
from gradix.lax._arguments import operand

# The dtypes in which a function computes: ALL, NUMBER or INEXACT. Operands of other dtypes are lifted into it.
Domain: TypeAlias = frozenset[DType]

# For each type of Python number, the dtypes that it takes on unchanged.
_ABSORBED_BY: dict[type, Domain] = {bool: NUMBER_OR_BOOL, int: NUMBER, float: INEXACT, complex: COMPLEX}
_shared_scalar = functools.lru_cache(1024, typed=True)(scalar)


def lifted(dtype: DType, domain: Domain) -> DType:
    """The dtype in which a function of this domain computes on `dtype`."""
    if dtype in domain or dtype is dtypes.KEY:
        return dtype
    if domain is NUMBER:
        return dtypes.INT32
    return dtypes.FLOAT64 if dtype.itemsize == 8 else dtypes.FLOAT32


def dtype_and_weakness(x: Any) -> tuple[DType, bool]:
    """Of an array or a Python number."""
    if isinstance(x, Array):
        return x.aval.dtype, x.aval.weak_type
    return dtypes.canonicalize(PYTHON_SCALARS[type(x)]), type(x) is not bool


def promote_one(name: str, value: Any, domain: Domain) -> Array:
    if not isinstance(value, Array):
        return promote_dtypes(name, value, domain=domain)[0]
    dtype = value.aval.dtype
    return value if dtype in domain else ops.convert(value, lifted(dtype, domain), value.weak_type)


def promote_dtypes(name: str, *values: Any, domain: Domain = ALL) -> list[Array]:
    """The values as arrays of their common dtype. A Python integer that does not fit it raises OverflowError."""
    given = [x if isinstance(x, Array) or type(x) in PYTHON_SCALARS else operand(name, x) for x in values]
    dtype, weak = dtypes.promote(*dict.fromkeys(map(dtype_and_weakness, given)))
    dtype = lifted(dtype, domain)
    return [
        (x if x.aval.dtype is dtype else ops.convert(x, dtype, weak))
        if isinstance(x, Array)
        else scalar(x, dtype, weak)
        for x in given
    ]


def promote(name: str, *values: Any, domain: Domain = ALL) -> list[Array]:
    """`promote_dtypes` for operands that are about to be broadcast together."""
    arrays = promote_dtypes(name, *values, domain=domain)
    check_ranks(name, arrays)
    return arrays


def promote_inexact(name: str, *values: Any) -> list[Array]:
    """`promote` for a function that computes on floats."""
    return promote(name, *values, domain=INEXACT)


def promote_pair(name: str, x: Any, y: Any, domain: Domain = ALL) -> Sequence[Array]:
    """`promote`, quicker in the common cases. Scalars may be shared, so hand the results only to primitives."""
    if isinstance(x, Array):
        dtype = x.aval.dtype
        if dtype in domain:
            if isinstance(y, Array):
                if y.aval is x.aval or (y.aval.dtype is dtype and config.numpy_rank_promotion == "allow"):
                    return x, y
            elif dtype in _ABSORBED_BY.get(type(y), ()):
                return x, _constant(y, dtype)
    elif isinstance(y, Array) and (dtype := y.aval.dtype) in domain and dtype in _ABSORBED_BY.get(type(x), ()):
        return _constant(x, dtype), y
    return promote(name, x, y, domain=domain)


def _constant(value: Any, dtype: DType) -> Array:
    # Zeros of either sign are one key of a cache.
    make = _shared_scalar if type(value) is int or (value and type(value) is float) else scalar
    return make(value, dtype, dtype is not dtypes.BOOL)


def check_ranks(name: str, arrays: Sequence[Array]) -> None:
    """Applies the option `numpy_rank_promotion`."""
    if config.numpy_rank_promotion == "allow" or len({x.ndim for x in arrays} - {0}) < 2:
        return
    given, setting = " and ".join(str(x.shape) for x in arrays), config.numpy_rank_promotion
    message = f"{name} needs rank promotion for shapes {given}, and numpy_rank_promotion is {setting!r}."
    message += " Add the missing axes, as in `x[None]`."
    if setting == "raise":
        raise ValueError(located(message))
    warn(message)


def strong(x: Array) -> Array:
    """The array without its weak type."""
    return ops.convert(x, x.dtype) if x.aval.weak_type else x


def as_float(name: str, value: Any) -> Array:
    """Integers and bools as the default float, where most functions take one of their own width."""
    x = operand(name, value)
    return x if x.dtype in INEXACT else ops.convert(x, dtypes.canonicalize(dtypes.FLOAT64))


def truth(name: str, value: Any) -> Array:
    """Whether each element is not zero."""
    x = operand(name, value)
    return x if x.aval.dtype is dtypes.BOOL else ops.ne(x, 0)


def default_int() -> DType:
    return dtypes.canonicalize(dtypes.INT64)
