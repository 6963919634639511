"""Relatives of the error function."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from gradix import numpy as gnp
from gradix._jit.jit import fused
from gradix._primitives import elementwise as ops
from gradix._tracing.array import Array
from gradix.lax._incomplete_gamma import scaled_erfc
from gradix.lax._numerics import Interpolant, by_width, polynomial, with_slopes
from gradix.numpy._promotion import promote_inexact
from gradix.scipy._definition import real_function
from gradix.scipy._special import ndtr

_ROOT_PI = math.sqrt(math.pi)
_DAWSON_SWITCH = 5


def _dawson_profile(square: np.ndarray) -> np.ndarray:
    """dawsn(x) (1 + x²) / x, by McCabe's continued fraction (1974). Interpolants are fitted to it."""
    rest = np.zeros_like(square)
    for k in range(200, 0, -1):
        rest = 4 * k * square / (2 * k + 1 + 2 * square - rest)
    return (1 + square) / (1 + 2 * square - rest)


_DAWSON_NEAR = Interpolant(lambda t: _dawson_profile(9 * t / (1 - t)), 0, 25 / 34)  # t = x² / (x² + 9)
_DAWSON_FAR = Interpolant(lambda t: 2 * _dawson_profile(1 / t) / (1 + t), 0, 1 / 25)  # t = 1 / x²


@real_function()
def dawsn(x: Any) -> Array:
    """Dawson's integral: exp(-x²) times the integral of exp(t²) from 0 to x."""
    square, inverse = x * x, 1 / x
    near = x * _DAWSON_NEAR(square / (square + 9)) / (1 + square)
    return ops.select(abs(x) < _DAWSON_SWITCH, near, 0.5 * inverse * _DAWSON_FAR(inverse * inverse))


@functools.cache
def _weideman(count: int) -> tuple[float, list[float]]:
    """The scale and the coefficients of Weideman's rational approximation (1994)."""
    scale = math.sqrt(count / math.sqrt(2))
    angles = np.arange(1 - 2 * count, 2 * count) * (np.pi / (2 * count))
    t = scale * np.tan(angles / 2)
    samples = np.exp(-t * t) * (scale**2 + t * t)
    return scale, (np.cos(np.outer(np.arange(1, count + 1), angles)) @ samples / (4 * count)).tolist()


def _faddeeva(z: Array) -> Array:
    is_below = ops.imag(z) < 0
    scale, coefficients = _weideman(by_width(z, 20, 42))
    x, y = ops.real(z), ops.imag(z)
    inverse = 1 / ops.make_complex(scale + abs(y), ops.select(is_below, x, -x))
    above = inverse * (2 * inverse * polynomial(coefficients, 2 * scale * inverse - 1) + 1 / _ROOT_PI)
    above = ops.select(abs(z) == math.inf, 0, above)
    return ops.select(is_below, 2 * ops.exp(ops.make_complex((y - x) * (y + x), -2 * x * y)) - above, above)


@fused()
def wofz(z: Any) -> Array:
    """Faddeeva's function exp(-z²) erfc(-iz). The result is complex, with an error relative to its magnitude."""
    (z,) = promote_inexact("wofz", z)
    return _faddeeva(z.astype(gnp.promote_types(z.dtype, "complex64")))


@real_function(if_complex=lambda z: _faddeeva(ops.make_complex(-ops.imag(z), ops.real(z))))
def erfcx(x: Any) -> Array:
    """exp(x²) erfc(x), which does not underflow, of a real or complex argument."""
    right = scaled_erfc(abs(x))
    return ops.select(x < 0, 2 * ops.exp(x * x) - right, right)


def _owen_integrand(h: Array, t: Array) -> Array:
    stretch = 1 + t * t
    return ops.exp(-0.5 * h * h * stretch) / (2 * math.pi * stretch)


def _owen_by_quadrature(h: Array, a: Array) -> Array:
    """For h >= 0 and 0 <= a <= 1, by Gauss's rule over the part of the range in which the integrand matters."""
    count, reach = by_width(h, (9, 6), (18, 8.7))
    nodes, weights = np.polynomial.legendre.leggauss(2 * count)  # The integrand is even, so half of them suffice.
    end = ops.minimum(a, reach / h)
    rule = zip(nodes[count:].tolist(), weights[count:].tolist())
    return ops.select(end == 0, 0, end * sum(weight * _owen_integrand(h, node * end) for node, weight in rule))


def _owen_slope(h: Array, a: Array) -> Array:
    return ops.exp(-0.5 * h * h) * ops.erf(a * h / math.sqrt(2)) / (-2 * math.sqrt(2 * math.pi))


@with_slopes(_owen_slope, _owen_integrand)
def _owen(h: Array, a: Array) -> Array:
    h, width = abs(h), abs(a)
    is_wide, far = width > 1, ops.select(h == 0, 0, h * width)
    narrow = _owen_by_quadrature(ops.select(is_wide, far, h), ops.select(is_wide, 1 / width, width))
    tail, far_tail = ndtr(-h), ndtr(-far)
    return ops.sign(a) * ops.select(is_wide, 0.5 * (tail + far_tail) - tail * far_tail - narrow, narrow)


@real_function()
def owens_t(h: Any, a: Any) -> Array:
    """Owen's T: the probability that X > h and 0 < Y < aX for independent standard normal X and Y."""
    return _owen(h, a)
