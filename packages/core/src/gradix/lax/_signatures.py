"""What editors and type checkers see of the functions that are made in families. No program loads this."""

from typing import Protocol

from gradix._tracing.array import Array
from gradix.lax._addressing import Mode
from gradix.lax._gather import ScatterDimensionNumbers
from gradix.typing import ArrayLike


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


class Running(Protocol):
    def __call__(self, operand: ArrayLike, axis: int = 0, reverse: bool = False) -> Array: ...
