"""The von Mises distribution of angles, with density proportional to exp(kappa cos(x))."""

import math
from typing import Any

from gradix._primitives import elementwise as ops
from gradix.scipy.special import i0e
from gradix.scipy.stats._families import Continuous, Member


@Continuous
def _family(kappa: Any, loc: Any = 0, scale: Any = 1) -> Member:
    return Member(loc, scale, shapes=(kappa,), is_valid=kappa >= 0)


logpdf, pdf = _family.density(
    lambda z, kappa: -2 * kappa * ops.square(ops.sin(z / 2)), lambda kappa: ops.log(2 * math.pi * i0e(kappa))
)
