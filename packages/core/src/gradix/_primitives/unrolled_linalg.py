"""Factorisations of small matrices, written out entry by entry so that they run in registers and in lanes."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

from gradix._base import dtypes
from gradix._ir.types import ArrayType
from gradix._primitives import elementwise as ops
from gradix._primitives import shape
from gradix._tracing.array import Array

LIMIT = 8  # The greatest order that is unrolled.


def conjugate(x: Array) -> Array:
    return ops.conj(x) if x.dtype in dtypes.COMPLEX else x


def _rows(x: Array) -> list[Array]:
    return [shape.slice_axis(x, x.ndim - 2, i, i + 1) for i in range(x.shape[-2])]


def _entries(x: Array) -> list[list[Array]]:
    """Each entry as a batch of 1 by 1 matrices."""
    return [[shape.slice_axis(row, x.ndim - 1, j, j + 1) for j in range(x.shape[-1])] for row in _rows(x)]


def _assembled(entries: Sequence[Sequence[Array]]) -> Array:
    last = entries[0][0].ndim - 1
    return shape.concatenate([shape.concatenate(row, last) for row in entries], last - 1)


def _minus_products(start: Array, left: Sequence[Array], right: Sequence[Array]) -> Array:
    return functools.reduce(ops.sub, map(ops.mul, left, right), start)


def cholesky(x: Array) -> Array:
    a, n = _entries(x), x.shape[-1]
    factor: list[list[Array]] = [[] for _ in range(n)]
    for j in range(n):
        above = [conjugate(entry) for entry in factor[j]]
        pivot = ops.convert(_minus_products(a[j][j], factor[j], above), dtypes.real_part(x.dtype))
        root = ops.convert(ops.sqrt(pivot), x.dtype)
        for i in range(j + 1, n):
            factor[i].append(ops.div(_minus_products(a[i][j], factor[i], above), root))
        factor[j].append(root)
    succeeded = ops.gt(pivot, 0)  # An earlier failure has made the last pivot NaN or minus infinity.
    zero = shape.zeros(root.aval)
    return _assembled([[ops.select(succeeded, v, math.nan) for v in row] + [zero] * (n - len(row)) for row in factor])


def magnitude(x: Array) -> Array:
    """What LAPACK compares pivots by."""
    return ops.add(ops.abs(ops.real(x)), ops.abs(ops.imag(x))) if x.dtype in dtypes.COMPLEX else ops.abs(x)


def lu(x: Array) -> list[Array]:
    m, n = x.shape[-2:]
    position = ArrayType((*x.shape[:-2], 1, 1), dtypes.INT32)
    rows = [[*row, shape.full(position, i)] for i, row in enumerate(_entries(x))]  # Each row carries its number.
    for k in range(min(m, n)):
        pivot, chosen, best = rows[k], [], magnitude(rows[k][k])
        for row in rows[k + 1 :]:
            chosen.append(ops.gt(magnitude(row[k]), best))
            best = ops.select(chosen[-1], magnitude(row[k]), best)
            pivot = [ops.select(chosen[-1], *pair) for pair in zip(row, pivot, strict=True)]
        settled: Any = None
        for i in reversed(range(k + 1, m)):  # The last row that beat the best so far trades places with row k.
            wins = chosen.pop()
            is_pivot = wins if settled is None else ops.bitwise_and(wins, ops.bitwise_not(settled))
            settled = wins if settled is None else ops.bitwise_or(wins, settled)
            rows[i] = [ops.select(is_pivot, *pair) for pair in zip(rows[k], rows[i], strict=True)]
        rows[k] = pivot
        divisor = ops.select(ops.eq(pivot[k], 0), 1, pivot[k])
        for row in rows[k + 1 :]:
            row[k] = ops.div(row[k], divisor)
            row[k + 1 : n] = [ops.sub(row[j], ops.mul(row[k], pivot[j])) for j in range(k + 1, n)]
    order = shape.reshape(_assembled([row[n:] for row in rows]), x.shape[:-1])
    return [_assembled([row[:n] for row in rows]), order]


def triangular_solve(x: Array, b: Array, lower: bool, transposed: bool, unit_diagonal: bool) -> Array:
    a, rows = _entries(x), _rows(b)
    solved: dict[int, Array] = {}
    for i in range(len(rows))[:: 1 if lower != transposed else -1]:
        rest = _minus_products(rows[i], [a[j][i] if transposed else a[i][j] for j in solved], list(solved.values()))
        solved[i] = rest if unit_diagonal else ops.div(rest, a[i][i])
    return shape.concatenate([solved[i] for i in range(len(rows))], b.ndim - 2)
