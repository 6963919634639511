"""The logistic distribution, whose distribution function is the sigmoid."""

from typing import Any

from gradix import numpy as gnp
from gradix._primitives import elementwise as ops
from gradix.scipy.special import logit
from gradix.scipy.stats._families import Continuous, Member


@Continuous
def _family(loc: Any = 0, scale: Any = 1) -> Member:
    return Member(loc, scale)


logpdf, pdf = _family.density(lambda z: -abs(z) - 2 * ops.log1p(ops.exp(-abs(z))))
cdf, sf, logcdf, logsf = _family.symmetric_tails(ops.logistic, lambda z: -gnp.logaddexp(-z, 0))
ppf, isf = _family.quantile(logit, variable="x"), _family.quantile(lambda q: -logit(q), "isf", variable="x")
