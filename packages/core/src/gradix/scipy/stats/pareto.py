"""The Pareto distribution, with density b / x**(b + 1) for x >= 1."""

import math
from typing import Any

from gradix._primitives import elementwise as ops
from gradix.scipy.stats._families import Continuous, Member


@Continuous
def _family(b: Any, loc: Any = 0, scale: Any = 1) -> Member:
    return Member(loc, scale, shapes=(b,), support=(1, math.inf))


logpdf, pdf = _family.density(lambda z, b: -(b + 1) * ops.log(z), lambda b: -ops.log(b))
cdf, sf, logcdf, logsf = _family.exponential_tails(lambda z, b: -b * ops.log(z))
ppf = _family.quantile(lambda q, b: ops.exp(-ops.log1p(-q) / b))
