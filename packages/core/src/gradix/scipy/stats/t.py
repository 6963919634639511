"""Student's distribution with `df` degrees of freedom."""

from __future__ import annotations

import math
from typing import Any

from gradix._primitives import elementwise as ops
from gradix._tracing.array import Array
from gradix.lax._numerics import LOG_ROOT_TWO_PI, like
from gradix.scipy._gamma import log_rising
from gradix.scipy.stats._families import Continuous, Member
from gradix.scipy.stats._kernels import log_one_plus_square


def _log_kernel(z: Array, df: Array) -> Array:
    return ops.select(df == math.inf, -0.5 * z * z, -0.5 * (df + 1) * log_one_plus_square(z * ops.rsqrt(df)))


def _log_area(df: Array) -> Array:
    return ops.select(df == math.inf, LOG_ROOT_TWO_PI, 0.5 * ops.log(math.pi * df) - log_rising(df / 2, like(df, 0.5)))


@Continuous
def _family(df: Any, loc: Any = 0, scale: Any = 1) -> Member:
    return Member(loc, scale, shapes=(df,), any_scale=True)


logpdf, pdf = _family.density(_log_kernel, _log_area)
