"""Discrete cosine transforms of type 2 and their inverses, each by one real Fourier transform (Makhoul, 1980)."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

import gradix.numpy as gnp
from gradix import lax
from gradix._base import dtypes
from gradix._base.source import located
from gradix._base.tracebacks import export_boundaries
from gradix._jit.jit import fused
from gradix._primitives import shape
from gradix._primitives.fft import Fft
from gradix._tracing.array import Array
from gradix.lax._arguments import Axes, check_choice
from gradix.lax._fft import complex_dtype
from gradix.numpy._systems import inexact
from gradix.numpy.fft import axes_and_lengths, resized
from gradix.typing import ArrayLike

__all__ = ["dct", "dctn", "idct", "idctn"]


def _twiddles(x: Array, norm: str | None, inverse: bool) -> Array:
    """What turns half the spectrum of the reordered signal into cosine coefficients, or back."""
    n = x.shape[-1]
    k = np.arange(n // 2 + 1)
    scale = np.sqrt(np.where(k == 0, 1, 2) / n) if norm == "ortho" else 1 / n if norm == "forward" else 2
    factors = scale * np.exp(-0.5j * np.pi * k / n)
    return shape.pad_rank(gnp.asarray(1 / (n * factors) if inverse else factors, complex_dtype(x.dtype)), x.ndim)


def _forward(x: Array, norm: str | None) -> Array:
    n = x.shape[-1]
    reordered = gnp.concatenate([x[..., ::2], x[..., 1::2][..., ::-1]], -1)
    turned = Fft((n,), real=True)(reordered) * _twiddles(x, norm, inverse=False)
    return gnp.concatenate([turned.real, -turned.imag[..., 1 : (n + 1) // 2][..., ::-1]], -1)


def _inverse(y: Array, norm: str | None) -> Array:
    n = y.shape[-1]
    mirrored = gnp.concatenate([gnp.zeros_like(y[..., :1]), y[..., (n + 1) // 2 :][..., ::-1]], -1)
    spectrum = (y[..., : n // 2 + 1] - 1j * mirrored) * _twiddles(y, norm, inverse=True)
    reordered, k = Fft((n,), inverse=True, real=True)(spectrum), gnp.arange(n)
    return reordered.at[..., gnp.where(k % 2, n - 1 - k // 2, k // 2)].get(mode="promise_in_bounds")


@fused("name", "kind", "s", "axes", "norm")
def _cosine(name: str, x: Any, kind: int, s: Sequence[int] | None, axes: Axes, norm: str | None) -> Array:
    if kind != 2:
        raise NotImplementedError(located(f"{name} supports only type 2, got {kind}."))
    check_choice(name, "norm", norm, (None, "backward", "ortho", "forward"))
    (x,) = inexact(name, x)
    if x.dtype in dtypes.COMPLEX:
        return lax.complex(*[_cosine(name, part, kind, s, axes, norm) for part in (x.real, x.imag)])
    over, lengths = axes_and_lengths(name, x, axes, s)
    if 0 in lengths:
        raise ValueError(located(f"{name} needs positive lengths, got {lengths}."))
    x = resized(x, over, lengths).astype(dtypes.real_part(complex_dtype(x.dtype)))
    for axis in over:
        x = (_inverse if name.startswith("i") else _forward)(x.swapaxes(axis, -1), norm).swapaxes(axis, -1)
    return x


def dct(x: ArrayLike, type: int = 2, n: int | None = None, axis: int = -1, norm: str | None = None) -> Array:
    """2 Σ x[j] cos(π k (2j + 1) / 2n) along an axis, cropped or padded to n. The norm "ortho" makes it orthogonal."""
    return _cosine("dct", x, type, None if n is None else (n,), (axis,), norm)


def idct(x: ArrayLike, type: int = 2, n: int | None = None, axis: int = -1, norm: str | None = None) -> Array:
    """The inverse of `dct`."""
    return _cosine("idct", x, type, None if n is None else (n,), (axis,), norm)


def dctn(
    x: ArrayLike, type: int = 2, s: Sequence[int] | None = None, axes: Axes = None, norm: str | None = None
) -> Array:
    """`dct` along several axes, by default all, with the lengths `s`."""
    return _cosine("dctn", x, type, s, axes, norm)


def idctn(
    x: ArrayLike, type: int = 2, s: Sequence[int] | None = None, axes: Axes = None, norm: str | None = None
) -> Array:
    """The inverse of `dctn`."""
    return _cosine("idctn", x, type, s, axes, norm)


export_boundaries(__name__)
