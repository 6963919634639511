"""Reading an array between its elements."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

from gradix import numpy as gnp
from gradix._base import dtypes
from gradix._base.source import located
from gradix._base.tracebacks import with_boundaries
from gradix._base.tree_nodes import register_pytree_node_class
from gradix._jit.jit import fused
from gradix._primitives import elementwise as ops
from gradix._tracing.array import Array
from gradix.lax._arguments import check_choice, operand
from gradix.numpy._promotion import promote_inexact

# Along one axis, the positions that are read and the weight of each.
Taps = list[tuple[Array, Any]]


def _folded(index: Array, period: int, turn: int) -> Array:
    index = index % period
    return gnp.minimum(index, turn - index)


# For each mode, the position within an axis of this size that stands for any other.
_EXTENSIONS: dict[str, Callable[[Array, int], Array]] = {
    "constant": lambda index, size: index,
    "nearest": lambda index, size: gnp.clip(index, 0, size - 1),
    "wrap": lambda index, size: index % size,
    "mirror": lambda index, size: _folded(index, max(2 * size - 2, 1), 2 * size - 2),
    "reflect": lambda index, size: _folded(index, 2 * size, 2 * size - 1),
}


def _blend(axes: Sequence[Taps], read: Callable[[tuple[Array, ...]], Array]) -> Array:
    """The weighted sum over the corners of a cell."""
    corners = (zip(*corner) for corner in itertools.product(*axes))
    return functools.reduce(operator.add, [math.prod(weights) * read(index) for index, weights in corners])


def _taps(coordinate: Array, order: int) -> Taps:
    if coordinate.dtype not in dtypes.FLOAT:
        return [(coordinate.astype("int32"), 1)]
    if not order:
        return [(ops.round_away(coordinate).astype("int32"), 1)]
    below = ops.floor(coordinate)
    index, fraction = gnp.minimum(below.astype("int32"), 2**31 - 2), coordinate - below
    return [(index, 1 - fraction), (index + 1, fraction)]


@fused("order", "mode")
def map_coordinates(input: Any, coordinates: Any, order: int, mode: str = "constant", cval: Any = 0.0) -> Array:
    """`input` at fractional positions, given as one array for each axis: the nearest element, or linear for order 1.

    `mode` extends the array. As in JAX, "constant" and "wrap" are what SciPy calls "grid-constant" and "grid-wrap".
    """
    values, positions = operand("map_coordinates", input), [operand("map_coordinates", x) for x in coordinates]
    if len(positions) != values.ndim or not values.size:
        problem = "needs an input with elements, and one coordinate array for each of its axes"
        raise ValueError(located(f"map_coordinates {problem}, got {len(positions)} for {values.aval}."))
    if mode not in _EXTENSIONS or order not in (0, 1):
        supported = f"orders 0 and 1 and the modes {', '.join(_EXTENSIONS)}"
        raise NotImplementedError(located(f"map_coordinates supports {supported}, got {order!r} and {mode!r}."))

    def read(index: tuple[Array, ...]) -> Array:
        found = values.at[index].get(mode="clip", wrap_negative_indices=False)
        if mode != "constant":
            return found
        is_inside = functools.reduce(operator.and_, [(i >= 0) & (i < size) for i, size in zip(index, values.shape)])
        return gnp.where(is_inside, found, gnp.asarray(cval).astype(values.dtype))

    extend = _EXTENSIONS[mode]
    axes = [[(extend(i, size), weight) for i, weight in _taps(x, order)] for x, size in zip(positions, values.shape)]
    total = _blend(axes, read) if axes else values
    rounds = values.dtype in dtypes.INTEGER and total.dtype in dtypes.FLOAT
    return (ops.round_away(total) if rounds else total).astype(values.dtype)


@fused("method")
def _interpolate(grid: Sequence[Array], values: Array, fill_value: Any, xi: Array, method: str) -> Array:
    axes, is_outside, trailing = [], gnp.asarray(False), (..., *[None] * (values.ndim - len(grid)))
    for axis, points in enumerate(grid):
        x = xi[..., axis]
        is_falling = points[0] > points[-1]
        found = gnp.searchsorted(gnp.where(is_falling, -points, points), gnp.where(is_falling, -x, x))
        cell = gnp.clip(found - 1, 0, len(points) - 2)
        fraction = (x - points[cell]) / (points[cell + 1] - points[cell])
        linear = [(cell, 1 - fraction[trailing]), (cell + 1, fraction[trailing])]
        nearest = [(cell + gnp.where(is_falling, fraction >= 0.5, fraction > 0.5), 1)]
        axes.append(linear if method == "linear" else nearest)
        is_outside = is_outside | (fraction < 0) | (fraction > 1)
    result = _blend(axes, lambda index: values[index])
    if method == "nearest":  # It has no weights to carry a NaN into the result.
        result = gnp.where(gnp.isnan(xi).any(-1)[trailing], math.nan, result)
    return result if fill_value is None else gnp.where(is_outside[trailing], fill_value, result)


@register_pytree_node_class
@with_boundaries
class RegularGridInterpolator:
    """Interpolates `values` on the product of the monotonic axes in `points`, by the method "linear" or "nearest".

    Outside the grid it gives `fill_value`, or extrapolates if that is None. It is a pytree.
    """

    def __init__(
        self, points: Any, values: Any, method: str = "linear", bounds_error: bool = False, fill_value: Any = math.nan
    ) -> None:
        name = type(self).__name__
        check_choice(name, "method", method, ("linear", "nearest"))
        if bounds_error:
            raise NotImplementedError(located(f"{name} does not support `bounds_error`. Use `fill_value`."))
        self.method, self.bounds_error = method, bounds_error
        self.grid, (self.values,) = tuple(promote_inexact(name, x)[0] for x in points), promote_inexact(name, values)
        sizes = self.values.shape[: len(self.grid)]
        if [x.shape for x in self.grid] != [(size,) for size in sizes] or min(sizes, default=0) < 2:
            given = f"points of shapes {[x.shape for x in self.grid]} and values {self.values.aval}"
            raise ValueError(located(f"{name} needs two or more points on each axis, one for each value, got {given}."))
        self.fill_value = None if fill_value is None else operand(name, fill_value)
        if gnp.iscomplexobj(self.fill_value) and self.values.dtype in dtypes.FLOAT:
            raise ValueError(located(f"{name}: a complex `fill_value` does not suit values {self.values.aval}."))

    def __call__(self, xi: Any, method: str | None = None) -> Array:
        """The values at points `[..., ndim]`, or at a tuple of coordinate arrays that broadcast."""
        name, method, ndim = type(self).__name__, method or self.method, len(self.grid)
        check_choice(name, "method", method, ("linear", "nearest"))
        if isinstance(xi, tuple) and len(xi) > 1:
            xi = gnp.stack(gnp.broadcast_arrays(*xi), -1)
        elif (xi := gnp.asarray(xi[0] if isinstance(xi, tuple) else xi)).ndim == 1 and not xi.size % ndim:
            xi = xi.reshape(-1, ndim)
        if xi.shape[-1:] != (ndim,):
            raise ValueError(located(f"{name} needs points with a last axis of size {ndim}, got {xi.aval}."))
        return _interpolate(self.grid, self.values, self.fill_value, xi, method)

    def tree_flatten(self) -> tuple[tuple[Any, ...], str]:
        return (self.grid, self.values, self.fill_value), self.method

    @classmethod
    def tree_unflatten(cls, method: str, children: Sequence[Any]) -> RegularGridInterpolator:
        interpolator = cls.__new__(cls)
        interpolator.grid, interpolator.values, interpolator.fill_value = children
        interpolator.method, interpolator.bounds_error = method, False
        return interpolator
