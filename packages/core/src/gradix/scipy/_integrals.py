"""The exponential, trigonometric and Fresnel integrals, and the dilogarithm."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from gradix._base.dtypes import FLOAT64
from gradix._primitives import elementwise as ops
from gradix._tracing.array import Array
from gradix.lax._branches import cond
from gradix.lax._incomplete_gamma import upper_fraction
from gradix.lax._numerics import (
    EULER,
    Interpolant,
    bernoulli_numbers,
    by_width,
    first_of,
    is_integer,
    like,
    per_element,
    polynomial,
    with_slopes,
)
from gradix.scipy._definition import real_function
from gradix.scipy._gamma import gamma_sign

_OSCILLATING_FROM = 4  # The phase beyond which a power series would lose digits.
_SINC = [(-1) ** k / math.factorial(2 * k + 1) for k in range(6)]


def _tail_profile(a: float, z: np.ndarray) -> np.ndarray:
    """Γ(a, z) over its limit z**(a - 1) exp(-z), for |z| >= 1 off the negative axis. Interpolants are fitted to it."""
    rest = np.zeros_like(z)
    for k in range(200, 0, -1):
        rest = k * (a - k) / (z - a + (2 * k + 1) + rest)
    return z / (z - a + 1 + rest)


def _rising_profile(x: np.ndarray) -> np.ndarray:
    """Ei(x) over its limit exp(x) / x, for x up to 50, where the power series has only positive terms."""
    k = np.arange(1, 150)
    return (EULER + np.log(x) + np.sum(np.cumprod(x[:, None] / k, 1) / k, 1)) * x * np.exp(-x)


_FALLING = Interpolant(lambda t: _tail_profile(0, 6 / t - 5), 0, 1)  # t = 6 / (x + 5)
_RISING = Interpolant(lambda t: _rising_profile(1 / t - 8), 1 / 58, 1 / 12)  # t = 1 / (x + 8), for x from 4 to 50


def _near_zero(x: Array, terms: int) -> Array:
    """Ei(x) by its power series."""
    return EULER + ops.log(abs(x)) + x * polynomial([1 / (k * math.factorial(k)) for k in range(1, terms + 1)], x)


@with_slopes(lambda x: ops.exp(x) / x)
@per_element
def _exponential_integral(x: Array) -> Array:
    def far() -> Array:
        asymptotic = lambda: polynomial([float(math.factorial(k)) for k in range(by_width(x, 7, 24))], 1 / x)
        rising = lambda: cond(x < 50, lambda: _RISING(1 / (x + 8)), asymptotic)
        half = ops.exp(x / 2)  # In two halves, since exp(x) overflows before the result does.
        return ops.select(x == math.inf, x, half * (cond(x < 0, lambda: _FALLING(6 / (5 - x)), rising) / x) * half)

    return cond((x > -1) & (x < 4), lambda: _near_zero(x, by_width(x, 19, 31)), far)


@real_function()
def expi(x: Any) -> Array:
    """The exponential integral Ei: the principal value of the integral of exp(t) / t up to x."""
    return _exponential_integral(x)


@real_function()
def exp1(x: Any) -> Array:
    """The exponential integral E1: that of exp(-t) / t from x >= 0 on."""
    return ops.select(x < 0, math.nan, -_exponential_integral(-x))


def _expn_series(n: Array, x: Array) -> Array:
    """DLMF 8.19.8 and 8.19.10, for x <= 1. At a whole order, a logarithm takes the place of one term."""
    total, power, logarithm = like(x, 0), like(x, 1), ops.digamma(n) - ops.log(x)
    for k in range(by_width(x, 12, 20)):
        total = total + power * ops.select(n == k + 1, logarithm, 1 / (n - (k + 1)))
        power = power * x * (-1 / (k + 1))
    singular = gamma_sign(1 - n) * ops.exp(ops.lgamma(1 - n)) * ops.pow(x, n - 1)
    return ops.select(is_integer(n) & (n > 0), total, total + singular)


@with_slopes(lambda n, x: like(x, math.nan), lambda n, x: -_expn(n - 1, x))
@per_element
def _expn(n: Array, x: Array) -> Array:
    inside = cond((x > 1) | (n > 20), lambda: ops.exp(-x) * upper_fraction(1 - n, x), lambda: _expn_series(n, x))
    at_zero = ops.select(n <= 1, math.inf, 1 / (n - 1))
    return first_of((x == 0, at_zero), (n + x == math.inf, 0), otherwise=inside)


@real_function()
def expn(n: Any, x: Any) -> Array:
    """The integral of exp(-xt) / t**n over t >= 1, for n >= 0 and x >= 0. It is differentiable in `x` only."""
    return ops.select((n < 0) | (x < 0), math.nan, _expn(n, x))


def _oscillating_tail(a: float) -> Callable[[Array, Array], Array]:
    """The integral of t**(a - 1) exp(it) from θ on, over θ**(a - 1), given θ and an angle equal to it modulo 2π."""
    profile: Callable[[np.ndarray], np.ndarray] = lambda t: _tail_profile(a, -1j * (12 / t - 8))  # t = 12 / (θ + 8)
    real, imaginary = Interpolant(lambda t: profile(t).real, 0, 1), Interpolant(lambda t: profile(t).imag, 0, 1)

    def tail(theta: Array, angle: Array) -> Array:
        t, angle = 12 / (theta + 8), ops.select(theta == math.inf, 0, angle)
        return ops.make_complex(real(t), imaginary(t)) * ops.make_complex(-ops.sin(angle), ops.cos(angle))

    return tail


def _oscillating_head(a: float, first: int, theta: Array) -> Array:
    """The sum of (iθ)**k / (k! (k + a)) over k = first, first + 2, ..., divided by (iθ)**first."""
    powers = range(first, by_width(theta, 22, 34), 2)
    return polynomial([1 / (math.factorial(k) * (k + a)) for k in powers], -theta * theta)


_TRIGONOMETRIC_TAIL, _FRESNEL_TAIL = _oscillating_tail(0), _oscillating_tail(0.5)


@with_slopes(lambda x: ops.select(abs(x) < 0.1, polynomial(_SINC, x * x), ops.sin(x) / x))
def _sine_integral(x: Array) -> Array:
    far = ops.sign(x) * (math.pi / 2) - ops.imag(_TRIGONOMETRIC_TAIL(abs(x), abs(x))) / x
    return ops.select(abs(x) < _OSCILLATING_FROM, x * _oscillating_head(0, 1, x), far)


@with_slopes(lambda x: ops.cos(x) / x)
def _cosine_integral(x: Array) -> Array:
    near = EULER + ops.log(abs(x)) - x * x * _oscillating_head(0, 2, x)
    return ops.select(abs(x) < _OSCILLATING_FROM, near, -ops.real(_TRIGONOMETRIC_TAIL(abs(x), abs(x))) / abs(x))


@real_function()
def sici(x: Any) -> tuple[Array, Array]:
    """The sine and cosine integrals (Si, Ci). For a negative `x`, Ci is the real part."""
    return _sine_integral(x), _cosine_integral(x)


def _fresnel_angle(x: Array) -> Array:
    """πx² / 2 modulo 2π. The square of a float32 is exact in float64."""
    turns = ops.square(ops.convert(x, FLOAT64)) / 4
    return ops.convert(turns - ops.round_even(turns), x.dtype) * (2 * math.pi)


def _fresnel_integral(wave: Callable[[Array], Array], part: Callable[[Array], Array], first: int) -> Callable:
    @with_slopes(lambda x: wave(_fresnel_angle(x)))
    def integral(x: Array) -> Array:
        theta = (math.pi / 2) * x * x
        near = 0.5 * x * ops.integer_pow(theta, first) * _oscillating_head(0.5, first, theta)
        far = 0.5 * ops.sign(x) - part(_FRESNEL_TAIL(theta, _fresnel_angle(x))) / (math.pi * x)
        return ops.select(theta < _OSCILLATING_FROM, near, far)

    return integral


_FRESNEL_SINE, _FRESNEL_COSINE = _fresnel_integral(ops.sin, ops.imag, 1), _fresnel_integral(ops.cos, ops.real, 0)


@real_function()
def fresnel(x: Any) -> tuple[Array, Array]:
    """The integrals (S, C) of sin(πt² / 2) and cos(πt² / 2) from 0 to a real `x`."""
    return _FRESNEL_SINE(x), _FRESNEL_COSINE(x)


@real_function()
def spence(x: Any) -> Array:
    """The dilogarithm of 1 - x, for x >= 0."""
    # Inversion brings x into [0, 1], and reflection into [1/2, 1], where the series in log(x) converges fast.
    log_x, is_large = ops.log(x), x > 2
    log_y, log_rest = ops.select(is_large, -log_x, log_x), ops.log1p(-ops.select(is_large, 1 / x, x))
    is_reflected = is_large | (x < 0.5)
    u, count = -ops.select(is_reflected, log_rest, log_x), by_width(x, 8, 18)
    even = [float(bernoulli_numbers(count)[k] / math.factorial(k + 1)) for k in range(0, count + 1, 2)]
    value = u * (polynomial(even, u * u) - 0.25 * u)
    value = ops.select(is_reflected, math.pi**2 / 6 - value - ops.select(log_rest == 0, 0, log_y * log_rest), value)
    return ops.select(is_large, -value - 0.5 * log_x * log_x, value)
