"""The geometric distribution: the trials of probability `p` up to and including the first success."""

import math
from typing import Any

from gradix._primitives import elementwise as ops
from gradix.scipy.special import xlog1py
from gradix.scipy.stats._families import Discrete, Member, is_probability


@Discrete
def _family(p: Any, loc: Any = 0) -> Member:
    return Member(loc, shapes=(p,), support=(1, math.inf), is_valid=is_probability(p))


logpmf, pmf = _family.mass(lambda k, p: xlog1py(k - 1, -p) + ops.log(p))
