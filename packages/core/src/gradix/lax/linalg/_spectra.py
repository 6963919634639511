"""Eigenvalues and singular values. A matrix that is not finite gives NaN."""

from __future__ import annotations

import enum
from collections.abc import Callable
from typing import Any

from gradix._base.source import located
from gradix._jit.jit import fused
from gradix._primitives.linalg import check_matrix
from gradix._primitives.spectra import Eig, Eigh, Schur, Svd
from gradix._tracing.array import Array
from gradix.lax._arguments import operand
from gradix.lax.linalg._reflections import refuse_magma
from gradix.lax.linalg._triangular import hermitian_part
from gradix.typing import ArrayLike


class EigImplementation(enum.Enum):
    """The libraries that `eig` can be asked for. gradix uses LAPACK."""

    CUSOLVER = "cusolver"
    MAGMA = "magma"
    LAPACK = "lapack"


class EighImplementation(enum.Enum):
    """The algorithms that `eigh` can be asked for. gradix has QR, which begins by reducing to tridiagonal form."""

    QR = "qr"
    JACOBI = "jacobi"
    QDWH = "qdwh"


class SvdAlgorithm(enum.Enum):
    """The algorithms that `svd` can be asked for. gradix bidiagonalises, which serves QR and DIVIDE_AND_CONQUER."""

    DEFAULT = "default"
    QR = "QR"
    JACOBI = "Jacobi"
    POLAR = "polar"
    DIVIDE_AND_CONQUER = "divide_and_conquer"


def _check_supported(operation: str, choice: enum.Enum | None, *supported: enum.Enum) -> None:
    if choice is not None and choice not in supported:
        raise NotImplementedError(located(f"{operation} does not support {choice}. Pass None for the default."))


def subset(operation: str, bounds: tuple[int, int] | None, count: int) -> slice:
    if bounds is None:
        return slice(None)
    if len(bounds) != 2 or not 0 <= bounds[0] < bounds[1] <= count:
        expected = f"(start, stop) with 0 <= start < stop <= {count}"
        raise ValueError(located(f"The `subset_by_index` of {operation} must be {expected}, got {bounds}."))
    return slice(*bounds)


@fused("compute_left_eigenvectors", "compute_right_eigenvectors", "enable_eigvec_derivs", "implementation", "use_magma")
def eig(
    x: ArrayLike,
    *,
    compute_left_eigenvectors: bool = True,
    compute_right_eigenvectors: bool = True,
    enable_eigvec_derivs: bool = False,
    implementation: EigImplementation | None = None,
    use_magma: bool | None = None,
) -> list[Array]:
    """The complex eigenvalues of square matrices, then the left and the right eigenvectors as columns, if asked.

    Each vector has length 1 and its largest entry is real. Derivatives keep it so and need distinct eigenvalues; they
    are there whatever `enable_eigvec_derivs` says.
    """
    refuse_magma("eig", use_magma)
    _check_supported("eig", implementation, EigImplementation.LAPACK)
    return list(Eig(bool(compute_left_eigenvectors), bool(compute_right_eigenvectors))(operand("eig", x)))


@fused("lower", "symmetrize_input", "sort_eigenvalues", "subset_by_index", "implementation")
def eigh(
    x: ArrayLike,
    *,
    lower: bool = True,
    symmetrize_input: bool = True,
    sort_eigenvalues: bool = True,
    subset_by_index: tuple[int, int] | None = None,
    implementation: EighImplementation | None = None,
) -> tuple[Array, Array]:
    """The eigenvectors of Hermitian matrices as columns, and then the eigenvalues, which always ascend.

    With `symmetrize_input` it decomposes (x + xᴴ) / 2; without, it reads only one triangle.
    """
    x = operand("eigh", x)
    _check_supported("eigh", implementation, EighImplementation.QR)
    check_matrix("eigh", x.aval)
    values, vectors = Eigh(lower=bool(lower))(hermitian_part(x) if symmetrize_input else x)
    kept = subset("eigh", subset_by_index, x.shape[-1])
    return vectors[..., kept], values[..., kept]


@fused("full_matrices", "compute_uv", "subset_by_index", "algorithm")
def svd(
    x: ArrayLike,
    *,
    full_matrices: bool = True,
    compute_uv: bool = True,
    subset_by_index: tuple[int, int] | None = None,
    algorithm: SvdAlgorithm | None = None,
) -> Any:
    """U, the descending singular values and Vᴴ; or without `compute_uv`, the values alone.

    U and Vᴴ are square with `full_matrices`, and otherwise have one vector for each value.
    """
    _check_supported("svd", algorithm, SvdAlgorithm.DEFAULT, SvdAlgorithm.QR, SvdAlgorithm.DIVIDE_AND_CONQUER)
    values, *vectors = Svd(bool(compute_uv), bool(full_matrices and compute_uv))(operand("svd", x))
    count = values.shape[-1]
    kept = subset("svd", None if subset_by_index == (0, count) else subset_by_index, count)
    if not vectors:
        return values[..., kept]
    if full_matrices and kept != slice(None):
        raise ValueError(located("svd cannot give full matrices for a subset of the values. Pass full_matrices=False."))
    return vectors[0][..., kept], values[..., kept], vectors[1][..., kept, :]


@fused("compute_schur_vectors", "sort_eig_vals", "select_callable")
def schur(
    x: ArrayLike,
    *,
    compute_schur_vectors: bool = True,
    sort_eig_vals: bool = False,
    select_callable: Callable[..., Any] | None = None,
) -> list[Array]:
    """The triangular T and, if asked, the unitary Z with x = Z T Zᴴ. A real T has blocks for complex eigenvalues."""
    if sort_eig_vals or select_callable is not None:
        raise NotImplementedError(located("schur cannot sort eigenvalues."))
    return list(Schur(bool(compute_schur_vectors))(operand("schur", x)))
