"""References that show the same memory with another shape, order of axes or dtype."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gradix import lax
from gradix._base import dtypes
from gradix._base.dtypes import DType
from gradix._base.source import located
from gradix._ir.types import ArrayType, Shape
from gradix._primitives import shape as shapes
from gradix._tracing.array import Array
from gradix._tracing.cells import Cell, Mutable
from gradix.lax._arguments import as_dtype, as_sizes


class Lens(NamedTuple):
    """How a view's contents follow from those of its base, and back."""

    shape: Shape
    dtype: DType
    there: Callable[[Array], Array]
    back: Callable[[Array], Array]


class View(Mutable):
    """Like a cell, but what it holds lies in another reference."""

    __slots__ = ("aval", "base", "lens")

    def __init__(self, base: Mutable, lens: Lens) -> None:
        self.base, self.lens, self.aval = base, lens, ArrayType(lens.shape, lens.dtype)

    @property
    def cell(self) -> Cell:  # type: ignore[override]
        return self.base.cell

    def indices(self) -> list[Any]:
        return self.base.indices()

    def load(self) -> Array:
        return self.lens.there(self.base.load())

    def store(self, value: Array) -> None:
        self.base.store(self.lens.back(value))


def reshaping(aval: ArrayType, sizes: Any) -> Lens:
    wanted = as_sizes("reshape", sizes)
    try:
        if min(wanted, default=0) < -1:
            raise ValueError
        shape = np.broadcast_to(False, aval.shape).reshape(wanted).shape
    except ValueError:
        raise ValueError(located(f"cannot reshape a reference to {aval} into shape {wanted}.")) from None
    return Lens(shape, aval.dtype, partial(lax.reshape, new_sizes=shape), partial(lax.reshape, new_sizes=aval.shape))


def transposing(aval: ArrayType, permutation: Sequence[int]) -> Lens:
    axes = as_sizes("transpose", permutation)
    order = [axis + aval.ndim if axis < 0 else axis for axis in axes]
    if sorted(order) != list(range(aval.ndim)):
        raise ValueError(located(f"transpose needs each axis of the reference to {aval} once, but got {axes}."))
    there, back = (partial(lax.transpose, permutation=p) for p in (order, np.argsort(order).tolist()))
    return Lens(tuple([aval.shape[axis] for axis in order]), aval.dtype, there, back)


def bitcasting(aval: ArrayType, given: Any) -> Lens:
    dtype = as_dtype("bitcast", given)
    if dtype == aval.dtype:
        return reshaping(aval, aval.shape)
    if not {aval.dtype, dtype} <= dtypes.INTEGER | dtypes.FLOAT:
        raise TypeError(located(f"bitcast needs integers or real floats, but got {aval} and {dtype}."))
    shape = aval.shape
    if dtype.itemsize != aval.dtype.itemsize:
        axis = max(aval.ndim - 2, 0)
        if not shape or shape[axis] * aval.dtype.itemsize % dtype.itemsize:
            raise ValueError(located(f"bitcast cannot make whole rows of {dtype} from a reference to {aval}."))
        shape = (*shape[:axis], shape[axis] * aval.dtype.itemsize // dtype.itemsize, *shape[axis + 1 :])
    return Lens(shape, dtype, partial(_repacked, shape, dtype), partial(_repacked, aval.shape, aval.dtype))


def _repacked(shape: Shape, dtype: DType, x: Array) -> Array:
    """The parts of a wide element lie in neighbouring rows, least significant first."""
    if dtype.itemsize == x.dtype.itemsize:
        return lax.bitcast_convert_type(x, dtype)
    parts = max(x.ndim - 1, 1)  # The axis that counts them.
    if dtype.itemsize < x.dtype.itemsize:
        return shapes.reshape(shapes.move_axis(lax.bitcast_convert_type(x, dtype), x.ndim, parts), shape)
    split = shapes.reshape(x, (*shape[:parts], dtype.itemsize // x.dtype.itemsize, *shape[parts:]))
    return lax.bitcast_convert_type(shapes.move_axis(split, parts, x.ndim), dtype)
