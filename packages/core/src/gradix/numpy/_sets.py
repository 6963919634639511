"""Distinct elements and set operations. `size` fixes the length of a result, so that traced arrays work too."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from gradix._base import dtypes
from gradix._base.source import located
from gradix._primitives import elementwise as ops
from gradix._primitives import shape as shapes
from gradix._tracing.array import Array, scalar
from gradix.lax._arguments import cast, check_choice, operand
from gradix.lax._hot import fused_when_hot
from gradix.lax._sorting import sorting_order
from gradix.numpy._creation import arange, zeros
from gradix.numpy._joining import concatenate
from gradix.numpy._logic import isnan
from gradix.numpy._promotion import default_int, promote_dtypes
from gradix.numpy._searching import searchsorted, true_positions
from gradix.numpy._shapes import along, broadcast_to, moveaxis, ravel
from gradix.numpy._sorting import argsort, sort
from gradix.typing import ArrayLike

_COMPARED_DIRECTLY = 64  # Up to this many candidates, comparing with each beats sorting them.


class UniqueAllResult(NamedTuple):
    values: Array
    indices: Array
    inverse_indices: Array
    counts: Array


class UniqueCountsResult(NamedTuple):
    values: Array
    counts: Array


class UniqueInverseResult(NamedTuple):
    values: Array
    inverse_indices: Array


@fused_when_hot
def _sorted_runs(x: Array, equal_nan: bool = True) -> tuple[Array, Array]:
    """The order that sorts the slices along the first axis, and whether each then differs from the one before."""
    rows = shapes.reshape(x, (len(x), math.prod(x.shape[1:])))
    order = ops.convert(sorting_order(list(rows.T), 0), default_int()) if rows.size else arange(len(x))
    rows = rows[order]
    differs = rows[1:] != rows[:-1]
    if equal_nan and x.dtype in dtypes.INEXACT:
        differs &= ~(isnan(rows[1:]) & isnan(rows[:-1]))
    return order, shapes.pad(differs.any(1), [(min(len(x), 1), 0, 0)], scalar(True, dtypes.BOOL))


@fused_when_hot
def _taken(x: Array, positions: Array, fill_value: Any) -> Array:
    """The slices at `true_positions`, padded with `fill_value` or else with the first of them, or with 0."""
    if not len(x):
        fill = cast("`fill_value`", 0 if fill_value is None else fill_value, x.dtype)
        return broadcast_to(fill, positions.shape + x.shape[1:])
    taken, found = x[positions], shapes.pad_rank(positions < len(x), x.ndim, at=1)
    if fill_value is None:
        return ops.select(found, taken, ops.select(found[:1], taken[:1], cast("unique", 0, x.dtype, True)))
    return ops.select(found, taken, cast("`fill_value`", fill_value, x.dtype, True))


def unique(
    ar: ArrayLike,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    *,
    equal_nan: bool = True,
    size: int | None = None,
    fill_value: ArrayLike | None = None,
    sorted: bool = True,
) -> Any:
    """The distinct elements, or slices along an axis, in order; padded to `size` with `fill_value` or the least.

    On request it adds where each first occurs, which of them each element is, and how often each occurs.
    """
    given = operand("unique", ar)
    x, position = along("unique", given, axis)
    x = moveaxis(x, position, 0)
    if size and not len(x) and fill_value is None:
        raise ValueError(located(f"unique has no least element of {given.aval} to pad with. Give a `fill_value`."))
    order, first = _sorted_runs(x, equal_nan)
    starts, group = true_positions("unique", first, size), first.cumsum() - 1
    results = [moveaxis(_taken(x[order], starts, fill_value), 0, position)]
    if return_index:
        results.append(_taken(order, starts, None))
    if return_inverse:
        inverse = zeros(len(x), int).at[order].set(group, unique_indices=True)
        results.append(shapes.reshape(inverse, given.shape) if axis is None else inverse)
    if return_counts:
        results.append(zeros(starts.shape, int).at[group].add(1))
    return tuple(results) if len(results) > 1 else results[0]


def unique_all(x: ArrayLike, /, *, size: int | None = None, fill_value: ArrayLike | None = None) -> UniqueAllResult:
    """All four results of `unique`, where each NaN is distinct."""
    return UniqueAllResult(*unique(x, True, True, True, equal_nan=False, size=size, fill_value=fill_value))


def unique_counts(x: ArrayLike, /, *, size: int | None = None, fill_value: Any = None) -> UniqueCountsResult:
    """The distinct elements and how often each occurs, where each NaN is distinct."""
    return UniqueCountsResult(*unique(x, return_counts=True, equal_nan=False, size=size, fill_value=fill_value))


def unique_inverse(x: ArrayLike, /, *, size: int | None = None, fill_value: Any = None) -> UniqueInverseResult:
    """The distinct elements and which of them each element is, where each NaN is distinct."""
    return UniqueInverseResult(*unique(x, return_inverse=True, equal_nan=False, size=size, fill_value=fill_value))


def unique_values(x: ArrayLike, /, *, size: int | None = None, fill_value: ArrayLike | None = None) -> Array:
    """The distinct elements, where each NaN is distinct."""
    return unique(x, equal_nan=False, size=size, fill_value=fill_value)


@fused_when_hot
def isin(
    element: ArrayLike,
    test_elements: ArrayLike,
    assume_unique: bool = False,
    invert: bool = False,
    *,
    method: str = "auto",
) -> Array:
    """Whether each element is among the test elements, or with `invert` is not."""
    check_choice("isin", "method", method, ("auto", "compare_all", "binary_search", "sort"))
    x, candidates = promote_dtypes("isin", element, ravel(test_elements))
    if method == "compare_all" or candidates.size <= _COMPARED_DIRECTLY:
        found = ops.eq(x[..., None], candidates).any(-1)
    else:
        candidates = sort(candidates)
        found = ops.eq(candidates[searchsorted(candidates, x)], x)
    return ~found if invert else found


def union1d(ar1: ArrayLike, ar2: ArrayLike, *, size: int | None = None, fill_value: ArrayLike | None = None) -> Array:
    """The distinct elements that are in either array, in order."""
    return unique(concatenate([ar1, ar2], None), size=size, fill_value=fill_value)


def intersect1d(
    ar1: ArrayLike,
    ar2: ArrayLike,
    assume_unique: bool = False,
    return_indices: bool = False,
    *,
    size: int | None = None,
    fill_value: ArrayLike | None = None,
) -> Any:
    """The distinct elements that are in both arrays, in order, and on request where each first occurs in each."""
    x, y = promote_dtypes("intersect1d", ravel(ar1), ravel(ar2))
    order, first = _sorted_runs(x)
    positions = true_positions("intersect1d", first & isin(x[order], y), size)
    values = _taken(x[order], positions, fill_value)
    if not return_indices:
        return values
    y_order = argsort(y)
    return values, _taken(order, positions, None), _taken(y_order, searchsorted(y, values, sorter=y_order), None)


def setdiff1d(
    ar1: ArrayLike, ar2: ArrayLike, assume_unique: bool = False, *, size: int | None = None, fill_value: Any = None
) -> Array:
    """The distinct elements of the first array that the second lacks; in order, unless `assume_unique` is set."""
    x = ravel(ar1)
    order, first = (arange(x.size), True) if assume_unique else _sorted_runs(x)
    positions = true_positions("setdiff1d", isin(x[order], ar2, invert=True) & first, size)
    return _taken(x[order], positions, 0 if fill_value is None else fill_value)


def setxor1d(
    ar1: ArrayLike, ar2: ArrayLike, assume_unique: bool = False, *, size: int | None = None, fill_value: Any = None
) -> Array:
    """The distinct elements that are in exactly one of the arrays, in order."""
    both = concatenate([ar1, ar2], None)
    order, first = _sorted_runs(both)
    both = both[order]
    return _taken(both, true_positions("setxor1d", first & ~(isin(both, ar1) & isin(both, ar2)), size), fill_value)
