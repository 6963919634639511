"""The successes in `n` trials whose common probability has a beta distribution with shapes `a` and `b`."""

from gradix.scipy._gamma import log_choose
from gradix.scipy.special import betaln
from gradix.scipy.stats._families import Discrete, all_positive

_family = Discrete(
    __name__, ("n", "a", "b"), support=lambda n, a, b: (0, n), is_valid=lambda n, a, b: (n >= 0) & all_positive(a, b)
)
logpmf, pmf = _family.mass(lambda k, n, a, b: log_choose(n, k) + betaln(k + a, n - k + b) - betaln(a, b))
