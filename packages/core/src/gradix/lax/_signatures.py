"""What editors and type checkers see of the functions that are made in families. No program loads this."""

from collections.abc import Sequence
from typing import Protocol

from gradix._tracing.array import Array
from gradix.lax._addressing import Mode
from gradix.lax._gather import ScatterDimensionNumbers
from gradix.typing import ArrayLike, DTypeLike


class Unary(Protocol):
    def __call__(self, x: ArrayLike) -> Array: ...


class Binary(Protocol):
    def __call__(self, x: ArrayLike, y: ArrayLike) -> Array: ...


class Approximate(Protocol):
    def __call__(self, x: ArrayLike, *, accuracy: None = None) -> Array: ...


class Scatter(Protocol):
    def __call__(
        self,
        operand: ArrayLike,
        scatter_indices: ArrayLike,
        updates: ArrayLike,
        dimension_numbers: ScatterDimensionNumbers,
        *,
        indices_are_sorted: bool = False,
        unique_indices: bool = False,
        mode: Mode = None,
    ) -> Array: ...


class Reduction(Protocol):
    def __call__(self, operand: ArrayLike, axes: Sequence[int]) -> Array: ...


class Position(Protocol):
    def __call__(self, operand: ArrayLike, axis: int, index_dtype: DTypeLike) -> Array: ...


class Running(Protocol):
    def __call__(self, operand: ArrayLike, axis: int = 0, reverse: bool = False) -> Array: ...
