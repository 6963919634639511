"""Cases for the primitives that move, index and combine elements."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from gradix._base import dtypes
from gradix._primitives import shape
from gradix._primitives.elementwise import COMBINERS
from gradix._primitives.indexing import ROWS, Gather, Indexing, Scatter
from gradix._primitives.reduction import Cumulative, Reduce
from gradix._tracing.array import Array, ConcreteArray
from gradix.testing.conformance.suite import Case, Samples, table

_WINDOWS = Indexing((0, 1), (2, 9))
_ALONG_ROWS = Indexing((1,), (None,), batch=1)


@table(dtypes.ALL)
def movement(sample: Samples) -> Iterator[Case]:
    x = sample(5, 3, 19)
    yield Case(shape.Broadcast((5, 2, 19), (0, 2)), sample(1, 19))
    yield Case(shape.Reshape((19, 15)), x)
    yield Case(shape.Transpose((2, 0, 1)), x)
    yield Case(shape.Slice((range(4, -1, -2), range(1, 3), range(2, 19, 3))), x)
    yield Case(shape.Pad(((0, 0, 0), (1, 0, 2), (2, 3, 0))), x, sample())
    yield Case(shape.Concatenate(1), x, sample(5, 1, 19))
    yield Case(shape.Concatenate(0), *[sample(size) for size in (20, 1, 33, 9)])


@table(dtypes.NUMBER)
def positions(sample: Samples) -> Iterator[Case]:
    yield Case(shape.Iota((3, 21), sample.dtype, 1))


@table(dtypes.ALL)
def indexing(sample: Samples) -> Iterator[Case]:
    x, rows, columns = sample(7, 19), sample.indices(7, 11), sample.indices(19, 7, 13, dtype=dtypes.INT64)
    corner = sample.of(4, dtypes.INT32)

    def fill_empty(pieces: Array, order: Array) -> Array:
        return Scatter(ROWS, unique=True)(shape.Empty(pieces.shape, pieces.dtype)(), pieces, order)

    yield Case(Gather(ROWS), x, rows)
    yield Case(Gather(_ALONG_ROWS), x, columns)
    yield Case(Gather(_WINDOWS), x, rows, corner)
    yield Case(Scatter(ROWS), x, sample(11, 19), rows)
    yield Case(Scatter(_WINDOWS), x, sample(2, 9), corner, corner)
    yield Case(fill_empty, x, sample.of(sample.random.permutation(7), dtypes.INT32))


def _terms(sample: Samples, combiner: str, *sizes: int) -> ConcreteArray:
    """Every partial result is exact, even in a float with three bits."""
    values = sample.random.choice([1, -1, 1j] if sample.dtype in dtypes.COMPLEX else [1, -1], sizes)
    if combiner == "add":
        return sample.of(values * (sample.random.random(sizes) < 4 / max(sizes)))
    return sample.of(values) if combiner == "mul" else sample(*sizes, among=np.arange(-3, 15).tolist())


@table(dtypes.NUMBER_OR_BOOL)
def combining(sample: Samples) -> Iterator[Case]:
    targets = sample.indices(19, 7, 13)
    for combiner, row in COMBINERS.items():
        if sample.dtype in row.accepts:
            x = _terms(sample, combiner, 7, 70)
            yield Case(Reduce(combiner, (1,)), x)
            yield Case(Reduce(combiner, (0,) if combiner != "add" else (0, 1)), x)
            yield Case(Cumulative(combiner, 1, reverse=combiner in ("mul", "min")), x)
            if combiner in ("add", "mul", "min", "max"):
                array, pieces = _terms(sample, combiner, 7, 19), _terms(sample, combiner, 7, 13)
                yield Case(Scatter(_ALONG_ROWS, combiner), array, pieces, targets)
