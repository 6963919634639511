"""The normal distribution with mean `loc` and standard deviation `scale`."""

from __future__ import annotations

from typing import Any

from gradix._jit.jit import fused
from gradix._primitives import elementwise as ops
from gradix._tracing.array import Array
from gradix.numpy._promotion import promote_inexact
from gradix.scipy._special import LOG_ROOT_TWO_PI, log_ndtr, ndtr, ndtri

__all__ = ["cdf", "isf", "logcdf", "logpdf", "logsf", "pdf", "ppf", "sf"]


def _standardised(operation: str, x: Any, loc: Any, scale: Any) -> Array:
    x, loc, scale = promote_inexact(f"norm.{operation}", x, loc, scale)
    return ops.div(ops.sub(x, loc), scale)


@fused()
def logpdf(x: Any, loc: Any = 0, scale: Any = 1) -> Array:
    """The logarithm of the density."""
    x, loc, scale = promote_inexact("norm.logpdf", x, loc, scale)
    return ops.sub(-0.5 * ops.square(_standardised("logpdf", x, loc, scale)), ops.log(abs(scale)) + LOG_ROOT_TWO_PI)


@fused()
def pdf(x: Any, loc: Any = 0, scale: Any = 1) -> Array:
    """The density."""
    return ops.exp(logpdf(x, loc, scale))


@fused()
def cdf(x: Any, loc: Any = 0, scale: Any = 1) -> Array:
    """The probability of a value below `x`."""
    return ndtr(_standardised("cdf", x, loc, scale))


@fused()
def logcdf(x: Any, loc: Any = 0, scale: Any = 1) -> Array:
    """The logarithm of `cdf`, accurate in both tails."""
    return log_ndtr(_standardised("logcdf", x, loc, scale))


@fused()
def sf(x: Any, loc: Any = 0, scale: Any = 1) -> Array:
    """The probability of a value above `x`."""
    return ndtr(-_standardised("sf", x, loc, scale))


@fused()
def logsf(x: Any, loc: Any = 0, scale: Any = 1) -> Array:
    """The logarithm of `sf`, accurate in both tails."""
    return log_ndtr(-_standardised("logsf", x, loc, scale))


@fused()
def ppf(q: Any, loc: Any = 0, scale: Any = 1) -> Array:
    """The inverse of `cdf`."""
    q, loc, scale = promote_inexact("norm.ppf", q, loc, scale)
    return ops.add(loc, ops.mul(scale, ndtri(q)))


@fused()
def isf(q: Any, loc: Any = 0, scale: Any = 1) -> Array:
    """The inverse of `sf`, accurate for tiny `q`."""
    q, loc, scale = promote_inexact("norm.isf", q, loc, scale)
    return ops.sub(loc, ops.mul(scale, ndtri(q)))
