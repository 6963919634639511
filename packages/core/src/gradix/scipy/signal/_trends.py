"""Removing trends."""

from __future__ import annotations

import itertools
from typing import Any

import gradix.numpy as gnp
from gradix._base.source import located
from gradix._jit.jit import fused
from gradix._primitives import shape
from gradix._tracing.array import Array
from gradix.lax._arguments import as_axis, check_choice, static_ints
from gradix.numpy._systems import inexact
from gradix.typing import ArrayLike


def _less_line(x: Array) -> Array:
    """About their middle, the times are orthogonal to a constant, so the two terms are fitted apart."""
    n, centred = x.shape[-1], x - x.mean(-1, keepdims=True)
    times = shape.pad_rank((gnp.arange(n) - (n - 1) / 2).astype(x.dtype) / n, x.ndim)
    return centred - times * (centred * times).sum(-1, keepdims=True) * (12 * n / max(n * n - 1, 1))


@fused("axis", "kind", "breaks")
def _detrend(data: ArrayLike, axis: int, kind: str, breaks: tuple[int, ...]) -> Array:
    (x,) = inexact("detrend", data)
    if kind == "constant":
        return x - x.mean(axis, keepdims=True)
    x = x.swapaxes(as_axis("detrend", axis, x.ndim), -1)
    edges = sorted({0, *breaks, x.shape[-1]})
    if edges[0] < 0 or edges[-1] > x.shape[-1]:
        raise ValueError(located(f"detrend needs breakpoints from 0 to {x.shape[-1]}, got {breaks}."))
    pieces = [_less_line(x[..., start:stop]) for start, stop in itertools.pairwise(edges)]
    return gnp.concatenate(pieces or [x], -1).swapaxes(axis, -1)


def detrend(data: ArrayLike, axis: int = -1, type: str = "linear", bp: Any = 0, overwrite_data: None = None) -> Array:
    """The data less their "constant" mean along an axis, or less a "linear" fit between the breakpoints `bp`."""
    check_choice("detrend", "type", type, ("constant", "linear"))
    if overwrite_data is not None:
        raise NotImplementedError(located("detrend cannot overwrite its data: arrays are immutable."))
    return _detrend(data, axis, type, static_ints(bp, "the breakpoints of detrend"))
