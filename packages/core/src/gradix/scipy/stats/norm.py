"""The normal distribution with mean `loc` and standard deviation `scale`."""

from typing import Any

from gradix._primitives import elementwise as ops
from gradix.lax._numerics import LOG_ROOT_TWO_PI
from gradix.scipy.special import log_ndtr, ndtr, ndtri
from gradix.scipy.stats._families import Continuous, Member


@Continuous
def _family(loc: Any = 0, scale: Any = 1) -> Member:
    return Member(loc, scale, any_scale=True)


logpdf, pdf = _family.density(lambda z: -0.5 * ops.square(z), lambda: LOG_ROOT_TWO_PI)
cdf, sf, logcdf, logsf = _family.symmetric_tails(ndtr, log_ndtr)
ppf, isf = _family.symmetric_quantiles(ndtri)
