"""The exponential distribution, with density exp(-x) for x >= 0."""

import math

from gradix._primitives import elementwise as ops
from gradix.scipy.stats._families import Continuous

_family = Continuous(__name__, support=lambda: (0, math.inf))
logpdf, pdf = _family.density(ops.neg)
cdf, sf, logcdf, logsf = _family.exponential_tails(ops.neg)
ppf = _family.quantile(lambda q: -ops.log1p(-q))
