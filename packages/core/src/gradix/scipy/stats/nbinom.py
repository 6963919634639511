"""The negative binomial distribution: the failures before success number `n`, in trials of probability `p`."""

import math

from gradix._primitives import elementwise as ops
from gradix.scipy._gamma import log_rising
from gradix.scipy.stats._families import Discrete, is_probability
from gradix.scipy.stats._kernels import log_trials

_family = Discrete(
    __name__, ("n", "p"), support=lambda n, p: (0, math.inf), is_valid=lambda n, p: (n > 0) & is_probability(p)
)
logpmf, pmf = _family.mass(lambda k, n, p: log_rising(n, k) - ops.lgamma(k + 1) + log_trials(n, k, p))
