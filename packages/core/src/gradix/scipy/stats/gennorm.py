"""The generalised normal distribution, with density proportional to exp(-|x|**beta)."""

from __future__ import annotations

import math
from typing import Any

from gradix._primitives import elementwise as ops
from gradix._tracing.array import Array
from gradix.lax._numerics import first_of
from gradix.scipy.special import gammaincc
from gradix.scipy.stats._families import Continuous, Member


def _lower_tail(z: Array, beta: Array) -> Array:
    tail = 0.5 * gammaincc(1 / beta, ops.pow(abs(z), beta))
    central = 0.5 + z * ops.exp(-_log_area(beta))  # At 0, the slopes of the two factors above are 0 and infinity.
    return first_of((z == 0, central), (z < 0, tail), otherwise=1 - tail)


def _log_area(beta: Array) -> Array:
    return ops.lgamma(1 + 1 / beta) + math.log(2)


@Continuous
def _family(beta: Any, loc: Any = 0, scale: Any = 1) -> Member:
    return Member(loc, scale, shapes=(beta,))


logpdf, pdf = _family.density(lambda z, beta: -ops.pow(abs(z), beta), _log_area)
cdf, sf, logcdf, logsf = _family.symmetric_tails(_lower_tail)
