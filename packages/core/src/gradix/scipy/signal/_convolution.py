"""Convolution and correlation in any number of dimensions."""

from __future__ import annotations

from collections.abc import Sequence

import gradix.numpy as gnp
from gradix import lax
from gradix._base import dtypes
from gradix._base.source import located
from gradix._jit.jit import fused
from gradix._primitives import shape
from gradix._tracing.array import Array
from gradix.lax._arguments import Axes, as_axes, check_choice
from gradix.lax._products import PrecisionLike
from gradix.numpy._systems import inexact
from gradix.typing import ArrayLike


def _operands(name: str, in1: ArrayLike, in2: ArrayLike, mode: str) -> list[Array]:
    check_choice(name, "mode", mode, ("full", "same", "valid"))
    x, y = inexact(name, in1, in2)
    if x.ndim != y.ndim or not x.size or not y.size:
        raise ValueError(located(f"{name} needs arrays of one rank that are not empty, got {x.aval} and {y.aval}."))
    return [x, y]


def _kept(x: Array, y: Array, mode: str, axes: Sequence[int]) -> list[range]:
    """The part of the full convolution that a mode keeps, along each of the axes."""
    sizes = [(x.shape[axis], y.shape[axis]) for axis in axes]
    if mode != "valid":
        return [range(m + n - 1) if mode == "full" else range((n - 1) // 2, (n - 1) // 2 + m) for m, n in sizes]
    if any(m < n for m, n in sizes) and any(m > n for m, n in sizes):
        raise ValueError(located(f"The mode 'valid' needs one array to fit in the other, got {x.aval} and {y.aval}."))
    return [range(min(pair) - 1, max(pair)) for pair in sizes]


def _direct(x: Array, y: Array, kept: Sequence[range], precision: PrecisionLike) -> Array:
    if not x.ndim:
        return x * y
    signal, kernel = (x, y) if x.size >= y.size else (y, x)
    padding = [(n - 1 - part.start, part.stop - m) for m, n, part in zip(signal.shape, kernel.shape, kept, strict=True)]
    operands = signal[None, None], gnp.flip(kernel)[None, None]
    return lax.conv_general_dilated(*operands, (1,) * x.ndim, padding, precision=precision)[0, 0]


def _fast_length(n: int) -> int:
    """The least even length from n on whose odd part is small."""
    return min(odd << max(((n - 1) // odd).bit_length(), 1) for odd in (1, 3, 5, 9, 15))


@fused("mode", "axes")
def fftconvolve(in1: ArrayLike, in2: ArrayLike, mode: str = "full", axes: Axes = None) -> Array:
    """`convolve` by Fourier transforms, over some axes or by default all. The others broadcast."""
    x, y = _operands("fftconvolve", in1, in2, mode)
    over = as_axes("fftconvolve", axes, x.ndim)
    others = [[size for axis, size in enumerate(v.shape) if axis not in over] for v in (x, y)]
    if any(m != n and 1 not in (m, n) for m, n in zip(*others, strict=True)):
        raise ValueError(located(f"fftconvolve cannot broadcast {x.aval} with {y.aval} outside the axes {over}."))
    kept = dict(zip(over, _kept(x, y, mode, over), strict=True))
    lengths = [_fast_length(x.shape[axis] + y.shape[axis] - 1) for axis in over]
    there, back = (gnp.fft.fftn, gnp.fft.ifftn) if x.dtype in dtypes.COMPLEX else (gnp.fft.rfftn, gnp.fft.irfftn)
    full = back(there(x, lengths, over) * there(y, lengths, over), lengths, over)
    return shape.take_ranges(full, [kept.get(axis, range(size)) for axis, size in enumerate(full.shape)])


@fused("mode", "method", "precision")
def convolve(
    in1: ArrayLike, in2: ArrayLike, mode: str = "full", method: str = "auto", precision: PrecisionLike = None
) -> Array:
    """The convolution of two arrays: "full", the middle of it with the "same" shape as `in1`, or the "valid" part.

    The methods "auto" and "direct" sum the products, and "fft" is `fftconvolve`.
    """
    check_choice("convolve", "method", method, ("auto", "direct", "fft"))
    x, y = _operands("convolve", in1, in2, mode)
    return fftconvolve(x, y, mode) if method == "fft" else _direct(x, y, _kept(x, y, mode, range(x.ndim)), precision)


@fused("mode", "method", "precision")
def correlate(
    in1: ArrayLike, in2: ArrayLike, mode: str = "full", method: str = "auto", precision: PrecisionLike = None
) -> Array:
    """The cross-correlation: `convolve` with `in2` reversed and conjugated."""
    x, y = _operands("correlate", in1, in2, mode)
    return convolve(x, gnp.flip(y).conj(), mode, method, precision)


def _matrices(name: str, in1: ArrayLike, in2: ArrayLike, mode: str, boundary: str, fillvalue: float) -> list[Array]:
    if boundary != "fill" or fillvalue != 0:
        raise NotImplementedError(located(f"{name} only fills with zeros. Use `pad` and then the mode 'valid'."))
    x, y = _operands(name, in1, in2, mode)
    if x.ndim != 2:
        raise ValueError(located(f"{name} needs matrices, got {x.aval} and {y.aval}."))
    return [x, y]


@fused("mode", "boundary", "fillvalue", "precision")
def convolve2d(
    in1: ArrayLike,
    in2: ArrayLike,
    mode: str = "full",
    boundary: str = "fill",
    fillvalue: float = 0,
    precision: PrecisionLike = None,
) -> Array:
    """`convolve` for two matrices."""
    x, y = _matrices("convolve2d", in1, in2, mode, boundary, fillvalue)
    return convolve(x, y, mode, precision=precision)


@fused("mode", "boundary", "fillvalue", "precision")
def correlate2d(
    in1: ArrayLike,
    in2: ArrayLike,
    mode: str = "full",
    boundary: str = "fill",
    fillvalue: float = 0,
    precision: PrecisionLike = None,
) -> Array:
    """`correlate` for two matrices, except that, as in SciPy, the mode "same" rounds its centre the other way."""
    x, y = _matrices("correlate2d", in1, in2, mode, boundary, fillvalue)
    return gnp.flip(convolve(gnp.flip(x), y.conj(), mode, precision=precision))
