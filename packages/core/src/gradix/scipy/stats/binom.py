"""The binomial distribution: the successes in `n` trials of probability `p`."""

from typing import Any

from gradix.scipy._gamma import log_choose
from gradix.scipy.stats._families import Discrete, Member, is_probability
from gradix.scipy.stats._kernels import log_trials


@Discrete
def _family(n: Any, p: Any, loc: Any = 0) -> Member:
    return Member(loc, shapes=(n, p), support=(0, n), is_valid=(n >= 0) & is_probability(p))


logpmf, pmf = _family.mass(lambda k, n, p: log_choose(n, k) + log_trials(k, n - k, p))
