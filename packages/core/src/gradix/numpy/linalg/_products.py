"""Products, and the stricter forms of `gradix.numpy` functions that the Array API keeps in `linalg`."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import gradix.numpy as gnp
from gradix._base.source import located
from gradix._jit.jit import fused
from gradix._tracing.array import Array
from gradix.lax._arguments import as_axis, operand, static_int
from gradix.lax._products import PrecisionLike
from gradix.numpy import matmul as matmul
from gradix.numpy import matrix_transpose as matrix_transpose
from gradix.numpy import tensordot as tensordot
from gradix.numpy import vecdot as vecdot
from gradix.numpy._systems import square
from gradix.numpy.linalg._solvers import inv
from gradix.typing import ArrayLike, DTypeLike


def cross(x1: ArrayLike, x2: ArrayLike, /, *, axis: int = -1) -> Array:
    """The cross products of vectors of length 3 along an axis."""
    x, y = operand("cross", x1), operand("cross", x2)
    if any(v.shape[as_axis("cross", axis, v.ndim)] != 3 for v in (x, y)):
        raise ValueError(located(f"linalg.cross needs length 3 along axis {axis}, got {x.aval} and {y.aval}."))
    return gnp.cross(x, y, axis=axis)


def outer(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """The outer product of two vectors."""
    x, y = operand("outer", x1), operand("outer", x2)
    if x.ndim != 1 or y.ndim != 1:
        raise ValueError(located(f"linalg.outer needs two vectors, got {x.aval} and {y.aval}."))
    return gnp.outer(x, y)


def diagonal(x: ArrayLike, /, *, offset: int = 0) -> Array:
    """The diagonals of matrices, `offset` places above the main one."""
    return gnp.diagonal(x, offset, -2, -1)


def trace(x: ArrayLike, /, *, offset: int = 0, dtype: DTypeLike | None = None) -> Array:
    """The sums of the diagonals of matrices, `offset` places above the main one."""
    return gnp.trace(x, offset, -2, -1, dtype)


@fused("n")
def matrix_power(a: ArrayLike, n: int) -> Array:
    """Square matrices raised to a known integer power, by repeated squaring."""
    x, n = square("matrix_power", operand("matrix_power", a)), static_int(n, "the exponent of matrix_power")
    if n == 0:
        return gnp.broadcast_to(gnp.eye(x.shape[-1], dtype=x.dtype), x.shape)
    result = base = inv(x) if n < 0 else x
    for bit in f"{abs(n):b}"[1:]:
        result = result @ result @ base if bit == "1" else result @ result
    return result


@fused("precision")
def multi_dot(arrays: Sequence[ArrayLike], *, precision: PrecisionLike = None) -> Array:
    """The product of two or more matrices, bracketed to take the fewest operations. The outer ones may be vectors."""
    xs = [operand("multi_dot", x) for x in arrays]
    if len(xs) < 2 or any(x.ndim != 2 for x in xs[1:-1]) or {xs[0].ndim, xs[-1].ndim} - {1, 2}:
        given = ", ".join(str(x.aval) for x in xs)
        raise ValueError(located(f"multi_dot needs two or more matrices, or vectors at the ends, got [{given}]."))
    if any(x.shape[-1] != len(y) for x, y in itertools.pairwise(xs)):
        raise ValueError(
            located(f"multi_dot needs neighbours with inner axes of one size, got {[x.shape for x in xs]}.")
        )
    sizes = [len(xs[0]) if xs[0].ndim == 2 else 1, *map(len, xs[1:]), xs[-1].shape[1] if xs[-1].ndim == 2 else 1]
    best = {(i, i + 1): (0, i) for i in range(len(xs))}  # For each span of factors, its cost and where to cut it.
    for length in range(2, len(xs) + 1):
        for i, j in enumerate(range(length, len(xs) + 1)):
            best[i, j] = min(
                (best[i, k][0] + best[k, j][0] + sizes[i] * sizes[k] * sizes[j], k) for k in range(i + 1, j)
            )

    def product(i: int, j: int) -> Array:
        cut = best[i, j][1]
        return xs[i] if j == i + 1 else matmul(product(i, cut), product(cut, j), precision=precision)

    return product(0, len(xs))
