"""The Cauchy distribution, with density 1 / (π (1 + x²))."""

from __future__ import annotations

import math
from typing import Any

from gradix._primitives import elementwise as ops
from gradix._tracing.array import Array
from gradix.scipy.stats._families import Continuous, Member
from gradix.scipy.stats._kernels import log_one_plus_square


def _quantile(q: Array) -> Array:
    tail = ops.select(q < 0.5, -1 / ops.tan(math.pi * q), 1 / ops.tan(math.pi * (1 - q)))
    return ops.select(abs(q - 0.5) < 0.25, ops.tan(math.pi * (q - 0.5)), tail)


@Continuous
def _family(loc: Any = 0, scale: Any = 1) -> Member:
    return Member(loc, scale)


logpdf, pdf = _family.density(lambda z: -log_one_plus_square(z), lambda: math.log(math.pi))
cdf, sf, logcdf, logsf = _family.symmetric_tails(lambda z: ops.atan2(1, -z) / math.pi)
ppf, isf = _family.symmetric_quantiles(_quantile)
