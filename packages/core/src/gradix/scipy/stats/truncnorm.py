"""The standard normal distribution, conditioned to lie between `a` and `b`, and then scaled and shifted."""

from __future__ import annotations

import math
from typing import Any

from gradix._primitives import elementwise as ops
from gradix._tracing.array import Array
from gradix.lax._numerics import LOG_ROOT_TWO_PI, first_of
from gradix.scipy.special import log_ndtr
from gradix.scipy.stats._families import Continuous, Member
from gradix.scipy.stats._kernels import log_one_minus_exp


def _log_mass(a: Array, b: Array) -> Array:
    """The logarithm of the normal probability of an interval, which is first mirrored to lean left."""
    low, high = ops.select(a > -b, -b, a), ops.select(a > -b, -a, b)
    below = ops.select(low == -math.inf, low, log_ndtr(low))
    in_tail = log_ndtr(high) + log_one_minus_exp(below - log_ndtr(high))
    start, end = (ops.select(ops.is_finite(z), ops.erf(z * math.sqrt(0.5)), ops.sign(z)) for z in (low, high))
    return first_of((low == high, -math.inf), (high < -1, in_tail), otherwise=ops.log(0.5 * (end - start)))


def _share(low: Array, high: Array, a: Array, b: Array) -> Array:
    return _log_mass(low, high) - _log_mass(a, b)


def _log_lower(z: Array, a: Array, b: Array) -> Array:
    own = _share(a, z, a, b)
    return ops.select(own < -0.1, own, ops.log1p(-ops.exp(_share(z, b, a, b))))


@Continuous
def _family(a: Any, b: Any, loc: Any = 0, scale: Any = 1) -> Member:
    return Member(loc, scale, shapes=(a, b), support=(a, b), is_valid=a < b)


logpdf, pdf = _family.density(lambda z, a, b: -0.5 * z * z, lambda a, b: _log_mass(a, b) + LOG_ROOT_TWO_PI)
cdf, sf, logcdf, logsf = _family.tails(
    lambda z, a, b: ops.exp(_share(a, z, a, b)),
    lambda z, a, b: ops.exp(_share(z, b, a, b)),
    _log_lower,
    lambda z, a, b: _log_lower(-z, -b, -a),
)
