"""What special functions and samplers are made of: polynomials, series, continued fractions and loops per element."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from gradix._base import dtypes
from gradix._base.pytree import tree_map
from gradix._base.source import located
from gradix._primitives import elementwise as ops
from gradix._primitives import shape as shapes
from gradix._tracing.array import Array, scalar
from gradix._transforms.custom_jvp import custom_jvp
from gradix._transforms.differentiate import jvp
from gradix._transforms.vmap import vmap
from gradix.lax._loops import while_loop

EULER = float(np.euler_gamma)
LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)
_MOST_TERMS = 100_000


def like(x: Array, value: float) -> Array:
    """A constant of the dtype of `x`."""
    return scalar(value, x.dtype)


def by_width(x: Array, single: Any, double: Any) -> Any:
    return double if dtypes.real_part(x.dtype) == dtypes.FLOAT64 else single


def is_integer(x: Array) -> Array:
    return ops.floor(x) == x


def is_pole(x: Array) -> Array:
    """Whether the gamma function has a pole at `x`."""
    return (x <= 0) & is_integer(x)


def log_ratio(x: Array, y: Array) -> Array:
    """log(x / y) for positive numbers, also where the quotient is out of range."""
    ratio = x / y
    fits = (ratio > 1e-30) & (ratio < 1e30)
    return ops.log(ops.select(fits, ratio, x)) - ops.log(ops.select(fits, 1, y))


def parity_sign(n: Array) -> Array:
    """(-1)**n for a whole number held as a float."""
    return ops.select(is_integer(0.5 * n), like(n, 1), -1)


def first_of(*cases: tuple[Array, Any], otherwise: Array) -> Array:
    """The value of the first case whose condition holds."""
    return functools.reduce(lambda later, case: ops.select(*case, later), reversed(cases), otherwise)


def in_working_precision(name: str, function: Callable[..., Any], arguments: Sequence[Array], wide: bool) -> Any:
    """Applies a function of real floats in at least float32, or in float64 if `wide`, and rounds its results once."""
    dtype, weak = arguments[0].dtype, all(x.weak_type for x in arguments)
    if dtype not in dtypes.FLOAT or any(x.dtype != dtype for x in arguments):
        given = " and ".join(str(x.aval) for x in arguments)
        raise TypeError(located(f"{name} needs real floats of one dtype, got {given}."))
    shapes.broadcast_shapes(name, *[x.shape for x in arguments])
    working = dtypes.FLOAT64 if wide else dtypes.accumulator(dtype)
    return tree_map(lambda y: ops.convert(y, dtype, weak), function(*[ops.convert(x, working) for x in arguments]))


def per_element(function: Callable[..., Any]) -> Callable[..., Any]:
    """Makes a function of scalars broadcast. Each element then loops and branches by itself, in its own lane."""

    @functools.wraps(function)
    def mapped(*arguments: Array) -> Any:
        shape = shapes.broadcast_shapes(function.__name__, *[x.shape for x in arguments])
        if not shape:
            return function(*arguments)
        flat = [shapes.broadcast_to(x, shape).reshape(math.prod(shape)) if x.ndim else x for x in arguments]
        results = vmap(function, tuple(0 if x.ndim else None for x in flat))(*flat)
        return tree_map(lambda y: y.reshape(shape), results)

    return mapped


def slope(function: Callable[..., Array], position: int, *arguments: Array) -> Array:
    """A partial derivative of an elementwise function, by forward mode, so that no loop in it needs a tape."""
    varied = arguments[position]
    of_one = lambda x: function(*arguments[:position], x, *arguments[position + 1 :])
    return jvp(of_one, (varied,), (shapes.full(varied.aval, 1),))[1]


def with_slopes(*rules: Callable[..., Array] | None) -> Callable[[Callable[..., Array]], Callable[..., Array]]:
    """Gives an elementwise function a partial derivative for each argument. None asks for that of its own steps."""

    def decorate(function: Callable[..., Array]) -> Callable[..., Array]:
        def term(position: int) -> Callable[..., Array]:
            rule = rules[position] or functools.partial(slope, function, position)
            return lambda tangent, result, *xs: shapes.broadcast_to(tangent * rule(*xs), result.shape)

        differentiable = custom_jvp(function)
        differentiable.defjvps(*map(term, range(len(rules))))
        return differentiable

    return decorate


def polynomial(coefficients: Sequence[Any], x: Array) -> Any:
    """The constant term comes first."""
    return functools.reduce(lambda total, coefficient: total * x + coefficient, reversed(coefficients))


@functools.cache
def bernoulli_numbers(last: int) -> tuple[Fraction, ...]:
    """B(0) to B(last), exactly, with B(1) = -1/2."""
    found = [Fraction(1)]
    for n in range(1, last + 1):
        found.append(-sum((math.comb(n + 1, k) * b for k, b in enumerate(found) if b), Fraction(0)) / (n + 1))
    return tuple(found)


STIRLING_FROM = 10


def stirling_remainder(z: Array) -> Array:
    """lgamma(z) less Stirling's formula, where |z| is at least `STIRLING_FROM`."""
    numbers, inverse = bernoulli_numbers(14), 1 / z
    series = [float(numbers[k] / (k * (k - 1))) for k in range(2, by_width(z, 8, 16), 2)]
    return polynomial(series, ops.square(inverse)) * inverse


class Interpolant:
    """Chebyshev's interpolant of a smooth NumPy function that stays near 1, derived when it is first traced."""

    _SAMPLES = 512  # Far more than the terms kept, so that the samples' rounding errors average out.

    def __init__(self, function: Callable[[np.ndarray], np.ndarray], low: float, high: float) -> None:
        self._function, self._centre, self._radius = function, (low + high) / 2, (high - low) / 2

    @functools.cached_property
    def _coefficients(self) -> np.ndarray:
        from scipy.fft import dct

        nodes = np.cos(np.pi * (np.arange(self._SAMPLES) + 0.5) / self._SAMPLES)
        return dct(self._function(self._centre + self._radius * nodes)) / self._SAMPLES

    def __call__(self, x: Array) -> Array:
        """By Clenshaw's recurrence, up to the first three terms in a row that are too small to matter."""
        negligible = np.abs(self._coefficients) < by_width(x, 2e-9, 1e-16)
        count = int(np.argmax(negligible[:-2] & negligible[1:-1] & negligible[2:]))
        first, *rest = self._coefficients[:count].tolist()
        t = (x - self._centre) * (1 / self._radius)
        twice, current, previous = 2 * t, like(x, 0), like(x, 0)
        for coefficient in reversed(rest):
            current, previous = twice * current + (coefficient - previous), current
        return t * current + (first / 2 - previous)


def sum_by_ratios(first: Array, step: Callable[[Array, Any], tuple[Array, Any]], state: Any, least: Any = 0) -> Array:
    """Sums a series of scalars in which `step(k, state)` gives term k over term k - 1, and the next state.

    It takes at least `least` terms, and is NaN if it does not converge. The test is on a bound that shrinks at most
    tenfold in a step: where a factor vanishes and ends the series, the derivative of the series goes on.
    """
    tolerance = float(np.finfo(first.dtype).eps) / 4

    def is_unfinished(carry: Any) -> Array:
        k, _, bound, total, _ = carry
        return ((bound > tolerance * abs(total)) | (k <= least)) & (k <= _MOST_TERMS) & ops.is_finite(total)

    def add_term(carry: Any) -> Any:
        k, term, bound, total, state = carry
        ratio, state = step(k, state)
        shrinking = ops.maximum(abs(ops.stop_gradient(ratio)), 0.1)
        return k + 1, term * ratio, bound * shrinking, total + term * ratio, state

    start = (like(first, 1), first, abs(ops.stop_gradient(first)), first, state)
    count, _, _, total, _ = while_loop(is_unfinished, add_term, start)
    return ops.select(count > _MOST_TERMS, math.nan, total)


def series(first: Array, ratio: Callable[[Array], Array], least: Any = 0) -> Array:
    """The sum of scalar terms, of which term k is `ratio(k)` times the one before."""
    return sum_by_ratios(first, lambda k, _: (ratio(k), None), None, least)


def continued_fraction(head: Array, level: Callable[[Array], tuple[Array, Array]]) -> Array:
    """1 / (head + a1 / (b1 + a2 / (b2 + ...))) for scalars, where `level(k)` is (ak, bk). By Steed's method."""

    def step(k: Array, previous: Array) -> tuple[Array, Array]:
        numerator, denominator = level(k)
        current = 1 / (denominator + numerator * previous)
        return -numerator * previous * current, current

    return sum_by_ratios(1 / head, step, 1 / head)
