"""Operations outside any trace: NumPy runs the small ones, and compiled kernels the rest.

The choice depends only on the operation and its operands' types, so a repeated call gives the same bits.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from gradix._base import dtypes
from gradix._base.config import config
from gradix._ir.evaluate import QUIET
from gradix._ir.types import ArrayType
from gradix._jit.compiled_program import CompiledProgram, compiled
from gradix._primitives import elementwise as ops
from gradix._primitives import indexing, shape
from gradix._tracing.array import ConcreteArray
from gradix._tracing.core import EAGER, buffers_of, evaluate_on_numpy
from gradix._tracing.primitive import Primitive
from gradix._tracing.staging import replay, stage_closed
from gradix._transforms.call import Call, ProgramCall
from gradix.backend.interface import Backend
from gradix.backend.plugins import get_backend

Runner = Callable[[Sequence[Any]], Any]

# From this many elements on, a kernel saves enough on each call to repay its compilation within a few hundred.
LARGE = 1 << 16
_RUNNERS_KEPT = 4096
_COPIES = (shape.Reshape, shape.Slice, shape.Concatenate, shape.Pad, shape.Broadcast)  # NumPy's are as fast as any.
# The reference takes a hundred NumPy calls, or imports SciPy, which takes longer than compiling.
_SLOW_ON_NUMPY = (ops.threefry, ops.mulhi, ops.erf, ops.erfc, ops.erf_inv, ops.lgamma, ops.digamma)

_runners: dict[Hashable, Runner] = {}
clear = _runners.clear


def default_backend() -> Backend | None:
    """None if there is no back end, unless the user has asked for one."""
    try:
        return get_backend()
    except RuntimeError:
        if config.platforms:
            raise
        return None


def execute(primitive: Primitive, operands: Sequence[Any]) -> Any:
    key: tuple[Any, ...]
    if len(operands) == 2:  # The common cases are spelled out, which halves the cost of the look-up.
        key = primitive, operands[0].aval, operands[1].aval
    elif len(operands) == 1:
        key = primitive, operands[0].aval
    else:
        key = primitive, *[x.aval for x in operands]
    try:
        runner = _runners.get(key)
    except TypeError:  # A parameter is not hashable.
        return _runner(primitive, key[1:])(operands)
    return (runner or _remembered_runner(key))(operands)


def _remembered_runner(key: tuple[Any, ...]) -> Runner:
    primitive, avals = key[0], key[1:]
    if primitive.programs:  # The runner should live no longer than they do.
        return primitive.programs[0].derived(key, lambda: _runner(primitive, avals))
    if len(_runners) >= _RUNNERS_KEPT:
        _runners.clear()
    runner = _runners[key] = _runner(primitive, avals)
    return runner


def _runner(primitive: Primitive, avals: Sequence[ArrayType]) -> Runner:
    results = primitive.result_types(avals)
    if isinstance(primitive, ProgramCall) and not isinstance(primitive, Call):  # Nobody asked for it to be compiled.
        return functools.partial(replay, primitive.program)
    backend = default_backend() if _is_worth_compiling(primitive, avals, results) else None
    if backend is not None:
        return _on_backend(primitive, avals, backend)
    if primitive.multiple_results:
        return lambda operands: evaluate_on_numpy(primitive, operands)
    return _on_numpy(_evaluator(primitive, avals, results[0]), results[0])


def _is_worth_compiling(primitive: Primitive, avals: Sequence[ArrayType], results: Sequence[ArrayType]) -> bool:
    if primitive.programs or primitive in _SLOW_ON_NUMPY:
        return True
    if isinstance(primitive, _COPIES) or primitive is ops.stop_gradient:
        return False
    touched = results if isinstance(primitive, indexing.Gather) else [*avals, *results]
    return any(aval.size >= LARGE for aval in touched)


def _on_backend(primitive: Primitive, avals: Sequence[ArrayType], backend: Backend) -> Runner:
    if isinstance(primitive, Call):
        program = compiled(primitive.program, backend, primitive.label)
    else:
        staged = stage_closed(lambda *xs: primitive(*xs) if primitive.multiple_results else [primitive(*xs)], avals)
        program = CompiledProgram(staged, backend, primitive.name)
    if primitive.multiple_results:
        return lambda operands: list(program(operands))
    return lambda operands: program(operands)[0]


def _evaluator(primitive: Primitive, avals: Sequence[ArrayType], result: ArrayType) -> Callable[..., Any]:
    if isinstance(primitive, ops.Row) and avals[0].dtype not in dtypes.NARROW_FLOAT:
        return primitive.function
    if isinstance(primitive, shape.Slice) and 2 * result.size < avals[0].size:
        return lambda x: primitive.evaluate(x).copy()  # A view would keep the whole operand alive.
    return primitive.evaluate


def _on_numpy(evaluate: Callable[..., Any], result: ArrayType) -> Runner:
    """`evaluate_on_numpy`, with all that depends only on the types worked out beforehand."""
    dtype, quiet, asarray = dtypes.storage(result.dtype), QUIET.copy, np.asarray
    return lambda operands: ConcreteArray(result, asarray(quiet().run(evaluate, *buffers_of(operands)), dtype, "C"))


EAGER.process = execute  # type: ignore[method-assign]
