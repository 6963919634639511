"""The left-skewed Gumbel distribution, which exceeds x with probability exp(-exp(x))."""

from typing import Any

from gradix._primitives import elementwise as ops
from gradix.scipy.stats._families import Continuous, Member
from gradix.scipy.stats._kernels import log_gumbel, log_gumbel_tail


@Continuous
def _family(loc: Any = 0, scale: Any = 1) -> Member:
    return Member(loc, scale)


logpdf, pdf = _family.density(lambda z: log_gumbel(-z))
cdf, sf, logcdf, logsf = _family.tails(
    lambda z: -ops.expm1(-ops.exp(z)),
    lambda z: ops.exp(-ops.exp(z)),
    lambda z: log_gumbel_tail(-z),
    lambda z: -ops.exp(z),
)
ppf = _family.quantile(lambda p: ops.log(-ops.log1p(-p)), variable="p")
