"""Changing the shape of an array and the order of its axes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gradix._base.source import located
from gradix._ir.types import Shape
from gradix._primitives import shape as shapes
from gradix._sharding.constraints import auto_axes
from gradix._tracing.array import Array
from gradix.lax import _shapes as lax
from gradix.lax._arguments import (
    Axes,
    as_axes,
    as_axis,
    as_shape,
    as_sizes,
    check_choice,
    named,
    operand,
    static_int,
    static_ints,
)
from gradix.lax._hot import fused_when_hot
from gradix.typing import ArrayLike


def shape(a: Any) -> Shape:
    """The sizes of the axes of an array or a number."""
    return np.shape(a)


def ndim(a: Any) -> int:
    """The number of axes of an array or a number."""
    return a.aval.ndim if isinstance(a, Array) else len(shape(a))


def size(a: Any, axis: Axes = None) -> int:
    """The number of elements of an array, or along the given axes."""
    sizes = shape(a)
    return math.prod([sizes[each] for each in as_axes("size", axis, len(sizes))])


def isscalar(element: Any) -> bool:
    """Whether something is a number or, unlike in NumPy, an array with no axes."""
    return element.ndim == 0 if isinstance(element, (Array, np.ndarray)) else np.isscalar(element)


def reshape(a: ArrayLike, shape: Any, order: str = "C", *, copy: bool | None = None, out_sharding: Any = None) -> Array:
    """The same elements in a new shape, of which one size may be -1. With order "F" the first axis runs fastest."""
    if out_sharding is not None:
        return auto_axes(reshape, out_sharding=out_sharding)(a, shape, order, copy=copy)
    x, sizes = operand("reshape", a), as_sizes("reshape", shape)
    if sizes and min(sizes) < 0:
        rest = -math.prod(sizes)
        if sum(n < 0 for n in sizes) > 1 or min(sizes) < -1 or rest == 0 or x.size % rest:
            raise TypeError(located(f"cannot reshape {x.aval}, of size {x.size}, into shape {sizes}."))
        sizes = tuple([x.size // rest if n < 0 else n for n in sizes])
    if order == "C":
        return shapes.reshape(x, sizes)
    check_choice("reshape", "order", order, ("C", "F"))
    return transpose(shapes.reshape(transpose(x), sizes[::-1]))


def ravel(a: ArrayLike, order: str = "C", *, out_sharding: Any = None) -> Array:
    """All the elements as a vector."""
    if out_sharding is not None:
        return auto_axes(ravel, out_sharding=out_sharding)(a, order)
    x = operand("ravel", a)
    return reshape(x, (x.size,), order)


def along(name: str, a: ArrayLike, axis: int | None) -> tuple[Array, int]:
    """An array and one of its axes, where None stands for the only axis of the flattened array."""
    x = operand(name, a)
    return (ravel(x), 0) if axis is None else (x, as_axis(name, axis, x.ndim))


def transpose(a: ArrayLike, axes: Sequence[int] | None = None) -> Array:
    """The array with its axes in the given order, by default reversed."""
    x = operand("transpose", a)
    return shapes.transpose(x, range(x.ndim)[::-1] if axes is None else as_axes("transpose", axes, x.ndim))


def permute_dims(a: ArrayLike, /, axes: Sequence[int]) -> Array:
    """The array with its axes in the given order."""
    return transpose(a, axes)


def swapaxes(a: ArrayLike, axis1: int, axis2: int) -> Array:
    """The array with two axes exchanged."""
    x = operand("swapaxes", a)
    first, second = as_axis("swapaxes", axis1, x.ndim), as_axis("swapaxes", axis2, x.ndim)
    return shapes.transpose(x, [{first: second, second: first}.get(axis, axis) for axis in range(x.ndim)])


def matrix_transpose(x: ArrayLike, /) -> Array:
    """Each matrix of a stack, transposed."""
    return swapaxes(x, -2, -1)


def moveaxis(a: ArrayLike, source: int | Sequence[int], destination: int | Sequence[int]) -> Array:
    """The array with some axes moved, and the others in their old order."""
    x = operand("moveaxis", a)
    sources, destinations = as_axes("moveaxis", source, x.ndim), as_axes("moveaxis", destination, x.ndim)
    if len(sources) != len(destinations):
        raise ValueError(located(f"moveaxis needs a destination for each source, got {source} and {destination}."))
    moved, others = dict(zip(destinations, sources)), (axis for axis in range(x.ndim) if axis not in sources)
    return shapes.transpose(x, [moved[axis] if axis in moved else next(others) for axis in range(x.ndim)])


def rollaxis(a: ArrayLike, axis: int, start: int = 0) -> Array:
    """The array with one axis moved to just before the axis `start`."""
    x = operand("rollaxis", a)
    axis, start = as_axis("rollaxis", axis, x.ndim), start if start == x.ndim else as_axis("rollaxis", start, x.ndim)
    return shapes.move_axis(x, axis, start - (start > axis))


def expand_dims(a: ArrayLike, axis: int | Sequence[int]) -> Array:
    """The array with axes of size 1 at these positions of the result."""
    return lax.expand_dims(a, static_ints(axis, "the axes of expand_dims"))


def squeeze(a: ArrayLike, axis: Axes = None) -> Array:
    """The array without the given axes of size 1, by default all of them."""
    x = operand("squeeze", a)
    return lax.squeeze(x, [i for i, n in enumerate(x.shape) if n == 1] if axis is None else axis)  # type: ignore[arg-type]


def _at_least(rank: int, padded: Callable[[Shape], Shape], doc: str) -> Callable[..., Any]:
    name = f"atleast_{rank}d"

    def function(*arys: ArrayLike) -> Any:
        arrays = [operand(name, x) for x in arys]
        results = [x if x.ndim >= rank else shapes.reshape(x, padded(x.shape)) for x in arrays]
        return results[0] if len(results) == 1 else results

    return named(function, name, f"{doc} Several arguments give a list.")


atleast_1d = _at_least(1, lambda sizes: (1,), "An array with at least one axis.")
atleast_2d = _at_least(2, lambda sizes: (1, 1, *sizes)[-2:], "An array with at least two axes; a vector is a row.")
atleast_3d = _at_least(3, lambda sizes: (1, 1, *sizes, 1)[-3:], "An array with at least three axes, the last one new.")


def broadcast_to(array: ArrayLike, shape: Any, *, out_sharding: Any = None) -> Array:
    """The array repeated along new leading axes and along its axes of size 1, to fill a shape."""
    if out_sharding is not None:
        return auto_axes(broadcast_to, out_sharding=out_sharding)(array, shape)
    x, sizes = operand("broadcast_to", array), as_shape("broadcast_to", shape)
    if x.ndim > len(sizes) or any(n not in (1, wanted) for n, wanted in zip(x.shape[::-1], sizes[::-1])):
        raise ValueError(located(f"Incompatible shapes for broadcasting: {x.shape} cannot fill the shape {sizes}."))
    return shapes.broadcast_to(x, sizes)


def broadcast_arrays(*args: ArrayLike) -> tuple[Array, ...]:
    """The arrays, all broadcast to one shape."""
    arrays = [operand("broadcast_arrays", x) for x in args]
    common = shapes.broadcast_shapes("broadcast_arrays", *[x.shape for x in arrays])
    return tuple([shapes.broadcast_to(x, common) for x in arrays])


def flip(m: ArrayLike, axis: Axes = None) -> Array:
    """The array reversed along the given axes, by default all of them."""
    x = operand("flip", m)
    return shapes.flip(x, as_axes("flip", axis, x.ndim))


def fliplr(m: ArrayLike) -> Array:
    """The array reversed along its second axis."""
    return flip(m, 1)


def flipud(m: ArrayLike) -> Array:
    """The array reversed along its first axis."""
    return flip(m, 0)


@fused_when_hot
def rot90(m: ArrayLike, k: int = 1, axes: tuple[int, int] = (0, 1)) -> Array:
    """The array turned by `k` right angles, from the first of `axes` towards the second."""
    x, turns = operand("rot90", m), static_int(k, "the `k` of rot90") % 4
    plane = as_axes("rot90", axes, x.ndim)
    if len(plane) != 2:
        raise ValueError(located(f"rot90 needs two axes, got {axes}."))
    first, second = plane
    flipped = shapes.flip(x, [(), (second,), (first, second), (first,)][turns])
    return swapaxes(flipped, first, second) if turns % 2 else flipped
