"""Formulas that several distributions share, each safe where the plain one overflows or cancels."""

from __future__ import annotations

import math

from gradix._primitives import elementwise as ops
from gradix._tracing.array import Array
from gradix.lax._numerics import like
from gradix.scipy.special import xlog1py, xlogy


def log_one_minus_exp(x: Array) -> Array:
    """log(1 - exp(x)) for x <= 0 (Mächler, 2012)."""
    return ops.select(x > -math.log(2), ops.log(-ops.expm1(x)), ops.log1p(-ops.exp(x)))


def log_one_plus_square(z: Array) -> Array:
    is_huge = abs(z) > 1e18
    return ops.select(is_huge, like(z, 2), 1) * ops.log1p(ops.select(is_huge, abs(z), z * z))


def log_gamma_kernel(z: Array, a: Array) -> Array:
    return ops.select(z == math.inf, -math.inf, xlogy(a - 1, z) - z)


def log_gumbel(z: Array) -> Array:
    """The logarithm of the right-skewed density."""
    return ops.select(z == -math.inf, z, -z - ops.exp(-z))


def log_gumbel_tail(z: Array) -> Array:
    """The logarithm of the right-skewed upper tail."""
    return ops.select(z > 40, -z, log_one_minus_exp(-ops.exp(-z)))


def log_trials(successes: Array, failures: Array, p: Array) -> Array:
    """The logarithm of the probability of one sequence of outcomes."""
    return xlogy(successes, p) + xlog1py(failures, -p)
