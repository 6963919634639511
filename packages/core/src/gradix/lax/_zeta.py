"""Hurwitz's zeta function and the derivatives of digamma."""

from __future__ import annotations

import math

from gradix._jit.jit import fused
from gradix._primitives import elementwise as ops
from gradix._tracing.array import Array
from gradix.lax._branches import cond
from gradix.lax._elementwise import operands
from gradix.lax._numerics import (
    bernoulli_numbers,
    by_width,
    first_of,
    in_working_precision,
    is_integer,
    is_pole,
    like,
    parity_sign,
    per_element,
    with_slopes,
)
from gradix.typing import ArrayLike


def _euler_maclaurin(s: Array, q: Array, scale: Array) -> Array:
    """scale**(s - 1) ζ(s, q) for q > 0. Terms are relative to the first, so that only the result can overflow."""
    count = by_width(q, 5, 9)
    *head, last = [ops.exp(-s * ops.log1p(k / q)) for k in range(1, count + 1)]
    inverse = 1 / (q + count)
    total, term = sum(head, 1 + 0.5 * last), last * s * inverse
    for k in range(2, 2 * count + 1, 2):
        total = total + float(bernoulli_numbers(2 * count)[k] / math.factorial(k)) * term
        term = term * ((s + (k - 1)) * inverse) * ((s + k) * inverse)
    relative = total / q + last * (1 + count / q) / (s - 1)
    return ops.select(q == math.inf, 0, relative * ops.pow(q / scale, 1 - s))


@per_element
def _scaled_zeta(s: Array, q: Array, scale: Array) -> Array:
    def with_negative_terms(from_fraction: Array) -> Array:
        all_negative, beyond = (parity_sign(s) * _euler_maclaurin(s, x, scale) for x in (ops.ceil(q) - q, 1 - q))
        return (from_fraction + all_negative) - beyond

    is_negative = q < 0
    total = _euler_maclaurin(s, ops.select(is_negative, q - ops.floor(q), q), scale)
    return cond(is_negative, with_negative_terms, lambda total: total, total)


@with_slopes(None, lambda s, q: -s * hurwitz_zeta(s + 1, q))
def hurwitz_zeta(s: Array, q: Array) -> Array:
    return first_of(
        (~(s >= 1) | (q != q), math.nan),
        ((s == 1) | is_pole(q), math.inf),
        ((q < 0) & ~is_integer(s), math.nan),
        (s == math.inf, ops.pow(q, -s)),
        otherwise=_scaled_zeta(s, q, like(q, 1)),
    )


@with_slopes(lambda m, x: like(x, math.nan), lambda m, x: digamma_derivative(m + 1, x))
def digamma_derivative(m: Array, x: Array) -> Array:
    value = -parity_sign(m) * _scaled_zeta(m + 1, x, ops.exp(ops.lgamma(m + 1) / m))
    return first_of(
        (m == 0, ops.digamma(x)),
        ((m < 0) | ~is_integer(m), math.nan),
        (is_pole(x), -parity_sign(m) * math.inf),
        otherwise=value,
    )


@fused()
def zeta(x: ArrayLike, q: ArrayLike) -> Array:
    """The sum of (q + k)**-x over k = 0, 1, ..., for x > 1. A negative `q` needs a whole `x`."""
    return in_working_precision("zeta", hurwitz_zeta, operands("zeta", x, q), wide=False)


@fused()
def polygamma(m: ArrayLike, x: ArrayLike) -> Array:
    """Derivative number `m` of `digamma`, where `m` is a whole number held as a float."""
    return in_working_precision("polygamma", digamma_derivative, operands("polygamma", m, x), wide=False)
