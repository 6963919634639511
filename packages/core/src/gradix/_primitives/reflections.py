"""Factorisations by Householder reflections I - tau v vᴴ, where each v begins with a 1 that is not stored."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar, Self

import numpy as np

from gradix._base import dtypes
from gradix._base.records import dataclass
from gradix._base.source import located
from gradix._ir.types import ArrayType
from gradix._primitives import elementwise as ops
from gradix._primitives import linalg, shape
from gradix._primitives.factorisation import Factorisation, batch_of, block, diagonal, on_diagonal, real_part
from gradix._primitives.linalg import adjoint, check_matrix, matmul, matrix_transpose, scipy_routine, triangle
from gradix._tracing.array import Array
from gradix._tracing.primitive import LibraryPrimitive, Primitive, Tangent


@dataclass(frozen=True)
class Householder(Factorisation):
    """LAPACK's geqrf: R with the reflections below it, and their taus.

    With `pivoting` it is geqp3, and a third result is the order of the columns, counted from 0.
    """

    pivoting: bool = False

    def infer(self, x: ArrayType) -> list[ArrayType]:
        check_matrix("qr", x, square=False)
        m, n = x.shape[-2:]
        return [batch_of(x, m, n), batch_of(x, min(m, n)), *[batch_of(x, n, dtype=dtypes.INT32)] * self.pivoting]

    def factorise(self, matrix: np.ndarray) -> Sequence[Any]:
        if not self.pivoting:
            return list(scipy_routine("lapack", "geqrf", matrix)(matrix)[:2])
        packed, order, taus, *_ = scipy_routine("lapack", "geqp3", matrix)(matrix)
        return packed, taus, order - 1


@dataclass(frozen=True)
class HouseholderProduct(LibraryPrimitive):
    """LAPACK's orgqr: the first n columns of the product of k reflections, from [m, n] and taus [k]; m ≥ n ≥ k."""

    core_rank: ClassVar[int] = 2

    def infer(self, x: ArrayType, taus: ArrayType) -> ArrayType:
        check_matrix("householder_product", x, square=False)
        fits = taus.ndim == x.ndim - 1 and taus.shape[:-1] == x.shape[:-2] and taus.dtype == x.dtype
        if not fits or not x.shape[-2] >= x.shape[-1] >= taus.shape[-1]:
            expected = "matrices [..., m, n] and taus [..., k] of one dtype with m >= n >= k"
            raise ValueError(located(f"householder_product needs {expected}, got {x} and {taus}."))
        return x.with_weak_type(False)

    def evaluate(self, x: np.ndarray, taus: np.ndarray) -> np.ndarray:
        result = np.broadcast_to(np.eye(*x.shape[-2:], dtype=x.dtype), x.shape).copy()
        for example in np.ndindex(x.shape[:-2]) if taus.size else ():
            result[example] = scipy_routine("lapack", "orgqr", x)(x[example], taus[example])[0]
        return result

    def decompose(self, x: Array, taus: Array) -> Array | None:
        return None if taus.size else shape.broadcast_to(ops.convert(on_diagonal(x), x.dtype), x.shape)


@dataclass(frozen=True)
class Qr(Primitive):
    """Q, R and, with `pivoting`, the order of the columns. It runs as `Householder` and `HouseholderProduct`."""

    multiple_results: ClassVar[bool] = True
    full_matrices: bool
    pivoting: bool = False

    def _width(self, m: int, n: int) -> int:
        return m if self.full_matrices else min(m, n)

    def infer(self, x: ArrayType) -> list[ArrayType]:
        _, _, *order = Householder(self.pivoting).infer(x)
        m, n = x.shape[-2:]
        return [batch_of(x, m, self._width(m, n)), batch_of(x, self._width(m, n), n), *order]

    def evaluate(self, x: np.ndarray) -> list[np.ndarray]:
        packed, taus, *order = Householder(self.pivoting).evaluate(x)
        width, k = self._width(*x.shape[-2:]), taus.shape[-1]
        reflections = np.zeros((*x.shape[:-1], width), x.dtype)
        reflections[..., :k] = packed[..., :k]
        return [HouseholderProduct().evaluate(reflections, taus), np.triu(packed[..., :width, :]), *order]

    def decompose(self, x: Array) -> list[Array]:
        packed, taus, *order = Householder(self.pivoting)(x)
        (m, n), width, k = x.shape[-2:], self._width(*x.shape[-2:]), taus.shape[-1]
        reflections = shape.pad(block(packed, range(m), range(k)), [(0, 0, 0)] * (x.ndim - 1) + [(0, width - k, 0)])
        r = triangle(block(packed, range(width), range(n)), lower=False)
        return [HouseholderProduct()(reflections, taus), r, *order]

    def with_batch_axis(self, size: int) -> Self:
        return self

    def tangent(self, result: Sequence[Array], primals: Sequence[Array], tangents: Sequence[Any]) -> list[Tangent]:
        q, r, *order = result
        dx = matrix_transpose(linalg.permute_rows(matrix_transpose(tangents[0]), *order)) if order else tangents[0]
        m, n = dx.shape[-2:]
        k = min(m, n)
        basis = block(q, range(m), range(k))
        dq, dr = _thin_qr_tangent(basis, block(r, range(k), range(n)), dx)
        if q.shape[-1] > k:
            dq = shape.concatenate([dq, _complement_tangent(basis, dq)], dq.ndim - 1)
            dr = shape.pad(dr, [(0, 0, 0)] * (dr.ndim - 2) + [(0, m - k, 0), (0, 0, 0)])
        return [dq, dr, *[None] * len(order)]


def _thin_qr_tangent(q: Array, r: Array, dx: Array) -> tuple[Array, Array]:
    """Qᴴ dX R⁻¹ is the sum of Qᴴ dQ, which is skew, and dR R⁻¹, which is upper triangular with a real diagonal."""
    m, k = q.shape[-2:]
    solve = linalg.TriangularSolve(lower=False, transposed=True)
    scaled = matrix_transpose(solve(block(r, range(k), range(k)), matrix_transpose(block(dx, range(m), range(k)))))
    inner = matmul(adjoint(q), scaled)
    lower = ops.select(on_diagonal(inner), ops.mul(inner, 0.5), triangle(inner, lower=True))
    skew = ops.sub(lower, adjoint(lower))
    if m > k:
        upper = triangle(ops.sub(inner, skew), lower=False)
        return ops.sub(scaled, matmul(q, upper)), matmul(upper, r)
    return matmul(q, skew), triangle(ops.sub(matmul(adjoint(q), dx), matmul(skew, r)), lower=False)


def _complement_tangent(basis: Array, change: Array) -> Array:
    """The tangent of the other columns of Q, which its first k determine.

    With W = I - basis, the product of k reflections is I - W W₁⁻ᴴ Wᴴ, where W₁ is the first k rows of W.
    """
    m, k = basis.shape[-2:]
    w = ops.sub(ops.convert(on_diagonal(basis), basis.dtype), basis)
    top, rest, d_top, d_rest = (
        adjoint(block(x, rows, range(k))) for x in (w, change) for rows in (range(k), range(k, m))
    )
    z = linalg.solve(top, rest)
    return ops.add(matmul(change, z), matmul(w, linalg.solve(top, ops.sub(d_rest, matmul(d_top, z)))))


@dataclass(frozen=True)
class Hessenberg(Factorisation):
    """LAPACK's gehrd: the upper Hessenberg form with the reflections below it, and their taus."""

    def infer(self, x: ArrayType) -> list[ArrayType]:
        check_matrix("hessenberg", x)
        return [x.with_weak_type(False), batch_of(x, max(x.shape[-1] - 1, 0))]

    def factorise(self, matrix: np.ndarray) -> Sequence[Any]:
        return list(scipy_routine("lapack", "gehrd", matrix)(matrix)[:2]) if matrix.size > 1 else [matrix, ()]

    def decompose(self, x: Array) -> list[Array] | None:
        return [x, shape.zeros(self.infer(x.aval)[1])] if x.shape[-1] == 1 else super().decompose(x)


@dataclass(frozen=True)
class Tridiagonal(Factorisation):
    """LAPACK's sytrd on one triangle: the matrix with the reflections in it, the two real diagonals, and the taus."""

    lower: bool

    def infer(self, x: ArrayType) -> list[ArrayType]:
        check_matrix("tridiagonal", x)
        n, real = x.shape[-1], dtypes.real_part(x.dtype)
        steps = max(n - 1, 0)
        return [batch_of(x, n, n), batch_of(x, n, dtype=real), batch_of(x, steps, dtype=real), batch_of(x, steps)]

    def factorise(self, matrix: np.ndarray) -> Sequence[Any]:
        if matrix.size == 1:
            return matrix, matrix[0], (), ()
        routine = scipy_routine("lapack", "hetrd" if np.iscomplexobj(matrix) else "sytrd", matrix)
        return list(routine(matrix, lower=self.lower)[:4])

    def decompose(self, x: Array) -> list[Array] | None:
        if x.shape[-1] == 1:
            return [x, real_part(diagonal(x)), *map(shape.zeros, self.infer(x.aval)[2:])]
        return super().decompose(x)
