"""Dense linear solvers, which factor a matrix once and solve with it many times."""

from __future__ import annotations

from abc import abstractmethod

import gradix.numpy as gnp
from gradix import Array
from gradix.lax import linalg
from gradix.struct import Module
from gradix_diffeq._trees import PyTree


class AbstractLinearSolver(Module):
    """A factorisation. A matrix that does not suit it gives a solution that is not finite."""

    @abstractmethod
    def factorise(self, matrix: Array) -> PyTree:
        """What `solve` needs to know of the matrix."""

    @abstractmethod
    def solve(self, factors: PyTree, b: Array) -> Array:
        """The vector that the matrix maps to the vector `b`."""


class LU(AbstractLinearSolver):
    """Elimination with partial pivoting, for a square matrix."""

    def factorise(self, matrix: Array) -> tuple[Array, Array]:
        _require_square(self, matrix)
        triangles, _, order = linalg.lu(matrix)
        return triangles, order

    def solve(self, factors: tuple[Array, Array], b: Array) -> Array:
        triangles, order = factors
        permuted = b.at[order].get(mode="promise_in_bounds", unique_indices=True, wrap_negative_indices=False)
        return _substitute(triangles, _substitute(triangles, permuted, lower=True, unit_diagonal=True), lower=False)


class Cholesky(AbstractLinearSolver):
    """For a Hermitian matrix that is positive or negative definite."""

    def factorise(self, matrix: Array) -> tuple[Array, Array]:
        _require_square(self, matrix)
        sign = gnp.sign(matrix[0, 0])
        return linalg.cholesky(sign * matrix), sign

    def solve(self, factors: tuple[Array, Array], b: Array) -> Array:
        triangle, sign = factors
        halfway = _substitute(triangle, sign * b, lower=True)
        return _substitute(triangle, halfway, lower=True, transpose_a=True, conjugate_a=True)


class QR(AbstractLinearSolver):
    """For a matrix of full rank: least squares if it is tall, and the shortest solution if it is wide."""

    def factorise(self, matrix: Array) -> tuple[Array, Array]:
        """A wide matrix has its triangle first."""
        if len(matrix) >= matrix.shape[1]:
            return tuple(gnp.linalg.qr(matrix))
        q, r = gnp.linalg.qr(matrix.conj().T)
        return r.conj().T, q.conj().T

    def solve(self, factors: tuple[Array, Array], b: Array) -> Array:
        left, right = factors
        if len(left) >= right.shape[1]:
            return _substitute(right, b @ left.conj(), lower=False)
        return _substitute(left, b, lower=True) @ right.conj()


class SVD(AbstractLinearSolver):
    """The pseudo-inverse of any matrix. Singular values below `rcond` times the largest count as zero."""

    rcond: float | None = None

    def factorise(self, matrix: Array) -> Array:
        return gnp.linalg.pinv(matrix, self.rcond)

    def solve(self, factors: Array, b: Array) -> Array:
        return factors @ b


class AutoLinearSolver(AbstractLinearSolver):
    """`LU` if `well_posed` is True and `SVD` if it is False. With None, `LU` only for a square matrix."""

    well_posed: bool | None

    def factorise(self, matrix: Array) -> PyTree:
        is_regular = len(matrix) == matrix.shape[1] if self.well_posed is None else self.well_posed
        return (LU() if is_regular else SVD()).factorise(matrix)

    def solve(self, factors: PyTree, b: Array) -> Array:
        return (LU() if isinstance(factors, tuple) else SVD()).solve(factors, b)


def _substitute(triangle: Array, b: Array, **options: bool) -> Array:
    return linalg.triangular_solve(triangle, b[:, None], left_side=True, **options)[:, 0]


def _require_square(solver: AbstractLinearSolver, matrix: Array) -> None:
    if len(matrix) != matrix.shape[1]:
        problem = f"{type(solver).__name__} needs as many equations as unknowns, but the Jacobian is {matrix.shape}"
        raise ValueError(f"{problem}. Use `QR()` or `SVD()` as the `linear_solver`.")
