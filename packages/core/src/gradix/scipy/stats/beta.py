"""The beta distribution, with density proportional to x**(a - 1) (1 - x)**(b - 1) between 0 and 1."""

from typing import Any

from gradix.scipy.special import betainc, betaln, xlog1py, xlogy
from gradix.scipy.stats._families import Continuous, Member


@Continuous
def _family(a: Any, b: Any, loc: Any = 0, scale: Any = 1) -> Member:
    return Member(loc, scale, shapes=(a, b), support=(0, 1))


logpdf, pdf = _family.density(lambda z, a, b: xlogy(a - 1, z) + xlog1py(b - 1, -z), betaln)
cdf, sf, logcdf, logsf = _family.tails(lambda z, a, b: betainc(a, b, z), lambda z, a, b: betainc(b, a, 1 - z))
