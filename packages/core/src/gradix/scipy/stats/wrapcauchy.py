"""The Cauchy distribution wrapped around the circle from 0 to 2π, with concentration `c`."""

import math
from typing import Any

from gradix._primitives import elementwise as ops
from gradix.scipy.stats._families import Continuous, Member


@Continuous
def _family(c: Any, loc: Any = 0, scale: Any = 1) -> Member:
    return Member(loc, scale, shapes=(c,), support=(0, 2 * math.pi), is_valid=(c > 0) & (c < 1))


logpdf, pdf = _family.density(
    lambda z, c: -ops.log(ops.square(1 - c) + 4 * c * ops.square(ops.sin(z / 2))),
    lambda c: ops.log(2 * math.pi / ops.one_minus_square(c)),
)
