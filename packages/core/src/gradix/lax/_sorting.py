"""Sorting and the greatest elements. NaN sorts after everything else, and every sort is stable."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from gradix._base import dtypes
from gradix._base.source import located
from gradix._ir.types import ArrayType
from gradix._jit.jit import fused
from gradix._primitives import elementwise as ops
from gradix._primitives import shape as shapes
from gradix._primitives.indexing import Gather, Indexing
from gradix._primitives.reduction import Reduce
from gradix._primitives.sort import argsort, sort_keys
from gradix._tracing.array import Array, scalar
from gradix.lax._addressing import along_axis
from gradix.lax._arguments import as_axis, static_int
from gradix.lax._arguments import operand as as_operand
from gradix.lax._hot import fused_when_hot
from gradix.lax._loops import scan
from gradix.typing import ArrayLike

_MOST_SELECTED = 32  # More passes over a row cost as much as sorting it.
_SHORTEST_BLOCK = 16


def sorting_order(keys: Sequence[Array], axis: int, descending: bool = False) -> Array:
    """The permutation along an axis that sorts by the keys, the most significant first."""
    last = keys[0].ndim - 1
    return shapes.move_axis(argsort([shapes.move_axis(key, axis, last) for key in keys], descending), last, axis)


@fused_when_hot
def sort(operand: Any, dimension: int = -1, is_stable: bool = True, num_keys: int = 1) -> Any:
    """An array sorted along an axis, or a sequence of arrays all put in the order of the first `num_keys`."""
    if not isinstance(operand, Sequence):
        return sort((operand,), dimension, is_stable, num_keys)[0]
    arrays = [as_operand("sort", x) for x in operand]
    if len({x.shape for x in arrays}) != 1:
        raise TypeError(located(f"sort needs one or more arrays of one shape, got {[x.shape for x in arrays]}."))
    if not 1 <= num_keys <= len(arrays):
        raise ValueError(located(f"sort needs `num_keys` between 1 and {len(arrays)}, got {num_keys}."))
    axis = as_axis("sort", dimension, arrays[0].ndim)
    return tuple(map(along_axis(sorting_order(arrays[:num_keys], axis), axis).read, arrays))


def sort_key_val(keys: Array, values: ArrayLike, dimension: int = -1, is_stable: bool = True) -> tuple[Array, Array]:
    """The keys sorted along an axis, and the values in the same order."""
    return sort((keys, values), dimension, is_stable)


@fused("count", "axis", "descending")
def _start_of_order(x: Array, count: int, axis: int, descending: bool) -> Array:
    (keys,) = sort_keys(shapes.move_axis(x, axis, x.ndim - 1))
    return shapes.move_axis(_least(ops.bitwise_not(keys) if descending else keys, count), x.ndim - 1, axis)


def _least(keys: Array, count: int) -> Array:
    """The positions of the least unsigned keys along the last axis, in order."""
    axis, size = keys.ndim - 1, keys.shape[-1]
    if size >= count * _SHORTEST_BLOCK**2:
        return _least_by_blocks(keys, count, 1 << (size // count).bit_length() // 2)
    if count <= min(_MOST_SELECTED, size // 16):
        return _select_in_turn(keys, count)
    return shapes.slice_axis(argsort([keys]), axis, 0, count)


def _least_by_blocks(keys: Array, count: int, width: int) -> Array:
    """They lie in the `count` blocks with the least minima. Keeping those blocks in order keeps ties stable."""
    (*batch, size), axis = keys.shape, keys.ndim - 1
    widths = [(0, 0, 0)] * axis + [(0, -size % width, 0)]
    padded = shapes.pad(keys, widths, scalar(dtypes.highest(keys.dtype), keys.dtype))
    blocks = shapes.reshape(padded, (*batch, padded.shape[-1] // width, width))
    chosen = sort(_least(Reduce("min", (axis + 1,))(blocks), count))
    candidates = Gather(Indexing((axis,), (None,), axis))(blocks, chosen)
    found = _least(shapes.reshape(candidates, (*batch, count * width)), count)
    return ops.add(ops.mul(along_axis(ops.div(found, width), axis).read(chosen), width), ops.rem(found, width))


def _select_in_turn(keys: Array, count: int) -> Array:
    """Finds each next element with two reductions."""
    axis, size, slim = keys.ndim - 1, keys.shape[-1], (*keys.shape[:-1], 1)
    positions = shapes.Iota(keys.shape, dtypes.INT32, axis)()

    def least(values: Array, among: Array, otherwise: Any) -> Array:
        return shapes.reshape(Reduce("min", (axis,))(ops.select(among, values, otherwise)), slim)

    def step(previous: tuple[Array, Array], _: None) -> tuple[tuple[Array, Array], Array]:
        is_later = ops.select(ops.eq(keys, previous[0]), ops.gt(positions, previous[1]), ops.gt(keys, previous[0]))
        key = least(keys, is_later, dtypes.highest(keys.dtype))
        after = ops.select(ops.eq(key, previous[0]), previous[1], -1)
        position = least(positions, ops.bitwise_and(ops.eq(keys, key), ops.gt(positions, after)), size)
        return (key, position), position

    start = shapes.zeros(ArrayType(slim, keys.dtype)), shapes.full(ArrayType(slim, dtypes.INT32), -1)
    order = shapes.move_axis(scan(step, start, length=count)[1], 0, axis)
    return shapes.reshape(order, (*keys.shape[:-1], count))


def first_in_order(name: str, operand: ArrayLike, k: int, axis: int, descending: bool) -> tuple[Array, Array]:
    x, count = as_operand(name, operand), static_int(k, f"the `k` of {name}")
    axis = as_axis(name, axis, x.ndim)
    if not 0 <= count <= x.shape[axis]:
        raise ValueError(located(f"{name} needs `k` between 0 and the size of axis {axis} of {x.aval}, got {count}."))
    if 0 < count <= x.shape[axis] // 16 and x.size and x.dtype not in dtypes.COMPLEX:
        order = _start_of_order(x, count, axis, descending)
    else:
        order = shapes.slice_axis(sorting_order([x], axis, descending), axis, 0, count)
    return along_axis(order, axis).read(x), ops.convert(order, dtypes.INT32)


@fused_when_hot
def top_k(operand: ArrayLike, k: int, *, axis: int = -1, is_stable: bool = True) -> tuple[Array, Array]:
    """The `k` greatest elements along an axis in descending order, and their int32 positions."""
    return first_in_order("top_k", operand, k, axis, descending=True)


def _approximate(
    name: str, operand: ArrayLike, k: int, axis: int, recall: float, descending: bool
) -> tuple[Array, Array]:
    if not 0 < recall <= 1:
        raise ValueError(located(f"{name} needs a `recall_target` above 0 and at most 1, got {recall}."))
    x = as_operand(name, operand)
    return first_in_order(name, x, k, as_axis(name, axis, x.ndim, TypeError), descending)


@fused_when_hot
def approx_max_k(
    operand: ArrayLike,
    k: int,
    reduction_dimension: int = -1,
    recall_target: float = 0.95,
    reduction_input_size_override: int = -1,
    aggregate_to_topk: bool = True,
) -> tuple[Array, Array]:
    """The `k` greatest elements and their positions. The answer is exact, so it meets any recall target."""
    return _approximate("approx_max_k", operand, k, reduction_dimension, recall_target, descending=True)


@fused_when_hot
def approx_min_k(
    operand: ArrayLike,
    k: int,
    reduction_dimension: int = -1,
    recall_target: float = 0.95,
    reduction_input_size_override: int = -1,
    aggregate_to_topk: bool = True,
) -> tuple[Array, Array]:
    """The `k` least elements and their positions. The answer is exact, so it meets any recall target."""
    return _approximate("approx_min_k", operand, k, reduction_dimension, recall_target, descending=False)
