"""The negative binomial distribution: the failures before success number `n`, in trials of probability `p`."""

import math
from typing import Any

from gradix._primitives import elementwise as ops
from gradix.scipy._gamma import log_rising
from gradix.scipy.stats._families import Discrete, Member, is_probability
from gradix.scipy.stats._kernels import log_trials


@Discrete
def _family(n: Any, p: Any, loc: Any = 0) -> Member:
    return Member(loc, shapes=(n, p), support=(0, math.inf), is_valid=(n > 0) & is_probability(p))


logpmf, pmf = _family.mass(lambda k, n, p: log_rising(n, k) - ops.lgamma(k + 1) + log_trials(n, k, p))
