"""Preparing observations for interpolation, where NaN marks one that is missing."""

from __future__ import annotations

from typing import Any, NamedTuple

import gradix as gx
import gradix.numpy as gnp
from gradix import Array, lax
from gradix.extend import check
from gradix.struct import EquinoxRuntimeError, filter_jit
from gradix_diffeq._global_interpolation import require_rows
from gradix_diffeq._trees import PyTree


@filter_jit
def linear_interpolation(
    ts: Array, ys: PyTree, *, fill_forward_nans_at_end: bool = False, replace_nans_at_start: PyTree = None
) -> PyTree:
    """`ys` with each NaN put on the straight line between its channel's nearest observations.

    The leaves of `ys` have a row for each of the increasing times `ts`. NaNs before a channel's first observation
    stay, unless `replace_nans_at_start` gives a value for the first time. Those after its last stay, unless
    `fill_forward_nans_at_end` repeats that observation.
    """
    ts, ys = _prepare("linear_interpolation", ts, ys, replace_nans_at_start, fill_forward_nans_at_end)

    def fill(y: Array) -> Array:
        t = _times(ts, y)
        before, after = _last_seen(t, y), _next_seen(t, y)
        return gnp.where(gnp.isnan(y), before.y + (t - before.t) * _slope(before, after), y)

    return gx.tree.map(fill, ys)


@filter_jit
def rectilinear_interpolation(ts: Array, ys: PyTree, replace_nans_at_start: PyTree = None) -> tuple[Array, PyTree]:
    """Times `t0, t1, t1, t2, t2, ...` and values `y0, y0, y1, y1, y2, ...`, which advance by turns.

    A NaN repeats the observation before it, so the path never depends on the future.
    """
    ts, ys = _prepare("rectilinear_interpolation", ts, ys, replace_nans_at_start, False)
    held = gx.tree.map(lambda y: gnp.repeat(_last_seen(_times(ts, y), y).y, 2, axis=0)[:-1], ys)
    return gnp.repeat(ts, 2)[1:], held


@filter_jit
def backward_hermite_coefficients(
    ts: Array,
    ys: PyTree,
    *,
    deriv0: PyTree = None,
    replace_nans_at_start: PyTree = None,
    fill_forward_nans_at_end: bool = False,
) -> tuple[PyTree, PyTree, PyTree, PyTree]:
    """The coefficients, for `CubicInterpolation`, of a smooth path through the observations.

    Its slope at each observation is the backward difference. At the first it is `deriv0`, or else the forward
    difference. The other arguments are those of `linear_interpolation`.
    """
    ts, ys = _prepare("backward_hermite_coefficients", ts, ys, replace_nans_at_start, fill_forward_nans_at_end)
    leaves, tree = gx.tree.flatten(ys)
    slopes = [None] * len(leaves) if deriv0 is None else gx.tree.leaves(gx.tree.broadcast(deriv0, ys))
    cubics = [_hermite(_times(ts, y), y, slope) for y, slope in zip(leaves, slopes)]
    d, c, b, a = (tree.unflatten([cubic[i] for cubic in cubics]) for i in range(4))
    return d, c, b, a


def _hermite(t: Array, y: Array, first_slope: Any) -> tuple[Array, Array, Array, Array]:
    """One cubic spans each gap between observations, and is expanded about every time within that gap."""
    seen = _last_seen(t, y)
    start, end = Seen(*(part[:-1] for part in seen)), Seen(*(part[1:] for part in _next_seen(t, y)))
    slope = _slope(start, end)
    earlier = gnp.take_along_axis(slope, gnp.maximum(start.row - 1, 0), axis=0)
    is_first = (start.row == 0) | gnp.isnan(earlier)
    entry = gnp.where(is_first, slope if first_slope is None else first_slope, earlier)
    length, s = end.t - start.t, t[:-1] - start.t
    cubic, quadratic = (entry - slope) / length**2, 2 * (slope - entry) / length
    return (
        cubic,
        quadratic + 3 * cubic * s,
        entry + s * (2 * quadratic + 3 * cubic * s),
        gnp.where(s == 0, start.y, start.y + s * (entry + s * (quadratic + s * cubic))),
    )


class Seen(NamedTuple):
    """For each row and channel, a nearby observation. Its `y` is NaN if there is none."""

    row: Array
    t: Array
    y: Array


def _last_seen(t: Array, y: Array) -> Seen:
    return _seen_at(lax.cummax(gnp.where(gnp.isnan(y), 0, _rows(y))), t, y)


def _next_seen(t: Array, y: Array) -> Seen:
    return _seen_at(lax.cummin(gnp.where(gnp.isnan(y), len(y) - 1, _rows(y)), reverse=True), t, y)


def _seen_at(row: Array, t: Array, y: Array) -> Seen:
    return Seen(row, t.ravel()[row], gnp.take_along_axis(y, row, axis=0))


def _rows(y: Array) -> Array:
    return lax.broadcasted_iota(gnp.int32, y.shape, 0)


def _times(ts: Array, y: Array) -> Array:
    return ts.reshape(-1, *[1] * (y.ndim - 1))


def _slope(start: Seen, end: Seen) -> Array:
    return (end.y - start.y) / gnp.where(start.row == end.row, 1, end.t - start.t)


def _prepare(owner: str, ts: Any, ys: PyTree, first: PyTree, fill_end: bool) -> tuple[Array, PyTree]:
    """Checks the data, and fills in the first and last rows if asked to."""
    ts, ys = gnp.asarray(ts), gx.tree.map(gnp.asarray, ys)
    require_rows(owner, ts, "ys", ys)
    check(gnp.all(ts[:-1] < ts[1:]), f"{owner}: `ts` must be strictly increasing.", exception=EquinoxRuntimeError)
    if first is not None:
        firsts = gx.tree.broadcast(first, ys)
        ys = gx.tree.map(lambda y, value: y.at[0].set(gnp.where(gnp.isnan(y[0]), value, y[0])), ys, firsts)
    if fill_end:
        ys = gx.tree.map(lambda y: _hold_last(_times(ts, y), y), ys)
    return ts, ys


def _hold_last(t: Array, y: Array) -> Array:
    return y.at[-1].set(_last_seen(t, y).y[-1])
