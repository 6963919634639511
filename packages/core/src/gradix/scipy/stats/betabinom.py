"""The successes in `n` trials whose common probability has a beta distribution with shapes `a` and `b`."""

from typing import Any

from gradix.scipy._gamma import log_choose
from gradix.scipy.special import betaln
from gradix.scipy.stats._families import Discrete, Member, all_positive


@Discrete
def _family(n: Any, a: Any, b: Any, loc: Any = 0) -> Member:
    return Member(loc, shapes=(n, a, b), support=(0, n), is_valid=(n >= 0) & all_positive(a, b))


logpmf, pmf = _family.mass(lambda k, n, a, b: log_choose(n, k) + betaln(k + a, n - k + b) - betaln(a, b))
