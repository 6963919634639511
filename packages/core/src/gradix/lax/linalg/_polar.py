"""The polar decomposition, by dynamically weighted Halley iteration (Nakatsukasa, Bai and Gygi, 2010)."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from gradix._base import dtypes
from gradix._base.source import located
from gradix._jit.jit import fused
from gradix._primitives import elementwise as ops
from gradix._primitives import linalg, shape
from gradix._primitives.factorisation import as_column, as_row, on_diagonal
from gradix._primitives.linalg import adjoint
from gradix._primitives.reflections import Qr
from gradix._primitives.spectra import Eigh
from gradix._tracing.array import Array, from_numpy, scalar
from gradix._transforms.custom_jvp import custom_jvp
from gradix.lax._arguments import operand
from gradix.lax._branches import cond
from gradix.lax._loops import while_loop
from gradix.lax.linalg._triangular import hermitian_part
from gradix.typing import ArrayLike

_CHOLESKY_LIMIT = 100  # Up to this weight, I + c UᴴU is well enough conditioned to be formed.


def _weights(floor: float) -> list[tuple[float, float, float]]:
    """The steps U (a + b UᴴU) / (1 + c UᴴU) that take singular values in [floor, 1] to 1; the last is Halley's."""
    steps = []
    while floor < 1 - 1e-15:
        square = floor * floor
        d = (4 * (1 - square) / square**2) ** (1 / 3)
        a = (1 + d) ** 0.5 + (2 - d + 2 * (2 - square) / (square * (1 + d) ** 0.5)) ** 0.5
        b = (a - 1) ** 2 / 4
        steps.append((a, b, a + b - 1))
        floor *= (a + b * square) / (1 + (a + b - 1) * square)
    return [*steps, (3, 1, 3)]


def _step(u: Array, a: Array, b: Array, c: Array) -> Array:
    m, n = u.shape
    identity = ops.convert(on_diagonal(u[:n]), u.dtype)

    def by_qr() -> Array:
        q, _ = Qr(full_matrices=False)(shape.concatenate([ops.sqrt(c) * u, identity], 0))
        return q[:m] @ adjoint(q[m:]) * ops.rsqrt(c)

    def by_cholesky() -> Array:
        factor = linalg.Cholesky()(identity + c * (adjoint(u) @ u))
        half = linalg.TriangularSolve(lower=True)(factor, adjoint(u))
        return linalg.TriangularSolve(lower=True, transposed=True)(factor, half.conj()).T

    return b / c * u + (a - b / c) * cond(c > _CHOLESKY_LIMIT, by_qr, by_cholesky)


@custom_jvp
def as_unitary_factor(x: Array, u: Array) -> Array:
    """Gives `u`, however it was found, the derivative of the unitary factor of `x`, which is square or tall."""
    return u


@as_unitary_factor.defjvp
def _unitary_factor_jvp(primals: Sequence[Array], tangents: Sequence[Array]) -> tuple[Array, Array]:
    """The skew Uᴴ dU solves H Ω + Ω H = Uᴴ dX - dXᴴ U, which is diagonal in the eigenvectors of H."""
    (x, _), (dx, _), u = primals, tangents, as_unitary_factor(*primals)
    values, vectors = Eigh()(hermitian_part(adjoint(u) @ x))
    basis, moved = u @ vectors, dx @ vectors
    inner = adjoint(basis) @ moved
    change = basis @ ((inner - adjoint(inner)) / (as_row(values) + as_column(values)))
    if x.shape[-2] > x.shape[-1]:
        change += (moved - basis @ inner) / as_row(values)
    return u, change @ adjoint(vectors)


@fused("is_hermitian", "max_iterations", "eps")
def qdwh(
    x: ArrayLike,
    *,
    is_hermitian: bool = False,
    max_iterations: int | None = None,
    eps: float | None = None,
    dynamic_shape: tuple[Any, Any] | None = None,
) -> tuple[Array, Array, Array, Array]:
    """U and H with x = U H for one matrix of full column rank, the number of steps, and whether they converged.

    It stops once a step moves U by less than the cube root of 4 `eps`. With `dynamic_shape`, only so many rows and
    columns are read. `is_hermitian` is a promise that changes nothing.
    """
    x = operand("qdwh", x)
    linalg.check_matrix("qdwh", x.aval, square=False)
    if x.ndim != 2 or x.shape[0] < x.shape[1]:
        raise ValueError(located(f"qdwh needs one matrix with no more columns than rows, got {x.aval}."))
    for axis, size in enumerate(dynamic_shape or ()):
        x = ops.select(shape.Iota(x.shape, dtypes.INT32, axis)() < size, x, 0)
    precision = float(np.finfo(x.dtype).eps) if eps is None else eps
    u, steps, converged = _iterate(ops.stop_gradient(x), precision, 10 if max_iterations is None else max_iterations)
    u = as_unitary_factor(x, u)
    return u, hermitian_part(adjoint(u) @ x), steps, converged


def _iterate(x: Array, eps: float, limit: int) -> tuple[Array, Array, Array]:
    weights = from_numpy(np.array(_weights(eps)), dtypes.real_part(x.dtype))
    bound = ops.sqrt(abs(x).sum(0).max(initial=0)) * ops.sqrt(abs(x).sum(1).max(initial=0))  # Of the spectral norm.

    def improve(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        u, count, _ = state
        a, b, c = weights[ops.minimum(count, len(weights) - 1)]
        better = _step(u, a, b, c)
        # While the weights are far from Halley's, a small singular value may still be on its way.
        return better, count + 1, (c < 3.1) & (ops.sqrt((abs(better - u) ** 2).sum()) < (4 * eps) ** (1 / 3))

    start = x / ops.select(bound == 0, 1, bound), scalar(0, dtypes.INT32), scalar(False, dtypes.BOOL)
    u, count, converged = while_loop(lambda state: (state[1] < limit) & ~state[2], improve, start)
    return 1.5 * u - 0.5 * u @ (adjoint(u) @ u), count, converged  # A Newton-Schulz step polishes orthogonality.
