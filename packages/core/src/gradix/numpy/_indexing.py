"""Reading and updating arrays at NumPy indices."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from gradix._base import dtypes
from gradix._base.source import located
from gradix._base.tracebacks import boundary, warn
from gradix._primitives import elementwise as ops
from gradix._primitives import shape as shapes
from gradix._primitives.indexing import ROWS, Gather, Indexing
from gradix._sharding.constraints import reshard
from gradix._tracing.array import Array
from gradix.lax._addressing import GatherScatterMode, Mode, Pieces, along_axis, as_index, own_positions
from gradix.lax._arguments import cast, named, operand, refuse_out, with_size
from gradix.lax._hot import fused_when_hot
from gradix.numpy import _math
from gradix.numpy._conversion import asarray
from gradix.numpy._dtypes import result_type
from gradix.numpy._shapes import along
from gradix.numpy._subscripts import Subscripts, parse, select, slicing, static_key, static_slicing
from gradix.typing import ArrayLike

_ROW = Gather(ROWS)


def getitem(x: Array, index: Any) -> Array:
    """x[index]. A computed index is clipped to its bounds; a Python integer out of range raises IndexError."""
    key = static_key(index)
    if key is None:
        if isinstance(index, Array) and index.aval.dtype in dtypes.INTEGER and x.aval.ndim and x.aval.size:
            return _ROW(x, as_index("Indexing", index, x.aval.shape[0]))
        return read_at(x, parse(index, x.aval.shape), "promise_in_bounds", None)
    for step in static_slicing(key, x.aval.shape):
        x = step(x)
    return x


def read_at(x: Array, subscripts: Subscripts, mode: Mode, fill_value: Any) -> Array:
    steps = slicing(subscripts, x.shape)
    if steps is not None:
        for step in steps:
            x = step(x)
        return x
    if 0 in subscripts.shape:
        return shapes.zeros(x.aval.with_shape(subscripts.shape))
    selection = select(subscripts, x.shape)
    return selection.from_pieces(selection.pieces.read(x, mode, fill_value) if selection.pieces.indices else x)


def _new_values(x: Array, values: Any, shape: tuple[int, ...]) -> Array:
    """The values of an update in the array's dtype, in a shape that broadcasts to `shape`."""
    given = values if type(values) in dtypes.PYTHON_SCALARS else asarray(values)
    if getattr(given, "dtype", None) is not x.dtype and result_type(x, given) != result_type(x):
        problem = f"An update of {x.aval} with {result_type(given)} values may lose information."
        warn(f"{problem} Convert them with `.astype(...)`.", FutureWarning)
    update = cast("An update", given, x.dtype, x.weak_type)
    extra = max(update.ndim - len(shape), 0)
    if any(n not in (1, wanted) for n, wanted in zip(update.shape[::-1], shape[::-1] + (1,) * extra)):
        raise ValueError(
            located(f"Incompatible shapes for broadcasting: {update.shape} cannot fill the shape {shape}.")
        )
    return shapes.reshape(update, update.shape[extra:])


def update_at(x: Array, subscripts: Subscripts, values: Array, combiner: str | None, mode: Mode, unique: bool) -> Array:
    if 0 in subscripts.shape:
        return x
    selection = select(subscripts, x.shape)
    pieces = selection.to_pieces(values)
    if not selection.pieces.indices:
        combine = {"add": _math.add, "mul": _math.multiply, "min": _math.minimum, "max": _math.maximum}
        whole = shapes.reshape(pieces, x.shape)
        return combine[combiner](x, whole) if combiner else whole
    return selection.pieces.write(x, pieces, combiner, mode, unique or math.prod(subscripts.index_shape) == 1)


def _updater(name: str, update: Callable[..., Array], doc: str) -> Callable[..., Array]:
    @boundary
    def method(
        self: IndexedArray,
        values: Any,
        *,
        indices_are_sorted: bool = False,
        unique_indices: bool = False,
        mode: Mode = None,
        wrap_negative_indices: bool = True,
        out_sharding: Any = None,
    ) -> Array:
        GatherScatterMode.from_any(mode)
        subscripts = parse(self.index, self.array.shape, mode is None, wrap_negative_indices)
        result = update(self.array, subscripts, values, mode, unique_indices)
        return result if out_sharding is None else reshard(result, out_sharding)

    return named(method, name, doc)


def _merging(combiner: str | None, prepare: Callable[[Array], Array] = lambda values: values) -> Callable[..., Array]:
    def update(x: Array, subscripts: Subscripts, values: Any, mode: Mode, unique: bool) -> Array:
        return update_at(x, subscripts, prepare(_new_values(x, values, subscripts.shape)), combiner, mode, unique)

    return update


def _by_product(finish: Callable[[Array, Array], Array]) -> Callable[..., Array]:
    def update(x: Array, subscripts: Subscripts, values: Any, mode: Mode, unique: bool) -> Array:
        return finish(x, _merging("mul")(shapes.full(x.aval, 1), subscripts, values, mode, unique))

    return update


def _applying(x: Array, subscripts: Subscripts, function: Any, mode: Mode, unique: bool) -> Array:
    if 0 in subscripts.shape:
        return x
    pieces = select(subscripts, x.shape).pieces
    return pieces.apply(x, function, mode, unique) if pieces.indices else cast("apply", function(x), x.dtype)


class IndexedArray:
    """`x.at[index]`: each method gives a new array, in which every mention of an element counts.

    By default a read clips a computed index that is out of bounds, an update skips it, and a Python integer out of
    range raises IndexError. A `mode` of "clip", "fill", "drop" or "promise_in_bounds" applies to all of them.
    """

    __slots__ = ("array", "index")

    def __init__(self, array: Array, index: Any) -> None:
        self.array, self.index = array, index

    def __repr__(self) -> str:
        return f"{self.array!r}.at[{self.index!r}]"

    @boundary
    def get(
        self,
        *,
        indices_are_sorted: bool = False,
        unique_indices: bool = False,
        mode: Mode = None,
        fill_value: Any = None,
        wrap_negative_indices: bool = True,
        out_sharding: Any = None,
    ) -> Array:
        """x[index]. In mode "fill", an index out of bounds gives `fill_value`: by default NaN or an extreme integer."""
        subscripts = parse(self.index, self.array.shape, mode is None, wrap_negative_indices)
        result = read_at(self.array, subscripts, GatherScatterMode.from_any(mode or "promise_in_bounds"), fill_value)
        return result if out_sharding is None else reshard(result, out_sharding)

    set = _updater("set", _merging(None), "The array after `x[index] = values`.")
    add = _updater("add", _merging("add"), "The array after `x[index] += values`.")
    subtract = _updater("subtract", _merging("add", ops.neg), "The array after `x[index] -= values`.")
    multiply = mul = _updater("multiply", _merging("mul"), "The array after `x[index] *= values`.")
    divide = _updater("divide", _by_product(_math.divide), "The array after `x[index] /= values`.")
    power = _updater("power", _by_product(_math.power), "The array after `x[index] **= values`.")
    min = _updater("min", _merging("min"), "The array after `x[index] = minimum(x[index], values)`.")
    max = _updater("max", _merging("max"), "The array after `x[index] = maximum(x[index], values)`.")
    apply = _updater("apply", _applying, "The array after `x[index] = f(x[index])`, for an elementwise function.")


class Indexer:
    """`x.at`, which waits for an index."""

    __slots__ = ("array",)

    def __init__(self, array: Array) -> None:
        self.array = array

    def __getitem__(self, index: Any) -> IndexedArray:
        return IndexedArray(self.array, index)


def _positions(name: str, indices: ArrayLike, size: int, mode: Mode, wrap: bool = True) -> tuple[Array, Mode]:
    """Indices for one axis, and the mode that remains to be applied to them."""
    if mode == "raise":
        raise NotImplementedError(located(f'{name} does not support mode "raise". Use "fill", "clip" or "wrap".'))
    given = indices if isinstance(indices, np.ndarray) else operand(name, indices)
    if given.dtype not in dtypes.INTEGER:
        raise TypeError(located(f"{name} needs integer indices, got dtype {given.dtype}."))
    if mode == "wrap":
        wide = given if given.dtype.itemsize >= 4 else cast(name, given, dtypes.INT32)
        return as_index(name, _math.remainder(wide, max(size, 1)), size, wrap=False), "clip"
    return as_index(name, given, size, wrap), mode


@fused_when_hot
def take(
    a: ArrayLike,
    indices: ArrayLike,
    axis: int | None = None,
    out: None = None,
    mode: Mode = None,
    unique_indices: bool = False,
    indices_are_sorted: bool = False,
    fill_value: Any = None,
) -> Array:
    """The elements at `indices` along an axis, or in flattened order. The modes are "fill", "clip" and "wrap"."""
    refuse_out("take", out)
    x, axis = along("take", a, axis)
    if type(indices) is int and mode is None:
        return getitem(x, (slice(None),) * axis + (indices,))
    positions, mode = _positions("take", indices, x.shape[axis], mode, wrap=mode != "clip")
    if not x.shape[axis] and positions.size:
        raise IndexError(located(f"take cannot pick from the empty axis {axis} of {x.aval}."))
    taken, rank = Pieces(Indexing((axis,), (None,)), [positions]).read(x, mode, fill_value), positions.ndim
    return shapes.transpose(taken, [*range(rank, rank + axis), *range(rank), *range(rank + axis, taken.ndim)])


def _along_axis(
    name: str, x: Array, indices: ArrayLike, axis: int, mode: Mode, wrap: bool = True
) -> tuple[Pieces, Mode]:
    positions, mode = _positions(name, indices, x.shape[axis], mode, wrap)
    if positions.ndim != x.ndim:
        raise ValueError(located(f"{name} needs indices with as many axes as {x.aval}, got {positions.aval}."))
    common = shapes.broadcast_shapes(name, with_size(x.shape, axis, 1), positions.shape)
    if x.shape[:axis] == common[:axis] and x.shape[axis + 1 :] == common[axis + 1 :]:
        return along_axis(shapes.broadcast_to(positions, common), axis), mode
    others = [positions if a == axis else own_positions(x.shape, a) for a in range(x.ndim)]
    return Pieces(Indexing(tuple(range(x.ndim)), (None,) * x.ndim), others), mode


@fused_when_hot
def take_along_axis(
    arr: ArrayLike,
    indices: ArrayLike,
    axis: int | None = -1,
    mode: Mode = None,
    fill_value: Any = None,
    *,
    wrap_negative_indices: bool = True,
) -> Array:
    """For each index, the element at that position along `axis` and at the index's own along the other axes."""
    x, axis = along("take_along_axis", arr, axis)
    pieces, mode = _along_axis("take_along_axis", x, indices, axis, mode, wrap_negative_indices)
    return pieces.read(x, mode, fill_value)


def refuse_in_place(name: str, inplace: bool) -> None:
    if inplace:
        raise ValueError(located(f"{name} cannot change an array, which is immutable. Pass `inplace=False`."))


@fused_when_hot
def put_along_axis(
    arr: ArrayLike, indices: ArrayLike, values: ArrayLike, axis: int | None, inplace: bool = True, *, mode: Mode = None
) -> Array:
    """A new array with `values` at the elements that `take_along_axis` would read. It needs `inplace=False`."""
    refuse_in_place("put_along_axis", inplace)
    x, axis = along("put_along_axis", arr, axis)
    pieces, mode = _along_axis("put_along_axis", x, indices, axis, mode)
    shape = pieces.indexing.pieces_shape(x.shape, pieces.indices)
    updated = pieces.write(x, shapes.broadcast_to(_new_values(x, values, shape), shape), None, mode)
    return shapes.reshape(updated, np.shape(arr))
