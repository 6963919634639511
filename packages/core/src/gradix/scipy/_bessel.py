"""Bessel functions and spherical harmonics."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

from gradix import lax
from gradix import numpy as gnp
from gradix._base import dtypes
from gradix._base.source import located
from gradix._jit.jit import fused
from gradix._primitives import elementwise as ops
from gradix._primitives.shape import full
from gradix._tracing.array import Array
from gradix._transforms.custom_jvp import custom_jvp
from gradix.lax._arguments import operand
from gradix.lax._numerics import in_working_precision, like, parity_sign, per_element, polynomial
from gradix.numpy._promotion import promote_inexact
from gradix.scipy._definition import real_function

_HANKEL_FROM, _HANKEL_TERMS = 25, 22


@real_function()
def i0(x: Any) -> Array:
    """The modified Bessel function of the first kind and order 0."""
    return gnp.i0(x)


@real_function()
def i0e(x: Any) -> Array:
    """exp(-|x|) i0(x)"""
    return lax.bessel_i0e(x)


@real_function()
def i1(x: Any) -> Array:
    """The modified Bessel function of the first kind and order 1."""
    half = ops.exp(x * ops.sign(x) / 2)  # In two halves, since exp(|x|) overflows before the result does.
    return ops.select(abs(x) == math.inf, x, half * lax.bessel_i1e(x) * half)


@real_function()
def i1e(x: Any) -> Array:
    """exp(-|x|) i1(x)"""
    return lax.bessel_i1e(x)


def _hankel(order: int, z: Array) -> Array:
    """J0 or J1 far from the origin (DLMF 10.17.3)."""
    x, terms = abs(z), [1.0]
    for k in range(1, _HANKEL_TERMS):
        terms.append(terms[-1] * (4 * order - (2 * k - 1) ** 2) / (8 * k))
    even, odd = (polynomial(terms[first::2], -1 / (x * x)) for first in (0, 1))
    cosine, sine = ops.cos(x) + ops.sin(x), ops.sin(x) - ops.cos(x)  # Of x - π/4, times √2.
    wave = ops.sign(z) * (even * sine + odd / x * cosine) if order else even * cosine - odd / x * sine
    return ops.select(x == math.inf, 0, wave * ops.rsqrt(math.pi * x))


def _orders(z: Array, first: int, last: int) -> Array:
    return ops.convert(gnp.arange(first, last + 1), z.dtype)


def _upwards(z: Array, last: int) -> Array:
    """The recurrence is stable in this direction while the order is below |z|."""
    step = lambda pair, k: ((pair[1], 2 * k / z * pair[1] - pair[0]), pair[0])
    return lax.scan(step, (_hankel(0, z), _hankel(1, z)), _orders(z, 1, last + 1))[1]


def _downwards(z: Array, last: int, start: int) -> Array:
    """Miller's method, on the ratios of neighbours, which cannot overflow. J0 + 2 J2 + 2 J4 + ... is 1."""

    def step(state: tuple[Array, Array], k: Array) -> tuple[tuple[Array, Array], Array]:
        denominator = 2 * k - z * state[0]
        ratio = z / ops.select(denominator == 0, 1e-30, denominator)
        return (ratio, ratio * (1 + parity_sign(k) + state[1])), ratio

    zero = full(z.aval, 0)
    state, _ = lax.scan(lambda s, k: (step(s, k)[0], None), (zero, zero), _orders(z, last + 2, start), reverse=True)
    (_, rest), ratios = lax.scan(step, state, _orders(z, 1, last + 1), reverse=True)
    return lax.scan(lambda value, ratio: (value * ratio, value), 1 / (1 + rest), ratios)[1]


@functools.partial(custom_jvp, nondiff_argnums=(1, 2))
def _bessel_table(z: Array, last: int, least_start: int) -> Array:
    switch = max(_HANKEL_FROM, last)
    start = max(least_start, switch + math.ceil(12 * switch ** (1 / 3)))
    return ops.select(abs(z) > switch, _upwards(z, last), _downwards(z, last, start))


@_bessel_table.defjvp
def _(last: int, least_start: int, primals: Sequence[Array], tangents: Sequence[Array]) -> tuple[Array, Array]:
    table = _bessel_table(primals[0], last + 1, least_start)
    return table[:-1], ops.mul(0.5 * (lax.concatenate([-table[1:2], table[:-2]], 0) - table[1:]), tangents[0])


@fused("v", "n_iter")
def bessel_jn(z: Any, *, v: int, n_iter: int = 50) -> Array:
    """The Bessel functions of the first kind and orders 0 to `v`, stacked along a new first axis.

    The recurrence starts from order `n_iter`, or higher if accuracy needs it.
    """
    if v < 0:
        raise ValueError(located(f"bessel_jn: the order `v` cannot be negative, got {v}."))
    table = lambda z: _bessel_table(z, v, n_iter)
    return in_working_precision("bessel_jn", table, promote_inexact("bessel_jn", z), wide=True)


@per_element
def _legendre(n: Array, m: Array, theta: Array) -> Array:
    """The normalised associated Legendre function of cos(θ) for m >= 0: up the diagonal, then up in degree."""
    cosine, sine = ops.cos(theta), abs(ops.sin(theta))

    def step(state: tuple[Array, ...]) -> tuple[Array, ...]:
        k, previous, current, last_gain = state
        gain = ops.sqrt(ops.select(k <= m, (2 * k + 1) / (2 * k), (4 * k * k - 1) / ((k - m) * (k + m))))
        following = gain * ops.select(k <= m, -sine * current, cosine * current - previous / last_gain)
        return k + 1, ops.select(k <= m, 0, current), following, gain

    start = (like(n, 1), like(n, 0), like(n, 0.5 / math.sqrt(math.pi)), like(n, 1))
    return ops.select(m > n, 0, lax.while_loop(lambda state: state[0] <= n, step, start)[2])


@fused("diff_n", "n_max")
def sph_harm_y(n: Any, m: Any, theta: Any, phi: Any, diff_n: int | None = None, n_max: int | None = None) -> Array:
    """The spherical harmonic of degree `n` and order `m` at the polar angle `theta` and the azimuth `phi`.

    The arguments broadcast. No bound `n_max` on the degree is needed, even under `jit`, so any is accepted.
    """
    if diff_n is not None:
        raise NotImplementedError(located("sph_harm_y does not support `diff_n`. Use `gradix.jacfwd`."))
    n, m = operand("sph_harm_y", n), operand("sph_harm_y", m)
    if not {n.dtype, m.dtype} <= dtypes.INTEGER:
        raise TypeError(located(f"sph_harm_y needs an integer degree and order, got {n.aval} and {m.aval}."))
    theta, phi = promote_inexact("sph_harm_y", theta, phi)
    dtype = dtypes.accumulator(theta.dtype)
    n, m, theta, phi = (ops.convert(x, dtypes.FLOAT64) for x in (n, m, theta, phi))
    size = _legendre(n, abs(m), theta) * ops.select(m < 0, parity_sign(m), 1)
    return ops.make_complex(*[ops.convert(size * wave(m * phi), dtype) for wave in (ops.cos, ops.sin)])
