"""Differences, integrals and interpolation of sampled functions."""

from __future__ import annotations

import math
from typing import Any

from gradix._base import dtypes
from gradix._base.dtypes import INEXACT
from gradix._base.source import located
from gradix._jit.jit import fused
from gradix._primitives import elementwise as ops
from gradix._primitives import shape as shapes
from gradix._tracing.array import Array
from gradix.lax._arguments import Axes, as_axes, as_axis, cast, check_choice, operand, static_int, with_size
from gradix.lax._hot import fused_when_hot
from gradix.numpy._joining import concatenate
from gradix.numpy._logic import where
from gradix.numpy._promotion import promote_dtypes, promote_one
from gradix.numpy._searching import searchsorted
from gradix.numpy._shapes import moveaxis, ravel
from gradix.numpy._sorting import argsort
from gradix.typing import ArrayLike


def _span(x: Array, axis: int, start: int | None, stop: int | None) -> Array:
    return x[(slice(None),) * axis + (slice(start, stop),)]


@fused_when_hot
def diff(
    a: ArrayLike, n: int = 1, axis: int = -1, prepend: ArrayLike | None = None, append: ArrayLike | None = None
) -> Array:
    """The `n`-th differences of neighbours along an axis, after adding any values at its ends."""
    x, order = operand("diff", a), static_int(n, "the `n` of diff")
    if order < 0:
        raise ValueError(located(f"diff needs an order that is not negative, got {order}."))
    if not order:
        return x
    axis = as_axis("diff", axis, x.ndim)
    parts = promote_dtypes("diff", *[part for part in (prepend, x, append) if part is not None])
    x = concatenate([p if p.ndim else shapes.broadcast_to(p, with_size(x.shape, axis, 1)) for p in parts], axis)
    for _ in range(order):
        x = (ops.ne if x.dtype == dtypes.BOOL else ops.sub)(_span(x, axis, 1, None), _span(x, axis, None, -1))
    return x


@fused_when_hot
def ediff1d(ary: ArrayLike, to_end: ArrayLike | None = None, to_begin: ArrayLike | None = None) -> Array:
    """The differences of neighbours in flattened order, between any values given for the ends."""
    steps = diff(ravel(ary))
    parts = [part for part in (to_begin, steps, to_end) if part is not None]
    return steps if len(parts) == 1 else concatenate(parts, None, steps.dtype)


def _derivative(y: Array, spacing: Array, edge_order: int) -> Array:
    """Along the first axis, from the parabola through each point and its neighbours."""
    if len(y) <= edge_order or spacing.shape not in ((), y.shape[:1]):
        need = f"at least {edge_order + 1} samples, and a scalar spacing or a coordinate for each"
        raise ValueError(located(f"gradient needs {need}, got {len(y)} samples and {spacing.aval}."))
    h = shapes.pad_rank(diff(spacing), y.ndim, at=1) if spacing.ndim else spacing
    slopes = diff(y, axis=0) / h
    left, right = (h[:-1], h[1:]) if spacing.ndim else (h, h)
    bend = diff(slopes, axis=0) / (left + right)
    inner = slopes[:-1] + bend * left if spacing.ndim else (y[2:] - y[:-2]) / (2 * h)
    first, last = slopes[:1], slopes[-1:]
    if edge_order == 2:
        first, last = first - (bend * left)[:1], last + (bend * right)[-1:]
    return concatenate([first, inner, last])


@fused("axis", "edge_order")
def gradient(f: ArrayLike, *varargs: ArrayLike, axis: Axes = None, edge_order: int | None = None) -> Any:
    """The derivative along each axis by central differences, given a spacing or the coordinates for each."""
    check_choice("gradient", "edge_order", edge_order, (None, 1, 2))
    y, *spacings = promote_dtypes("gradient", f, *varargs, domain=INEXACT)
    spacings = spacings or [cast("gradient", 1, y.dtype, True)]
    axes = as_axes("gradient", axis, y.ndim)
    if len(spacings) not in (1, len(axes)):
        raise TypeError(
            located(f"gradient needs one spacing, or one for each of {len(axes)} axes, got {len(varargs)}.")
        )
    results = [
        moveaxis(_derivative(moveaxis(y, a, 0), spacings[i % len(spacings)], edge_order or 1), 0, a)
        for i, a in enumerate(axes)
    ]
    return results[0] if len(results) == 1 else results


@fused("axis")
def trapezoid(y: ArrayLike, x: ArrayLike | None = None, dx: ArrayLike = 1.0, axis: int = -1) -> Array:
    """The integral along an axis by the trapezoid rule, over the coordinates `x` or with the spacing `dx`."""
    values, steps = promote_dtypes("trapezoid", promote_one("trapezoid", y, INEXACT), dx if x is None else x)
    values, steps = moveaxis(values, axis, -1), moveaxis(steps, axis, -1) if steps.ndim > 1 else steps
    return 0.5 * ops.mul(steps if x is None else diff(steps), values[..., 1:] + values[..., :-1]).sum(-1)


def interp(
    x: ArrayLike, xp: ArrayLike, fp: ArrayLike, left: Any = None, right: Any = None, period: ArrayLike | None = None
) -> Array:
    """The broken line through the points (xp, fp) at x, where xp increases.

    Outside it is `left` or `right`: by default the nearest value, or the end segment continued if "extrapolate".
    """
    (at, knots), values = promote_dtypes("interp", x, xp, domain=INEXACT), promote_one("interp", fp, INEXACT)
    if knots.ndim != 1 or knots.shape != values.shape or not knots.size or at.dtype in dtypes.COMPLEX:
        raise ValueError(located(f"interp needs real `xp` and `fp` of one length, got {knots.aval} and {values.aval}."))
    if period is not None:
        cycle = abs(cast("interp", period, at.dtype))
        at, order = at % cycle, argsort(knots % cycle)
        knots, values = (knots % cycle)[order], values[order]
        knots = concatenate([knots[-1:] - cycle, knots, knots[:1] + cycle])
        values, left, right = concatenate([values[-1:], values, values[:1]]), "extrapolate", "extrapolate"
    upper = searchsorted(knots, at, "right").clip(1, knots.size - 1)
    lower = ops.maximum(upper - 1, 0)
    start, width, base = knots[lower], knots[upper] - knots[lower], values[lower]
    share = ops.select(width == 0, 1, (at - start) / ops.select(width == 0, 1, width))
    result = base + share * (values[upper] - base)
    for outside, value, end in ((at < knots[0], left, 0), (at > knots[-1], right, -1)):
        if isinstance(value, str):
            check_choice("interp", "left` and `right", value, ("extrapolate",))
        else:
            result = where(outside, values[end] if value is None else value, result)
    return result


@fused("axis")
def unwrap(p: ArrayLike, discont: ArrayLike | None = None, axis: int = -1, period: ArrayLike = 2 * math.pi) -> Array:
    """The signal with whole periods added, so that no step along an axis exceeds `discont` or half a period."""
    x = promote_one("unwrap", p, INEXACT)
    cycle = cast("unwrap", period, x.dtype, True)
    steps = diff(x, axis=axis)
    wrapped = (steps + cycle / 2) % cycle - cycle / 2
    wrapped = where((wrapped == -cycle / 2) & (steps > 0), cycle / 2, wrapped)
    added = where(abs(steps) < (cycle / 2 if discont is None else discont), 0, wrapped - steps).cumsum(axis)
    return x + shapes.pad(added, [(n - m, 0, 0) for n, m in zip(x.shape, added.shape)])
