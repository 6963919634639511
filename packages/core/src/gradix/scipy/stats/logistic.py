"""The logistic distribution, whose distribution function is the sigmoid."""

from gradix import numpy as gnp
from gradix._primitives import elementwise as ops
from gradix.scipy.special import logit
from gradix.scipy.stats._families import Continuous

_family = Continuous(__name__)
logpdf, pdf = _family.density(lambda z: -abs(z) - 2 * ops.log1p(ops.exp(-abs(z))))
cdf, sf, logcdf, logsf = _family.symmetric_tails(ops.logistic, lambda z: -gnp.logaddexp(-z, 0))
ppf, isf = _family.symmetric_quantiles(logit, variable="x")
