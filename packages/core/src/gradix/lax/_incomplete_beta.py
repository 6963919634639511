"""The regularised incomplete beta function."""

from __future__ import annotations

import math

from gradix._jit.jit import fused
from gradix._primitives import elementwise as ops
from gradix._tracing.array import Array
from gradix.lax._branches import cond
from gradix.lax._elementwise import operands
from gradix.lax._incomplete_gamma import deviance, log_poisson
from gradix.lax._numerics import continued_fraction, first_of, in_working_precision, per_element, with_slopes
from gradix.typing import ArrayLike

_NORMAL_FROM = 1e11  # Here the fraction needs too many terms, and the normal limit is within 1e-6.


def _log_binomial(successes: Array, failures: Array, p: Array, q: Array) -> Array:
    """The logarithm of the binomial probability, as a ratio of Poisson weights, which keeps its digits."""
    total = successes + failures
    return log_poisson(successes, total * p) + log_poisson(failures, total * q) - log_poisson(total, total)


def _log_kernel(a: Array, b: Array, x: Array, y: Array) -> Array:
    """log(x**a y**b / B(a, b)), where y is 1 - x."""
    return _log_binomial(a, b, x, y) + ops.log(a * (b / (a + b)))


def _lower_tail(a: Array, b: Array, x: Array, y: Array) -> Array:
    """For scalars below the mean, by DiDonato and Morris's continued fraction (1992)."""
    distance = a * y - b * x + 1

    def level(k: Array) -> tuple[Array, Array]:
        width = a + (2 * k - 1)
        shared = k * ((b - k) * x / width)
        numerator = (a + (k - 1)) / width * ((a + b + (k - 1)) * x) * shared
        return numerator, k + shared + (a + k) / (width + 2) * (distance + k * (1 + y))

    return cond(
        ops.minimum(a, b) < _NORMAL_FROM,
        lambda: ops.exp(_log_kernel(a, b, x, y)) * continued_fraction(a / (a + 1) * distance, level),
        lambda: 0.5 * ops.erfc(ops.sqrt(deviance(a, (a + b) * x) + deviance(b, (a + b) * y))),
    )


def _density(a: Array, b: Array, x: Array) -> Array:
    def at_end(near: Array, far: Array) -> Array:
        return first_of((near < 1, math.inf), (near > 1, 0), otherwise=far)

    inside = ops.exp(_log_kernel(a, b, x, 1 - x) - ops.log(x * (1 - x)))
    return first_of((x == 0, at_end(a, b)), (x == 1, at_end(b, a)), otherwise=inside)


@with_slopes(None, None, _density)
@per_element
def beta_tail(a: Array, b: Array, x: Array) -> Array:
    y = 1 - x
    is_mirrored = x * (b + 1) > y * (a + 1)
    tail = _lower_tail(*[ops.select(is_mirrored, other, own) for own, other in ((a, b), (b, a), (x, y), (y, x))])
    is_at_0, is_at_1 = (a == 0) | (b == math.inf), (b == 0) | (a == math.inf)  # Where all the mass is.
    return first_of(
        (~((a >= 0) & (b >= 0) & (x >= 0) & (x <= 1)) | (is_at_0 & is_at_1), math.nan),
        ((x == 0) | (x == 1), x),
        (is_at_0, 1),
        (is_at_1, 0),
        otherwise=ops.select(is_mirrored, 1 - tail, tail),
    )


@fused()
def betainc(a: ArrayLike, b: ArrayLike, x: ArrayLike) -> Array:
    """The probability that a beta variate is below `x`. Unlike JAX's, it has derivatives in `a` and `b` too."""
    return in_working_precision("betainc", beta_tail, operands("betainc", a, b, x), wide=True)
