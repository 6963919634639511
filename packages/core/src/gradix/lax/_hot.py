"""Composite functions that run operation by operation at first, and as one kernel once they have run often.

A function that rounds differently when compiled never makes that move. It takes `fused` instead, and is compiled from
its first call.
"""

from __future__ import annotations

import enum
import functools
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from gradix._base.config import config
from gradix._base.errors import JAXIndexError, JAXTypeError
from gradix._base.pytree import tree_flatten
from gradix._base.tracebacks import hide_own_frames
from gradix._jit.eager import LARGE
from gradix._jit.hot import Runner, is_exact_program, until_hot
from gradix._jit.jit import fused
from gradix._tracing.array import ConcreteArray
from gradix._tracing.core import EAGER, state
from gradix.lax._arguments import Function

# After so many calls with small or with large arrays, the overhead has cost about as much as compiling will.
HOT_CALLS, HOT_LARGE_CALLS = 256, 16
_SIGNATURES_KEPT = 256  # For one function.

_PLAIN_VALUES = {type(None), bool, int, str}


def _signature(values: Any, arrays: list[ConcreteArray]) -> list[Any] | None:
    """What a trace would depend on, or None if that is not plain. The arrays are collected on the way."""
    parts: list[Any] = []
    for value in values:
        kind = type(value)
        if kind is ConcreteArray:
            arrays.append(value)
            parts.append(value.aval)
        elif kind in _PLAIN_VALUES or isinstance(value, (type, np.dtype, enum.Enum)):
            parts += kind, value
        elif kind is float:
            parts += kind, value.hex()  # Zeros of either sign are equal.
        elif (kind in (tuple, list) or hasattr(kind, "_fields")) and (inner := _signature(value, arrays)) is not None:
            parts += kind, tuple(inner)
        else:
            return None
    return parts


def _as_kernel(function: Callable[..., Any], args: Any, kwargs: Any, arrays: list[ConcreteArray]) -> Runner | None:
    """The function of the arrays alone, compiled; or None if it needs their values or would round differently."""
    (leaves, tree), names = tree_flatten((args, list(kwargs.values()))), list(kwargs)
    fixed = [None if type(x) is ConcreteArray else x for x in leaves]  # None is never a leaf.

    def of_arrays(*traced: Any) -> Any:
        supply = iter(traced)
        positional, values = tree.unflatten([next(supply) if x is None else x for x in fixed])
        return function(*positional, **dict(zip(names, values)))

    of_arrays.__name__ = function.__name__
    kernel: Any = fused()(of_arrays)
    try:
        return (lambda call: kernel(*call[-1])) if is_exact_program(kernel.trace(*arrays).jaxpr.program) else None
    except (JAXTypeError, JAXIndexError):
        return None


def fused_when_hot(function: Function) -> Function:
    """For a pure function that returns arrays. Each value of an argument that is not an array counts apart."""
    runners: dict[Hashable, Runner] = {}  # Each takes the arguments, the keywords, and the arrays among them.

    def cold(call: Any) -> Any:
        return function(*call[0], **call[1])

    @functools.wraps(function)
    def counting(*args: Any, **kwargs: Any) -> Any:
        try:  # Unlike a `boundary`, this costs no call.
            arrays: list[ConcreteArray] = []
            if state.trace is not EAGER or (parts := _signature((*args, *kwargs.values()), arrays)) is None:
                return function(*args, **kwargs)
            key = config.tracing_key(), *kwargs, *parts
            if runner := runners.get(key):
                return runner((args, kwargs, arrays))
            result = function(*args, **kwargs)
        except Exception as error:
            hide_own_frames(error)
            raise
        if len(runners) > _SIGNATURES_KEPT:
            runners.clear()
        is_large = any(x.size >= LARGE for x in (*arrays, result) if type(x) is ConcreteArray)
        calls_left = (HOT_LARGE_CALLS if is_large else HOT_CALLS) - 1
        runners[key] = until_hot(runners, key, calls_left, cold, lambda _, call: _as_kernel(function, *call))
        return result

    return counting  # type: ignore[return-value]
