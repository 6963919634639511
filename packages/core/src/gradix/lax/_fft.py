"""Fourier transforms over the last axes."""

from __future__ import annotations

import enum
import math
from collections.abc import Sequence

from gradix._base import dtypes
from gradix._base.source import located
from gradix._jit.jit import fused
from gradix._primitives import elementwise as ops
from gradix._primitives.fft import Fft
from gradix._tracing.array import Array
from gradix.lax._arguments import operand, static_ints
from gradix.typing import ArrayLike


class FftType(enum.IntEnum):
    """The complex transform, its inverse, the transform of a real signal, and the inverse of that."""

    FFT = 0
    IFFT = 1
    RFFT = 2
    IRFFT = 3


@fused("fft_type", "fft_lengths")
def fft(x: ArrayLike, fft_type: FftType | str, fft_lengths: Sequence[int]) -> Array:
    """A Fourier transform over the last axes, on which the signal has the shape `fft_lengths`.

    The spectrum of a real signal has n // 2 + 1 entries on the last axis. Inverses divide by the size of the signal.
    """
    kind = FftType.__members__.get(fft_type.upper()) if isinstance(fft_type, str) else fft_type
    if not isinstance(kind, FftType):
        error = ValueError if isinstance(fft_type, str) else TypeError
        raise error(located(f"fft: `fft_type` must be an FftType or the name of one, got {fft_type!r}."))
    x, lengths = operand("fft", x), static_ints(fft_lengths, "the lengths of fft")
    if not lengths:
        return x
    transform = Fft(lengths, inverse=kind in (FftType.IFFT, FftType.IRFFT), real=kind >= FftType.RFFT)
    result: Array = transform(x if kind is FftType.RFFT else ops.convert(x, complex_dtype(x.dtype)))
    return ops.mul(result, 1 / math.prod(lengths)) if transform.inverse else result


def complex_dtype(dtype: dtypes.DType) -> dtypes.DType:
    """The complex dtype in which numbers of this one are transformed."""
    is_double = dtype in (dtypes.FLOAT64, dtypes.COMPLEX128, dtypes.INT64, dtypes.UINT64)
    return dtypes.COMPLEX128 if is_double else dtypes.COMPLEX64
