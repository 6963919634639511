"""The right-skewed Gumbel distribution, which is below x with probability exp(-exp(-x))."""

from typing import Any

from gradix._primitives import elementwise as ops
from gradix.scipy.stats._families import Continuous, Member
from gradix.scipy.stats._kernels import log_gumbel, log_gumbel_tail


@Continuous
def _family(loc: Any = 0, scale: Any = 1) -> Member:
    return Member(loc, scale)


logpdf, pdf = _family.density(log_gumbel)
cdf, sf, logcdf, logsf = _family.tails(
    lambda z: ops.exp(-ops.exp(-z)), lambda z: -ops.expm1(-ops.exp(-z)), lambda z: -ops.exp(-z), log_gumbel_tail
)
ppf = _family.quantile(lambda p: -ops.log(-ops.log(p)), variable="p")
