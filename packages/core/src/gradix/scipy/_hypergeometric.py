"""Kummer's and Gauss's hypergeometric functions of real arguments.

Each is its power series after a transformation that makes the argument positive. Where the series is slow or its terms
cancel, the function is followed along its differential equation instead.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from gradix._primitives import elementwise as ops
from gradix._tracing.array import Array
from gradix.lax._branches import cond
from gradix.lax._loops import fori_loop, while_loop
from gradix.lax._numerics import first_of, is_integer, is_pole, like, per_element, series, slope, with_slopes
from gradix.scipy._definition import real_function
from gradix.scipy._gamma import gamma_sign

_TOLERATED_CANCELLATION = 1e3
_TAYLOR_TERMS, _MOST_STEPS = 30, 20_000
_RESCALABLE = 1100  # Up to here, exp(-x) can be split into two factors that keep a sum in range.
# At a point, (p0, p1, p2, q0, q1, r) in (p0 + p1 h + p2 h²) y'' + (q0 + q1 h) y' + r y = 0, and the longest step h.
Equation = Callable[[Array], tuple[Sequence[Any], Array]]


def _ratio(above: Sequence[Array], below: Array, x: Array, k: Array) -> Array:
    return math.prod([a + (k - 1) for a in above], start=x) / ((below + (k - 1)) * k)


def _power_series(above: Sequence[Array], below: Array, x: Array, degree: Any = math.inf, first: Any = 1) -> Array:
    """Terms may grow again for as long as a negative `below` has not been passed."""
    ratio = lambda k: ops.select(k > degree, 0, _ratio(above, below, x, k))
    return series(like(x, 1) * first, ratio, least=ops.minimum(1 - below, degree))


def _cancels(above: Sequence[Array], below: Array, x: Array, degree: Array, total: Array, first: Any = 1) -> Array:
    ratio = lambda k: ops.select(k > degree, 0, abs(_ratio(above, below, x, k)))
    is_large = lambda: series(like(x, 1) * first, ratio) > _TOLERATED_CANCELLATION * abs(total)
    may_cancel = (functools.reduce(ops.minimum, above) < -1) & (below > 0) & (x > 0)
    return cond(may_cancel, is_large, lambda: may_cancel)


def _value_and_slope(above: Sequence[Array], below: Array, x: Array, first: Any = 1) -> tuple[Array, Array]:
    raised = _power_series([a + 1 for a in above], below + 1, x, first=first)
    return _power_series(above, below, x, first=first), math.prod(above, start=raised) / below


def _follow(equation: Equation, start: Array, end: Array, value: Array, derivative: Array) -> Array:
    """Solves a differential equation by Taylor steps that are short enough for their terms not to cancel."""

    def step(state: tuple[Array, ...]) -> tuple[Array, ...]:
        count, position, value, derivative = state
        (p0, p1, p2, q0, q1, r), longest = equation(position)
        rate = abs(q0 / p0) + ops.sqrt((abs(r) + abs(q1)) / abs(p0))
        limit = ops.stop_gradient(ops.minimum(longest, 2 / rate))
        reached = ops.select(abs(end - position) <= limit, end, position + ops.sign(end - start) * limit)
        h = reached - position

        def add_term(_: Array, sums: tuple[Array, ...]) -> tuple[Array, ...]:
            k, before, last, value, change = sums
            pull = (p1 * k + q0) * (k + 1) * last + ((p2 * (k - 1) + q1) * k + r) * h * before
            term = -pull * (h / p0) / ((k + 1) * (k + 2))
            return k + 1, last, term, value + term, change + (k + 2) * term

        first = h * derivative
        *_, value, change = fori_loop(0, _TAYLOR_TERMS, add_term, (like(h, 0), value, first, value + first, first))
        return count + 1, reached, value, change / h

    is_unfinished = lambda state: (state[1] != end) & (state[0] < _MOST_STEPS) & ops.is_finite(state[2])
    count, _, value, _ = while_loop(is_unfinished, step, (0, start, value, derivative))
    return ops.select(count < _MOST_STEPS, value, math.nan)


def _degree(*parameters: Array) -> Array:
    """That of the polynomial to which the series reduces, or infinity."""
    return functools.reduce(ops.minimum, [ops.select(is_pole(a), -ops.stop_gradient(a), math.inf) for a in parameters])


def _gamma_ratio(above: Sequence[Array], below: Sequence[Array], log_factor: Any = 0) -> Array:
    size = sum(map(ops.lgamma, above), log_factor) - sum(map(ops.lgamma, below))
    return math.prod(map(gamma_sign, [*above, *below]), start=ops.exp(size))


def _kummer(a: Array, b: Array, x: Array, *, truncates: bool) -> Array:
    """For scalars. Without `truncates` a polynomial is summed as an endless series, as its derivative in `a` is."""
    is_undefined = is_pole(b) & (_degree(a) > -b)
    is_mirrored = (x < 0) & ~(is_pole(a) & truncates) & ~((x < -_RESCALABLE) & (-2 * x < b))
    a, x = ops.select(is_mirrored, b - a, a), ops.select(is_mirrored, -x, x)
    degree = _degree(a) if truncates else like(a, math.inf)
    growth = abs((1 - a) * (b - a)) / x  # The asymptotic terms add up to about exp(growth) in magnitude.

    def far() -> Array:
        power = (a - b) * ops.log(x)
        log_factor = first_of((is_mirrored, power), (x == math.inf, x), otherwise=power + x)
        terms = series(like(x, 1), lambda k: (k - a) * (b - a + (k - 1)) / (k * x))
        has_digits = growth < 20 + ops.log(abs(terms))
        return ops.select(has_digits, terms * _gamma_ratio([b], [a], log_factor), math.nan)

    def near() -> Array:
        decay = ops.select(is_mirrored, -x, 0)
        first, rest = ops.exp(0.625 * decay), ops.exp(0.375 * decay)
        total, start = _power_series([a], b, x, degree, first), ops.stop_gradient(b / (1 - a))
        equation = lambda t: ((t, 1, 0, b - t, -1, -a), t / 4)
        # Beyond its zeros a polynomial is the weaker solution, which steps would lose.
        follows = _cancels([a], b, x, degree, total, first) & ((degree == math.inf) | (x < 2 * b - 4 * a))
        followed = lambda: _follow(equation, start, x, *_value_and_slope([a], b, start, first))
        return rest * cond(follows, followed, lambda: total)

    is_far = (x > 80 + 2 * ops.square(abs(1 - a) + abs(b - a))) | ((is_mirrored | (growth < 5)) & (x > _RESCALABLE))
    return ops.select(is_undefined, math.inf, cond(is_far & ~is_pole(a), far, near))


def _gauss_inside(a: Array, b: Array, c: Array, x: Array, gap: Array, degree: Array) -> Array:
    """For 0 <= x < 1, with `gap` = 1 - x, or for a polynomial. Steps are taken in the gap, which keeps its digits."""
    is_slow = (x > 0.9) & (degree == math.inf)
    total = _power_series([a, b], c, ops.select(is_slow, 0, x), degree)

    def followed() -> Array:
        may_cancel = (ops.minimum(a, b) < -1) & (c > 0)
        start = ops.stop_gradient(ops.select(may_cancel, ops.minimum(c / (abs(a * b) + c), 0.5), 0.75))
        value, derivative = _value_and_slope([a, b], c, start)
        s = a + b + 1
        equation = lambda t: ((t * (1 - t), 1 - 2 * t, -1, s - c - s * t, -s, -a * b), ops.minimum(t, 1 - t) / 4)
        return _follow(equation, 1 - start, gap, value, -derivative)

    return cond(
        is_slow | (_cancels([a, b], c, ops.select(is_slow, 0, x), degree, total) & (x < 1)), followed, lambda: total
    )


def _gauss(a: Array, b: Array, c: Array, x: Array, *, truncates: bool) -> Array:
    """For scalars. Without `truncates` a polynomial is summed as an endless series, wherever that converges."""
    may_end = (x >= 1) | truncates

    def degree(a: Array, b: Array) -> Array:
        return ops.select(may_end, _degree(a, b), math.inf)

    is_polynomial, is_undefined = degree(a, b) < math.inf, is_pole(c) & (_degree(a, b) > -c)
    at_one = ops.select(c > a + b, _gamma_ratio([c, c - a - b], [c - a, c - b]), math.inf)
    # Euler's transformation if it gives a polynomial, or else Pfaff's for a negative argument.
    is_euler = (degree(c - a, c - b) < math.inf) & (~is_polynomial | ((c > a + b) & ~is_pole(c))) & (x != 1)
    is_one = (x == 1) & (~is_polynomial | ((c > a + b) & ~is_pole(c)))
    is_outside = is_one | ((x > 1) & ~is_polynomial & ~(is_euler & is_integer(c - a - b)))
    is_pfaff = ~is_polynomial & ~is_euler & (x < 0)
    a, b = ops.select(a < b, a, b), ops.select(a < b, b, a)
    factor = ops.pow(1 - x, first_of((is_euler, c - a - b), (is_pfaff, -a), otherwise=like(a, 0)))
    a, b = ops.select(is_euler, c - a, a), ops.select(is_euler | is_pfaff, c - b, b)
    z = first_of((is_outside, 0), (is_pfaff, x / (x - 1)), otherwise=x)
    inside = factor * _gauss_inside(a, b, c, z, ops.select(is_pfaff, 1 / (1 - x), 1 - z), degree(a, b))
    return first_of(
        (is_undefined | (is_outside & (x > 1)), math.inf),
        (is_outside, at_one),
        otherwise=inside,
    )


def _has_nan(arguments: Sequence[Array]) -> Array:
    return functools.reduce(ops.bitwise_or, [x != x for x in arguments])


def _differentiable(of_scalars: Callable[..., Array], parameter_count: int) -> Callable[..., Array]:
    """The derivative in the argument is the function itself with every parameter raised by 1."""

    def elementwise(truncates: bool) -> Callable[..., Array]:
        return per_element(lambda *xs: ops.select(_has_nan(xs), math.nan, of_scalars(*xs, truncates=truncates)))

    def along_argument(*arguments: Array) -> Array:
        *above, below, x = arguments
        factor = math.prod(above, start=1 / below)
        raised = differentiable(*[a + 1 for a in above], below + 1, x)
        return ops.select((factor == 0) & ~ops.is_finite(raised), 0, factor * raised)

    rules = [functools.partial(slope, elementwise(truncates=False), position) for position in range(parameter_count)]
    differentiable: Callable[..., Array] = with_slopes(*rules, along_argument)(elementwise(truncates=True))
    return differentiable


_KUMMER, _GAUSS = _differentiable(_kummer, 2), _differentiable(_gauss, 3)


@real_function(wide=True)
def hyp1f1(a: Any, b: Any, x: Any) -> Array:
    """Kummer's confluent hypergeometric function. It is infinite at the poles in `b`."""
    return _KUMMER(a, b, x)


@real_function(wide=True)
def hyp2f1(a: Any, b: Any, c: Any, x: Any) -> Array:
    """Gauss's hypergeometric function. It is infinite at the poles in `c`, and above x = 1 unless it is rational."""
    return _GAUSS(a, b, c, x)
