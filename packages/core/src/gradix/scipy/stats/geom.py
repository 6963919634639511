"""The geometric distribution: the trials of probability `p` up to and including the first success."""

import math

from gradix._primitives import elementwise as ops
from gradix.scipy.special import xlog1py
from gradix.scipy.stats._families import Discrete, is_probability

_family = Discrete(__name__, ("p",), support=lambda p: (1, math.inf), is_valid=is_probability)
logpmf, pmf = _family.mass(lambda k, p: xlog1py(k - 1, -p) + ops.log(p))
