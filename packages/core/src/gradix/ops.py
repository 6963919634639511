"""Reductions over the segments of an array."""

from __future__ import annotations

from typing import TYPE_CHECKING

from gradix._base.source import located
from gradix._base.tracebacks import export_boundaries
from gradix._primitives import reference
from gradix._primitives import shape as shapes
from gradix._primitives.indexing import ROWS
from gradix._sharding.constraints import takes_out_sharding
from gradix._tracing.array import Array
from gradix.lax._addressing import Mode, Pieces, as_index
from gradix.lax._arguments import known, named, operand, static_int
from gradix.numpy._promotion import strong
from gradix.typing import ArrayLike

if TYPE_CHECKING:
    from gradix.numpy import _signatures as signatures

__all__ = ["segment_max", "segment_min", "segment_prod", "segment_sum"]


def _segment_reduction(name: str, combiner: str, what: str) -> signatures.SegmentReduction:
    def function(
        data: ArrayLike,
        segment_ids: ArrayLike,
        num_segments: int | None = None,
        indices_are_sorted: bool = False,
        unique_indices: bool = False,
        bucket_size: int | None = None,
        mode: Mode = None,
    ) -> Array:
        x, ids = strong(operand(name, data)), operand(name, segment_ids)
        if bucket_size is not None:
            raise NotImplementedError(located(f"{name} does not support `bucket_size`."))
        if num_segments is None:
            num_segments = int(known(ids, f"{name} without `num_segments`").max()) + 1 if ids.size else 0
        count = static_int(num_segments, f"the `num_segments` of {name}")
        if count < 0 or ids.shape != x.shape[: ids.ndim]:
            given = f"{x.aval}, {ids.aval} and {count}"
            raise ValueError(located(f"{name} needs an id for each row and `num_segments` >= 0, got {given}."))
        start = shapes.full(x.aval.with_shape((count, *x.shape[ids.ndim :])), reference.identity(combiner, x.dtype))
        segments = Pieces(ROWS, [as_index(name, ids, count, wrap=False)])
        return segments.write(start, x, combiner, mode, unique_indices)

    doc = f"The {what} of the rows of `data` that have each id. By default, rows with ids out of range are dropped."
    return named(takes_out_sharding(function), name, doc)  # type: ignore[return-value]


segment_sum = _segment_reduction("segment_sum", "add", "sum")
segment_prod = _segment_reduction("segment_prod", "mul", "product")
segment_max = _segment_reduction("segment_max", "max", "maximum")
segment_min = _segment_reduction("segment_min", "min", "minimum")

export_boundaries(__name__)
