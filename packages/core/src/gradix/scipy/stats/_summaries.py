"""Modes, ranks and standard errors of samples."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from gradix import lax
from gradix import numpy as gnp
from gradix._base.source import located
from gradix._jit.jit import fused
from gradix._primitives import elementwise as ops
from gradix._tracing.array import Array
from gradix.lax._arguments import as_axes, check_choice, operand
from gradix.numpy._promotion import promote_inexact


class ModeResult(NamedTuple):
    """The commonest value, and how often it occurs."""

    mode: Array
    count: Array  # type: ignore[assignment]


def _check_nan_policy(name: str, nan_policy: str) -> None:
    check_choice(name, "nan_policy", nan_policy, ("propagate", "omit", "raise"))
    if nan_policy != "propagate":
        raise NotImplementedError(located(f"{name} supports only nan_policy='propagate', got {nan_policy!r}."))


def _run_starts(ordered: Array) -> Array:
    """Whether each element begins a run of equal ones along the last axis. NaNs make one run."""
    before, after = ordered[..., :-1], ordered[..., 1:]
    differs = (before != after) & ((before == before) | (after == after))
    return gnp.concatenate([gnp.ones_like(ordered[..., :1], bool), differs], -1)


def _place_in_run(starts: Array) -> Array:
    positions = gnp.broadcast_to(gnp.arange(starts.shape[-1]), starts.shape)
    return positions - lax.cummax(gnp.where(starts, positions, 0), starts.ndim - 1)


@fused("axis", "nan_policy", "keepdims")
def mode(a: Any, axis: int | None = 0, nan_policy: str = "propagate", keepdims: bool = False) -> ModeResult:
    """The commonest value along an axis, or the least of several. NaNs count as equal, and no values give NaN."""
    _check_nan_policy("mode", nan_policy)
    x = gnp.atleast_1d(operand("mode", a))
    axes = as_axes("mode", axis, x.ndim)
    shape = [1 if i in axes else size for i, size in enumerate(x.shape) if keepdims or i not in axes]
    if any(x.shape[i] == 0 for i in axes):
        return ModeResult(gnp.full(shape, math.nan, float), gnp.zeros(shape, float))
    ordered = gnp.sort(x.ravel() if axis is None else gnp.moveaxis(x, axis, -1))
    places = _place_in_run(_run_starts(ordered))
    commonest = gnp.take_along_axis(ordered, gnp.argmax(places, -1, keepdims=True), -1)
    return ModeResult(commonest.reshape(shape), (gnp.max(places, -1) + 1).reshape(shape))


@fused("method", "axis", "nan_policy")
def rankdata(a: Any, method: str = "average", *, axis: int | None = None, nan_policy: str = "propagate") -> Array:
    """Ranks from 1, as floats, along an axis or of the flattened array. A NaN makes all ranks beside it NaN.

    Ties get their "average", "min" or "max" rank, a "dense" one without gaps, or "ordinal" ones in order of position.
    """
    _check_nan_policy("rankdata", nan_policy)
    check_choice("rankdata", "method", method, ("average", "min", "max", "dense", "ordinal"))
    x = operand("rankdata", a)
    x = x.ravel() if axis is None else gnp.moveaxis(x, axis, -1)
    order = gnp.argsort(x)
    starts = _run_starts(gnp.take_along_axis(x, order, -1, mode="clip"))
    ordinal = gnp.broadcast_to(gnp.arange(1, x.shape[-1] + 1), x.shape)
    least = ordinal - _place_in_run(starts)
    most = ordinal + _place_in_run(gnp.roll(starts, -1, -1)[..., ::-1])[..., ::-1]
    # Those that are not used are pruned.
    choices = dict(average=least / 2 + most / 2, min=least, max=most, dense=gnp.cumsum(starts, -1), ordinal=ordinal)
    ranks = choices[method].astype(float)
    ranks = gnp.put_along_axis(gnp.zeros_like(ranks), order, ranks, -1, inplace=False)
    return gnp.moveaxis(gnp.where(gnp.any(x != x, -1, keepdims=True), math.nan, ranks), -1, axis or 0)


@fused("axis", "nan_policy", "keepdims")
def sem(a: Any, axis: int | None = 0, ddof: int = 1, nan_policy: str = "propagate", *, keepdims: bool = False) -> Array:
    """The standard error of the mean along an axis. With nan_policy "omit", NaNs are left out."""
    check_choice("sem", "nan_policy", nan_policy, ("propagate", "omit"))
    (x,) = promote_inexact("sem", a)
    if nan_policy == "propagate":
        return gnp.std(x, axis, ddof=ddof, keepdims=keepdims) / math.sqrt(gnp.size(x, axis))
    spread = gnp.nanstd(x, axis, ddof=ddof, keepdims=keepdims)
    return spread / ops.sqrt(gnp.sum(x == x, axis, keepdims=keepdims).astype(spread.dtype))
