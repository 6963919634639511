"""The gamma distribution, with density proportional to x**(a - 1) exp(-x) for x >= 0."""

import math
from typing import Any

from gradix._primitives import elementwise as ops
from gradix.scipy.special import gammainc, gammaincc
from gradix.scipy.stats._families import Continuous, Member
from gradix.scipy.stats._kernels import log_gamma_kernel


@Continuous
def _family(a: Any, loc: Any = 0, scale: Any = 1) -> Member:
    return Member(loc, scale, shapes=(a,), support=(0, math.inf))


logpdf, pdf = _family.density(log_gamma_kernel, ops.lgamma)
cdf, sf, logcdf, logsf = _family.tails(lambda z, a: gammainc(a, z), lambda z, a: gammaincc(a, z))
