"""Eager work moves from NumPy to a kernel once it has run often, but only if that cannot change a bit of its result."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, MutableMapping, Sequence
from typing import Any

from gradix._base import dtypes
from gradix._ir.program import Program, nested_equations
from gradix._ir.types import ArrayType
from gradix._jit.placement import default_backend_if_any
from gradix._primitives import elementwise as ops
from gradix._primitives import shape
from gradix._primitives.indexing import Gather, Scatter
from gradix._primitives.reduction import Cumulative, Reduce
from gradix._tracing.primitive import Primitive
from gradix.backend.interface import Backend

Runner = Callable[[Any], Any]

_MOVES = (shape.Broadcast, shape.Reshape, shape.Transpose, shape.Slice, shape.Pad, shape.Concatenate, Gather)
_PRODUCTS, _SUMS = {ops.mul, ops.square}, {ops.add, ops.sub}
_EXACT_ROWS = {ops.select, ops.eq, ops.ne, ops.neg, ops.stop_gradient, ops.real, ops.imag, ops.conj, ops.make_complex}
_EXACT_REAL_ROWS = {ops.lt, ops.le, ops.abs, ops.sign, ops.is_finite, ops.floor, ops.ceil, ops.round_even}
_EXACT_REAL_ROWS |= {ops.nextafter, ops.rem, ops.sqrt, ops.div, *_PRODUCTS, *_SUMS}


def until_hot(
    runners: MutableMapping[Any, Runner],
    key: Hashable,
    calls: int,
    cold: Runner,
    compile_for: Callable[[Backend, Any], Runner | None],
) -> Runner:
    """Runs `cold`, and after so many calls puts what `compile_for` makes of the last one in its own place."""
    counter = itertools.count(1)

    def counting(arguments: Any) -> Any:
        result = cold(arguments)
        if next(counter) == calls:
            backend = default_backend_if_any()  # Small values on the host should not start moving to a device.
            runners[key] = (compile_for(backend, arguments) if backend and backend.on_host else None) or cold
        return result

    return counting


def _has_floats(avals: Sequence[ArrayType]) -> bool:
    return any(aval.dtype in dtypes.INEXACT for aval in avals)


def is_exact(primitive: Primitive, avals: Sequence[ArrayType], zeros_show: bool = True) -> bool:
    """Whether a kernel gives the bits that NumPy does; without `zeros_show`, up to the sign of a zero."""
    if not _has_floats(avals):
        return True
    if primitive in (ops.minimum, ops.maximum) or isinstance(primitive, (Reduce, Cumulative, Scatter)):
        # Sums depend on their order, and an extreme may be a zero of either sign.
        combiner = getattr(primitive, "combiner", primitive.name)
        return combiner is None or (combiner in ("min", "max") and not zeros_show)
    if isinstance(primitive, ops.Row):
        return primitive in _EXACT_ROWS or (avals[-1].dtype in dtypes.FLOAT and primitive in _EXACT_REAL_ROWS)
    return isinstance(primitive, (*_MOVES, ops.Convert, ops.Bitcast))


def is_exact_program(program: Program) -> bool:
    innermost = [equation for equation in nested_equations(program) if not equation.primitive.programs]
    operations = [(equation.primitive, [x.aval for x in equation.inputs]) for equation in innermost]
    rows = {primitive for primitive, avals in operations if isinstance(primitive, ops.Row) and _has_floats(avals)}
    may_fuse_multiply_add, gives_floats = rows & _PRODUCTS and rows & _SUMS, _has_floats(program.out_avals)
    return not may_fuse_multiply_add and all(is_exact(*operation, gives_floats) for operation in operations)
