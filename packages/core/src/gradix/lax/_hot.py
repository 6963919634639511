"""Composite functions that run operation by operation at first, and as one kernel once they have run often.

Like a single eager operation, a function makes that move only if it cannot change a bit of its result. One that
rounds differently when compiled takes `fused` instead, and is compiled from its first call.
"""

from __future__ import annotations

import enum
import functools
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import numpy as np

from gradix._base import dtypes
from gradix._base.config import config
from gradix._base.errors import JAXIndexError, JAXTypeError
from gradix._base.pytree import tree_flatten
from gradix._ir.program import Equation, Program
from gradix._jit.eager import LARGE, default_backend
from gradix._jit.jit import fused
from gradix._primitives import elementwise as ops
from gradix._primitives import shape as shapes
from gradix._primitives.indexing import Gather, Scatter
from gradix._primitives.reduction import Cumulative, Reduce
from gradix._tracing.array import ConcreteArray
from gradix._tracing.core import EAGER, state
from gradix.lax._arguments import Function

# After so many calls with small or with large arrays, the overhead has cost about as much as compiling will.
HOT_CALLS, HOT_LARGE_CALLS = 256, 16
_SIGNATURES_KEPT = 256  # For one function.

_MOVES = (shapes.Broadcast, shapes.Reshape, shapes.Transpose, shapes.Slice, shapes.Pad, shapes.Concatenate, Gather)
_PRODUCTS, _SUMS = {ops.mul, ops.square}, {ops.add, ops.sub}
_EXACT_ROWS = {ops.select, ops.eq, ops.ne, ops.neg, ops.stop_gradient, ops.real, ops.imag, ops.conj, ops.make_complex}
_EXACT_REAL_ROWS = {ops.lt, ops.le, ops.abs, ops.sign, ops.is_finite, ops.floor, ops.ceil, ops.round_even}
_EXACT_REAL_ROWS |= {ops.nextafter, ops.rem, ops.sqrt, ops.div, *_PRODUCTS, *_SUMS}
_PLAIN_VALUES = {type(None), bool, int, str, type}


def _float_equations(program: Program) -> Iterator[Equation]:
    for equation in program.equations:
        if equation.primitive.programs:
            for inner in equation.primitive.programs:
                yield from _float_equations(inner)
        elif any(x.aval.dtype in dtypes.INEXACT for x in equation.inputs):
            yield equation


def _is_exact(program: Program) -> bool:
    """Whether compiled code gives the bits that NumPy does."""
    equations = list(_float_equations(program))
    gives_floats = any(aval.dtype in dtypes.INEXACT for aval in program.out_avals)

    def is_exact(equation: Equation) -> bool:
        primitive = equation.primitive
        if primitive in (ops.minimum, ops.maximum) or isinstance(primitive, (Reduce, Cumulative, Scatter)):
            # Sums depend on their order, and an extreme may be a zero of either sign.
            combiner = getattr(primitive, "combiner", primitive.name)
            return combiner is None or (combiner in ("min", "max") and not gives_floats)
        if isinstance(primitive, ops.Row):
            is_real = equation.inputs[-1].aval.dtype in dtypes.FLOAT
            return primitive in _EXACT_ROWS or (is_real and primitive in _EXACT_REAL_ROWS)
        return isinstance(primitive, (*_MOVES, ops.Convert, ops.Bitcast))

    rows = {equation.primitive for equation in equations if isinstance(equation.primitive, ops.Row)}
    may_fuse_multiply_add = rows & _PRODUCTS and rows & _SUMS
    return not may_fuse_multiply_add and all(map(is_exact, equations))


def _signature(values: Any, arrays: list[ConcreteArray]) -> list[Any] | None:
    """What a trace would depend on, or None if that is not plain. The arrays are collected on the way."""
    parts: list[Any] = []
    for value in values:
        kind = type(value)
        if kind is ConcreteArray:
            arrays.append(value)
            parts.append(value.aval)
        elif kind in _PLAIN_VALUES or isinstance(value, (np.dtype, enum.Enum)):
            parts += kind, value
        elif kind is float:
            parts += kind, value.hex()  # Zeros of either sign are equal.
        elif (kind in (tuple, list) or hasattr(kind, "_fields")) and (inner := _signature(value, arrays)) is not None:
            parts += kind, tuple(inner)
        else:
            return None
    return parts


def _as_kernel(function: Callable[..., Any], args: Any, kwargs: Any, arrays: list[ConcreteArray]) -> Any:
    """The function of the arrays alone, compiled; or None if it needs their values or would round differently."""
    backend = default_backend()
    if backend is None or not backend.on_host:  # Small values on the host should not start moving to a device.
        return None
    (leaves, tree), names = tree_flatten((args, list(kwargs.values()))), list(kwargs)
    fixed = [None if type(x) is ConcreteArray else x for x in leaves]  # None is never a leaf.

    def of_arrays(*traced: Any) -> Any:
        supply = iter(traced)
        positional, values = tree.unflatten([next(supply) if x is None else x for x in fixed])
        return function(*positional, **dict(zip(names, values)))

    of_arrays.__name__ = function.__name__
    kernel: Any = fused()(of_arrays)
    try:
        return kernel if _is_exact(kernel.trace(*arrays).jaxpr.program) else None
    except (JAXTypeError, JAXIndexError):
        return None


def fused_when_hot(function: Function) -> Function:
    """For a pure function that returns arrays. Each value of an argument that is not an array counts apart."""
    calls: dict[Hashable, int] = {}
    kernels: dict[Hashable, Any] = {}

    @functools.wraps(function)
    def counting(*args: Any, **kwargs: Any) -> Any:
        arrays: list[ConcreteArray] = []
        if state.trace is not EAGER or (parts := _signature((*args, *kwargs.values()), arrays)) is None:
            return function(*args, **kwargs)
        key = config.tracing_key(), *kwargs, *parts
        if kernel := kernels.get(key):
            return kernel(*arrays)
        result = function(*args, **kwargs)
        if len(calls) > _SIGNATURES_KEPT:
            calls.clear()
            kernels.clear()
        count = calls[key] = calls.get(key, 0) + 1
        if count in (HOT_LARGE_CALLS, HOT_CALLS) and key not in kernels:
            sizes = [x.size for x in (*arrays, result) if type(x) is ConcreteArray]
            if count == HOT_CALLS or max(sizes, default=0) >= LARGE:
                kernels[key] = _as_kernel(function, args, kwargs, arrays)
        return result

    return counting  # type: ignore[return-value]
