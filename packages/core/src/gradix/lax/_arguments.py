"""Checks and canonical forms for the arguments of array functions. `name` is the function that an error blames."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.exceptions import AxisError  # Both a ValueError and an IndexError, as JAX raises either.

from gradix._base import dtypes
from gradix._base.dtypes import DType
from gradix._base.source import located
from gradix._base.tracebacks import warn
from gradix._ir.evaluate import QUIET
from gradix._ir.types import Shape
from gradix._primitives import elementwise, reference
from gradix._tracing.array import Array, ConcreteArray, as_array, from_numpy, scalar
from gradix._tracing.core import Tracer

Axes: TypeAlias = int | Sequence[int] | None
Function = TypeVar("Function", bound=Callable[..., Any])


def named(function: Function, name: str, doc: str) -> Function:
    """Gives a member of a family of functions its own name and docstring."""
    function.__name__ = function.__qualname__ = name
    function.__module__ = function.__module__.partition("._")[0]  # The public one, where pickle will find it.
    function.__doc__ = doc
    return function


def operand(name: str, value: Any) -> Array:
    return value if isinstance(value, Array) else as_array(value, f"An argument of {name}")


def known(value: Any, what: str) -> Any:
    """The value on the host if it is an array, which must then not be traced."""
    return value.known_value(what) if isinstance(value, Array) else value


def static_int(value: Any, what: str) -> int:
    if type(value) is int:
        return value
    host = known(value, what)
    try:
        return operator.index(host)
    except TypeError:
        raise TypeError(located(f"Expected an integer for {what}, got {value!r}.")) from None


def static_ints(values: Any, what: str) -> tuple[int, ...]:
    """One integer or a sequence of them, as a tuple."""
    if not isinstance(values, (tuple, list)):
        values = known(values, what)
        if not isinstance(values, Iterable) or getattr(values, "ndim", 1) == 0:
            values = (values,)
    return tuple([static_int(value, what) for value in values])


def as_sizes(name: str, shape: Any) -> Shape:
    """A shape whose sizes may still be negative."""
    if type(shape) is tuple and all(type(size) is int for size in shape):
        return shape
    try:
        return static_ints(shape, f"the shape given to {name}")
    except TypeError as error:
        if type(error) is not TypeError:
            raise
        raise TypeError(located(f"{name} needs a shape made of integers, got {shape!r}.")) from None


def as_shape(name: str, shape: Any) -> Shape:
    sizes = as_sizes(name, shape)
    if sizes and min(sizes) < 0:
        raise TypeError(located(f"{name} needs a shape with no negative size, got {sizes}."))
    return sizes


def as_axis(name: str, axis: Any, ndim: int, error: type[Exception] = AxisError) -> int:
    """An axis, which may count from the end, as a position from the start."""
    position = axis if type(axis) is int else static_int(axis, f"the axis of {name}")
    if not -ndim <= position < ndim:
        raise error(located(f"{name}: axis {position} is out of bounds for array of dimension {ndim}."))
    return position % ndim


def as_axes(name: str, axes: Any, ndim: int, error: type[Exception] = AxisError) -> tuple[int, ...]:
    """Distinct axes in the order given; None stands for all of them."""
    if axes is None:
        return tuple(range(ndim))
    if type(axes) is int:
        return (as_axis(name, axes, ndim, error),)
    positions = tuple([as_axis(name, axis, ndim, error) for axis in static_ints(axes, f"the axes of {name}")])
    if len(set(positions)) < len(positions):
        raise error(located(f"{name} got a repeated axis in {axes}."))
    return positions


def with_size(shape: Shape, axis: int, *sizes: int) -> Shape:
    """The shape with any number of sizes in place of one axis."""
    return shape[:axis] + sizes + shape[axis + 1 :]


def parse_dtype(dtype: Any) -> DType:
    """The dtype that something names, whatever the x64 setting."""
    try:
        return dtype if dtype is dtypes.KEY else np.dtype(dtype)
    except TypeError:
        fix = " Check the order of the arguments: a shape is one tuple." if isinstance(dtype, int | float) else ""
        raise TypeError(located(f"Cannot interpret {dtype!r} as a data type.{fix}")) from None


@functools.lru_cache(256, typed=True)
def _supported_dtype(dtype: Any) -> DType | None:
    parsed = parse_dtype(dtype)
    return parsed if parsed in dtypes.ALL else None


def as_dtype(name: str, dtype: Any, default: Any = float) -> DType:
    """The canonical form of a requested dtype. Asking for 64 bits by name without x64 warns."""
    if dtype is None:
        return dtypes.canonicalize(_supported_dtype(default))
    parsed = _supported_dtype(dtype.dtype if isinstance(dtype, (Array, np.ndarray)) else dtype)
    if parsed is None:
        raise TypeError(located(f"{name} supports only number and bool dtypes, got {dtype!r}."))
    canonical = dtypes.canonicalize(parsed)
    if canonical is not parsed and not (type(dtype) is type and dtype in dtypes.PYTHON_SCALARS):
        fix = "To keep 64 bits, call `gradix.config.update('enable_x64', True)`."
        message = f"The dtype {parsed} requested in {name} is not available, and will be truncated to {canonical}."
        warn(f"{message} {fix}")
    return canonical


def cast(name: str, value: Any, dtype: DType, weak_type: bool = False) -> Array:
    """A value converted to a canonical dtype. Host values go there directly, with no rounding on the way."""
    if isinstance(value, Array):
        aval = value.aval
        if aval.dtype is dtype and aval.weak_type == weak_type:
            return value
        if aval.dtype in dtypes.COMPLEX and dtype not in dtypes.COMPLEX and dtype != dtypes.BOOL:
            warn(f"{name} discards the imaginary part of {aval}.", np.exceptions.ComplexWarning)
        return elementwise.convert(value, dtype, weak_type)
    if dtype is not dtypes.KEY:
        kind = type(value)
        if kind is int or kind is bool or (kind is float and dtype in dtypes.INEXACT):
            return scalar(value, dtype, weak_type)
        if kind is float or isinstance(value, (np.ndarray, np.generic)):
            host = np.asanyarray(value)
            if type(host) is np.ndarray and host.dtype in dtypes.NUMBER_OR_BOOL - dtypes.COMPLEX:
                saturates = host.dtype in dtypes.FLOAT and dtype in dtypes.INTEGER
                host = QUIET.copy().run(reference.convert, host, dtype) if saturates else host
                return from_numpy(host, dtype, weak_type)
    return cast(name, operand(name, value), dtype, weak_type)


def host_value(value: Any) -> np.ndarray | None:
    """The value of an array or number, or None if it is traced."""
    if isinstance(value, Tracer):
        return None
    return value.live_buffer() if type(value) is ConcreteArray else np.asarray(value)


def combiner_for(combiner: str, dtype: DType) -> str:
    """The combiner that does the job on `dtype`: bools add up to whether any holds, and multiply to whether all do."""
    return {"add": "max", "mul": "min"}.get(combiner, combiner) if dtype is dtypes.BOOL else combiner


def refuse_out(name: str, out: Any) -> None:
    if out is not None:
        raise NotImplementedError(located(f"{name} cannot write to `out`: arrays are immutable. Use the result."))


def check_choice(name: str, argument: str, value: Any, choices: Iterable[Any]) -> None:
    if value not in choices:
        raise ValueError(
            located(f"{name}: `{argument}` must be one of {', '.join(map(repr, choices))}, got {value!r}.")
        )


def index_dtype_for(name: str, largest: int, dtype: DType) -> DType:
    """The dtype, if it can hold positions or counts up to `largest`."""
    if dtype in dtypes.INTEGER and largest > np.iinfo(dtype).max:
        fix = "Enable 64-bit mode with `gradix.config.update('enable_x64', True)`, or work on parts of the array."
        raise OverflowError(located(f"{name} may give {largest}, which does not fit in {dtype}. {fix}"))
    return dtype
