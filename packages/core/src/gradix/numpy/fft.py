"""Discrete Fourier transforms with NumPy's names.

A length `n`, or the lengths `s`, crop the input or pad it with zeros. `norm` says which direction is divided by the
size of the signal: "backward" (the default), "forward", or "ortho" for both by its square root.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import gradix.numpy as gnp
from gradix._base import dtypes
from gradix._base.source import located
from gradix._base.tracebacks import export_boundaries
from gradix._jit.jit import fused
from gradix._primitives import elementwise as ops
from gradix._primitives import shape
from gradix._primitives.fft import Fft
from gradix._tracing.array import Array
from gradix.lax._arguments import Axes, as_axes, as_dtype, check_choice, named, operand, static_int, static_ints
from gradix.lax._fft import complex_dtype
from gradix.typing import ArrayLike, DTypeLike

if TYPE_CHECKING:
    from gradix.numpy import _signatures as signatures

__all__ = [
    "fft",
    "fft2",
    "fftfreq",
    "fftn",
    "fftshift",
    "hfft",
    "ifft",
    "ifft2",
    "ifftn",
    "ifftshift",
    "ihfft",
    "irfft",
    "irfft2",
    "irfftn",
    "rfft",
    "rfft2",
    "rfftfreq",
    "rfftn",
]

Lengths = Sequence[int] | None
_OPPOSITE = {None: "forward", "backward": "forward", "forward": "backward", "ortho": "ortho"}


def resized(x: Array, axes: Sequence[int], lengths: Sequence[int]) -> Array:
    """Cropped, or padded with zeros, at the ends of some axes."""
    wanted = [dict(zip(axes, lengths, strict=True)).get(axis, size) for axis, size in enumerate(x.shape)]
    kept = shape.take_ranges(x, map(range, map(min, wanted, x.shape)))
    return shape.pad(kept, [(0, size - have, 0) for size, have in zip(wanted, kept.shape, strict=True)])


def axes_and_lengths(name: str, x: Array, axes: Axes, s: Lengths) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Without axes, the lengths are those of the last ones. Without lengths, they are the array's own."""
    over = as_axes(name, range(-len(s), 0) if axes is None and s is not None else axes, x.ndim)
    lengths = tuple([x.shape[axis] for axis in over]) if s is None else static_ints(s, f"the lengths of {name}")
    if len(lengths) != len(over) or min(lengths, default=0) < 0:
        raise ValueError(located(f"{name} needs a length that is not negative for each of the axes {over}, got {s}."))
    return over, lengths


@fused("name", "s", "axes", "norm")
def _transform(name: str, x: Array, s: Lengths, axes: Axes, norm: str | None) -> Array:
    check_choice(name, "norm", norm, _OPPOSITE)
    inverse, real = name.startswith("i"), "rfft" in name
    over, lengths = axes_and_lengths(name, x, axes, s)
    if not over:
        return x if real else ops.convert(x, complex_dtype(x.dtype))
    if real and inverse and s is None:
        lengths = (*lengths[:-1], max(2 * (lengths[-1] - 1), 0))
    if real and not inverse and x.dtype in dtypes.COMPLEX:
        raise ValueError(located(f"{name} needs a real signal, got {x.aval}. Use {name[1:]}, or take `.real`."))
    transform, dtype, last = Fft(lengths, inverse, real), complex_dtype(x.dtype), range(-len(over), 0)
    x = ops.convert(x, dtypes.real_part(dtype) if real and not inverse else dtype)
    result = transform(gnp.moveaxis(resized(x, over, transform.spectrum_shape if inverse else lengths), over, last))
    if norm == "ortho" or inverse != (norm == "forward"):
        result = _scaled(result, math.prod(lengths) ** (-0.5 if norm == "ortho" else -1))
    return gnp.moveaxis(result, last, over)


def _scaled(x: Array, factor: float) -> Array:
    """Part by part, which is cheaper than a complex product and makes no NaN of an infinity."""
    return ops.make_complex(x.real * factor, x.imag * factor) if x.dtype in dtypes.COMPLEX else x * factor


def _over_several(name: str, a: ArrayLike, s: Lengths, axes: Axes, norm: str | None) -> Array:
    lengths, over = (v if v is None else static_ints(v, f"the lengths and axes of {name}") for v in (s, axes))
    return _transform(name, operand(name, a), lengths, over, norm)


def _family(name: str, what: str, note: str = "") -> tuple[signatures.Fft, signatures.Fft2, signatures.FftN]:
    def over_one(a: ArrayLike, n: int | None = None, axis: int = -1, norm: str | None = None) -> Array:
        lengths = None if n is None else (static_int(n, f"the length of {name}"),)
        return _transform(name, operand(name, a), lengths, (static_int(axis, f"the axis of {name}"),), norm)

    def over_two(a: ArrayLike, s: Lengths = None, axes: Sequence[int] = (-2, -1), norm: str | None = None) -> Array:
        if len(axes) != 2:
            raise ValueError(located(f"{name}2 needs two axes, got {axes}. Use {name}n."))
        return _over_several(f"{name}2", a, s, axes, norm)

    def over_any(a: ArrayLike, s: Lengths = None, axes: Axes = None, norm: str | None = None) -> Array:
        return _over_several(f"{name}n", a, s, axes, norm)

    return (
        named(over_one, name, f"{what} over one axis.{note}"),
        named(over_two, f"{name}2", f"{what} over two axes.{note}"),
        named(over_any, f"{name}n", f"{what} over any axes, by default all.{note}"),
    )


fft, fft2, fftn = _family("fft", "The Fourier transform")
ifft, ifft2, ifftn = _family("ifft", "The inverse Fourier transform")
rfft, rfft2, rfftn = _family("rfft", "The spectrum of a real signal", " The last of them keeps n // 2 + 1 entries.")
irfft, irfft2, irfftn = _family(
    "irfft", "The real signal from half a spectrum", " By default, m entries on the last of them give 2 (m - 1)."
)


def hfft(a: ArrayLike, n: int | None = None, axis: int = -1, norm: str | None = None) -> Array:
    """The real spectrum of a Hermitian signal, given its first half."""
    check_choice("hfft", "norm", norm, _OPPOSITE)
    return irfft(operand("hfft", a).conj(), n, axis, _OPPOSITE[norm])


def ihfft(a: ArrayLike, n: int | None = None, axis: int = -1, norm: str | None = None) -> Array:
    """The first half of the Hermitian signal that has a real spectrum."""
    check_choice("ihfft", "norm", norm, _OPPOSITE)
    return rfft(a, n, axis, _OPPOSITE[norm]).conj()


@fused("name", "n", "dtype")
def _frequencies(name: str, n: int, d: Any, dtype: dtypes.DType) -> Array:
    k = gnp.arange(n // 2 + 1) if name == "rfftfreq" else (gnp.arange(n) + n // 2) % n - n // 2
    return (k.astype(dtype) / (d * n)).astype(dtype)


def _placed_frequencies(name: str, n: int, d: ArrayLike, dtype: DTypeLike | None, device: Any) -> Array:
    if isinstance(n, (list, tuple)) or isinstance(d, (list, tuple)):
        raise ValueError(located(f"{name} needs one length and one spacing, got {n} and {d}."))
    result = _frequencies(name, static_int(n, f"the length of {name}"), d, as_dtype(name, dtype))
    return result if device is None else gnp.asarray(result, device=device)


def fftfreq(n: int, d: ArrayLike = 1.0, *, dtype: DTypeLike | None = None, device: Any = None) -> Array:
    """The frequency of each entry of `fft` for n samples that are `d` apart: zero, the positive, the negative."""
    return _placed_frequencies("fftfreq", n, d, dtype, device)


def rfftfreq(n: int, d: ArrayLike = 1.0, *, dtype: DTypeLike | None = None, device: Any = None) -> Array:
    """The frequency of each entry of `rfft` for n samples that are `d` apart."""
    return _placed_frequencies("rfftfreq", n, d, dtype, device)


def _shifted(name: str, x: Array, axes: Axes, direction: int) -> Array:
    over = as_axes(name, axes, x.ndim)
    return gnp.roll(x, [direction * (x.shape[axis] // 2) for axis in over], over) if over else x


def fftshift(x: ArrayLike, axes: Axes = None) -> Array:
    """Moves the zero frequency to the middle of the axes, by default of all."""
    return _shifted("fftshift", operand("fftshift", x), axes, 1)


def ifftshift(x: ArrayLike, axes: Axes = None) -> Array:
    """Undoes `fftshift`."""
    return _shifted("ifftshift", operand("ifftshift", x), axes, -1)


export_boundaries(__name__)
