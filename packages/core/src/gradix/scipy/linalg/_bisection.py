"""The spectrum of a symmetric tridiagonal matrix."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import gradix.numpy as gnp
from gradix import lax
from gradix._base.source import located
from gradix._jit.jit import fused
from gradix._tracing.array import Array
from gradix._transforms.custom_jvp import custom_jvp
from gradix._transforms.vmap import vmap
from gradix.lax._arguments import check_choice
from gradix.numpy._systems import epsilon, inexact
from gradix.typing import ArrayLike


def _eigenvectors(d: Array, e: Array, wanted: range) -> tuple[Array, Array]:
    vectors, values = lax.linalg.eigh(gnp.diag(d) + gnp.diag(e, -1) + gnp.diag(e.conj(), 1), symmetrize_input=False)
    return values[wanted.start : wanted.stop], vectors[:, wanted.start : wanted.stop]


@functools.partial(custom_jvp, nondiff_argnums=(0, 1))
def _eigenvalues(wanted: range, tol: float | None, d: Array, e: Array) -> Array:
    """By bisection: T - x has as many negative pivots as T has eigenvalues below x."""
    largest = gnp.maximum(abs(d).max(), abs(e).max(initial=0))
    scale = gnp.where(largest == 0, 1, largest)  # Scaled, the spectrum lies in [-3, 3] and no square overflows.
    rows, least = (d.real / scale, gnp.pad(abs(e / scale) ** 2, (1, 0))), epsilon(d) ** 2
    resolution = gnp.maximum(epsilon(d), (tol or 0) / scale)

    def count_below(x: Array) -> Array:
        def eliminate(state: tuple[Array, Array], row: tuple[Array, Array]) -> tuple[tuple[Array, Array], None]:
            pivot = row[0] - x - row[1] / state[0]
            pivot = gnp.where(abs(pivot) < least, -least, pivot)
            return (pivot, state[1] + (pivot < 0)), None

        return lax.scan(eliminate, (gnp.ones_like(x), gnp.int32(0)), rows)[0][1]

    def locate(rank: Array) -> Array:
        def halve(state: tuple[Array, Array]) -> tuple[Array, Array]:
            x, radius = state
            return x + gnp.where(count_below(x) > rank, -radius, radius) / 2, radius / 2

        start = gnp.zeros_like(scale), gnp.full_like(scale, 4)
        return lax.while_loop(lambda state: 2 * state[1] > resolution, halve, start)[0]

    return gnp.where(gnp.isfinite(largest), vmap(locate)(gnp.arange(wanted.start, wanted.stop)) * largest, gnp.nan)


@_eigenvalues.defjvp
def _eigenvalues_jvp(
    wanted: range, tol: float | None, primals: Sequence[Array], tangents: Sequence[Array]
) -> tuple[Array, Array]:
    (values, v), (dd, de) = _eigenvectors(primals[0], primals[1], wanted), tangents
    return values, (dd @ (v.conj() * v) + 2 * de @ (v[1:].conj() * v[:-1])).real


@fused("eigvals_only", "select", "select_range", "tol")
def eigh_tridiagonal(
    d: ArrayLike,
    e: ArrayLike,
    *,
    eigvals_only: bool = False,
    select: str = "a",
    select_range: tuple[int, int] | None = None,
    tol: float | None = None,
    key: Any = None,
) -> Any:
    """The ascending eigenvalues, to within `tol`, of the matrix with diagonal d [n] and off-diagonal e [n - 1].

    `select="i"` keeps those whose indices are in `select_range`, both ends included. Unless `eigvals_only`, the
    eigenvectors follow as columns. They come from the dense matrix, so no random `key` is needed.
    """
    check_choice("eigh_tridiagonal", "select", select, ("a", "i", "v"))
    diagonal, beside = inexact("eigh_tridiagonal", d, e)
    if diagonal.ndim != 1 or beside.shape != (diagonal.size - 1,):
        raise ValueError(located(f"eigh_tridiagonal needs d [n] and e [n - 1], got {diagonal.aval} and {beside.aval}."))
    if select == "v":
        raise NotImplementedError(located("eigh_tridiagonal cannot select by value, since shapes must be known."))
    first, last = (0, diagonal.size - 1) if select == "a" else select_range or (0, -1)
    if not 0 <= first <= last < diagonal.size:
        raise ValueError(located(f"`select_range` must be two ascending indices of d, got {select_range}."))
    wanted = range(int(first), int(last) + 1)
    return _eigenvalues(wanted, tol, diagonal, beside) if eigvals_only else _eigenvectors(diagonal, beside, wanted)
