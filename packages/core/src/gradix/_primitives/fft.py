"""The discrete Fourier transform."""

from __future__ import annotations

import importlib
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from gradix._base import dtypes
from gradix._base.records import dataclass
from gradix._base.source import located
from gradix._ir.types import ArrayType, Shape
from gradix._primitives import elementwise as ops
from gradix._primitives import shape
from gradix._tracing.array import Array
from gradix._tracing.primitive import LibraryPrimitive, LinearPrimitive, Tangent


@dataclass(frozen=True)
class Fft(LinearPrimitive, LibraryPrimitive):
    """The transform over the last axes, where the signal has the shape `lengths`. Neither direction is scaled.

    A `real` signal has a spectrum with n // 2 + 1 entries on the last axis. Its `inverse` takes that axis last, and
    then ignores the imaginary parts of entries 0 and n / 2, so it is defined even if the spectrum is not Hermitian.
    """

    lengths: Shape
    inverse: bool = False
    real: bool = False

    @property
    def core_rank(self) -> int:  # type: ignore[override]
        return len(self.lengths)

    @property
    def spectrum_shape(self) -> Shape:
        return (*self.lengths[:-1], self.lengths[-1] // 2 + 1) if self.real else self.lengths

    def infer(self, x: ArrayType) -> ArrayType:
        if min(self.lengths, default=0) < 1:
            raise ValueError(located(f"fft needs one or more positive lengths, got {self.lengths}."))
        given, result = (self.lengths, self.spectrum_shape)[:: -1 if self.inverse else 1]
        if x.shape[-self.core_rank :] != given:
            raise ValueError(located(f"fft of lengths {self.lengths} needs last axes of shape {given}, got {x}."))
        takes_real = self.real and not self.inverse
        if x.dtype not in ((dtypes.FLOAT32, dtypes.FLOAT64) if takes_real else dtypes.COMPLEX):
            expected = "float32 or float64" if takes_real else "complex64 or complex128"
            raise ValueError(located(f"This fft needs {expected}, got {x}. Convert it with `.astype(...)`."))
        dtype = dtypes.real_part(x.dtype) if self.real and self.inverse else np.result_type(x.dtype, dtypes.COMPLEX64)
        return ArrayType(x.shape[: -self.core_rank] + result, dtype)

    def evaluate(self, x: np.ndarray) -> Any:
        transform = getattr(importlib.import_module("scipy.fft"), f"{'i' * self.inverse}{'r' * self.real}fftn")
        return transform(x, self.lengths, norm="forward" if self.inverse else "backward")

    def transpose(self, cotangent: Array, x: ArrayType) -> Sequence[Tangent]:
        if not self.real:
            return [self(cotangent)]  # The matrix is symmetric.
        opposite = replace(self, inverse=not self.inverse)
        if self.inverse:
            return [self._scale_mirrored(ops.conj(opposite(cotangent)), 2)]
        return [opposite(self._scale_mirrored(ops.conj(cotangent), 0.5))]

    def _scale_mirrored(self, spectrum: Array, factor: float) -> Array:
        """Scales the entries of half a spectrum that also stand for their mirror images."""
        k = shape.Iota(spectrum.shape[-1:], dtypes.INT32)()
        is_mirrored = ops.bitwise_and(ops.gt(k, 0), ops.lt(k, (self.lengths[-1] + 1) // 2))
        return ops.select(is_mirrored, ops.mul(spectrum, factor), spectrum)
