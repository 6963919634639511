"""Routines on small matrices and rows as generated loops, for machines on which a routine is a launch.

A launch inside a loop cuts each step into kernels, and makes the examples of a map take turns.
Each step here updates a whole matrix under a mask, so that lanes can share it.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from gradix._base import dtypes
from gradix._control.scan import Scan
from gradix._ir.types import ArrayType
from gradix._primitives import elementwise as ops
from gradix._primitives import linalg, shape
from gradix._primitives.indexing import Gather, Indexing
from gradix._primitives.reduction import Reduce
from gradix._primitives.sort import Argsort, by_comparison
from gradix._primitives.unrolled_linalg import LIMIT, conjugate, magnitude
from gradix._tracing.array import Array
from gradix._tracing.primitive import Primitive
from gradix._tracing.staging import stage

_LARGEST_ORDER, _LONGEST_ROW = 64, 128  # Beyond these, one block takes longer than the launches.


def as_loops(primitive: Primitive, operands: Sequence[Array]) -> Any:
    """The results of a routine, or None if it is better unrolled or launched."""
    if isinstance(primitive, Argsort):
        return by_comparison(operands) if operands[0].shape[-1] <= _LONGEST_ROW else None
    if not isinstance(primitive, (linalg.Cholesky, linalg.Lu, linalg.TriangularSolve)):
        return None
    is_small = all(0 < math.prod(x.shape[-2:]) <= _LARGEST_ORDER**2 for x in operands)
    if not is_small or max(operands[0].shape[-2:]) <= LIMIT:
        return None
    if isinstance(primitive, linalg.TriangularSolve):
        return _solve(primitive, *operands)
    return _lu(*operands) if isinstance(primitive, linalg.Lu) else _cholesky(*operands)


def _repeated(step: Callable[..., list[Array]], count: int, *initial: Array, reverse: bool = False) -> list[Array]:
    """`step` takes the state and then the number of the step."""
    body, captured = stage(step, [*[x.aval for x in initial], ArrayType((), dtypes.INT32)])
    loop = Scan(body, count, len(captured), len(initial), reverse)
    return loop(*captured, *initial, shape.Iota((count,), dtypes.INT32)())


def _row(x: Array, k: Array) -> Array:
    return Gather(Indexing((x.ndim - 2,), (1,)))(x, k)


def _column(x: Array, k: Array) -> Array:
    return Gather(Indexing((x.ndim - 1,), (1,)))(x, k)


def _positions(x: Array) -> tuple[Array, Array]:
    """The number of each row, and of each column."""
    return shape.Iota((x.shape[-2], 1), dtypes.INT32)(), shape.Iota(x.shape[-1:], dtypes.INT32)()


def _cholesky(x: Array) -> Array:
    def step(a: Array, k: Array) -> list[Array]:
        (i, j), column = _positions(a), _column(a, k)
        root = ops.convert(ops.sqrt(ops.convert(_row(column, k), dtypes.real_part(a.dtype))), a.dtype)
        own = ops.select(ops.eq(i, k), root, ops.div(column, root))
        rest = ops.sub(a, ops.mul(own, conjugate(linalg.matrix_transpose(own))))
        return [ops.select(ops.lt(j, k), a, ops.select(ops.eq(j, k), own, rest))]

    n = x.shape[-1]
    (factor,) = _repeated(step, n, ops.convert(x, x.dtype))
    last = shape.take_ranges(factor, [*map(range, x.shape[:-2]), *[range(n - 1, n)] * 2])
    succeeded = ops.gt(ops.convert(last, dtypes.real_part(x.dtype)), 0)  # An earlier failure has made it NaN.
    return linalg.triangle(ops.select(succeeded, factor, math.nan), lower=True)


def _lu(x: Array) -> list[Array]:
    m, axis = x.shape[-2], x.ndim - 2

    def step(a: Array, order: Array, k: Array) -> list[Array]:
        i, j = _positions(a)
        rows, sizes = shape.Iota((m,), dtypes.INT32)(), shape.reshape(magnitude(_column(a, k)), order.shape)
        sizes = ops.select(ops.ge(rows, k), ops.select(ops.eq(sizes, sizes), sizes, 0), -1)
        best = shape.reshape(Reduce("max", (axis,))(sizes), (*x.shape[:-2], 1))
        chosen = shape.reshape(Reduce("min", (axis,))(ops.select(ops.eq(sizes, best), rows, m)), best.shape)
        swap = ops.select(ops.eq(rows, k), chosen, ops.select(ops.eq(rows, chosen), k, rows))
        a, pivot_row = linalg.permute_rows(a, swap), linalg.permute_rows(a, chosen)
        pivot = _column(pivot_row, k)
        factors = ops.div(_column(a, k), ops.select(ops.eq(pivot, 0), 1, pivot))
        below = ops.select(ops.eq(j, k), factors, ops.sub(a, ops.mul(factors, pivot_row)))
        is_settled = ops.bitwise_or(ops.le(i, k), ops.lt(j, k))
        return [ops.select(is_settled, a, below), Gather(Indexing((axis,), (None,), axis))(order, swap)]

    return _repeated(step, min(x.shape[-2:]), ops.convert(x, x.dtype), shape.Iota(x.shape[:-1], dtypes.INT32, axis)())


def _solve(solve: linalg.TriangularSolve, a: Array, b: Array) -> Array:
    a, goes_down = linalg.matrix_transpose(a) if solve.transposed else a, solve.lower != solve.transposed

    def step(x: Array, k: Array) -> list[Array]:
        (i, _), column = _positions(x), _column(a, k)
        solved = _row(x, k) if solve.unit_diagonal else ops.div(_row(x, k), _row(column, k))
        is_later = ops.gt(i, k) if goes_down else ops.lt(i, k)
        return [ops.select(is_later, ops.sub(x, ops.mul(column, solved)), ops.select(ops.eq(i, k), solved, x))]

    return _repeated(step, a.shape[-1], ops.convert(b, b.dtype), reverse=not goes_down)[0]
