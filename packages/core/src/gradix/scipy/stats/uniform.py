"""The uniform distribution from `loc` to `loc + scale`."""

from typing import Any

from gradix._primitives import elementwise as ops
from gradix.scipy.stats._families import Continuous, Member


@Continuous
def _family(loc: Any = 0, scale: Any = 1) -> Member:
    return Member(loc, scale, support=(0, 1))


logpdf, pdf = _family.density(lambda z: ops.select(z == z, 0, z))
cdf, sf, logcdf, logsf = _family.tails(lambda z: z, lambda z: 1 - z, ops.log, lambda z: ops.log1p(-z))
ppf = _family.quantile(lambda q: q)
