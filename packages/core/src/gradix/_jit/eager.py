"""Operations outside any trace: NumPy runs the small ones, and compiled kernels the rest.

A small operation moves to a kernel once it is `hot`.
On a device that is not the host, every operation is a kernel; but small values that start on the host stay there
until they meet one that does not.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING, Any, TypeGuard

import numpy as np

from gradix._base import dtypes
from gradix._base.config import PLACING, WATCHING, config
from gradix._base.lazy import LazyModule
from gradix._control.programs import avals_of
from gradix._ir.evaluate import QUIET
from gradix._ir.program import Program
from gradix._ir.types import ArrayType
from gradix._jit.compiled_program import CompiledProgram, compiled, is_worth_keeping, program_of
from gradix._jit.hot import Runner, is_exact, until_hot
from gradix._jit.placement import Placement, default_backend_if_any
from gradix._primitives import elementwise as ops
from gradix._primitives import indexing, shape
from gradix._primitives.dot import Dot
from gradix._tracing.array import ConcreteArray
from gradix._tracing.core import EAGER, buffers_of, evaluate_on_numpy
from gradix._tracing.primitive import Primitive
from gradix._tracing.staging import replay
from gradix._transforms.call import Call, ProgramCall
from gradix._transforms.watch import is_watching, watch
from gradix.backend.interface import Backend
from gradix.backend.placed import Placed
from gradix.backend.plugins import get_backend

if TYPE_CHECKING:
    from gradix._debug import invalid_values
    from gradix._jit import eager_on_mesh
    from gradix._sharding import custom
else:
    invalid_values = LazyModule("gradix._debug.invalid_values")
    eager_on_mesh = LazyModule("gradix._jit.eager_on_mesh")
    custom = LazyModule("gradix._sharding.custom")

# From this many elements on, a kernel is two to four times as fast as NumPy, and takes some 10 ms to compile.
LARGE = 1 << 14
_LARGE_PRODUCT = 1 << 17  # Multiplications. For more, NumPy's BLAS may start threads that compete with the back end's.
_RUNNERS_KEPT = 4096
_COPIES = (shape.Reshape, shape.Slice, shape.Concatenate, shape.Pad, shape.Broadcast)  # NumPy's are as fast as any.
# The reference takes a hundred NumPy calls, or imports SciPy, which takes longer than compiling.
_SLOW_ON_NUMPY = (ops.threefry, ops.mulhi, ops.erf, ops.erfc, ops.erf_inv, ops.lgamma, ops.digamma)
# After so many calls, NumPy's overhead has cost about as much as compiling will.
HOT_CALLS, HOT_INDEXING_CALLS = 2048, 128

_runners: dict[Hashable, Runner] = {}


def clear() -> None:
    _runners.clear()
    if "mesh" in PLACING:
        eager_on_mesh.clear()


def execute(primitive: Primitive, operands: Sequence[Any]) -> Any:
    if WATCHING and is_watching() and not watch.is_suspended:
        return invalid_values.watched(primitive, operands)
    if PLACING:
        if "mesh" in PLACING and eager_on_mesh.is_on_mesh(primitive, operands):
            return _execute_on_mesh(primitive, operands)
        if where := _special_placement(primitive, operands):
            return _execute_at(where, primitive, operands)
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


def _execute_on_mesh(primitive: Primitive, operands: Sequence[Any]) -> Any:
    if _is_replayed(primitive) and not isinstance(primitive, custom.CustomPartitioned):
        return replay(primitive.program, operands)
    return eager_on_mesh.execute_on_mesh(primitive, operands, _needs_compiling)


def _needs_compiling(program: Program) -> bool:
    equations = [(eq.primitive, avals_of(eq.inputs), avals_of(eq.outputs)) for eq in program.equations]
    return any(itertools.starmap(_is_worth_compiling, equations))


def _special_placement(primitive: Primitive, operands: Sequence[Any]) -> Placement | None:
    """Where to run, unless nothing speaks against NumPy buffers and the process's own choice of back end."""
    if isinstance(primitive, Call) and primitive.platform:
        where = Placement.on(get_backend(primitive.platform))
    elif config.default_device or Placed in [type(x.buffer) for x in operands if type(x) is ConcreteArray]:
        where = Placement.of(operands)
    else:
        return None
    return None if where.is_plain else where


def _execute_at(where: Placement, primitive: Primitive, operands: Sequence[Any]) -> Any:
    if _is_replayed(primitive):
        return replay(primitive.program, operands)
    backend, avals = where.backend, [x.aval for x in operands]
    key = backend, primitive, *avals
    is_kept = is_worth_keeping(primitive)
    runner = _runners.get(key) if is_kept else None
    if runner is None:
        runner = _bare_runner(primitive, avals, backend)
        if is_kept:
            _remember(key, runner)
    return where.run(runner, operands)


def _remember(key: Hashable, runner: Runner) -> Runner:
    if len(_runners) >= _RUNNERS_KEPT:
        _runners.clear()
    _runners[key] = runner
    return runner


def _remembered_runner(key: tuple[Any, ...]) -> Runner:
    primitive, avals = key[0], key[1:]
    if isinstance(primitive, Call):
        if where := primitive.platform and _special_placement(primitive, ()):
            return functools.partial(_execute_at, where, primitive)
        return primitive.program.derived(("runner", avals), lambda: _runner(primitive, avals))
    if primitive.programs:  # Loops and branches are traced afresh each time, and may hold large constants.
        return _runner(primitive, avals)
    runner = _runner(primitive, avals)
    if calls := _calls_until_hot(primitive, avals):
        runner = until_hot(_runners, key, calls, runner, lambda backend, _: _on_backend(primitive, avals, backend))
    return _remember(key, runner)


def _calls_until_hot(primitive: Primitive, avals: Sequence[ArrayType]) -> int | None:
    if primitive is ops.stop_gradient or not is_exact(primitive, avals):
        return None
    if isinstance(primitive, (indexing.Gather, indexing.Scatter)):
        return HOT_INDEXING_CALLS
    return HOT_CALLS if isinstance(primitive, ops.Row) else None


def _runner(primitive: Primitive, avals: Sequence[ArrayType]) -> Runner:
    """For operands with NumPy buffers."""
    results = primitive.result_types(avals)
    if _is_replayed(primitive):
        return functools.partial(replay, primitive.program)
    is_large = any(aval.size >= LARGE for aval in results)
    backend = default_backend_if_any() if is_large or _is_worth_compiling(primitive, avals, results) else None
    if backend is not None and not backend.on_host:
        return functools.partial(_execute_at, Placement(backend, committed=False), primitive)
    return _bare_runner(primitive, avals, backend)


def _is_replayed(primitive: Primitive) -> TypeGuard[ProgramCall]:
    """Nobody asked for it to be compiled."""
    return isinstance(primitive, ProgramCall) and not isinstance(primitive, Call)


def _bare_runner(primitive: Primitive, avals: Sequence[ArrayType], backend: Backend | None) -> Runner:
    """For operands whose buffers are the back end's bare storage."""
    results = primitive.result_types(avals)
    if backend is not None and (not backend.on_host or _is_worth_compiling(primitive, avals, results)):
        return _on_backend(primitive, avals, backend)
    if primitive.multiple_results:
        return lambda operands: evaluate_on_numpy(primitive, operands)
    return _on_numpy(_evaluator(primitive, avals, results[0]), results[0])


def _is_worth_compiling(primitive: Primitive, avals: Sequence[ArrayType], results: Sequence[ArrayType]) -> bool:
    if primitive.programs or primitive in _SLOW_ON_NUMPY:
        return True
    if isinstance(primitive, _COPIES) or primitive is ops.stop_gradient:
        return False
    if isinstance(primitive, Dot):
        return math.prod(primitive.sizes(avals[0].shape, avals[1].shape).values()) >= _LARGE_PRODUCT
    touched = results if isinstance(primitive, indexing.Gather) else [*avals, *results]
    return any(aval.size >= LARGE for aval in touched)


def _on_backend(primitive: Primitive, avals: Sequence[ArrayType], backend: Backend) -> Runner:
    if isinstance(primitive, Call):
        program = compiled(primitive.program, backend, primitive.label)
    else:
        program = CompiledProgram(program_of(primitive, avals), backend, primitive.name)
    if primitive.multiple_results:
        return lambda operands: list(program(operands))
    call = program.call
    return lambda operands: (call(*operands) or program(operands))[0]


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
