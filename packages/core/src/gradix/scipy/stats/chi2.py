"""The χ² distribution with `df` degrees of freedom."""

import math
from typing import Any

from gradix._primitives import elementwise as ops
from gradix.scipy.special import gammainc, gammaincc
from gradix.scipy.stats._families import Continuous, Member
from gradix.scipy.stats._kernels import log_gamma_kernel


@Continuous
def _family(df: Any, loc: Any = 0, scale: Any = 1) -> Member:
    return Member(loc, scale, shapes=(df,), support=(0, math.inf))


logpdf, pdf = _family.density(
    lambda z, df: log_gamma_kernel(z / 2, df / 2), lambda df: ops.lgamma(df / 2) + math.log(2)
)
cdf, sf, logcdf, logsf = _family.tails(lambda z, df: gammainc(df / 2, z / 2), lambda z, df: gammaincc(df / 2, z / 2))
