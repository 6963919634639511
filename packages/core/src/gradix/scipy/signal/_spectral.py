"""Spectra of overlapping segments of a signal."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import gradix.numpy as gnp
from gradix import lax
from gradix._base import dtypes
from gradix._base.source import located
from gradix._base.tracebacks import warn
from gradix._jit.jit import fused
from gradix._primitives import shape
from gradix._tracing.array import Array
from gradix.lax._arguments import as_axes, as_axis, check_choice, static_int
from gradix.numpy._systems import inexact
from gradix.numpy.fft import resized
from gradix.scipy.signal import _trends
from gradix.typing import ArrayLike

Detrend = str | bool | Callable[[Array], Array] | None
_EXTENSIONS: dict[str | None, dict[str, Any]] = {
    None: {},
    "zeros": {"mode": "constant"},
    "constant": {"mode": "edge"},
    "even": {"mode": "reflect"},
    "odd": {"mode": "reflect", "reflect_type": "odd"},
}


class _Segments(NamedTuple):
    length: int
    step: int
    nfft: int
    onesided: bool

    @classmethod
    def of(cls, length: int, noverlap: int | None, nfft: int | None, onesided: bool) -> _Segments:
        overlap = length // 2 if noverlap is None else static_int(noverlap, "noverlap")
        padded = length if nfft is None else static_int(nfft, "nfft")
        if not overlap < length <= padded:
            raise ValueError(located(f"Segments need noverlap < nperseg <= nfft, got {overlap}, {length}, {padded}."))
        return cls(length, length - overlap, padded, bool(onesided))

    def positions(self, count: int) -> Array:
        return gnp.arange(count)[:, None] * self.step + gnp.arange(self.length)[None]

    def frequencies(self, fs: Any, like: Array) -> Array:
        frequencies = gnp.fft.rfftfreq if self.onesided else gnp.fft.fftfreq
        return frequencies(self.nfft, 1 / fs, dtype=dtypes.real_part(like.dtype))


@functools.lru_cache(64)
def _named_window(name: str | tuple[Any, ...], length: int) -> np.ndarray:
    if name == "hann" and length > 1:  # The default is spared the second that importing `scipy.signal` takes.
        return np.hanning(length + 1)[:-1]
    return np.asarray(importlib.import_module("scipy.signal").get_window(name, length))


def _window(window: Any, nperseg: int | None, available: int | None, dtype: dtypes.DType) -> Array:
    """A window that is named in SciPy's way is a table of constants. It shrinks to fit the signal."""
    length = 256 if nperseg is None else static_int(nperseg, "nperseg")
    if length < 1:
        raise ValueError(located(f"`nperseg` must be positive, got {length}."))
    if isinstance(window, (str, tuple)):
        if available is not None and length > available:
            warn(f"nperseg={length} exceeds the signal, so it becomes {available}.")
        return gnp.asarray(_named_window(window, min(length, available or length)), dtypes.real_part(dtype))
    weights = gnp.asarray(window, dtypes.real_part(dtype))
    if weights.ndim != 1 or nperseg not in (None, weights.size) or weights.size > (available or weights.size):
        raise ValueError(located(f"A window needs nperseg entries, and no more than the signal, got {weights.aval}."))
    return weights


def _plan(
    x: Array, size: int, window: Any, nperseg: int | None, noverlap: int | None, nfft: int | None, onesided: bool
) -> tuple[Array, _Segments]:
    if not size:
        raise ValueError(located(f"A spectrum needs a signal that is not empty, got {x.aval}."))
    if onesided and x.dtype in dtypes.COMPLEX:
        warn("The signal is complex, so its spectrum has both sides.")
    weights = _window(window, nperseg, size, x.dtype)
    return weights, _Segments.of(len(weights), noverlap, nfft, onesided and x.dtype not in dtypes.COMPLEX)


def _spectra(x: Array, window: Array, segments: _Segments, detrend: Detrend) -> Array:
    """From [..., time] to [..., segment, frequency]."""
    count = (x.shape[-1] - segments.length) // segments.step + 1
    pieces = x.at[..., segments.positions(count)].get(mode="promise_in_bounds")
    if detrend:
        pieces = detrend(pieces) if callable(detrend) else _trends.detrend(pieces, type=str(detrend))
    transform = gnp.fft.rfft if segments.onesided else gnp.fft.fft
    return transform(pieces * shape.pad_rank(window, pieces.ndim), segments.nfft)


@fused("segments", "detrend", "boundary", "padded", "axis")
def _stft(
    x: Array, fs: Any, window: Array, segments: _Segments, detrend: Detrend, boundary: Any, padded: bool, axis: int
) -> tuple[Array, Array, Array]:
    x, half = gnp.moveaxis(x, axis, -1), segments.length // 2
    if boundary is not None:
        x = gnp.pad(x, [(0, 0)] * (x.ndim - 1) + [(half, half)], **_EXTENSIONS[boundary])
    if padded:
        x = resized(x, [x.ndim - 1], [x.shape[-1] + (segments.length - x.shape[-1]) % segments.step % segments.length])
    spectra = _spectra(x, window / abs(window.sum()), segments, detrend)
    starts = gnp.arange(spectra.shape[-2], dtype=window.dtype) * segments.step
    times = (starts if boundary is not None else starts + segments.length / 2) / fs
    return segments.frequencies(fs, x), times, gnp.moveaxis(spectra, -1, axis)


def stft(
    x: ArrayLike,
    fs: ArrayLike = 1.0,
    window: Any = "hann",
    nperseg: int = 256,
    noverlap: int | None = None,
    nfft: int | None = None,
    detrend: Detrend = False,
    return_onesided: bool = True,
    boundary: str | None = "zeros",
    padded: bool = True,
    axis: int = -1,
) -> tuple[Array, Array, Array]:
    """The short-time Fourier transform: frequencies, times, and spectra with frequency on `axis` and time last.

    Segments overlap by half by default. The signal is first extended by half a segment at both ends, as "zeros",
    "constant", "even" or "odd" unless `boundary` is None, and if `padded`, with zeros up to a whole segment.
    """
    check_choice("stft", "boundary", boundary, _EXTENSIONS)
    (signal,) = inexact("stft", x)
    axis = as_axis("stft", axis, signal.ndim)
    weights, segments = _plan(signal, signal.shape[axis], window, nperseg, noverlap, nfft, return_onesided)
    return _stft(signal, fs, weights, segments, detrend, boundary, padded, axis)


def _overlap_add(pieces: Array, step: int) -> Array:
    """From [..., segment, sample] to [..., time], as a sum of a few shifted slabs that are each `step` wide."""
    *batch, count, length = pieces.shape
    slabs = -(-length // step)
    whole, none = resized(pieces, [pieces.ndim - 1], [slabs * step]), [(0, 0, 0)] * len(batch)
    shifted = [
        shape.pad(whole[..., k * step : (k + 1) * step], [*none, (k, slabs - 1 - k, 0), (0, 0, 0)])
        for k in range(slabs)
    ]
    total = functools.reduce(lax.add, shifted).reshape(*batch, (count + slabs - 1) * step)
    return total[..., : (count - 1) * step + length]


@fused("segments", "boundary", "axes")
def _istft(
    spectra: Array, fs: Any, window: Array, segments: _Segments, boundary: bool, axes: tuple[int, ...]
) -> tuple[Array, Array]:
    inverse = gnp.fft.irfft if segments.onesided else gnp.fft.ifft
    pieces = inverse(gnp.moveaxis(spectra, axes, (-2, -1)), segments.nfft)[..., : segments.length]
    total = _overlap_add(pieces * shape.pad_rank(window * window.sum(), pieces.ndim), segments.step)
    coverage = _overlap_add(gnp.broadcast_to(window * window, pieces.shape[-2:]), segments.step)
    margin = segments.length // 2 if boundary else 0
    x = (total / shape.pad_rank(gnp.where(coverage > 1e-10, coverage, 1), total.ndim))[..., margin : -margin or None]
    return gnp.arange(x.shape[-1], dtype=window.dtype) / fs, gnp.moveaxis(x, -1, axes[0] - (axes[1] < axes[0]))


def istft(
    Zxx: ArrayLike,
    fs: ArrayLike = 1.0,
    window: Any = "hann",
    nperseg: int | None = None,
    noverlap: int | None = None,
    nfft: int | None = None,
    input_onesided: bool = True,
    boundary: bool = True,
    time_axis: int = -1,
    freq_axis: int = -2,
) -> tuple[Array, Array]:
    """The times and the signal whose `stft` is closest to `Zxx`. With `boundary`, the extensions are cut off again."""
    (spectra,) = inexact("istft", Zxx)
    axes = as_axes("istft", (time_axis, freq_axis), spectra.ndim)
    bins = spectra.shape[axes[1]]
    implied = 2 * (bins - 1) if input_onesided else bins
    weights = _window(window, implied if nperseg is None else nperseg, None, spectra.dtype)
    if nfft is None:
        nfft = len(weights) if input_onesided and len(weights) == implied + 1 else implied
    return _istft(spectra, fs, weights, _Segments.of(len(weights), noverlap, nfft, input_onesided), boundary, axes)


def _unbiased_median(x: Array) -> Array:
    """Over the segments, divided by the expected median of so many exponential variables with mean 1."""
    if x.dtype in dtypes.COMPLEX:
        return lax.complex(_unbiased_median(x.real), _unbiased_median(x.imag))
    return gnp.median(x, -2) / sum((-1) ** k / (k + 1) for k in range((x.shape[-2] - 1) | 1))


@fused("segments", "detrend", "scaling", "axis", "average")
def _averaged_products(
    signals: list[Array],
    fs: Any,
    window: Array,
    segments: _Segments,
    detrend: Detrend,
    scaling: str,
    axis: int,
    average: str,
) -> tuple[Array, Array]:
    moved = [gnp.moveaxis(x, axis, -1) for x in signals]
    size = max(x.shape[-1] for x in moved)
    spectra = [_spectra(resized(x, [x.ndim - 1], [size]), window, segments, detrend) for x in moved]
    products = spectra[0].conj() * spectra[-1]
    products = products.real if len(signals) == 1 else products
    power = products.mean(-2) if average == "mean" else _unbiased_median(products)
    power /= fs * (window * window).sum() if scaling == "density" else window.sum() ** 2
    if segments.onesided:
        power = power.at[..., 1 : (segments.nfft + 1) // 2].multiply(2)
    return segments.frequencies(fs, power), gnp.moveaxis(power, -1, axis)


def csd(
    x: ArrayLike,
    y: ArrayLike | None,
    fs: ArrayLike = 1.0,
    window: Any = "hann",
    nperseg: int | None = None,
    noverlap: int | None = None,
    nfft: int | None = None,
    detrend: Detrend = "constant",
    return_onesided: bool = True,
    scaling: str = "density",
    axis: int = -1,
    average: str = "mean",
) -> tuple[Array, Array]:
    """The frequencies and the cross power of two signals by Welch's method; the shorter is padded with zeros.

    It is the "mean" or "median" over segments of conj(X) Y, scaled as a "density" or as a "spectrum".
    """
    check_choice("csd", "scaling", scaling, ("density", "spectrum"))
    check_choice("csd", "average", average, ("mean", "median"))
    signals = inexact("csd", x, *[] if y is None else [y])
    size = max(v.shape[as_axis("csd", axis, v.ndim)] for v in signals)
    weights, segments = _plan(signals[0], size, window, nperseg, noverlap, nfft, return_onesided)
    return _averaged_products(signals, fs, weights, segments, detrend, scaling, axis, average)


def welch(
    x: ArrayLike,
    fs: ArrayLike = 1.0,
    window: Any = "hann",
    nperseg: int | None = None,
    noverlap: int | None = None,
    nfft: int | None = None,
    detrend: Detrend = "constant",
    return_onesided: bool = True,
    scaling: str = "density",
    axis: int = -1,
    average: str = "mean",
) -> tuple[Array, Array]:
    """The frequencies and the real power of a signal, which is its `csd` with itself."""
    return csd(x, None, fs, window, nperseg, noverlap, nfft, detrend, return_onesided, scaling, axis, average)
