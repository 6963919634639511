"""Running combinations in logarithmic depth."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from gradix._base.source import located
from gradix._primitives import shape
from gradix._tracing.array import Array
from gradix.lax._arguments import as_axis
from gradix.lax._staged_functions import flatten_arrays, require_callable


def associative_scan(fn: Callable[[Any, Any], Any], elems: Any, reverse: bool = False, axis: int = 0) -> Any:
    """Returns `[a, fn(a, b), fn(fn(a, b), c), ...]` for the slices `a, b, c, ...` of the pytree `elems` along `axis`.

    `fn` must be associative and work on many slices at once: its arguments keep `axis`. With `reverse` the scan
    starts from the last slice.
    """
    require_callable("associative_scan", fn=fn)
    arrays, tree = flatten_arrays(elems, "associative_scan: elems")
    if not arrays:
        return elems
    axis = as_axis("associative_scan", axis, arrays[0].ndim)
    if len({x.shape[axis : axis + 1] for x in arrays}) > 1:
        given = ", ".join(str(x.aval) for x in arrays)
        raise ValueError(located(f"associative_scan: all leaves must have one size along axis {axis}, got {given}."))

    def combine(first: list[Array], second: list[Array]) -> list[Array]:
        results, result_tree = flatten_arrays(fn(tree.unflatten(first), tree.unflatten(second)), "The result of fn")
        if result_tree != tree:
            raise TypeError(located(f"associative_scan: fn must return {tree}, like `elems`, not {result_tree}."))
        return results

    flipped = [axis] if reverse else []
    results = _prefixes(combine, [shape.flip(x, flipped) for x in arrays], axis)
    return tree.unflatten([shape.flip(x, flipped) for x in results])


def _prefixes(combine: Callable[[list[Array], list[Array]], list[Array]], xs: list[Array], axis: int) -> list[Array]:
    """The prefixes of neighbouring pairs are the results at odd positions; one more step gives the even ones."""

    def take(arrays: list[Array], start: int, stop: int, step: int = 1) -> list[Array]:
        return [shape.slice_axis(x, axis, start, stop, step) for x in arrays]

    size = xs[0].shape[axis]
    if size < 2:
        return xs
    odd = _prefixes(combine, combine(take(xs, 0, size - 1, 2), take(xs, 1, size, 2)), axis)
    even = take(xs, 0, 1)
    if size > 2:
        later = combine(take(odd, 0, (size - 1) // 2), take(xs, 2, size, 2))
        even = [shape.concatenate(parts, axis) for parts in zip(even, later, strict=True)]
    return [_interleave(a, b, axis) for a, b in zip(even, odd, strict=True)]


def _interleave(even: Array, odd: Array, axis: int) -> Array:
    """Only moves data, so it keeps signed zeros and works for every dtype."""
    before, count, after = odd.shape[:axis], odd.shape[axis], odd.shape[axis + 1 :]
    columns = [shape.reshape(x, (*before, count, 1, *after)) for x in (shape.slice_axis(even, axis, 0, count), odd)]
    pairs = shape.reshape(shape.concatenate(columns, axis + 1), (*before, 2 * count, *after))
    if even.shape[axis] == count:
        return pairs
    return shape.concatenate([pairs, shape.slice_axis(even, axis, count, count + 1)], axis)
