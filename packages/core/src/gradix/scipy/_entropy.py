"""Terms of entropies and divergences, and the Box-Cox transformation."""

from __future__ import annotations

import math
from typing import Any

from gradix._primitives import elementwise as ops
from gradix._tracing.array import Array
from gradix.lax._incomplete_gamma import deviance
from gradix.lax._numerics import first_of, like, log_ratio, polynomial
from gradix.scipy._definition import real_function


@real_function()
def entr(x: Any) -> Array:
    """-x log(x), which is 0 at 0 and -inf below."""
    return first_of((x < 0, -math.inf), (x == 0, 0), otherwise=-x * ops.log(x))


def _divergence(p: Array, q: Array, inside: Array, without_p: Array | float) -> Array:
    return first_of(
        ((p != p) | (q != q), math.nan),
        ((p > 0) & (q > 0), inside),
        ((p == 0) & (q >= 0), without_p),
        otherwise=like(p, math.inf),
    )


@real_function()
def rel_entr(p: Any, q: Any) -> Array:
    """p log(p / q), which is 0 where `p` is, and infinite for negative arguments."""
    is_close = abs(p - q) < 0.5 * q
    return _divergence(p, q, p * ops.select(is_close, ops.log1p((p - q) / q), log_ratio(p, q)), 0)


@real_function()
def kl_div(p: Any, q: Any) -> Array:
    """rel_entr(p, q) - p + q, accurate also where `p` is near `q`."""
    return _divergence(p, q, deviance(p, q), q)


def _box_cox(log_x: Array, power: Array) -> Array:
    """The series keeps the derivatives right as the power nears 0."""
    exponent = ops.select((power == 0) & ~ops.is_finite(log_x), 0, power * log_x)
    near = log_x * polynomial([1 / math.factorial(k + 1) for k in range(10)], exponent)
    return ops.select(abs(exponent) < 0.1, near, ops.expm1(exponent) / power)


@real_function()
def boxcox(x: Any, lmbda: Any) -> Array:
    """(x**lmbda - 1) / lmbda, which is log(x) where `lmbda` is 0."""
    return _box_cox(ops.log(x), lmbda)


@real_function()
def boxcox1p(x: Any, lmbda: Any) -> Array:
    """boxcox(1 + x, lmbda), accurate also for tiny `x`."""
    return _box_cox(ops.log1p(x), lmbda)
