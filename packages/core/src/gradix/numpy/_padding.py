"""Padding an array at the ends of its axes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gradix._base import dtypes
from gradix._base.source import located
from gradix._primitives import elementwise as ops
from gradix._primitives import shape as shapes
from gradix._tracing.array import Array
from gradix.lax._arguments import as_axis, cast, check_choice, known, operand, with_size
from gradix.lax._hot import fused_when_hot
from gradix.numpy import _reductions as reductions
from gradix.numpy._creation import linspace
from gradix.numpy._shapes import squeeze
from gradix.numpy._sorting import median
from gradix.typing import ArrayLike

# The option that each mode takes, with its default.
_OPTIONS: dict[str, dict[str, Any]] = {
    "constant": {"constant_values": 0},
    "linear_ramp": {"end_values": 0},
    **{mode: {} for mode in ("edge", "wrap", "empty")},
    **{mode: {"reflect_type": "even"} for mode in ("reflect", "symmetric")},
    **{mode: {"stat_length": None} for mode in ("maximum", "minimum", "mean", "median")},
}


def _pairs(values: Any, ndim: int, argument: str) -> list[tuple[Any, Any]]:
    """A (before, after) for each axis, from one value, one pair, or one pair for each axis."""

    def items(value: Any) -> list[Any]:
        return list(value) if isinstance(value, Sequence) or np.ndim(value) else [value]

    rows = [items(row) for row in items(values)]
    if not any(isinstance(row, Sequence) or np.ndim(row) for row in items(values)):
        rows = [items(values)]
    if ndim and (len(rows) not in (1, ndim) or any(len(row) not in (1, 2) for row in rows)):
        raise ValueError(located(f"pad needs `{argument}` to broadcast to shape ({ndim}, 2), got {values}."))
    return [(rows[axis % len(rows)][0], rows[axis % len(rows)][-1]) for axis in range(ndim)]


def _widths(pad_width: Any, ndim: int) -> list[tuple[int, int]]:
    if isinstance(pad_width, dict):
        by_axis = {as_axis("pad", axis, ndim): width for axis, width in pad_width.items()}
        pad_width = [_pairs(by_axis.get(axis, 0), 1, "pad_width")[0] for axis in range(ndim)]
    widths = np.array([[known(w, "`pad_width`") for w in pair] for pair in _pairs(pad_width, ndim, "pad_width")])
    if widths.size and widths.dtype.kind not in "iu":
        raise TypeError(located(f"pad needs integers for `pad_width`, got {pad_width}."))
    if (widths < 0).any():
        raise ValueError(located(f"pad needs widths that are not negative, got {pad_width}."))
    return list(map(tuple, widths.tolist()))


def _constant(x: Array, widths: list[tuple[int, int]], values: Any) -> Array:
    if not isinstance(values, Sequence) and not np.ndim(values):
        return shapes.pad(x, [(*pair, 0) for pair in widths], cast("pad", values, x.dtype, x.weak_type))
    for axis, ((before, after), pair) in enumerate(zip(widths, _pairs(values, x.ndim, "constant_values"))):
        for sides, value in zip(((before, 0), (0, after)), pair):
            x = _constant(x, [sides if a == axis else (0, 0) for a in range(x.ndim)], value)
    return x


def _margin(x: Array, axis: int, width: int, mode: str, option: Any, end: bool) -> Array:
    """What goes before `x`, or after it if `end` is set, in the modes that do not repeat it."""
    size, margin = x.shape[axis], with_size(x.shape, axis, width)
    length = 1 if mode in ("edge", "linear_ramp") else size if option is None else min(int(option), size)
    if length < 1:
        raise ValueError(located(f"pad needs a positive `stat_length`, got {option}."))
    edge = shapes.slice_axis(x, axis, size - length, size) if end else shapes.slice_axis(x, axis, 0, length)
    if mode == "linear_ramp":
        ramp = linspace(option, squeeze(edge, axis), width, endpoint=False, dtype=x.dtype, axis=axis)
        return shapes.flip(ops.convert(ramp, x.dtype, x.weak_type), [axis] * end)
    if mode != "edge":
        statistic: Any = {"maximum": reductions.max, "minimum": reductions.min, "mean": reductions.mean}
        edge = statistic.get(mode, median)(edge, axis, keepdims=True)
        rounded = ops.round_even(edge) if edge.dtype != x.dtype and x.dtype in dtypes.INTEGER else edge
        edge = ops.convert(rounded, x.dtype, x.weak_type)
    return shapes.broadcast_to(edge, margin)


def _repeated(x: Array, axis: int, width: int, mode: str, odd: bool, end: bool) -> list[Array]:
    """Copies or mirror images of `x` that fill a margin, in order."""
    size = x.shape[axis]
    skip = int(mode == "reflect" and size > 1)
    parts = []
    while width:
        if mode != "wrap":
            edge = shapes.slice_axis(x, axis, *((size - 1, size) if end else (0, 1))) if odd else None
            x = shapes.flip(x, [axis])
            x = x if edge is None else ops.sub(ops.mul(2, edge), x)
        taken = min(width, size - skip)
        start = skip if end else size - skip - taken
        parts.append(shapes.slice_axis(x, axis, start, start + taken))
        width -= taken
    return parts if end else parts[::-1]


def _by_function(x: Array, widths: list[tuple[int, int]], fill: Callable[..., Any], options: dict[str, Any]) -> Array:
    from gradix.numpy._functional import apply_along_axis  # It brings control flow, which no other mode needs.

    x = _constant(x, widths, 0)
    for axis, pair in enumerate(widths):
        x = apply_along_axis(fill, axis, x, pair, axis, options)
    return x


@fused_when_hot
def pad(array: ArrayLike, pad_width: Any, mode: str | Callable[..., Any] = "constant", **kwargs: Any) -> Array:
    """The array extended by (before, after) elements along each axis.

    The modes and their options are NumPy's: "constant" (`constant_values`), "edge", "wrap", "empty", "reflect" and
    "symmetric" (`reflect_type`), "linear_ramp" (`end_values`), and "maximum", "minimum", "mean" and "median"
    (`stat_length`). A function `mode(vector, widths, axis, kwargs)` gets each vector of each axis in turn, with zeros
    for its margins, and returns it filled in.
    """
    x = operand("pad", array)
    if callable(mode):
        return _by_function(x, _widths(pad_width, x.ndim), mode, kwargs)
    check_choice("pad", "mode", mode, _OPTIONS)
    if unknown := kwargs.keys() - _OPTIONS[mode].keys():
        raise ValueError(located(f"pad in mode {mode!r} does not take {', '.join(sorted(unknown))}."))
    argument, option = next(iter((_OPTIONS[mode] | kwargs).items()), ("", 0))
    widths = _widths(pad_width, x.ndim)
    if mode in ("constant", "empty"):
        return _constant(x, widths, option)
    if argument == "reflect_type":
        check_choice("pad", argument, option, ("even", "odd"))
    by_axis = _pairs(None if argument == "reflect_type" else option, x.ndim, argument)
    for axis, (pair, options) in enumerate(zip(widths, by_axis)):
        if any(pair) and not x.shape[axis]:
            raise ValueError(located(f"pad cannot extend the empty axis {axis} of {x.aval} in mode {mode!r}."))
        if mode in ("wrap", "reflect", "symmetric"):
            before, after = (_repeated(x, axis, pair[end], mode, option == "odd", end) for end in (False, True))
        else:
            before, after = (
                [_margin(x, axis, pair[end], mode, options[end], end)] if pair[end] else [] for end in (False, True)
            )
        x = shapes.concatenate([*before, x, *after], axis)
    return x
