"""The Bernoulli distribution: 1 with probability `p`, and otherwise 0."""

from typing import Any

from gradix._primitives import elementwise as ops
from gradix.scipy.stats._families import Discrete, Member, is_probability
from gradix.scipy.stats._kernels import log_trials


@Discrete
def _family(p: Any, loc: Any = 0) -> Member:
    return Member(loc, shapes=(p,), support=(0, 1), is_valid=is_probability(p))


logpmf, pmf = _family.mass(lambda k, p: log_trials(k, 1 - k, p))
cdf, sf, logcdf, logsf = _family.tails(lambda k, p: 1 - p + k, lambda k, p: p + k)  # Only k = 0 or NaN gets here.
ppf = _family.quantile(lambda q, p: ops.convert(q > 1 - p, q.dtype))
