"""The binomial distribution: the successes in `n` trials of probability `p`."""

from gradix.scipy._gamma import log_choose
from gradix.scipy.stats._families import Discrete, is_probability
from gradix.scipy.stats._kernels import log_trials

_family = Discrete(
    __name__, ("n", "p"), support=lambda n, p: (0, n), is_valid=lambda n, p: (n >= 0) & is_probability(p)
)
logpmf, pmf = _family.mass(lambda k, n, p: log_choose(n, k) + log_trials(k, n - k, p))
