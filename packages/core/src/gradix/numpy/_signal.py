"""Convolution of vectors, and window functions."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from gradix._base import dtypes
from gradix._base.source import located
from gradix._jit.jit import fused
from gradix._primitives import elementwise as ops
from gradix._tracing.array import Array
from gradix.lax._arguments import check_choice, named, static_int
from gradix.lax._bessel import bessel_i0e
from gradix.lax._convolution import conv_general_dilated
from gradix.lax._products import PrecisionLike
from gradix.numpy._creation import arange, ones
from gradix.numpy._families import unary_in
from gradix.numpy._promotion import promote_dtypes
from gradix.typing import ArrayLike, DTypeLike

if TYPE_CHECKING:
    from gradix.numpy import _signatures as signatures


def _sliding(name: str, default_mode: str, doc: str) -> signatures.Sliding:
    @fused("mode", "precision", "preferred_element_type")
    def function(
        a: ArrayLike,
        v: ArrayLike,
        mode: str = default_mode,
        *,
        precision: PrecisionLike = None,
        preferred_element_type: DTypeLike | None = None,
    ) -> Array:
        check_choice(name, "mode", mode, ("full", "same", "valid"))
        x, y = promote_dtypes(name, a, v, domain=dtypes.INEXACT if preferred_element_type is None else dtypes.NUMBER)
        if x.ndim != 1 or y.ndim != 1 or not x.size or not y.size:
            raise ValueError(located(f"{name} needs vectors that are not empty, got {x.aval} and {y.aval}."))
        swapped, reach = y.size > x.size, min(x.size, y.size) - 1
        # Convolution commutes, so the shorter vector is the kernel.
        signal, kernel = sorted((x, y if name == "convolve" else y[::-1].conj()), key=len, reverse=True)
        before = (reach + (name == "convolve" or not swapped)) // 2
        padding = {"full": (reach, reach), "same": (before, reach - before), "valid": (0, 0)}[mode]
        options: dict[str, Any] = {"precision": precision, "preferred_element_type": preferred_element_type}
        return conv_general_dilated(signal[None, None], kernel[None, None, ::-1], (1,), [padding], **options)[0, 0]

    return named(function, name, f'{doc} The mode is "full", "same" (as long as the longer) or "valid".')


convolve = _sliding("convolve", "full", "The convolution of two vectors.")
correlate = _sliding("correlate", "valid", "The cross-correlation of two vectors, with the second conjugated.")


@unary_in(dtypes.INEXACT)
@fused()
def i0(x: Array) -> Array:
    """The modified Bessel function of the first kind and order 0."""
    half = ops.exp(x * ops.sign(x) / 2)  # In two halves, since exp(|x|) overflows before the result does.
    return ops.select(abs(x) == math.inf, math.inf, half * bessel_i0e(x) * half)


def _window(name: str, length: int, profile: Callable[[Array], Array]) -> Array:
    """A profile sampled evenly from -1 to 1."""
    count = static_int(length, f"the length of {name}")
    return profile(arange(1 - count, count, 2, dtype=float) / (count - 1)) if count > 1 else ones(max(count, 0))


@fused("M")
def bartlett(M: int) -> Array:
    """The triangular window of M points."""
    return _window("bartlett", M, lambda t: 1 - abs(t))


@fused("M")
def blackman(M: int) -> Array:
    """Blackman's window of M points."""
    return _window("blackman", M, lambda t: 0.42 + 0.5 * ops.cos(math.pi * t) + 0.08 * ops.cos(2 * math.pi * t))


@fused("M")
def hamming(M: int) -> Array:
    """Hamming's window of M points."""
    return _window("hamming", M, lambda t: 0.54 + 0.46 * ops.cos(math.pi * t))


@fused("M")
def hanning(M: int) -> Array:
    """Hann's window of M points."""
    return _window("hanning", M, lambda t: 0.5 + 0.5 * ops.cos(math.pi * t))


@fused("M")
def kaiser(M: int, beta: ArrayLike) -> Array:
    """Kaiser's window of M points, which is narrower for a greater `beta`."""
    return _window("kaiser", M, lambda t: i0(beta * ops.sqrt(ops.one_minus_square(t))) / i0(beta))
