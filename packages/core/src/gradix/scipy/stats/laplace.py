"""The Laplace distribution, with density exp(-|x|) / 2."""

import math
from typing import Any

from gradix._primitives import elementwise as ops
from gradix.scipy.stats._families import Continuous, Member


@Continuous
def _family(loc: Any = 0, scale: Any = 1) -> Member:
    return Member(loc, scale)


logpdf, pdf = _family.density(lambda z: -abs(z), lambda: math.log(2))
cdf, sf, logcdf, logsf = _family.symmetric_tails(
    lambda z: ops.select(z < 0, tail := 0.5 * ops.exp(-abs(z)), 1 - tail),
    lambda z: ops.select(z < 0, z - math.log(2), ops.log1p(-0.5 * ops.exp(-z))),
)
