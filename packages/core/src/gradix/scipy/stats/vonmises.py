"""The von Mises distribution of angles, with density proportional to exp(kappa cos(x))."""

import math

from gradix._primitives import elementwise as ops
from gradix.scipy.special import i0e
from gradix.scipy.stats._families import Continuous

logpdf, pdf = Continuous(__name__, ("kappa",), is_valid=lambda kappa: kappa >= 0).density(
    lambda z, kappa: -2 * kappa * ops.square(ops.sin(z / 2)), lambda kappa: ops.log(2 * math.pi * i0e(kappa))
)
