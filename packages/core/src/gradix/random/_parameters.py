"""What the samplers with parameters share: checks, and the precision in which they work."""

from __future__ import annotations

from typing import Any, NamedTuple

from gradix._base import dtypes
from gradix._base.dtypes import DType
from gradix._ir.types import Shape
from gradix._primitives import elementwise as ops
from gradix._tracing.array import Array
from gradix.lax._arguments import cast, check_choice
from gradix.random._continuous import float_dtype, sample_shape


class Request(NamedTuple):
    """The samples asked for. Narrow floats are drawn in float32 and rounded, as their own few bits have no tails."""

    shape: Shape
    dtype: DType

    @property
    def working(self) -> tuple[Shape, DType]:
        return self.shape, dtypes.accumulator(self.dtype)

    def rounded(self, samples: Array) -> Array:
        return ops.convert(samples, self.dtype)


def request(operation: str, shape: Any, dtype: Any, *parameters: Any) -> tuple[Request, list[Array]]:
    """The checked request, and the parameters in its working dtype."""
    dtype = float_dtype(operation, dtype)
    arrays = [cast(operation, x, dtypes.accumulator(dtype)) for x in parameters]
    return Request(sample_shape(operation, shape, *[x.shape for x in arrays]), dtype), arrays


def check_method(operation: str, method: str) -> None:
    """Exact samples also serve a caller who would accept approximate ones."""
    check_choice(operation, "method", method, ("exact", "approximate"))
