"""Matrices with a given structure. Those that are made from vectors take them along the last axis."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

import gradix.numpy as gnp
from gradix._base import dtypes
from gradix._base.source import located
from gradix._jit.jit import fused
from gradix._primitives.factorisation import as_column, as_row
from gradix._tracing.array import Array
from gradix.lax._arguments import as_dtype, check_choice, static_int
from gradix.numpy._promotion import promote_dtypes
from gradix.numpy._systems import inexact
from gradix.typing import ArrayLike, DTypeLike

_PASCAL_KINDS = None, "symmetric", "lower", "upper"


def _vectors(name: str, *values: ArrayLike, least: int = 0) -> list[Array]:
    """In one dtype, and with the same leading axes. The first must have at least so many entries."""
    arrays = [gnp.atleast_1d(x) for x in promote_dtypes(name, *values)]
    if arrays[0].shape[-1] < least:
        raise ValueError(located(f"{name} needs vectors of length {least} or more, got {arrays[0].aval}."))
    batch = gnp.broadcast_shapes(*[x.shape[:-1] for x in arrays])
    return [gnp.broadcast_to(x, (*batch, x.shape[-1])) for x in arrays]


def _indices(rows: int, columns: int, dtype: Any = dtypes.INT32) -> tuple[Array, Array]:
    return gnp.arange(rows, dtype=dtype)[:, None], gnp.arange(columns, dtype=dtype)[None]


def _order(name: str, n: int) -> int:
    if (order := static_int(n, f"the order of {name}")) < 0:
        raise ValueError(located(f"{name} needs an order that is not negative, got {order}."))
    return order


def _pad_last(x: Array, *widths: tuple[int, int]) -> Array:
    return gnp.pad(x, [(0, 0)] * (x.ndim - len(widths)) + list(widths))


@fused()
def block_diag(*arrs: ArrayLike) -> Array:
    """The matrix with these along its diagonal, and zeros elsewhere. A vector counts as one row."""
    blocks = [gnp.atleast_2d(x) for x in promote_dtypes("block_diag", *arrs or [gnp.zeros((1, 0))])]
    if any(x.ndim > 2 for x in blocks):
        raise ValueError(located(f"block_diag needs at most two axes, got {[x.shape for x in blocks]}."))
    ends = np.cumsum([x.shape[1] for x in blocks]).tolist()
    pairs = zip(blocks, ends, strict=True)
    return gnp.concatenate([_pad_last(x, (end - x.shape[1], ends[-1] - end)) for x, end in pairs])


@fused()
def hankel(c: ArrayLike, r: ArrayLike | None = None) -> Array:
    """The matrix with constant antidiagonals, first column `c` and last row `r` (or zeros); r[0] is not read."""
    column, row = _vectors("hankel", c, gnp.zeros_like(c) if r is None else r)
    i, j = _indices(column.shape[-1], row.shape[-1])
    if not i.size or not j.size:
        return gnp.zeros((*column.shape, j.size), column.dtype)
    return gnp.concatenate([column, row[..., 1:]], -1).at[..., i + j].get(mode="promise_in_bounds")


@fused()
def toeplitz(c: ArrayLike, r: ArrayLike | None = None) -> Array:
    """The matrix with constant diagonals, first column `c` and first row `r` (or c conjugated); r[0] is not read."""
    column, row = _vectors("toeplitz", c, gnp.conj(c) if r is None else r)
    return hankel(column[..., ::-1], row)[..., ::-1, :]


@fused()
def circulant(c: ArrayLike) -> Array:
    """The matrix whose columns are `c`, rolled down by one place more in each."""
    (column,) = _vectors("circulant", c)
    return toeplitz(column, gnp.roll(column[..., ::-1], 1, -1))


@fused("n", "mode")
def convolution_matrix(a: ArrayLike, n: int, mode: str = "full") -> Array:
    """The matrix whose product with a vector v of length n is `convolve(a, v, mode)`."""
    check_choice("convolution_matrix", "mode", mode, ("full", "same", "valid"))
    (taps,) = _vectors("convolution_matrix", a, least=1)
    if n < 1:
        raise ValueError(located(f"convolution_matrix needs a positive `n`, got {n}."))
    full = toeplitz(_pad_last(taps, (0, n - 1)), gnp.zeros(n, taps.dtype))
    reach = min(n, taps.shape[-1]) - 1
    before, after = {"full": (0, 0), "same": (reach // 2, reach - reach // 2), "valid": (reach, reach)}[mode]
    return full[..., before : full.shape[-2] - after, :]


@fused()
def leslie(f: ArrayLike, s: ArrayLike) -> Array:
    """The matrix with the fecundities f [n] as its first row, and the survival rates s [n - 1] below its diagonal."""
    top, below = _vectors("leslie", f, s, least=2)
    if top.shape[-1] != below.shape[-1] + 1:
        raise ValueError(located(f"leslie needs f [..., n] and s [..., n - 1], got {top.aval} and {below.aval}."))
    return _above_subdiagonal(top, below)


def _above_subdiagonal(top: Array, below: Array) -> Array:
    i, j = _indices(below.shape[-1], top.shape[-1])
    return gnp.concatenate([as_row(top), gnp.where(i == j, as_column(below), gnp.zeros((), top.dtype))], -2)


@fused()
def companion(a: ArrayLike) -> Array:
    """The matrix whose eigenvalues are the roots of a polynomial: -a[1:] / a[0] on top of a shifted identity."""
    (p,) = _vectors("companion", *inexact("companion", a), least=2)
    return _above_subdiagonal(-p[..., 1:] / p[..., :1], gnp.ones_like(p[..., 2:]))


@fused()
def fiedler(a: ArrayLike) -> Array:
    """The matrix of the distances |a[i] - a[j]|."""
    (x,) = _vectors("fiedler", a)
    column, row = as_column(x), as_row(x)
    return abs(column - row) if x.dtype in dtypes.INEXACT else gnp.maximum(column, row) - gnp.minimum(column, row)


@fused()
def fiedler_companion(a: ArrayLike) -> Array:
    """Fiedler's pentadiagonal matrix whose eigenvalues are the roots of a polynomial."""
    (p,) = _vectors("fiedler_companion", *inexact("fiedler_companion", a), least=1)
    c, (i, j) = -p[..., 1:] / p[..., :1], _indices(p.shape[-1] - 1, p.shape[-1] - 1)
    # An even row has a 1 two places right, and an odd row two places left; the first column stands in for column -1.
    is_one = gnp.where(i % 2 == 0, j == i + 2, j == gnp.maximum(i - 2, 0))
    rest = gnp.where(j == gnp.maximum(i - 1, 0), as_column(c), is_one.astype(c.dtype))
    return gnp.where(i % 2 == 0, gnp.where(j == i + 1, as_row(c), rest), is_one.astype(c.dtype))


@fused("n", "scale", "dtype")
def dft(n: int, scale: str | None = None, *, dtype: DTypeLike | None = None) -> Array:
    """The matrix of the Fourier transform, divided by nothing, by "sqrtn" or by "n"."""
    check_choice("dft", "scale", scale, (None, "sqrtn", "n"))
    identity = gnp.eye(_order("dft", n), dtype=as_dtype("dft", dtype, complex))
    if identity.dtype not in dtypes.COMPLEX:
        raise ValueError(located(f"dft needs a complex dtype, got {identity.dtype}."))
    return gnp.fft.fft(identity, norm={None: None, "sqrtn": "ortho", "n": "forward"}[scale]) if n else identity


@fused("n", "dtype")
def hadamard(n: int, dtype: DTypeLike = int) -> Array:
    """Sylvester's matrix of ones and minus ones with orthogonal rows, where n is a power of two."""
    if n < 1 or n & (n - 1):
        raise ValueError(located(f"hadamard needs a power of two, got {n}."))
    i, j = _indices(n, n)
    return gnp.where(gnp.bitwise_count(i & j) & 1, -1, 1).astype(as_dtype("hadamard", dtype))


@fused("n", "full")
def helmert(n: int, full: bool = False) -> Array:
    """The n - 1 orthonormal contrasts of n values; with `full`, below a first row that is constant."""
    if n < 1:
        raise ValueError(located(f"helmert needs a positive order, got {n}."))
    i, j = _indices(n, n, float)
    contrasts = gnp.where(i == j, -i, j < i) / gnp.sqrt(gnp.maximum(i * (i + 1), 1))
    return gnp.where(i == 0, n**-0.5, contrasts) if full else contrasts[1:]


@fused("n")
def hilbert(n: int) -> Array:
    """The matrix with the entries 1 / (i + j + 1)."""
    i, j = _indices(_order("hilbert", n), n, float)
    return 1 / (i + j + 1)


def _rounded(exact: np.ndarray) -> Array:
    """Python's integers as floats of the default dtype, or infinities where they are too great."""
    limit = 2**1024 - 2**971
    bounded = np.where(exact > limit, math.inf, np.where(exact < -limit, -math.inf, exact))
    return gnp.asarray(bounded.astype(np.float64), float)


def _binomials(n: int) -> np.ndarray:
    """Pascal's triangle as a lower triangular matrix of Python's integers."""
    triangle = np.eye(n, dtype=object)
    for i in range(1, n):
        triangle[i] = triangle[i - 1] + np.roll(triangle[i - 1], 1)
    return triangle


def invhilbert(n: int) -> Array:
    """The inverse of `hilbert(n)`, rounded from its exact integer entries."""
    k = np.arange(_order("invhilbert", n), dtype=object)
    factors = np.array([(-1) ** i * (n + i) * math.comb(n + i - 1, i) * math.comb(n - 1, i) for i in k], object)
    return _rounded(np.outer(factors, factors) // (k[:, None] + k + 1))


def pascal(n: int, kind: str | None = None) -> Array:
    """Binomial coefficients as a "lower" or "upper" triangle L or Lᵀ, or by default as the "symmetric" L Lᵀ."""
    check_choice("pascal", "kind", kind, _PASCAL_KINDS)
    if kind in ("lower", "upper"):
        lower = _rounded(_binomials(_order("pascal", n)))
        return lower.T if kind == "upper" else lower
    rows = np.ones((_order("pascal", n),) * 2, object)
    for i in range(1, n):
        rows[i] = rows[i - 1].cumsum()
    return _rounded(rows)


def invpascal(n: int, kind: str | None = None) -> Array:
    """The inverse of `pascal(n, kind)`."""
    check_choice("invpascal", "kind", kind, _PASCAL_KINDS)
    i, j = _indices(_order("invpascal", n), n)
    lower = gnp.where((i > j) & ((i + j) % 2 == 1), -1, 1) * pascal(n, "lower")
    return lower if kind == "lower" else lower.T if kind == "upper" else lower.T @ lower
