"""Special functions of real arguments."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from gradix import numpy as gnp
from gradix._base import dtypes
from gradix._base.source import located
from gradix._jit.jit import fused
from gradix._primitives import elementwise as ops
from gradix._tracing.array import Array
from gradix._transforms.custom_jvp import custom_jvp
from gradix.lax._numerics import LOG_ROOT_TWO_PI, polynomial
from gradix.numpy._promotion import promote_inexact
from gradix.scipy import _exponential_sums

_ROOT_HALF = math.sqrt(0.5)


def erf(x: Any) -> Array:
    """The error function."""
    return ops.erf(*promote_inexact("erf", x))


def erfc(x: Any) -> Array:
    """1 - erf(x), accurate for large `x`."""
    return ops.erfc(*promote_inexact("erfc", x))


def erfinv(x: Any) -> Array:
    """The inverse of `erf`."""
    return ops.erf_inv(*promote_inexact("erfinv", x))


def gammaln(x: Any) -> Array:
    """The logarithm of the magnitude of the gamma function."""
    return ops.lgamma(*promote_inexact("gammaln", x))


def digamma(x: Any) -> Array:
    """The derivative of `gammaln`."""
    return ops.digamma(*promote_inexact("digamma", x))


def expit(x: Any) -> Array:
    """1 / (1 + exp(-x))"""
    return ops.logistic(*promote_inexact("expit", x))


@fused()
def logit(x: Any) -> Array:
    """log(x / (1 - x)), the inverse of `expit`."""
    (x,) = promote_inexact("logit", x)
    return gnp.where(abs(x - 0.5) < 0.25, 2 * ops.atanh(2 * x - 1), ops.log(x / (1 - x)))


def _cancelled(x: Array, argument: Array) -> Array:
    """Where `x` is zero and the logarithm of `argument` is not finite. Elsewhere the product needs no help."""
    return (x == 0) & ((argument <= 0) | (argument == math.inf))


def _times(x: Array, logarithm: Array) -> Array:
    return x * logarithm + gnp.where(x == 0, 0.0, -0.0)  # Adding -0 changes nothing, and adding +0 only a -0.


@fused()
def xlogy(x: Any, y: Any) -> Array:
    """x * log(y), which is 0 where `x` is, unless `y` is NaN."""
    x, y = promote_inexact("xlogy", x, y)
    return _times(x, ops.log(gnp.where(_cancelled(x, y), 1, y)))


@fused()
def xlog1py(x: Any, y: Any) -> Array:
    """x * log(1 + y), which is 0 where `x` is, unless `y` is NaN."""
    x, y = promote_inexact("xlog1py", x, y)
    return _times(x, ops.log1p(gnp.where(_cancelled(x, y + 1), 0, y)))


@fused()
def ndtr(x: Any) -> Array:
    """The distribution function of the standard normal."""
    (x,) = promote_inexact("ndtr", x)
    return 0.5 * ops.erfc(x * -_ROOT_HALF)


@fused("series_order")
def log_ndtr(x: Any, series_order: int = 3) -> Array:
    """log(ndtr(x)), accurate in both tails. Where `ndtr` nears underflow, it sums at least `series_order` terms."""
    if not isinstance(series_order, int) or not 0 <= series_order <= 30:
        raise ValueError(located(f"log_ndtr: series_order must be an integer from 0 to 30, but got {series_order!r}."))
    (given,) = promote_inexact("log_ndtr", x)
    x = ops.convert(given, dtypes.accumulator(given.dtype), given.weak_type)
    edge, order = (-30, 8) if x.dtype == dtypes.FLOAT64 else (-8, 6)
    far, near = gnp.where(x < edge, x, edge), gnp.where(x < edge, edge, x)
    terms = [float((-1) ** k * math.prod(range(1, 2 * k, 2))) for k in range(max(order, series_order) + 1)]
    series = ops.log(polynomial(terms, ops.square(1 / far)) / -far) - 0.5 * ops.square(far) - LOG_ROOT_TWO_PI
    tail = ndtr(gnp.where(near > 0, -near, near))
    result = gnp.where(x < edge, series, gnp.where(near > 0, ops.log1p(-tail), ops.log(tail)))
    return ops.convert(result, given.dtype, given.weak_type)


@custom_jvp
def _normal_quantile(p: Array) -> Array:
    """In the tails, where 2p - 1 would round: Newton's method on `log_ndtr`, from Hastings's estimate (1955)."""
    tail = gnp.minimum(p, 1 - p)
    target = ops.log(tail)
    t = ops.sqrt(-2 * target)
    x = polynomial((2.515517, 0.802853, 0.010328), t) / polynomial((1, 1.432788, 0.189269, 0.001308), t) - t
    for _ in range(3 if p.dtype == dtypes.FLOAT64 else 1):  # The estimate has 3.3 digits, and each step doubles them.
        value = log_ndtr(x)
        x = x - (value - target) * ops.exp(value + 0.5 * ops.square(x) + LOG_ROOT_TWO_PI)
    x = gnp.where(tail == 0, -math.inf, x)
    return gnp.where(tail < 0.05, gnp.where(p < 0.5, x, -x), math.sqrt(2) * ops.erf_inv(2 * p - 1))


@_normal_quantile.defjvp
def _(primals: Sequence[Array], tangents: Sequence[Array]) -> tuple[Array, Array]:
    x = _normal_quantile(*primals)
    return x, tangents[0] * ops.exp(0.5 * ops.square(x) + LOG_ROOT_TWO_PI)


@fused()
def ndtri(p: Any) -> Array:
    """The inverse of `ndtr`."""
    (p,) = promote_inexact("ndtri", p)
    return ops.convert(_normal_quantile(ops.convert(p, dtypes.accumulator(p.dtype))), p.dtype, p.weak_type)


def softmax(x: Any, /, *, axis: _exponential_sums.Axis = None) -> Array:
    """exp(x), scaled to sum to 1 along `axis`, or by default over all elements."""
    return _exponential_sums.softmax(x, axis)


def log_softmax(x: Any, /, *, axis: _exponential_sums.Axis = None) -> Array:
    """The logarithm of `softmax`, accurate where that underflows."""
    return _exponential_sums.log_softmax(x, axis)
