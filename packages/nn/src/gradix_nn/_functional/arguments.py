"""The forms that layers' arguments take, brought to one."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np

from gradix import Array
from gradix import numpy as gnp
from gradix_nn._options import as_tuple

Ints: TypeAlias = int | Sequence[int]
Pads: TypeAlias = tuple[tuple[int, int], ...]
Padding: TypeAlias = str | int | Sequence[int | tuple[int, int]]


def per_axis(name: str, value: Any, rank: int) -> tuple[Any, ...]:
    """One entry for each of `rank` spatial axes, from as many entries or from one number. None stands for 1."""
    if not isinstance(value, Iterable):
        return (1 if value is None else value,) * rank
    entries = tuple(value)
    if len(entries) != rank:
        raise ValueError(f"`{name}` must be a number or have an entry for each of {rank} spatial axes, got {value}.")
    return entries


def as_pads(padding: Padding, rank: int) -> Pads:
    """(before, after) for each spatial axis, where one number stands for both."""
    return tuple(per_axis("padding", entry, 2) for entry in per_axis("padding", padding, rank))


def sorted_axes(axes: Ints, ndim: int) -> tuple[int, ...]:
    """Distinct, non-negative and in order."""
    return tuple(sorted({np.lib.array_utils.normalize_axis_index(axis, ndim) for axis in as_tuple(axes)}))


def promote_dtype(args: Sequence[Any], /, *, dtype: Any = None, inexact: bool = True) -> tuple[Any, ...]:
    """The arrays in `dtype`, by default their common one, which must be able to hold fractions if `inexact`.

    None stays None.
    """
    arrays = [None if x is None else gnp.asarray(x) for x in args]
    if dtype is None:
        dtype = gnp.result_type(*(x for x in arrays if x is not None))
        if inexact and not gnp.issubdtype(dtype, gnp.inexact):
            dtype = gnp.promote_types(dtype, gnp.float32)
    if inexact and not gnp.issubdtype(dtype, gnp.inexact):
        raise ValueError(f"A layer's `dtype` must be a floating or complex type, got {gnp.dtype(dtype)}.")
    return tuple(None if x is None else x.astype(dtype) for x in arrays)


def widened(x: Array) -> Array:
    """In at least float32, as sums of narrower floats lose too much."""
    return x.astype(gnp.promote_types(x.dtype, gnp.float32))
