"""`odeint`. The package gradix-diffeq has more solvers, events and stochastic equations."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import gradix as gx
import gradix.numpy as gnp
from gradix import Array, lax
from gradix._base.source import located
from gradix._tracing.array import is_array_like
from gradix.flatten_util import ravel_pytree

Field = Callable[[Array, Array], Array]

# Dormand and Prince (1980). The last stage is taken at the result, and serves as the first of the next step.
_STAGES = (
    (1 / 5,),
    (3 / 40, 9 / 40),
    (44 / 45, -56 / 15, 32 / 9),
    (19372 / 6561, -25360 / 2187, 64448 / 6561, -212 / 729),
    (9017 / 3168, -355 / 33, 46732 / 5247, 49 / 176, -5103 / 18656),
    (35 / 384, 0, 500 / 1113, 125 / 192, -2187 / 6784, 11 / 84),
)
_ERROR = (71 / 57600, 0, -71 / 16695, 71 / 1920, -17253 / 339200, 22 / 525, -1 / 40)


class _Control(NamedTuple):
    rtol: float
    atol: float
    mxstep: float
    hmax: float

    def size(self, change: Array, y: Array) -> Array:
        """The root mean square of a change, in units of the tolerance at `y`."""
        return gnp.sqrt(gnp.mean(gnp.square(abs(change) / (self.atol + self.rtol * abs(y)))))


class _Point(NamedTuple):
    t: Array
    y: Array
    slope: Array
    step: Array  # The size to try next.


def _weighted(weights: Sequence[float], slopes: Sequence[Array]) -> Any:
    return sum(weight * slope for weight, slope in zip(weights, slopes, strict=True) if weight)


def _attempt(field: Field, control: _Control, start: _Point, end: Array) -> _Point:
    """One step, which goes no further than `end`. If its error is too large, only the next step's size changes."""
    arrives = start.step >= end - start.t
    h, slopes = gnp.where(arrives, end - start.t, start.step), [start.slope]
    for weights in _STAGES:
        y = start.y + (h * _weighted(weights, slopes)).astype(start.y.dtype)
        slopes.append(field(y, start.t + math.fsum(weights) * h))
    error = control.size(h * _weighted(_ERROR, slopes), gnp.maximum(abs(start.y), abs(y)))
    step = h * gnp.fmax(gnp.minimum(0.9 * error**-0.2, 10), 0.2).astype(h.dtype)
    # A step that was cut short says little about the next.
    next_step = gnp.minimum(gnp.where(arrives, gnp.maximum(step, start.step), step), control.hmax)
    reached = _Point(gnp.where(arrives, end, start.t + h), y, slopes[-1], next_step)
    return gx.tree.map(functools.partial(gnp.where, error <= 1), reached, start._replace(step=step))


def _integrate(field: Field, control: _Control, y0: Array, times: Array) -> Array:
    def advance(point: _Point, end: Array) -> tuple[_Point, Array]:
        def can_go_on(state: tuple[Array, _Point]) -> Array:
            count, point = state
            return (point.t < end) & (point.t + point.step > point.t) & (count < control.mxstep)

        _, point = lax.while_loop(can_go_on, lambda s: (s[0] + 1, _attempt(field, control, s[1], end)), (0, point))
        return point, gnp.where(point.t == end, point.y, math.nan)

    slope = field(y0, times[0])
    guess = 0.01 * gnp.maximum(control.size(y0, y0), 1) / control.size(slope, y0)
    least = 100 * gnp.finfo(times.dtype).eps * abs(times[0])  # It must move the time.
    step = gnp.minimum(gnp.maximum(gnp.fmin(guess, 1e-2).astype(times.dtype), least), control.hmax)
    return gnp.concatenate([y0[None], lax.scan(advance, _Point(times[0], y0, slope, step), times[1:])[1]])


@functools.partial(gx.custom_vjp, nondiff_argnums=(0, 1))
def _solve(field: Callable[..., Array], control: _Control, y0: Array, times: Array, args: Any) -> Array:
    return _integrate(lambda y, t: field(y, t, args), control, y0, times)


def _forward(field: Callable[..., Array], control: _Control, y0: Array, times: Array, args: Any) -> Any:
    ys = _solve(field, control, y0, times, args)
    return ys, (ys, times, args)


def _backward(field: Callable[..., Array], control: _Control, saved: Any, cotangents: Array) -> Any:
    """Pontryagin's adjoint equation, solved backwards beside the state, which starts afresh at each saved time."""
    ys, times, args = saved
    leaves, tree = gx.tree.flatten(args)
    floats = {k: x for k, x in enumerate(leaves) if gnp.issubdtype(x.dtype, gnp.inexact)}

    def varied(y: Array, t: Array, floats: dict[int, Array]) -> Array:
        return field(y, t, tree.unflatten([floats.get(k, x) for k, x in enumerate(leaves)]))

    def reversed_field(state: Any, minus_t: Array, floats: Any) -> Any:
        slope, pull_back = gx.vjp(lambda y, floats: varied(y, -minus_t, floats), state[0], floats)
        return -slope, *pull_back(state[1])

    def retreat(carry: Any, row: Any) -> Any:
        y, cotangent, t, earlier = row
        state, span = (y, carry[0] + cotangent, carry[1]), -gnp.stack([t, earlier])
        _, *carry = gx.tree.map(lambda x: x[1], _solve_tree(reversed_field, control, state, span, (floats,)))
        return tuple(carry), rate(y, t, cotangent)

    def rate(y: Array, t: Array, cotangent: Array) -> Array:
        return gnp.sum(field(y, t, args) * cotangent).real.astype(t.dtype)

    zeros, rows = gx.tree.map(gnp.zeros_like, (ys[0], floats)), (ys[1:], cotangents[1:], times[1:], times[:-1])
    (adjoint, gradients), rates = lax.scan(retreat, zeros, rows, reverse=True)
    rates = gnp.concatenate([-rate(ys[0], times[0], adjoint)[None], rates])
    return adjoint + cotangents[0], rates, tree.unflatten([gradients.get(k) for k in range(len(leaves))])


_solve.defvjp(_forward, _backward)


def _solve_tree(func: Callable[..., Any], control: _Control, y0: Any, times: Array, args: Sequence[Any]) -> Any:
    flat, unravel = ravel_pytree(y0)
    if not gnp.issubdtype(flat.dtype, gnp.inexact):
        raise TypeError(located(f"odeint needs a state of floats, but got {flat.dtype}. Convert `y0` with `astype`."))

    def field(y: Array, t: Array, args: Sequence[Any]) -> Array:
        return ravel_pytree(func(unravel(y), t, *args))[0].astype(y.dtype)

    closed, captured = gx.closure_convert(field, flat, times[0], args)
    ys = _solve(lambda y, t, both: closed(y, t, both[0], *both[1]), control, flat, times, (args, captured))
    return gx.vmap(unravel)(ys)


_compiled_solve = gx.jit(_solve_tree, static_argnums=(0, 1))


def odeint(
    func: Callable[..., Any],
    y0: Any,
    t: Any,
    *args: Any,
    rtol: float = 1.4e-8,
    atol: float = 1.4e-8,
    mxstep: float = math.inf,
    hmax: float = math.inf,
) -> Any:
    """The solution of `dy/dt = func(y, t, *args)` at the increasing times `t`, from the pytree `y0` at `t[0]`.

    Steps adapt to the tolerances, are at most `hmax` long, and end at each of the times. One that is not reached in
    `mxstep` attempts gets NaN. Reverse mode solves the adjoint equation; forward mode is not supported.
    """
    if not all(map(is_array_like, gx.tree.leaves(args))):
        raise TypeError(located(f"The further arguments of odeint must be pytrees of arrays and numbers, got {args}."))
    times = gnp.asarray(t)
    if times.ndim != 1 or not times.size or not gnp.issubdtype(times.dtype, gnp.floating):
        raise TypeError(located(f"odeint needs `t` to be a vector of floats, but got {gx.typeof(times)}."))
    control = _Control(*map(float, (rtol, atol, mxstep, hmax)))
    return _compiled_solve(func, control, y0, times.astype(times.dtype), args)
