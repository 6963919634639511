"""What editors and type checkers see of the functions that are made in families. No program loads this."""

from collections.abc import Sequence
from typing import Any, Protocol

from gradix._tracing.array import Array
from gradix.lax._addressing import Mode
from gradix.lax._arguments import Axes
from gradix.lax._products import PrecisionLike
from gradix.numpy.fft import Lengths
from gradix.typing import ArrayLike, DTypeLike


class Arithmetic(Protocol):
    def __call__(
        self,
        a: ArrayLike,
        axis: Axes = None,
        dtype: DTypeLike | None = None,
        out: None = None,
        keepdims: bool = False,
        initial: ArrayLike | None = None,
        where: ArrayLike | None = None,
        promote_integers: bool = True,
    ) -> Array: ...


class Extreme(Protocol):
    def __call__(
        self,
        a: ArrayLike,
        axis: Axes = None,
        out: None = None,
        keepdims: bool = False,
        initial: ArrayLike | None = None,
        where: ArrayLike | None = None,
    ) -> Array: ...


class Quantifier(Protocol):
    def __call__(
        self,
        a: ArrayLike,
        axis: Axes = None,
        out: None = None,
        keepdims: bool = False,
        *,
        where: ArrayLike | None = None,
    ) -> Array: ...


class Position(Protocol):
    def __call__(
        self, a: ArrayLike, axis: int | None = None, out: None = None, keepdims: bool | None = None
    ) -> Array: ...


class Running(Protocol):
    def __call__(
        self, a: ArrayLike, axis: int | None = None, dtype: DTypeLike | None = None, out: None = None
    ) -> Array: ...


class StandardRunning(Protocol):
    def __call__(
        self, x: ArrayLike, /, *, axis: int | None = None, dtype: DTypeLike | None = None, include_initial: bool = False
    ) -> Array: ...


class Spread(Protocol):
    def __call__(
        self,
        a: ArrayLike,
        axis: Axes = None,
        dtype: DTypeLike | None = None,
        out: None = None,
        ddof: Any = 0,
        keepdims: bool = False,
        *,
        where: ArrayLike | None = None,
        mean: ArrayLike | None = None,
        correction: float | None = None,
    ) -> Array: ...


class NanSpread(Protocol):
    def __call__(
        self,
        a: ArrayLike,
        axis: Axes = None,
        dtype: DTypeLike | None = None,
        out: None = None,
        ddof: int = 0,
        keepdims: bool = False,
        where: ArrayLike | None = None,
        mean: ArrayLike | None = None,
    ) -> Array: ...


class Quantile(Protocol):
    def __call__(
        self,
        a: ArrayLike,
        q: Any,
        axis: Axes = None,
        out: None = None,
        overwrite_input: bool = False,
        method: str = "linear",
        keepdims: bool = False,
        *,
        weights: ArrayLike | None = None,
    ) -> Array: ...


class Median(Protocol):
    def __call__(
        self, a: ArrayLike, axis: Axes = None, out: None = None, overwrite_input: bool = False, keepdims: bool = False
    ) -> Array: ...


class IsInfinity(Protocol):
    def __call__(self, x: ArrayLike, /, out: None = None) -> Array: ...


class Sliding(Protocol):
    def __call__(
        self,
        a: ArrayLike,
        v: ArrayLike,
        mode: str = ...,
        *,
        precision: PrecisionLike = None,
        preferred_element_type: DTypeLike | None = None,
    ) -> Array: ...


class SegmentReduction(Protocol):
    def __call__(
        self,
        data: ArrayLike,
        segment_ids: ArrayLike,
        num_segments: int | None = None,
        indices_are_sorted: bool = False,
        unique_indices: bool = False,
        bucket_size: int | None = None,
        mode: Mode = None,
        *,
        out_sharding: Any = None,
    ) -> Array: ...


class Fft(Protocol):
    def __call__(self, a: ArrayLike, n: int | None = None, axis: int = -1, norm: str | None = None) -> Array: ...


class Fft2(Protocol):
    def __call__(
        self, a: ArrayLike, s: Lengths = None, axes: Sequence[int] = (-2, -1), norm: str | None = None
    ) -> Array: ...


class FftN(Protocol):
    def __call__(self, a: ArrayLike, s: Lengths = None, axes: Axes = None, norm: str | None = None) -> Array: ...
