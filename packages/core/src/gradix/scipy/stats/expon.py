"""The exponential distribution, with density exp(-x) for x >= 0."""

import math
from typing import Any

from gradix._primitives import elementwise as ops
from gradix.scipy.stats._families import Continuous, Member


@Continuous
def _family(loc: Any = 0, scale: Any = 1) -> Member:
    return Member(loc, scale, support=(0, math.inf))


logpdf, pdf = _family.density(ops.neg)
cdf, sf, logcdf, logsf = _family.exponential_tails(ops.neg)
ppf = _family.quantile(lambda q: -ops.log1p(-q))
