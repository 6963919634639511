"""The Poisson distribution with mean `mu`."""

from __future__ import annotations

import math
from typing import Any

from gradix import lax
from gradix import numpy as gnp
from gradix._primitives import elementwise as ops
from gradix._tracing.array import Array
from gradix.lax._numerics import like, per_element, polynomial, with_slopes
from gradix.scipy._definition import real_function
from gradix.scipy.special import gammainc, gammaincc, xlogy
from gradix.scipy.stats._families import Discrete, Member

_ENTROPY_SERIES = (0, -1 / 12, -1 / 24, -19 / 360, -9 / 80, -863 / 2520, -1375 / 1008)  # In 1 / mu (Evans, 1988).
_ENTROPY_SERIES_FROM = 100


@Discrete
def _family(mu: Any, loc: Any = 0) -> Member:
    return Member(loc, shapes=(mu,), support=(0, math.inf), is_valid=mu >= 0)


logpmf, pmf = _family.mass(lambda k, mu: xlogy(k, mu) - mu - ops.lgamma(k + 1))
cdf, sf, logcdf, logsf = _family.tails(lambda k, mu: gammaincc(k + 1, mu), lambda k, mu: gammainc(k + 1, mu))


@with_slopes(None)
@per_element
def _entropy(mu: Array) -> Array:
    def add_term(state: tuple[Array, ...]) -> tuple[Array, ...]:
        k, log_mass, total = state
        return k + 1, log_mass + ops.log(mu / (k + 1)), total - log_mass * ops.exp(log_mass)

    last = ops.select((mu > 0) & (mu < _ENTROPY_SERIES_FROM), mu + 9 * ops.sqrt(mu) + 12, 0)
    _, _, total = lax.while_loop(lambda state: state[0] < last, add_term, (like(mu, 0), -mu, like(mu, 0)))
    far = 0.5 * ops.log(2 * math.pi * math.e * mu) + polynomial(_ENTROPY_SERIES, 1 / mu)
    return ops.select((mu >= 0) & (mu < _ENTROPY_SERIES_FROM), total, far)


@real_function(wide=True)
def entropy(mu: Any, loc: Any = 0) -> Array:
    """The entropy in nats, which does not depend on `loc` but for its shape."""
    return gnp.broadcast_arrays(_entropy(mu), loc)[0]
