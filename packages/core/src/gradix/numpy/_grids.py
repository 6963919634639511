"""Objects that build arrays when they are indexed with slices."""

from __future__ import annotations

from typing import Any

from gradix._base.records import dataclass
from gradix._base.source import located
from gradix._base.tracebacks import boundary
from gradix._primitives import shape as shapes
from gradix._tracing.array import Array
from gradix.numpy._conversion import asarray
from gradix.numpy._creation import arange, linspace, meshgrid
from gradix.numpy._joining import concatenate, stack
from gradix.numpy._promotion import promote_dtypes


def _spanned(span: slice) -> Array:
    start = 0 if span.start is None else span.start
    if isinstance(span.step, complex):
        return linspace(start, span.stop, int(abs(span.step)))
    return arange(start, span.stop, span.step)


@dataclass(frozen=True)
class Grid:
    """`mgrid[0:3, 0:1:5j]` stacks the coordinates of a grid; `ogrid` lists them in shapes that broadcast.

    An imaginary step is a number of points, which include the end.
    """

    sparse: bool

    @boundary
    def __getitem__(self, key: slice | tuple[slice, ...]) -> Any:
        if isinstance(key, slice):
            return _spanned(key)
        grids = meshgrid(*promote_dtypes("a grid", *map(_spanned, key)), sparse=self.sparse, indexing="ij")
        return list(grids) if self.sparse else stack(grids)


@dataclass(frozen=True)
class Joiner:
    """`r_[a, 0:3, 7]` joins arrays, slices and numbers along the first axis; `c_` joins them as columns.

    A leading "axis,ndmin,first" sets the axis, the least rank and where the axes of a lesser rank go.
    A leading "r" or "c" makes a vector a row or a column.
    """

    axis: int
    ndmin: int
    first: int

    @boundary
    def __getitem__(self, key: Any) -> Array:
        items = key if isinstance(key, tuple) else (key,)
        if not isinstance(items[0], str):
            return concatenate([self._part(item) for item in items], self.axis)
        directive, rest = items[0], items[1:]
        if directive in ("r", "c"):
            joined = self[rest]
            return joined if joined.ndim > 1 else joined[None, :] if directive == "r" else joined[:, None]
        try:
            numbers = [int(word) for word in directive.split(",", 2)]
        except ValueError:
            raise ValueError(located(f'A directive is "r", "c" or up to three integers, got {directive!r}.')) from None
        return Joiner(*numbers, *(self.axis, self.ndmin, self.first)[len(numbers) :])[rest]

    def _part(self, item: Any) -> Array:
        x = _spanned(item) if isinstance(item, slice) else asarray(item)
        added = self.ndmin - x.ndim
        if added <= 0:
            return x
        before = self.first % (added + 1)
        return shapes.reshape(x, (1,) * before + x.shape + (1,) * (added - before))


mgrid = Grid(sparse=False)
ogrid = Grid(sparse=True)
r_ = Joiner(axis=0, ndmin=1, first=-1)
c_ = Joiner(axis=-1, ndmin=2, first=0)
